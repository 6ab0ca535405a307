/* Raises the limits that can be raised, and turns the rest into errors or an orderly stop. */
#include "daemon/platform/rlimits.h"

#include "daemon/platform/arithmetic.h"

#include <errno.h>
#include <limits.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STACK_BYTES (8 * MIB)

static atomic_bool stops_on_cpu_signal;

static struct rlimit limit_on(int resource)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(resource, &limit);
    return limit;
}

static void set_soft_limit(int resource, rlim_t wanted)
{
    rlim_t hard = limit_on(resource).rlim_max;
    setrlimit(resource, &(struct rlimit){wanted < hard ? wanted : hard, hard});
}

/* By default a thread's stack is as small as `ulimit -s` says. */
static void size_stacks(void)
{
    if (limit_on(RLIMIT_STACK).rlim_cur < STACK_BYTES)
        set_soft_limit(RLIMIT_STACK, STACK_BYTES);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
}

void rlimits_prepare(void)
{
    signal(SIGXFSZ, SIG_IGN); /* a weight's memfd or the log then gets EFBIG */
    signal(SIGXCPU, SIG_IGN);
    size_stacks();

    /* Every client is a descriptor, and the usual soft limit of 1,024 exists only for select(). */
    set_soft_limit(RLIMIT_NOFILE, RLIM_INFINITY);

    /* Each thread's first malloc would reserve 64 MiB of addresses, at a time of its own. */
    if (limit_on(RLIMIT_AS).rlim_cur != RLIM_INFINITY)
        mallopt(M_ARENA_MAX, 1);
}

/* The signal comes again each second, and a second SIGTERM would cancel the accepted work. */
static void on_cpu_signal(int number)
{
    (void)number;
    if (atomic_exchange(&stops_on_cpu_signal, false))
        kill(getpid(), SIGTERM);
}

long rlimits_stop_before_cpu_limit(long margin_seconds)
{
    rlim_t hard = limit_on(RLIMIT_CPU).rlim_max;
    if (hard > LONG_MAX)
        return 0;
    long seconds = larger((long)hard - margin_seconds, divide_up((long)hard, 2));
    stops_on_cpu_signal = true;
    sigaction(SIGXCPU, &(struct sigaction){.sa_handler = on_cpu_signal, .sa_flags = SA_RESTART},
              NULL);
    set_soft_limit(RLIMIT_CPU, seconds);
    return seconds;
}

struct trial_thread {
    pthread_t thread;
    pid_t id;
    sem_t *dismissal;
};

static void *await_dismissal(void *context)
{
    struct trial_thread *trial = context;
    trial->id = (pid_t)syscall(SYS_gettid);
    TEMP_FAILURE_RETRY(sem_wait(trial->dismissal));
    return NULL;
}

int rlimits_count_threads(int wanted)
{
    struct trial_thread *trials = calloc(wanted, sizeof *trials);
    sem_t dismissal;
    sem_init(&dismissal, false, 0);
    int count = 0;
    for (; trials && count < wanted; count++) {
        trials[count].dismissal = &dismissal;
        if (pthread_create(&trials[count].thread, NULL, await_dismissal, &trials[count]) != 0)
            break;
    }
    for (int i = 0; i < count; i++)
        sem_post(&dismissal);

    /* A thread counts against the limits for a moment after it has been joined. */
    for (int i = 0; i < count; i++) {
        pthread_join(trials[i].thread, NULL);
        while (syscall(SYS_tgkill, getpid(), trials[i].id, 0) == 0)
            sched_yield();
    }
    sem_destroy(&dismissal);
    free(trials);
    return count;
}
