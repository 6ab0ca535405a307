/* Emulating on a CPU that has AMX. The kernel is never asked for permission, so every instruction
 * that touches a tile traps. Those that load, store or release the configuration do not: the CPU
 * runs them, and the emulator finds the result in the next trap's signal frame. */
#ifndef EMULATOR_SILICON_H
#define EMULATOR_SILICON_H

#include "tests/emulator/palette.h"

#include <ucontext.h>

/* Once, before any trap. */
void silicon_start(void);

/* The interrupted thread's, which it gets back with any changes. NULL if it has none. */
struct configuration *silicon_configuration(const mcontext_t *context);

#endif
