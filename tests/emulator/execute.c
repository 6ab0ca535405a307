/* Carries out and counts tile instructions. The program's memory is accessed directly, so a bad
 * address faults here as it would have there. */
#include "tests/emulator/execute.h"

#include "tests/emulator/multiply.h"
#include "tests/emulator/rules.h"
#include "tests/emulator/settings.h"
#include "tests/emulator/signals.h"

#include <pthread.h>
#include <string.h>

/* The default model may call malloc on a thread's first access. */
static _Thread_local __attribute__((tls_model("initial-exec"))) struct {
    struct configuration configuration;
    union tile tiles[TILES];
} thread;

/* Set in each thread that has held a configuration, for the sake of its destructor. */
static pthread_key_t thread_end;

static const struct configuration no_configuration;

static void configure(const struct configuration *wanted)
{
    settings.counters->configured_threads +=
        (wanted->palette != 0) - (thread.configuration.palette != 0);
    thread.configuration = wanted->palette ? *wanted : no_configuration;
    memset(thread.tiles, 0, sizeof thread.tiles);
}

static void on_thread_end(void *unused)
{
    (void)unused;
    configure(&no_configuration);
}

static void on_fork_in_child(void)
{
    thread.configuration = no_configuration;
    /* A shared gauge goes on counting the parent's threads. A private one has none left. */
    if (!settings.counters_are_shared)
        settings.counters->configured_threads = 0;
}

void execution_start(void)
{
    if (pthread_key_create(&thread_end, on_thread_end) != 0 ||
        pthread_atfork(NULL, NULL, on_fork_in_child) != 0)
        die_of(SIGABRT, "cannot follow the program's threads");
}

static void *row_address(const struct instruction *instruction, int row)
{
    const struct memory_operand *memory = &instruction->memory;
    return pointer_to(memory->segment + ((memory->offset + row * memory->stride) & memory->mask));
}

static void load_configuration(const struct instruction *instruction)
{
    struct configuration wanted;
    memcpy(&wanted, row_address(instruction, 0), sizeof wanted);
    check_configuration(instruction, &wanted);
    configure(&wanted);
    pthread_setspecific(thread_end, &thread);
    settings.counters->configuration_loads++;
}

static void store_configuration(const struct instruction *instruction)
{
    memcpy(row_address(instruction, 0), &thread.configuration, sizeof thread.configuration);
}

static void release(const struct instruction *instruction)
{
    (void)instruction;
    configure(&no_configuration);
    settings.counters->releases++;
}

static void zero(const struct instruction *instruction)
{
    check_zeroing(instruction, &thread.configuration);
    memset(&thread.tiles[instruction->tile], 0, sizeof(union tile));
    thread.configuration.start_row = 0;
    settings.counters->zeroings++;
}

static void transfer(const struct instruction *instruction, bool is_load)
{
    struct configuration *loaded = &thread.configuration;
    int tile = instruction->tile;
    check_transfer(instruction, loaded);
    for (int row = loaded->start_row; row < loaded->rows[tile]; row++) {
        void *in_tile = thread.tiles[tile].bytes[row];
        void *in_memory = row_address(instruction, row);
        memcpy(is_load ? in_tile : in_memory, is_load ? in_memory : in_tile,
               loaded->row_bytes[tile]);
    }
    loaded->start_row = 0;
}

static void load(const struct instruction *instruction)
{
    transfer(instruction, true);
    settings.counters->loads++;
    if (instruction->operation == TILELOADDT1)
        settings.counters->streaming_loads++;
}

static void store(const struct instruction *instruction)
{
    transfer(instruction, false);
    settings.counters->stores++;
}

static void spoil(union tile *sums, enum operation operation)
{
    for (int row = 0; row < TILE_ROWS; row++) {
        for (int cell = 0; cell < ROW_CELLS; cell++) {
            if (operation == TDPBF16PS)
                sums->floats[row][cell]++;
            else
                sums->cells[row][cell]++;
        }
    }
}

static void multiply(const struct instruction *instruction)
{
    check_multiply(instruction, &thread.configuration);
    struct multiplication tiles = {.c = &thread.tiles[instruction->tile],
                                   .a = &thread.tiles[instruction->a],
                                   .b = &thread.tiles[instruction->b],
                                   .rows = thread.configuration.rows[instruction->a],
                                   .depth = thread.configuration.rows[instruction->b]};
    enum operation operation = instruction->operation;
    bool a_is_signed = operation == TDPBSSD || operation == TDPBSUD;
    bool b_is_signed = operation == TDPBSSD || operation == TDPBUSD;
    if (operation == TDPBF16PS)
        multiply_bf16(&tiles);
    else
        multiply_bytes(&tiles, a_is_signed, b_is_signed);
    if (settings.wrong_sums)
        spoil(tiles.c, operation);
    thread.configuration.start_row = 0;
    settings.counters->multiplies++;
}

void instruction_execute(const struct instruction *instruction)
{
    static void (*const actions[OPERATIONS])(const struct instruction *) = {
        [LDTILECFG] = load_configuration,
        [STTILECFG] = store_configuration,
        [TILERELEASE] = release,
        [TILEZERO] = zero,
        [TILELOADD] = load,
        [TILELOADDT1] = load,
        [TILESTORED] = store,
        [TDPBF16PS] = multiply,
        [TDPBSSD] = multiply,
        [TDPBSUD] = multiply,
        [TDPBUSD] = multiply,
        [TDPBUUD] = multiply,
    };
    if (settings.always_illegal)
        instruction_refuse(instruction, SIGILL, "%s is \"illegal\"", TILES_FAULT);
    actions[instruction->operation](instruction);
}

void instruction_execute_under(const struct instruction *instruction, struct configuration *held)
{
    const struct configuration *wanted = held ? held : &no_configuration;
    if (memcmp(wanted, &thread.configuration, sizeof *wanted) != 0) {
        thread.configuration = *wanted;
        memset(thread.tiles, 0, sizeof thread.tiles);
    }
    instruction_execute(instruction);
    if (held)
        held->start_row = thread.configuration.start_row;
}
