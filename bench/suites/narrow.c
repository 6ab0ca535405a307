/* The narrow shapes, through the daemon and then in the engine alone. For the second, the engine
 * and oneDNN take turns on the same core, with one thread each. */
#include "bench/harness/die.h"
#include "bench/harness/direct.h"
#include "bench/harness/process.h"
#include "bench/harness/remote.h"
#include "bench/harness/roofline.h"
#include "bench/harness/rounds.h"
#include "bench/harness/shapes.h"

/* Each one's figure is the seconds of a call. PEAK's is the least that the core could take. */
enum {
    ONEDNN,
    ENGINE,
    PREPACKED,
    PEAK,
    CONTENDERS
};

struct comparison {
    const struct bench *bench;
    struct pool *pool;
    struct remote peer;
    struct direct direct;
    struct prepacked prepacked;
};

static double time_engine(void *direct)
{
    return workload_time(direct_multiply, direct);
}

static double time_prepacked(void *prepacked)
{
    return workload_time(prepacked_multiply, prepacked);
}

static double time_peak(void *context)
{
    const struct comparison *comparison = context;
    const struct workload *workload = &comparison->direct.operands->workload;
    double peak = roofline_compute(comparison->pool, workload_method(workload),
                                   bench_kernel(comparison->bench, workload));
    return peak > 0 ? workload_operations(workload) / peak : 0;
}

static json_t *report(const struct bench *bench, const struct workload *workload,
                      const struct contender sides[CONTENDERS], bool peer_is_wrong)
{
    double gops = rounds_gops(bench, &sides[ENGINE], workload);
    double peer_gops = rounds_gops(bench, &sides[ONEDNN], workload);
    double ratio = rounds_ratio(bench, &sides[ONEDNN], &sides[ENGINE]);
    double share = rounds_ratio(bench, &sides[PEAK], &sides[ENGINE]);
    double prepacked_share = rounds_ratio(bench, &sides[PEAK], &sides[PREPACKED]);
    printf("%5ld %6ld %6ld %9.1f %9.1f %6.2fx %7.0f%% %9.0f%%%s\n", workload->m, workload->k,
           workload->n, gops, peer_gops, ratio, 100 * share, 100 * prepacked_share,
           peer_is_wrong ? "; oneDNN's result is wrong" : "");

    json_t *row = bench_shape_row(workload);
    json_object_set_new(row, "gops", json_real(gops));
    json_object_set_new(row, "peer_gops", bench_positive_or_null(peer_gops));
    json_object_set_new(row, "ratio", bench_positive_or_null(ratio));
    json_object_set_new(row, "share_of_peak", bench_positive_or_null(share));
    json_object_set_new(row, "prepacked_share_of_peak", bench_positive_or_null(prepacked_share));
    json_object_set_new(row, "peer_is_wrong", json_boolean(peer_is_wrong));
    return row;
}

static json_t *measure(struct comparison *comparison, const struct workload *workload)
{
    const struct bench *bench = comparison->bench;
    struct operands operands = operands_create(workload, comparison->pool);
    struct engine_settings settings = {.isa = bench->isa, .backend = bench->backend};
    comparison->direct = direct_create(comparison->pool, settings, &operands);
    prepacked_start(&comparison->prepacked, &comparison->direct);
    bool supported = remote_prepare(&comparison->peer, workload).ok;

    struct contender sides[CONTENDERS] = {
        [ONEDNN] = {.measure = supported ? remote_time : NULL, .context = &comparison->peer},
        [ENGINE] = {.measure = time_engine, .context = &comparison->direct},
        [PREPACKED] = {.measure = time_prepacked, .context = &comparison->prepacked},
        [PEAK] = {.measure = time_peak, .context = comparison},
    };
    rounds_run(bench, sides, CONTENDERS);
    prepacked_finish(&comparison->prepacked);
    direct_finish(&comparison->direct);
    operands_destroy(&operands);
    return report(bench, workload, sides, supported && !remote_check(&comparison->peer));
}

void bench_narrow(const struct bench *bench)
{
    bench_speed(bench);

    printf("\nnarrow suite, %s: the engine alone, on one thread; medians of %d pairs\n"
           "%5s %6s %6s %9s %9s %7s %8s %10s\n",
           bench->type, bench->pairs, "M", "K", "N", "Gop/s", "oneDNN", "ratio", "of peak",
           "A packed");
    process_move_to(&bench->cores[0]);
    struct peer_setting setting = {.threads = 1, .spins = true, .cpus = bench->cores[0]};
    struct comparison comparison = {
        .bench = bench, .pool = pool_create(1, NULL), .peer = remote_start_onednn(bench, &setting)};
    if (!comparison.pool)
        die("cannot create a pool");
    struct shapes shapes = shapes_list(bench, bench->type);
    json_t *rows = json_array();
    for (int i = 0; i < shapes.count; i++)
        json_array_append_new(rows, measure(&comparison, &shapes.list[i]));
    json_object_set_new(bench->results, "engine_alone",
                        summary_report(bench, "engine alone", bench->type, rows));
    remote_stop(&comparison.peer);
    pool_destroy(comparison.pool);
    process_move_to(&bench->cpus);
}
