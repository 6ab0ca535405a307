/* The tile emulator as tests see it: libtiles.so runs an unchanged program's AMX instructions on a
 * CPU that has only AVX2, by trapping SIGILL.
 *
 *     LD_PRELOAD=build/tests/emulator/libtiles.so build/amxgemmd
 *
 * A program built with AddressSanitizer also needs ASAN_OPTIONS=verify_asan_link_order=0.
 *
 * The library answers arch_prctl's requests for tile permission when they go through libc's
 * syscall(), and adds AMX to CPUID where the host has CPUID faulting. Code that hardware would
 * refuse prints one line, which starts with "tile emulator: ", and dies of the signal that hardware
 * would raise, whatever handler it has. All other faults, including a tile's access to a bad
 * address, reach the program's handlers. SIGILL and SIGSEGV cannot be blocked.
 *
 * On a host with AVX-512, a CPUID instruction inside libdnnl also finds AVX512-VNNI, -BF16, -FP16
 * and AVX-VNNI, without which oneDNN does not use AMX. These are not emulated.
 *
 * Each thread has its own tiles. A new thread or forked child inherits the permission but, unlike
 * on hardware, no configuration. On a CPU that has AMX the library does nothing at all,
 * unless TILES_EMULATE is set. */
#ifndef EMULATOR_EMULATOR_H
#define EMULATOR_EMULATOR_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Settings: environment variables, read once as the program starts. */

/* "always": emulate on a CPU that has AMX too. There the CPU still runs LDTILECFG, STTILECFG and
 * TILERELEASE, so the counters of configurations, releases and configured threads stay 0, and
 * loading the same configuration again does not clear the tiles. TILES_CPUID has no effect. */
#define TILES_EMULATE "TILES_EMULATE"

/* A path. The file, created if need be, holds a struct tile_counters and is mapped shared. Every
 * process adds to what it finds there. Without it, each process counts for itself. */
#define TILES_COUNTERS "TILES_COUNTERS"

/* A number. The request for permission fails with this errno. */
#define TILES_PERMISSION_ERRNO "TILES_PERMISSION_ERRNO"

/* "wrong": every multiply adds one too many to each of its sums.
 * "illegal": permission is granted, but every tile instruction dies of SIGILL. */
#define TILES_FAULT "TILES_FAULT"

/* "off": CPUID is left alone, as on a host without CPUID faulting. */
#define TILES_CPUID "TILES_CPUID"

/* Instructions completed, on all threads. */
struct tile_counters {
    _Atomic int64_t configuration_loads;
    _Atomic int64_t releases;
    _Atomic int64_t loads;           /* TILELOADD and TILELOADDT1 */
    _Atomic int64_t streaming_loads; /* TILELOADDT1 alone */
    _Atomic int64_t stores;
    _Atomic int64_t zeroings;
    _Atomic int64_t multiplies;

    /* A gauge of the threads that now hold a configuration. A thread leaves it by releasing its
     * tiles or by ending, but not when its whole process ends. */
    _Atomic int64_t configured_threads;
};

/* Find these two with dlsym(RTLD_DEFAULT, ...). Any thread may call them. */

/* Valid for the life of the process. NULL if the emulator is idle. */
const struct tile_counters *tile_emulator_counters(void);

/* Whether the emulator is at work, and CPUID shows AMX. */
bool tile_emulator_advertises(void);

#endif
