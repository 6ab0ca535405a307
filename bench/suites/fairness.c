/* A client of small matmuls and a client of large ones, alone and side by side. This process is the
 * small one. The large one finishes every job that it starts, and the small one runs until then, so
 * no part of a job has to be estimated. */
#include "bench/harness/rounds.h"
#include "bench/harness/team.h"

enum {
    SMALL_WIDTH = 4096,
    LARGE_M = 512,
    LARGE_K = 4608,
    LARGE_N = 36864,
    QUICK_LARGE_N = 1152
};

#define TRIAL_NS (500 * MILLISECOND_NS)

enum {
    ALONE,
    TOGETHER,
    CONDITIONS
};

struct condition {
    double small_medians[BENCH_MAX_PAIRS], small_p99s[BENCH_MAX_PAIRS];
    double small_rates[BENCH_MAX_PAIRS], large_rates[BENCH_MAX_PAIRS];
};

struct neighbours {
    struct service small;
    struct team large;
    struct trial trial;
};

static void run_alone(struct neighbours *both, struct histogram *small, struct histogram *large)
{
    *small = histogram_repeat(service_multiply, &both->small, both->trial.duration_ns);
    *large = team_run_trial(&both->large, both->trial);
}

static void run_together(struct neighbours *both, struct histogram *small, struct histogram *large)
{
    *small = *large = team_begin_trial(&both->large, both->trial);
    do
        histogram_call(small, service_multiply, &both->small);
    while (!remote_has_replied(&both->large.members[0]));
    team_end_trial(&both->large, large);
}

static void run_trial(struct neighbours *both, struct condition *conditions, int which, int pair)
{
    struct histogram small;
    struct histogram large;
    (which == ALONE ? run_alone : run_together)(both, &small, &large);
    workload_require_right(&both->small.workload, both->small.op.c);
    team_require_right(&both->large);
    conditions[which].small_medians[pair] = histogram_median_us(&small);
    conditions[which].small_p99s[pair] = histogram_p99_us(&small);
    conditions[which].small_rates[pair] = histogram_rate(&small);
    conditions[which].large_rates[pair] = histogram_rate(&large);
}

static json_t *report_condition(const char *name, struct condition *condition, int pairs)
{
    double median = median_of(condition->small_medians, pairs);
    double p99 = median_of(condition->small_p99s, pairs);
    double small_rate = median_of(condition->small_rates, pairs);
    double large_rate = median_of(condition->large_rates, pairs);
    printf("%-8s %15.0f %13.0f %13.1f %13.2f\n", name, median, p99, small_rate, large_rate);
    return json_pack("{s:f, s:f, s:f, s:f}", "small_median_us", median, "small_p99_us", p99,
                     "small_calls_per_second", small_rate, "large_calls_per_second", large_rate);
}

static json_t *report(struct condition *alone, struct condition *together, int pairs)
{
    double delay = median_ratio(together->small_p99s, alone->small_medians, pairs);
    double kept = median_ratio(together->large_rates, alone->large_rates, pairs);
    json_t *results = json_pack("{s:i, s:f, s:f}", "pairs", pairs, "small_p99_over_median_alone",
                                delay, "large_share_kept", kept);
    printf("%-8s %15s %13s %13s %13s\n", "", "small median us", "small 99th us", "small calls/s",
           "large calls/s");
    json_object_set_new(results, "alone", report_condition("alone", alone, pairs));
    json_object_set_new(results, "together", report_condition("together", together, pairs));
    printf("the small client's 99th percentile is %.1fx its median alone; "
           "the large one keeps %.0f%% of its rate\n",
           delay, 100 * kept);
    return results;
}

void bench_fairness(const struct bench *bench)
{
    struct workload small = bench_shape(bench, 1, SMALL_WIDTH, SMALL_WIDTH);
    struct workload large =
        bench_shape(bench, LARGE_M, LARGE_K, bench->quick ? QUICK_LARGE_N : LARGE_N);
    struct model model = model_of(large, 1);
    struct neighbours both = {.trial = {.duration_ns = bench_duration(bench, TRIAL_NS)}};
    service_start(&both.small, bench);
    service_prepare(&both.small, &small);
    service_load(&both.small, &model);
    both.large = team_of_clients(&both.small, &model, 1);
    printf("\n%ldx%ldx%ld beside %ldx%ldx%ld, %s; medians of %d pairs\n", small.m, small.k, small.n,
           large.m, large.k, large.n, bench->type, bench->pairs);

    struct condition conditions[CONDITIONS];
    run_trial(&both, conditions, ALONE, 0); /* to warm up; the first pair overwrites it */
    for (int pair = 0; pair < bench->pairs; pair++)
        for (int turn = pair; turn < pair + CONDITIONS; turn++)
            run_trial(&both, conditions, turn % CONDITIONS, pair);
    json_object_set_new(bench->results, "fairness",
                        report(&conditions[ALONE], &conditions[TOGETHER], bench->pairs));
    team_stop(&both.large);
    service_stop(&both.small);
}
