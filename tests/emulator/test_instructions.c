/* Each tile instruction gives what plain C gives. On a CPU with AMX, this tests the plain C. */
#include "tests/emulator/multiply.h"
#include "tests/emulator/rig.h"
#include "tests/support/check.h"
#include "tests/support/random.h"

#include <math.h>
#include <sys/mman.h>
#include <xmmintrin.h>

enum {
    ROUNDS = 300,
    UNTOUCHED = 0xA5,
    BF16_BITS = 16
};

static const union tile zeros;

static union tile random_tile(struct random *random)
{
    union tile tile;
    for (int row = 0; row < TILE_ROWS; row++)
        for (int cell = 0; cell < ROW_CELLS; cell++)
            tile.cells[row][cell] = random_between(random, 0, UINT32_MAX);
    return tile;
}

static void assert_tmm0_holds(const union tile *expected)
{
    union tile actual = zeros;
    STORE(0, &actual, ROW_BYTES);
    assert_memory_equal(&actual, expected, sizeof actual);
}

static void assert_configuration_is(const struct configuration *expected)
{
    struct configuration actual;
    memset(&actual, UNTOUCHED, sizeof actual);
    STORE_CONFIGURATION(&actual);
    assert_memory_equal(&actual, expected, sizeof actual);
}

static void a_configuration_reads_back_until_it_is_released(void **state)
{
    (void)state;
    const struct configuration none = {0};
    const struct configuration some = configuration_for(3, 5, 7);
    LOAD_CONFIGURATION(&some);
    assert_configuration_is(&some);
    RELEASE();
    assert_configuration_is(&none);

    LOAD_CONFIGURATION(&some);
    LOAD_CONFIGURATION(&((struct configuration){.reserved = {1}, .rows = {99}}));
    assert_configuration_is(&none);
}

static void zeroing_and_configuring_both_clear_a_tile(void **state)
{
    (void)state;
    struct random random = random_seeded(1);
    union tile tile = random_tile(&random);
    configure_whole_tiles();
    LOAD(0, &tile, ROW_BYTES);
    ZERO(1);
    assert_tmm0_holds(&tile);
    ZERO(0);
    assert_tmm0_holds(&zeros);

    STREAM(0, &tile, ROW_BYTES);
    assert_tmm0_holds(&tile);
    configure_whole_tiles();
    assert_tmm0_holds(&zeros);
}

static void transfers_touch_only_the_configured_shape(void **state)
{
    (void)state;
    struct random random = random_seeded(2);
    for (int rows = 1; rows <= TILE_ROWS; rows++) {
        for (int cells = 1; cells <= ROW_CELLS; cells++) {
            union tile source = random_tile(&random);
            union tile actual = random_tile(&random);
            union tile expected = actual;
            const uint8_t *dense = (const uint8_t *)&source;
            int row_bytes = cells * CELL_BYTES;
            for (int row = 0; row < rows; row++)
                memcpy(expected.bytes[TILE_ROWS - 1 - row], dense + row * row_bytes, row_bytes);

            struct configuration configuration = configuration_for(rows, cells, 1);
            LOAD_CONFIGURATION(&configuration);
            LOAD(0, dense, row_bytes);
            STORE(0, actual.bytes[TILE_ROWS - 1], -ROW_BYTES);
            assert_memory_equal(&actual, &expected, sizeof actual);
        }
    }
}

static void only_the_first_transfer_begins_at_the_start_row(void **state)
{
    (void)state;
    struct random random = random_seeded(3);
    union tile tile = random_tile(&random);
    struct configuration configuration = configuration_for(TILE_ROWS, ROW_CELLS, 1);
    configuration.start_row = 5;
    LOAD_CONFIGURATION(&configuration);
    LOAD(0, &tile, ROW_BYTES);
    memset(&tile, 0, configuration.start_row * ROW_BYTES);
    assert_tmm0_holds(&tile);
    configuration.start_row = 0;
    assert_configuration_is(&configuration);
}

