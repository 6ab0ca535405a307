/* Each thread's tiles, and the instructions that act on them. */
#ifndef EMULATOR_EXECUTE_H
#define EMULATOR_EXECUTE_H

#include "tests/emulator/decode.h"
#include "tests/emulator/palette.h"

/* Once, after settings_read and before any instruction. */
void execution_start(void);

/* On the calling thread's tiles. Ends the process if hardware would refuse the instruction. */
void instruction_execute(const struct instruction *instruction);

/* The same, under a configuration that the CPU holds, or NULL for none. */
void instruction_execute_under(const struct instruction *instruction, struct configuration *held);

#endif
