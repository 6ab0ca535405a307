/* The monotonic clock, and the date. */
#ifndef PLATFORM_CLOCK_H
#define PLATFORM_CLOCK_H

#include "proto/clock.h"

static inline int64_t clock_unix_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * INT64_C(1000) + now.tv_nsec / 1000000;
}

/* The calling thread's time on a CPU. Unlike the others, this takes a system call. */
static inline int64_t clock_thread_cpu_ns(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * NS_PER_SECOND + used.tv_nsec;
}

#endif
