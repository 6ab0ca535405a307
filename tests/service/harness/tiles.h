/* Giving a daemon AMX: the CPU's own if it has any, and otherwise the emulator's. */
#ifndef SERVICE_TILES_H
#define SERVICE_TILES_H

#include "tests/emulator/emulator.h"

/* For daemon_setup.before_exec. */
void tiles_preload(void);

/* Likewise, but the emulator's in either case, so that they can be counted and broken. */
void tiles_emulate(void);

bool tiles_are_real(void);

/* Whether a preloaded daemon finds AMX in CPUID, as --isa auto and oneDNN need. */
bool tiles_are_advertised(void);

#endif