/* Runs code that should load tmm0, with the address in rsi. */
/* NOLINTBEGIN(bugprone-macro-parentheses): assembly must be a bare string */
#define ASSERT_LOADS(expected, address, code)                                                      \
    do {                                                                                           \
        ZERO(0);                                                                                   \
        __asm__ volatile(code ::"S"(address) : "rax", "rcx", "r9", "r12", "r13", "memory");        \
        assert_tmm0_holds(expected);                                                               \
    } while (0)
/* NOLINTEND(bugprone-macro-parentheses) */

static void rows_are_found_by_every_form_of_address(void **state)
{
    (void)state;
    struct random random = random_seeded(4);
    union tile tile = random_tile(&random);
    configure_whole_tiles();
    ASSERT_LOADS(&tile, &tile, "mov $32, %%eax; tileloadd (%%rsi,%%rax,2), %%tmm0");
    ASSERT_LOADS(&tile, &tile,
                 "lea 100(%%rsi), %%r13; mov $16, %%r12; tileloadd -100(%%r13,%%r12,4), %%tmm0");
    ASSERT_LOADS(&tile, &tile,
                 "lea -9000(%%rsi), %%r12; mov $8, %%r9; tileloadd 9000(%%r12,%%r9,8), %%tmm0");
    ASSERT_LOADS(&tile, &tile,
                 "mov %%rsi, %%rax; sub %%fs:0, %%rax; mov $64, %%ecx;"
                 "tileloadd %%fs:(%%rax,%%rcx), %%tmm0");

    union tile *low = mmap(NULL, sizeof *low, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
    require(low != MAP_FAILED);
    *low = tile;
    ASSERT_LOADS(&tile, low,
                 "mov %%rsi, %%rax; bts $40, %%rax; mov $64, %%ecx;"
                 "tileloadd (%%eax,%%ecx), %%tmm0");

    /* With no index, the stride is 0. */
    for (int row = 1; row < TILE_ROWS; row++)
        memcpy(tile.bytes[row], tile.bytes[0], ROW_BYTES);
    ASSERT_LOADS(&tile, low, "tileloadd (%%rsi), %%tmm0");
    munmap(low, sizeof *low);
}

static void a_configuration_is_found_by_every_form_of_address(void **state)
{
    (void)state;
    static struct configuration wanted;
    wanted = configuration_for(1, 2, 3);
    __asm__ volatile("ldtilecfg %0" ::"m"(wanted)); /* relative to the instruction pointer */
    assert_configuration_is(&wanted);

    wanted = configuration_for(4, 5, 6);
    __asm__ volatile("ldtilecfg -24(%0,%1,8)" ::"r"(&wanted), "r"(3L) : "memory");
    assert_configuration_is(&wanted);

    wanted = configuration_for(7, 8, 9);
    __asm__ volatile("ldtilecfg 7(,%0,1)" ::"r"((uintptr_t)&wanted - 7) : "memory");
    assert_configuration_is(&wanted);
}

struct problem {
    int m, n, k;
    union tile a, b, c;
};

/* Half of them have whole tiles. */
static struct problem random_problem(struct random *random)
{
    int least = random_between(random, 0, 1) ? TILE_ROWS : 1;
    struct problem problem;
    problem.m = random_between(random, least, TILE_ROWS);
    problem.n = random_between(random, least, ROW_CELLS);
    problem.k = random_between(random, least, ROW_CELLS);
    problem.a = random_tile(random);
    problem.b = random_tile(random);
    problem.c = random_tile(random);
    return problem;
}

static void load_problem(const struct problem *problem)
{
    struct configuration configuration = configuration_for(problem->m, problem->n, problem->k);
    LOAD_CONFIGURATION(&configuration);
    LOAD(0, &problem->c, ROW_BYTES);
    LOAD(1, &problem->a, ROW_BYTES);
    LOAD(2, &problem->b, ROW_BYTES);
}

static int byte_at(const union tile *tile, int row, int cell, int byte, bool is_signed)
{
    uint8_t value = tile->bytes[row][cell * CELL_BYTES + byte];
    return is_signed ? (int8_t)value : value;
}

static void assert_byte_sums(const struct problem *problem, bool a_is_signed, bool b_is_signed)
{
    union tile expected = zeros;
    for (int i = 0; i < problem->m; i++) {
        for (int j = 0; j < problem->n; j++) {
            expected.cells[i][j] = problem->c.cells[i][j];
            for (int k = 0; k < problem->k; k++)
                for (int byte = 0; byte < CELL_BYTES; byte++)
                    expected.cells[i][j] += byte_at(&problem->a, i, k, byte, a_is_signed) *
                                            byte_at(&problem->b, k, j, byte, b_is_signed);
        }
    }
    assert_tmm0_holds(&expected);
}

static void byte_multiplies_are_exact_and_wrap_around(void **state)
{
    (void)state;
    struct random random = random_seeded(5);
    for (int round = 0; round < ROUNDS; round++) {
        struct problem problem = random_problem(&random);
        problem.c.cells[0][0] = INT32_MAX;
        load_problem(&problem);
        MULTIPLY(tdpbssd, 0, 1, 2);
        assert_byte_sums(&problem, true, true);
        load_problem(&problem);
        MULTIPLY(tdpbsud, 0, 1, 2);
        assert_byte_sums(&problem, true, false);
        load_problem(&problem);
        MULTIPLY(tdpbusd, 0, 1, 2);
        assert_byte_sums(&problem, false, true);
        load_problem(&problem);
        MULTIPLY(tdpbuud, 0, 1, 2);
        assert_byte_sums(&problem, false, false);
    }
}

static float flush(float value)
{
    return fpclassify(value) == FP_SUBNORMAL ? copysignf(0, value) : value;
}

static float bf16_at(const union tile *tile, int row, int cell, int half)
{
    union {
        uint32_t bits;
        float value;
    } wide = {tile->cells[row][cell] >> (half * BF16_BITS) << BF16_BITS};
    return flush(wide.value);
}

static float bf16_sum(const struct problem *problem, int i, int j)
{
    float halves[2] = {0, 0};
    for (int k = 0; k < problem->k; k++)
        for (int half = 0; half < 2; half++)
            halves[half] = flush(fmaf(bf16_at(&problem->a, i, k, half),
                                      bf16_at(&problem->b, k, j, half), halves[half]));
    return flush(flush(problem->c.floats[i][j]) + flush(halves[0] + halves[1]));
}

/* Gives each bf16, and so each float, a biased exponent from least to least + 7. */
static void confine_exponents(union tile *tile, uint32_t least)
{
    const uint32_t both_exponents = 1 << 23 | 1 << 7;
    for (int row = 0; row < TILE_ROWS; row++) {
        for (int cell = 0; cell < ROW_CELLS; cell++) {
            tile->cells[row][cell] &= ~(0xF8 * both_exponents);
            tile->cells[row][cell] += least * both_exponents;
        }
    }
}

static void bf16_multiplies_round_and_flush_alike_whatever_mxcsr_says(void **state)
{
    (void)state;
    static const struct {
        uint32_t a, b, c;
    } exponents[] = {
        {124, 124, 127}, /* near 1, where the order of summation shows */
        {0, 240, 110},   /* subnormal factors */
        {240, 0, 110},
        {59, 59, 0}, /* subnormal sums */
    };
    const unsigned usual = _mm_getcsr();
    const unsigned hostile = _MM_ROUND_TOWARD_ZERO; /* with every exception unmasked */
    struct random random = random_seeded(6);
    for (int round = 0; round < ROUNDS; round++) {
        struct problem problem = random_problem(&random);
        confine_exponents(&problem.a, exponents[round % COUNT(exponents)].a);
        confine_exponents(&problem.b, exponents[round % COUNT(exponents)].b);
        confine_exponents(&problem.c, exponents[round % COUNT(exponents)].c);
        load_problem(&problem);
        _mm_setcsr(hostile);
        MULTIPLY(tdpbf16ps, 0, 1, 2);
        unsigned afterwards = _mm_getcsr();
        _mm_setcsr(usual);
        assert_int_equal(afterwards, hostile);

        union tile expected = zeros;
        for (int i = 0; i < problem.m; i++)
            for (int j = 0; j < problem.n; j++)
                expected.floats[i][j] = bf16_sum(&problem, i, j);
        assert_tmm0_holds(&expected);
    }
}

/* The emulator's own arithmetic, called directly. */
static union tile emulated_sums(const struct problem *problem, bool is_bf16)
{
    union tile sums = problem->c;
    const struct multiplication tiles = {&sums, &problem->a, &problem->b, problem->m, problem->k};
    if (is_bf16)
        multiply_bf16(&tiles);
    else
        multiply_bytes(&tiles, false, true);

    union tile visible = zeros;
    for (int row = 0; row < problem->m; row++)
        memcpy(visible.bytes[row], sums.bytes[row], problem->n * CELL_BYTES);
    return visible;
}

/* Which of several NaNs a sum passes on is the one thing that the emulator does not copy. */
static union tile with_one_nan(union tile tile)
{
    for (int row = 0; row < TILE_ROWS; row++)
        for (int cell = 0; cell < ROW_CELLS; cell++)
            if (isnan(tile.floats[row][cell]))
                tile.floats[row][cell] = NAN;
    return tile;
}

/* Products about as large as the old sums, anywhere from underflow to overflow. */
static void balance_exponents(struct problem *problem, struct random *random)
{
    const int bias = 127, greatest = 248;
    int c = random_between(random, 0, greatest);
    int a = (c + bias) / 2 - random_between(random, 0, 7);
    confine_exponents(&problem->a, a);
    confine_exponents(&problem->b, (c + bias) / 2);
    confine_exponents(&problem->c, c);
}

static void the_emulator_multiplies_as_silicon_does(void **state)
{
    (void)state;
    if (emulator_counters())
        skip_because("this CPU has no AMX to compare the emulator with");
    struct random random = random_seeded(7);
    for (int round = 0; round < 10 * ROUNDS; round++) {
        struct problem problem = random_problem(&random);
        if (round % 4 != 0)
            balance_exponents(&problem, &random);
        load_problem(&problem);
        MULTIPLY(tdpbusd, 0, 1, 2);
        union tile emulated = emulated_sums(&problem, false);
        assert_tmm0_holds(&emulated);

        union tile real = zeros;
        load_problem(&problem);
        MULTIPLY(tdpbf16ps, 0, 1, 2);
        STORE(0, &real, ROW_BYTES);
        real = with_one_nan(real);
        emulated = with_one_nan(emulated_sums(&problem, true));
        assert_memory_equal(&real, &emulated, sizeof real);
    }
}

static int ask_permission(void **state)
{
    (void)state;
    return request_permission() ? 0 : -1;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_configuration_reads_back_until_it_is_released),
        cmocka_unit_test(zeroing_and_configuring_both_clear_a_tile),
        cmocka_unit_test(transfers_touch_only_the_configured_shape),
        cmocka_unit_test(only_the_first_transfer_begins_at_the_start_row),
        cmocka_unit_test(rows_are_found_by_every_form_of_address),
        cmocka_unit_test(a_configuration_is_found_by_every_form_of_address),
        cmocka_unit_test(byte_multiplies_are_exact_and_wrap_around),
        cmocka_unit_test(bf16_multiplies_round_and_flush_alike_whatever_mxcsr_says),
        cmocka_unit_test(the_emulator_multiplies_as_silicon_does),
    };
    return cmocka_run_group_tests(tests, ask_permission, NULL);
}
