/* Several contenders take turns, in an order that reverses from round to round. */
#ifndef BENCH_HARNESS_ROUNDS_H
#define BENCH_HARNESS_ROUNDS_H

#include "bench/bench.h"

/* Sorts the values. */
double median_of(double *values, int count);

/* The median of the ratios within pairs; 0 if the denominators are. */
double median_ratio(const double *numerators, const double *denominators, int pairs);

struct contender {
    double (*measure)(void *context); /* NULL for one that sits out; its figures stay 0 */
    void *context;
    double figures[BENCH_MAX_PAIRS]; /* one for each round */
};

/* Runs bench->pairs rounds. */
void rounds_run(const struct bench *bench, struct contender *contenders, int count);

double rounds_median(const struct bench *bench, const struct contender *contender);

/* The median speed of one whose figures are seconds for this workload; 0 if it sat out. */
double rounds_gops(const struct bench *bench, const struct contender *contender,
                   const struct workload *workload);

/* The median of the ratios within rounds; 0 if either sat out. */
double rounds_ratio(const struct bench *bench, const struct contender *numerator,
                    const struct contender *denominator);

#endif
