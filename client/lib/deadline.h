/* Points on the monotonic clock, in nanoseconds. */
#ifndef LIB_DEADLINE_H
#define LIB_DEADLINE_H

#include "proto/clock.h"

#define DEADLINE_NEVER INT64_MAX

/* A negative time, like one of over a century, means never. */
static inline int64_t deadline_after_ms(int64_t milliseconds)
{
    if (milliseconds < 0 || milliseconds > DEADLINE_NEVER / NS_PER_MS / 2)
        return DEADLINE_NEVER;
    return clock_now_ns() + milliseconds * NS_PER_MS;
}

static inline int64_t deadline_earlier(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline struct timespec timespec_from_ns(int64_t ns)
{
    return (struct timespec){.tv_sec = ns / NS_PER_SECOND, .tv_nsec = ns % NS_PER_SECOND};
}

static inline struct timespec deadline_remaining(int64_t deadline)
{
    int64_t now = clock_now_ns();
    return timespec_from_ns(deadline > now ? deadline - now : 0);
}

static inline void sleep_until(int64_t deadline)
{
    struct timespec time = timespec_from_ns(deadline);
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
}

static inline void sleep_ms(int64_t milliseconds)
{
    sleep_until(deadline_after_ms(milliseconds));
}

#endif
