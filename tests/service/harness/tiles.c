/* Preloads the emulator, which stands aside on a CPU with AMX. */
#include "tests/service/harness/tiles.h"

#include "proto/linux.h"
#include "tests/service/harness/daemon.h"
#include "tests/support/check.h"

#include <cpuid.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

void tiles_preload(void)
{
    char library[PATH_MAX];
    snprintf(library, sizeof library, "%s/tests/emulator/libtiles.so", daemon_build_folder());
    setenv("LD_PRELOAD", library, 1);
    setenv("ASAN_OPTIONS", "verify_asan_link_order=0", 1);
}

void tiles_emulate(void)
{
    tiles_preload();
    setenv(TILES_EMULATE, "always", 1);
}

bool tiles_are_real(void)
{
    const unsigned amx_tile = 1U << 24;
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (edx & amx_tile);
}

/* A hypervisor may accept the request and ignore it, so a child looks at the effect. */
static bool cpuid_can_fault(void)
{
    pid_t child = fork();
    if (child == 0) {
        signal(SIGSEGV, _exit);
        syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
        __asm__ volatile("cpuid" : : : "eax", "ebx", "ecx", "edx");
        _exit(0);
    }
    int status;
    require(child > 0 && waitpid(child, &status, 0) == child);
    return WEXITSTATUS(status) == SIGSEGV;
}

bool tiles_are_advertised(void)
{
    return tiles_are_real() || cpuid_can_fault();
}
