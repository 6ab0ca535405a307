/* Starts the emulator as the library is loaded, and runs tile instructions as they trap. */
#include "tests/emulator/emulator.h"

#include "tests/emulator/execute.h"
#include "tests/emulator/identity.h"
#include "tests/emulator/interpose.h"
#include "tests/emulator/permission.h"
#include "tests/emulator/settings.h"
#include "tests/emulator/signals.h"
#include "tests/emulator/silicon.h"

#include <unistd.h>

/* NULL unless the program was built with it. */
__attribute__((weak)) void start_address_sanitizer(void) __asm__("__asan_init");

static bool advertises;

/* A trap costs more than any instruction, so one trap runs all that follow each other. */
static bool run_tile_instructions(mcontext_t *context, const siginfo_t *fault)
{
    (void)fault;
    greg_t *registers = context->gregs;
    greg_t first = registers[REG_RIP];
    for (struct instruction instruction; instruction_decode(&instruction, registers);) {
        instruction_execute(&instruction);
        registers[REG_RIP] += instruction.length;
    }
    return registers[REG_RIP] != first;
}

/* Only one, since the next might change the configuration, which is the CPU's. */
static bool run_tile_instruction_on_silicon(mcontext_t *context, const siginfo_t *fault)
{
    (void)fault;
    struct instruction instruction;
    if (!instruction_decode(&instruction, context->gregs))
        return false;
    instruction_execute_under(&instruction, silicon_configuration(context));
    context->gregs[REG_RIP] += instruction.length;
    return true;
}

/* This runs before every other constructor, libc's included. */
__attribute__((constructor)) static void start(int count, char **arguments, char **environment)
{
    (void)count;
    (void)arguments;
    environ = environment;
    bool on_silicon = identity_has_amx();
    if (!settings_insist() && on_silicon)
        return;
    /* Were it to start later, it would install its fault handlers over ours. */
    if (start_address_sanitizer)
        start_address_sanitizer();

    settings_read();
    permission_start();
    execution_start();
    if (on_silicon) {
        silicon_start();
        signal_claim(SIGILL, run_tile_instruction_on_silicon);
        advertises = true;
    } else {
        signal_claim(SIGILL, run_tile_instructions);
        advertises = !settings.hide_from_cpuid && identity_advertise_amx();
    }
}

EXPORTED const struct tile_counters *tile_emulator_counters(void)
{
    return settings.counters;
}

EXPORTED bool tile_emulator_advertises(void)
{
    return advertises;
}
