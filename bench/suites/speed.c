/* Times the daemon against oneDNN. A machine's speed drifts, so the two take turns going first, and
 * every ratio is the median of ratios between neighbours. */
#include "bench/bench.h"
#include "bench/harness/remote.h"
#include "bench/harness/roofline.h"
#include "bench/harness/rounds.h"
#include "bench/harness/service.h"
#include "bench/harness/shapes.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

struct comparison {
    const struct bench *bench;
    struct service service;
    struct remote peer;
    struct mapping stand_in; /* as large as the weight, for measuring bandwidth */
};

struct outcome {
    double gops, peer_gops, ratio; /* the last two are 0 if the peer cannot do it */
    double of_peak, of_bandwidth;
    bool peer_is_wrong; /* as oneDNN is for int8 without VNNI, where it saturates */
    struct worker_reply peer;
};

static double time_peer(struct comparison *comparison, bool prepared)
{
    usleep(BENCH_SETTLE_US);
    return prepared ? remote_time(&comparison->peer) : 0;
}

static double time_ours(struct comparison *comparison)
{
    usleep(BENCH_SETTLE_US);
    return workload_time(service_multiply, &comparison->service);
}

static void prepare(struct comparison *comparison, const struct workload *workload)
{
    if (!workload_shares_weight(workload, &comparison->service.workload)) {
        mapping_close(&comparison->stand_in);
        comparison->stand_in = workload_allocate(workload_w_bytes(workload));
        memset(comparison->stand_in.base, 1, comparison->stand_in.bytes);
    }
    service_prepare(&comparison->service, workload);
}

static struct outcome measure(struct comparison *comparison, const struct workload *workload)
{
    const struct bench *bench = comparison->bench;
    double operations = workload_operations(workload);
    prepare(comparison, workload);
    struct outcome outcome = {.peer = remote_prepare(&comparison->peer, workload)};

    double ours[BENCH_MAX_PAIRS], theirs[BENCH_MAX_PAIRS], ratios[BENCH_MAX_PAIRS];
    double of_compute[BENCH_MAX_PAIRS], of_memory[BENCH_MAX_PAIRS];
    for (int pair = 0; pair < bench->pairs; pair++) {
        if (pair % 2)
            theirs[pair] = time_peer(comparison, outcome.peer.ok);
        ours[pair] = time_ours(comparison);
        if (pair % 2 == 0)
            theirs[pair] = time_peer(comparison, outcome.peer.ok);
        ratios[pair] = theirs[pair] / ours[pair];

        usleep(BENCH_SETTLE_US);
        double peak =
            roofline_compute(bench->pool, workload_method(workload), bench_kernel(bench, workload));
        double bandwidth = roofline_bandwidth(bench->pool, &comparison->stand_in);
        of_compute[pair] = peak > 0 ? operations / ours[pair] / peak : 0;
        of_memory[pair] = (double)workload_w_bytes(workload) / ours[pair] / bandwidth;
    }

    workload_require_right(workload, comparison->service.op.c);
    if (outcome.peer.ok) {
        outcome.peer_gops = operations / median_of(theirs, bench->pairs) * 1e-9;
        outcome.ratio = median_of(ratios, bench->pairs);
        outcome.peer_is_wrong = !remote_check(&comparison->peer);
    } else {
        snprintf(outcome.peer.text, sizeof outcome.peer.text, "not supported");
    }
    outcome.gops = operations / median_of(ours, bench->pairs) * 1e-9;
    outcome.of_peak = median_of(of_compute, bench->pairs);
    outcome.of_bandwidth = median_of(of_memory, bench->pairs);
    return outcome;
}

static json_t *report_shape(const char *type, const struct workload *workload,
                            const struct outcome *outcome)
{
    const char *limit = outcome->of_bandwidth > outcome->of_peak ? "bandwidth" : "compute";
    double share = fmax(outcome->of_bandwidth, outcome->of_peak);
    printf("%-5s %5ld %6ld %6ld %9.1f ", type, workload->m, workload->k, workload->n,
           outcome->gops);
    if (outcome->ratio > 0)
        printf("%9.1f %6.2fx", outcome->peer_gops, outcome->ratio);
    else
        printf("%17s", outcome->peer.text);
    printf(" %4.0f%% of %s%s%s\n", 100 * share, limit,
           workload->padded ? "; rows padded to 4 KiB" : "",
           outcome->peer_is_wrong ? "; oneDNN's result is wrong" : "");

    json_t *row = bench_shape_row(workload);
    json_object_update_new(
        row,
        json_pack("{s:b, s:f, s:o, s:o, s:s, s:f, s:o, s:f, s:s, s:b}", "padded", workload->padded,
                  "gops", outcome->gops, "peer_gops", bench_positive_or_null(outcome->peer_gops),
                  "ratio", bench_positive_or_null(outcome->ratio), "limit", limit, "share_of_limit",
                  share, "share_of_peak", bench_positive_or_null(outcome->of_peak),
                  "share_of_bandwidth", outcome->of_bandwidth, "peer_implementation",
                  outcome->peer.text, "peer_is_wrong", outcome->peer_is_wrong));
    return row;
}

static json_t *run_type(struct comparison *comparison, const char *type)
{
    const struct bench *bench = comparison->bench;
    printf("\n%s suite, %s\n%-5s %5s %6s %6s %9s %9s %7s  %s\n", bench->suite, type, "type", "M",
           "K", "N", "Gop/s", "oneDNN", "ratio", "share of the limit");
    struct shapes shapes = shapes_list(bench, type);
    json_t *rows = json_array();
    for (int i = 0; i < shapes.count; i++) {
        struct outcome outcome = measure(comparison, &shapes.list[i]);
        json_array_append_new(rows, report_shape(type, &shapes.list[i], &outcome));
    }
    return summary_report(bench, bench->suite, type, rows);
}

static void start(struct comparison *comparison)
{
    const struct bench *bench = comparison->bench;
    struct peer_setting setting = {.threads = bench->threads, .spins = true, .cpus = bench->cpus};
    comparison->peer = remote_start_onednn(bench, &setting);
    struct worker_reply about =
        remote_ask(&comparison->peer, (struct worker_request){.kind = WORKER_DESCRIBE});
    service_start(&comparison->service, bench);
    printf("\namxgemmd (%s, backend %s) against %s, %d threads each, medians of %d pairs\n",
           isa_name(bench->isa), backend_name(bench->backend), about.text, bench->threads,
           bench->pairs);
    json_object_set_new(bench->results, "peer", json_string(about.text));
    if (!json_object_get(bench->results, "speed"))
        json_object_set_new(bench->results, "speed", json_array());
}

void bench_speed(const struct bench *bench)
{
    struct comparison comparison = {.bench = bench};
    start(&comparison);
    for (const struct named_type *type = named_types; type->name; type++)
        if (bench_selects(bench->type, type->name))
            json_array_append_new(json_object_get(bench->results, "speed"),
                                  run_type(&comparison, type->name));
    service_stop(&comparison.service);
    remote_stop(&comparison.peer);
    mapping_close(&comparison.stand_in);
}
