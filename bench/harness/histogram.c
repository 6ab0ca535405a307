/* Keeps latencies in a histogram, which has a fixed size and adds up over processes and trials. */
#include "bench/harness/histogram.h"

#include "daemon/platform/arithmetic.h"
#include "daemon/platform/clock.h"

#include <math.h>

struct histogram histogram_start_at(int64_t start_ns)
{
    struct timespec start = {.tv_sec = start_ns / SECOND_NS, .tv_nsec = start_ns % SECOND_NS};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &start, NULL);
    return (struct histogram){.start_ns = start_ns};
}

void histogram_call(struct histogram *histogram, void (*call)(void *context), void *context)
{
    int64_t start = clock_now_ns();
    call(context);
    histogram->end_ns = clock_now_ns();
    double octaves = log2((double)larger(histogram->end_ns - start, 1));
    histogram->bins[smaller(lround(octaves * HISTOGRAM_BINS_PER_OCTAVE), HISTOGRAM_BINS - 1)]++;
    histogram->calls++;
}

struct histogram histogram_repeat(void (*call)(void *context), void *context, int64_t duration_ns)
{
    struct histogram histogram = {.start_ns = clock_now_ns()};
    while (histogram.end_ns < histogram.start_ns + duration_ns)
        histogram_call(&histogram, call, context);
    return histogram;
}

void histogram_merge(struct histogram *histogram, const struct histogram *other)
{
    histogram->end_ns = larger(histogram->end_ns, other->end_ns);
    histogram->calls += other->calls;
    for (int bin = 0; bin < HISTOGRAM_BINS; bin++)
        histogram->bins[bin] += other->bins[bin];
}

double histogram_rate(const struct histogram *histogram)
{
    return (double)histogram->calls * SECOND_NS / (double)(histogram->end_ns - histogram->start_ns);
}

/* 0 if there were no calls. */
static double percentile_us(const struct histogram *histogram, int percent)
{
    int64_t counted = 0;
    for (int bin = 0; bin < HISTOGRAM_BINS; bin++) {
        counted += histogram->bins[bin];
        if (counted > 0 && 100 * counted >= percent * histogram->calls)
            return exp2((double)bin / HISTOGRAM_BINS_PER_OCTAVE) / MICROSECOND_NS;
    }
    return 0;
}

double histogram_median_us(const struct histogram *histogram)
{
    return percentile_us(histogram, 50);
}

double histogram_p99_us(const struct histogram *histogram)
{
    return percentile_us(histogram, 99);
}
