/* Answers arch_prctl's questions about tile state as Linux would on a CPU with AMX. */
#include "tests/emulator/permission.h"

#include "proto/linux.h"
#include "tests/emulator/interpose.h"
#include "tests/emulator/settings.h"
#include "tests/emulator/signals.h"

#include <errno.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

/* XSAVE's state components. */
enum {
    COMPONENT_TILE_DATA = 18,
    X87_AND_SSE = 0x3,
    TILE_CONFIGURATION = 1 << 17,
    TILE_DATA = 1 << COMPONENT_TILE_DATA
};

enum {
    SYSCALL_ARGUMENTS = 6
};

static bool started;
static atomic_bool granted;

void permission_start(void)
{
    started = true;
}

bool permission_is_granted(void)
{
    return granted;
}

static long request_tile_data(void)
{
    if (settings.permission_errno) {
        errno = settings.permission_errno;
        return -1;
    }
    granted = true;
    return 0;
}

static long report_components(long question, uint64_t *components)
{
    if (NEXT(syscall)(SYS_arch_prctl, question, components) != 0) {
        if (errno != EINVAL)
            return -1;
        *components = X87_AND_SSE; /* the host's kernel is older than the question */
    }
    *components |= TILE_CONFIGURATION;
    if (question == ARCH_GET_XCOMP_SUPP || granted)
        *components |= TILE_DATA;
    return 0;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's is a reserved name */
EXPORTED long syscall(long number, ...)
{
    /* Like libc, take six arguments however many were passed. */
    long words[SYSCALL_ARGUMENTS];
    va_list arguments;
    va_start(arguments, number);
    for (int i = 0; i < SYSCALL_ARGUMENTS; i++)
        words[i] = va_arg(arguments, long);
    va_end(arguments);

    if (started && number == SYS_arch_prctl) {
        int option = (int)words[0];
        if (option == ARCH_REQ_XCOMP_PERM && words[1] == COMPONENT_TILE_DATA)
            return request_tile_data();
        if (option == ARCH_GET_XCOMP_PERM || option == ARCH_GET_XCOMP_SUPP)
            return report_components(option, pointer_to(words[1]));
    }
    return NEXT(syscall)(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}
