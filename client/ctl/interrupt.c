/* Blocks the signals that ask a program to stop, and polls for them. */
#include "client/ctl/interrupt.h"

#include "proto/linux.h"

#include <signal.h>

/* One that is ignored, as under nohup, is left out: blocking it would make it arrive after all. */
static sigset_t stop_signals(void)
{
    sigset_t set;
    sigemptyset(&set);
    for (const int *number = (const int[]){SIGINT, SIGTERM, SIGHUP, 0}; *number; number++) {
        struct sigaction action;
        if (sigaction(*number, NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&set, *number);
    }
    return set;
}

void interrupt_defer(void)
{
    sigset_t set = stop_signals();
    sigprocmask(SIG_BLOCK, &set, NULL);
}

bool interrupt_check(struct problem *problem)
{
    sigset_t set = stop_signals();
    int number = sigtimedwait(&set, NULL, &(struct timespec){0});
    return number < 0 || PROBLEM(problem, "interrupted by %s", linux_signal_name(number));
}
