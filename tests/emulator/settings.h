/* What the environment asks of the emulator; emulator.h describes each variable. */
#ifndef EMULATOR_SETTINGS_H
#define EMULATOR_SETTINGS_H

#include "tests/emulator/emulator.h"

struct settings {
    struct tile_counters *counters;
    bool counters_are_shared;
    int permission_errno; /* 0 to grant it */
    bool wrong_sums;
    bool always_illegal;
    bool hide_from_cpuid;
};

/* All zero until settings_read, and constant after it. */
extern struct settings settings;

/* Whether to emulate even on a CPU that has AMX. It needs no settings_read. */
bool settings_insist(void);

/* Ends the process if a setting makes no sense, so that no test passes by a misspelling. */
void settings_read(void);

#endif
