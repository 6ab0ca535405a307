/* A machine's speed drifts, so only figures from the same round are compared. */
#include "bench/harness/rounds.h"

#include <stdlib.h>
#include <unistd.h>

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

double median_of(double *values, int count)
{
    qsort(values, count, sizeof *values, compare_doubles);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

double median_ratio(const double *numerators, const double *denominators, int pairs)
{
    double ratios[BENCH_MAX_PAIRS] = {0};
    for (int pair = 0; pair < pairs; pair++)
        if (denominators[pair] > 0)
            ratios[pair] = numerators[pair] / denominators[pair];
    return median_of(ratios, pairs);
}

void rounds_run(const struct bench *bench, struct contender *contenders, int count)
{
    for (int round = 0; round < bench->pairs; round++) {
        for (int turn = 0; turn < count; turn++) {
            struct contender *next = &contenders[round % 2 ? count - 1 - turn : turn];
            if (!next->measure)
                continue;
            usleep(BENCH_SETTLE_US);
            next->figures[round] = next->measure(next->context);
        }
    }
}

double rounds_median(const struct bench *bench, const struct contender *contender)
{
    struct contender sorted = *contender;
    return median_of(sorted.figures, bench->pairs);
}

double rounds_gops(const struct bench *bench, const struct contender *contender,
                   const struct workload *workload)
{
    double seconds = rounds_median(bench, contender);
    return seconds > 0 ? workload_operations(workload) / seconds * 1e-9 : 0;
}

double rounds_ratio(const struct bench *bench, const struct contender *numerator,
                    const struct contender *denominator)
{
    return median_ratio(numerator->figures, denominator->figures, bench->pairs);
}
