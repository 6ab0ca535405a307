/* How soon a daemon is back after a kill, with a store full of weights. */
#include "bench/harness/process.h"
#include "bench/harness/rounds.h"
#include "bench/harness/service.h"
#include "daemon/platform/clock.h"

#include <signal.h>

enum {
    WEIGHTS = 1000,
    WIDTH = 1024
};

enum milestone {
    FIRST_ANSWER,
    FIRST_PRODUCT,
    EVERY_PRODUCT,
    MILESTONES
};

static void multiply_by(struct service *service, amxgemm_weight_id weight)
{
    service->op.weight = weight;
    service_multiply(service);
}

/* One client lives through it, so its reconnection counts, and so does checking each weight. */
static void time_restart(struct service *service, const struct bench *bench,
                         const struct model *model, double *milliseconds)
{
    process_end(service->process, SIGKILL);
    int64_t times[MILESTONES];
    int64_t start = clock_now_ns();
    service_relaunch(service, bench);
    amxgemm_weight_id first = service_find_weight(service, 0);
    times[FIRST_ANSWER] = clock_now_ns();
    multiply_by(service, first);
    times[FIRST_PRODUCT] = clock_now_ns();
    for (int i = 1; i < model->weights; i++)
        multiply_by(service, service_find_weight(service, i));
    times[EVERY_PRODUCT] = clock_now_ns();

    struct workload last = model_step(model, model->weights - 1);
    workload_require_right(&last, service->op.c);
    for (int i = 0; i < MILESTONES; i++)
        milliseconds[i] = (double)(times[i] - start) / 1e6;
}

void bench_restart(const struct bench *bench)
{
    int weights = bench->quick ? WEIGHTS / BENCH_QUICK_DIVISOR : WEIGHTS;
    struct model model = model_of(bench_shape(bench, 1, WIDTH, WIDTH), weights);
    struct service service;
    service_start_managed(&service, bench);
    service_load(&service, &model);
    service_share_operands(&service, &model.shapes[0]);

    static double samples[MILESTONES][BENCH_MAX_PAIRS];
    for (int round = 0; round < bench->pairs; round++) {
        double milliseconds[MILESTONES];
        time_restart(&service, bench, &model, milliseconds);
        for (int i = 0; i < MILESTONES; i++)
            samples[i][round] = milliseconds[i];
    }
    service_stop(&service);

    double medians[MILESTONES];
    for (int i = 0; i < MILESTONES; i++)
        medians[i] = median_of(samples[i], bench->pairs);
    printf(
        "\nmilliseconds from starting a daemon on %d kept weights of %.0f MiB in all; medians of "
        "%d\n%13s %14s %14s\n%13.1f %14.1f %14.1f\n",
        weights, (double)model_bytes(&model) / MIB, bench->pairs, "first answer", "first product",
        "one with each", medians[FIRST_ANSWER], medians[FIRST_PRODUCT], medians[EVERY_PRODUCT]);
    json_object_set_new(bench->results, "restart",
                        json_pack("{s:i, s:I, s:f, s:f, s:f}", "weights", weights, "bytes",
                                  (json_int_t)model_bytes(&model), "first_answer_ms",
                                  medians[FIRST_ANSWER], "first_product_ms", medians[FIRST_PRODUCT],
                                  "every_product_ms", medians[EVERY_PRODUCT]));
}
