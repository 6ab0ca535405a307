/* The calls of a timed trial: how many there were, and how long they took. */
#ifndef BENCH_HARNESS_HISTOGRAM_H
#define BENCH_HARNESS_HISTOGRAM_H

#include <stdint.h>

#define MICROSECOND_NS INT64_C(1000)
#define MILLISECOND_NS (1000 * MICROSECOND_NS)
#define SECOND_NS (1000 * MILLISECOND_NS)

enum {
    HISTOGRAM_BINS_PER_OCTAVE = 64,                 /* each about 1% wide */
    HISTOGRAM_BINS = 36 * HISTOGRAM_BINS_PER_OCTAVE /* from a nanosecond to a minute */
};

struct histogram {
    int64_t start_ns, end_ns; /* from the start of the trial to the end of its last call */
    int64_t calls;
    uint32_t bins[HISTOGRAM_BINS];
};

/* Sleeps until that time of the monotonic clock, and returns an empty histogram. */
struct histogram histogram_start_at(int64_t start_ns);

/* Makes one call, and counts it. */
void histogram_call(struct histogram *histogram, void (*call)(void *context), void *context);

/* Calls back to back until the time is up. */
struct histogram histogram_repeat(void (*call)(void *context), void *context, int64_t duration_ns);

/* Adds another histogram's calls, and extends the end to cover them. */
void histogram_merge(struct histogram *histogram, const struct histogram *other);

/* Calls a second. */
double histogram_rate(const struct histogram *histogram);

double histogram_median_us(const struct histogram *histogram);
double histogram_p99_us(const struct histogram *histogram);

#endif
