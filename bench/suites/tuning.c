/* Measures what the autotuner costs and gains, on random shapes. Two engines, one of them untuned,
 * take turns call by call on the same operands and the same pool. */
#include "bench/bench.h"
#include "bench/harness/direct.h"
#include "bench/harness/rounds.h"
#include "daemon/platform/clock.h"

#include <math.h>
#include <stdlib.h>

enum {
    SHAPES = 20,
    QUICK_SHAPES = 2,
    FIRST_CALLS = 100,
    COMPARED_PAIRS = 200,
    MAX_TUNING_CALLS = 2000, /* oneDNN's trial may be further off than that, for a tiny job */
};

#define MAX_MULTIPLY_ADDS 1.5e9 /* for each thread; keeps a call near ten milliseconds at most */

enum {
    TUNED,
    UNTUNED
};

static int64_t log_uniform(unsigned short state[3], double least, double most)
{
    return (int64_t)(least * pow(most / least, erand48(state)));
}

static struct workload random_shape(struct workload workload, unsigned short state[3], int threads)
{
    do {
        workload.m = log_uniform(state, 1, 1024);
        workload.k = log_uniform(state, 256, 8192);
        workload.n = log_uniform(state, 256, 8192);
    } while ((double)(workload.m * workload.k * workload.n) > MAX_MULTIPLY_ADDS * threads);
    return workload;
}

/* Times one call of each engine; they take turns to go first. */
static void time_pair(struct direct engines[2], int pair, double seconds[2])
{
    for (int turn = pair; turn < pair + 2; turn++) {
        int64_t start = clock_now_ns();
        direct_multiply(&engines[turn % 2]);
        seconds[turn % 2] = (double)(clock_now_ns() - start) * 1e-9;
    }
}

static double first_calls_ratio(struct direct engines[2])
{
    double totals[2] = {0};
    for (int pair = 0; pair < FIRST_CALLS; pair++) {
        double seconds[2];
        time_pair(engines, pair, seconds);
        totals[TUNED] += seconds[TUNED];
        totals[UNTUNED] += seconds[UNTUNED];
    }
    return totals[TUNED] / totals[UNTUNED];
}

static const char *finish_tuning(struct direct *tuned)
{
    struct tuning tuning = {0};
    while (!tuning.contest.decided && tuning.jobs < MAX_TUNING_CALLS) {
        direct_multiply(tuned);
        tuner_inspect(engine_tuner(tuned->engine), 0, &tuning);
    }
    return tuning.candidates.list[tuning.contest.winner].name;
}

static double settled_ratio(struct direct engines[2])
{
    double ratios[COMPARED_PAIRS];
    for (int pair = 0; pair < COMPARED_PAIRS; pair++) {
        double seconds[2];
        time_pair(engines, pair, seconds);
        ratios[pair] = seconds[TUNED] / seconds[UNTUNED];
    }
    return median_of(ratios, COMPARED_PAIRS);
}

static json_t *measure(const struct bench *bench, const char *type, const struct workload *workload)
{
    struct operands operands = operands_create(workload, bench->pool);
    memset(operands.c.base, 0, operands.c.bytes); /* or the first call would pay for its pages */
    struct engine_settings settings = {.isa = bench->isa, .backend = bench->backend};
    struct direct engines[2];
    engines[UNTUNED] = direct_create(bench->pool, settings, &operands);
    settings.autotune_rounds = TUNER_DEFAULT_ROUNDS;
    engines[TUNED] = direct_create(bench->pool, settings, &operands);

    double first = first_calls_ratio(engines);
    const char *choice = finish_tuning(&engines[TUNED]);
    double settled = settled_ratio(engines);
    direct_finish(&engines[TUNED]);
    direct_finish(&engines[UNTUNED]);
    operands_destroy(&operands);

    printf("%-5s %5ld %6ld %6ld %+9.1f%% %+9.1f%%  %s\n", type, workload->m, workload->k,
           workload->n, 100 * (first - 1), 100 * (settled - 1), choice);
    return json_pack("{s:s, s:I, s:I, s:I, s:f, s:f, s:s}", "type", type, "m",
                     (json_int_t)workload->m, "k", (json_int_t)workload->k, "n",
                     (json_int_t)workload->n, "first_100_calls_ratio", first, "tuned_ratio",
                     settled, "choice", choice);
}

void bench_tuning(const struct bench *bench)
{
    printf("\ntime with tuning against time without, on shapes from seed %d\n"
           "%-5s %5s %6s %6s %10s %10s  %s\n",
           bench->seed, "type", "M", "K", "N", "first 100", "once tuned", "choice");
    unsigned short state[3] = {0x330E, (unsigned short)bench->seed,
                               (unsigned short)(bench->seed >> 16)};
    json_t *rows = json_array();
    for (int i = 0; i < (bench->quick ? QUICK_SHAPES : SHAPES); i++) {
        const struct named_type *type = &named_types[i % NAMED_TYPE_COUNT];
        struct workload workload = random_shape(type->workload, state, bench->threads);
        json_array_append_new(rows, measure(bench, type->name, &workload));
    }
    json_object_set_new(bench->results, "tuning", rows);
}
