/* Configures tiles, finds the emulator and runs children, for the emulator's own tests. */
#include "tests/emulator/rig.h"

#include "proto/linux.h"
#include "tests/support/check.h"

#include <dlfcn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

bool request_permission(void)
{
    return syscall(SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, COMPONENT_TILE_DATA) == 0;
}

struct configuration configuration_for(int m, int n, int k)
{
    return (struct configuration){.palette = PALETTE,
                                  .rows = {m, m, k},
                                  .row_bytes = {n * CELL_BYTES, k * CELL_BYTES, n * CELL_BYTES}};
}

void configure_whole_tiles(void)
{
    struct configuration configuration = configuration_for(TILE_ROWS, ROW_CELLS, ROW_CELLS);
    LOAD_CONFIGURATION(&configuration);
}

const struct tile_counters *emulator_counters(void)
{
    const struct tile_counters *(*counters)(void) = dlsym(RTLD_DEFAULT, "tile_emulator_counters");
    return counters ? counters() : NULL;
}

bool emulator_advertises(void)
{
    bool (*advertises)(void) = dlsym(RTLD_DEFAULT, "tile_emulator_advertises");
    return advertises && advertises();
}

void skip_unless_emulated(void)
{
    if (emulator_counters())
        return;
    if (!request_permission())
        fail_with("there is neither AMX nor the emulator: preload libtiles.so");
    skip_because("this CPU has AMX, so the emulator is idle");
}

struct outcome run_in_child(void (*function)(const void *), const void *argument)
{
    int output = memfd_create("output", MFD_CLOEXEC);
    require(output >= 0);
    fflush(NULL);
    pid_t child = fork();
    require(child >= 0);
    if (child == 0) {
        prctl(PR_SET_DUMPABLE, 0);
        signal(SIGILL, SIG_DFL);
        signal(SIGSEGV, SIG_DFL);
        dup2(output, STDERR_FILENO);
        function(argument);
        _exit(0);
    }

    int status;
    require(waitpid(child, &status, 0) == child);
    struct outcome outcome = {.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0,
                              .status = WIFEXITED(status) ? WEXITSTATUS(status) : 0};
    require(pread(output, outcome.output, sizeof outcome.output - 1, 0) >= 0);
    close(output);
    return outcome;
}
