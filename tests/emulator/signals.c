/* Keeps the emulator's fault handlers installed and unblocked, while the program believes that its
 * own are. */
#include "tests/emulator/signals.h"

#include "tests/emulator/interpose.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MESSAGE_BYTES = 256
};

static struct claim {
    fault_handler *handler;
    struct sigaction program;
} claims[NSIG];

static bool is_claimed(int number)
{
    return number > 0 && number < NSIG && claims[number].handler;
}

static _Noreturn void take_default_action(int number)
{
    NEXT(sigaction)(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    raise(number);
    abort();
}

void die_of(int number, const char *format, ...)
{
    char message[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "tile emulator: %s\n", message);
    take_default_action(number);
}

/* As opposed to a signal that somebody sent. */
static bool is_fault(const siginfo_t *info)
{
    return info->si_code > 0;
}

static void pass_to_program(int number, siginfo_t *info, void *context)
{
    struct sigaction action = claims[number].program;
    if (action.sa_handler == SIG_IGN && !is_fault(info))
        return;
    if (action.sa_handler == SIG_IGN || action.sa_handler == SIG_DFL)
        take_default_action(number);

    if (action.sa_flags & SA_RESETHAND)
        claims[number].program.sa_handler = SIG_DFL;
    if (action.sa_flags & SA_SIGINFO)
        action.sa_sigaction(number, info, context);
    else
        action.sa_handler(number);
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    ucontext_t *interrupted = context;
    int saved_errno = errno;
    bool handled = is_fault(info) && claims[number].handler(&interrupted->uc_mcontext, info);
    errno = saved_errno;
    if (!handled)
        pass_to_program(number, info, context);
}

void signal_claim(int number, fault_handler *handler)
{
    /* Not deferred, or a handler of the program's that leaves by longjmp would leave the signal
     * blocked. On the alternate stack, so that a sanitizer can still report a stack overflow. */
    struct sigaction ours = {.sa_sigaction = on_signal,
                             .sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK};
    claims[number].handler = handler;
    NEXT(sigaction)(number, &ours, &claims[number].program);

    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    NEXT(pthread_sigmask)(SIG_UNBLOCK, &set, NULL);
}

/* The kernel kills a thread that faults while it blocks the signal. */
static const sigset_t *without_claimed(const sigset_t *set, sigset_t *copy)
{
    if (!set)
        return NULL;
    *copy = *set;
    for (int number = 1; number < NSIG; number++)
        if (is_claimed(number))
            sigdelset(copy, number);
    return copy;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved names */

EXPORTED int sigaction(int number, const struct sigaction *action, struct sigaction *previous)
{
    if (!is_claimed(number))
        return NEXT(sigaction)(number, action, previous);
    struct sigaction replaced = claims[number].program;
    if (action)
        claims[number].program = *action;
    if (previous)
        *previous = replaced;
    return 0;
}

EXPORTED sighandler_t signal(int number, sighandler_t handler)
{
    if (!is_claimed(number))
        return NEXT(signal)(number, handler);
    sighandler_t replaced = claims[number].program.sa_handler;
    claims[number].program = (struct sigaction){.sa_handler = handler};
    return replaced;
}

EXPORTED int sigprocmask(int how, const sigset_t *set, sigset_t *previous)
{
    sigset_t copy;
    return NEXT(sigprocmask)(how, without_claimed(set, &copy), previous);
}

EXPORTED int pthread_sigmask(int how, const sigset_t *set, sigset_t *previous)
{
    sigset_t copy;
    return NEXT(pthread_sigmask)(how, without_claimed(set, &copy), previous);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
