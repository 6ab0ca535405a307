/* The narrow shapes on one core, in operations a cycle: the engine alone on its two best
 * instruction sets, and oneDNN. Our time includes packing A. */
#include "bench/bench.h"
#include "bench/harness/die.h"
#include "bench/harness/direct.h"
#include "bench/harness/remote.h"
#include "bench/harness/roofline.h"
#include "bench/harness/rounds.h"

#define AMX_OPERATIONS_PER_CYCLE 2048.0

enum {
    AMX,
    VECTOR,
    ONEDNN,
    CONTENDERS
};

static const char *const contender_names[CONTENDERS] = {"amx", "vector", "onednn"};

struct comparison {
    struct direct engines[ONEDNN]; /* with no AMX engine if there is no AMX */
    struct remote *peer;           /* NULL if it refused */
};

/* Returns 0 for one that cannot take part. */
static double time_contender(struct comparison *comparison, int contender)
{
    if (contender == ONEDNN)
        return comparison->peer ? remote_time(comparison->peer) : 0;
    return comparison->engines[contender].engine
               ? workload_time(direct_multiply, &comparison->engines[contender])
               : 0;
}

static void run_race(const struct bench *bench, struct comparison *comparison, double operations,
                     double per_cycle[CONTENDERS])
{
    double samples[CONTENDERS][BENCH_MAX_PAIRS];
    for (int round = 0; round < bench->pairs; round++) {
        for (int turn = round; turn < round + CONTENDERS; turn++) {
            double seconds = time_contender(comparison, turn % CONTENDERS);
            samples[turn % CONTENDERS][round] =
                seconds > 0 ? operations / seconds / roofline_clock() : 0;
        }
    }
    for (int contender = 0; contender < CONTENDERS; contender++)
        per_cycle[contender] = median_of(samples[contender], bench->pairs);
}

static void measure(const struct bench *bench, struct pool *pool, struct remote *peer,
                    const struct workload *workload, double per_cycle[CONTENDERS])
{
    struct operands operands = operands_create(workload, pool);
    struct engine_settings settings = {.isa = bench->isa, .backend = BACKEND_NATIVE};
    struct comparison comparison = {0};
    if (bench->isa == ISA_AMX)
        comparison.engines[AMX] = direct_create(pool, settings, &operands);
    settings.isa = smaller(bench->isa, ISA_AVX512);
    comparison.engines[VECTOR] = direct_create(pool, settings, &operands);
    if (remote_prepare(peer, workload).ok)
        comparison.peer = peer;

    run_race(bench, &comparison, workload_operations(workload), per_cycle);
    if (comparison.peer && !remote_check(peer))
        per_cycle[ONEDNN] = 0;
    for (int contender = 0; contender < ONEDNN; contender++)
        if (comparison.engines[contender].engine)
            direct_finish(&comparison.engines[contender]);
    operands_destroy(&operands);
}

static json_t *report(const struct workload *workload, const double per_cycle[CONTENDERS])
{
    json_t *row = json_pack("{s:I}", "k", (json_int_t)workload->k);
    printf("%6ld", workload->k);
    for (int contender = 0; contender < CONTENDERS; contender++) {
        double figure = per_cycle[contender];
        if (figure > 0)
            printf(" %8.1f (%4.1f%%)", figure, 100 * figure / AMX_OPERATIONS_PER_CYCLE);
        else
            printf(" %16s", "-");
        json_object_set_new(row, contender_names[contender], bench_positive_or_null(figure));
    }
    printf("\n");
    return row;
}

void bench_cycles(const struct bench *bench)
{
    printf("\nu8s8 at M=%d, N=%d on one core: operations a cycle, and their share of AMX's 2,048\n"
           "%6s %16s %16s %16s\n",
           NARROW_M, NARROW_N, "K", "AMX", "vector", "oneDNN");
    struct pool *pool = pool_create(1, NULL);
    if (!pool)
        die("cannot create a pool");
    struct peer_setting setting = {.threads = 1, .spins = true, .cpus = bench->cpus};
    struct remote peer = remote_start_onednn(bench, &setting);
    json_t *rows = json_array();
    for (const int64_t(*layer)[2] = narrow_layers; (*layer)[0]; layer++) {
        struct workload workload = bench_shape(bench, NARROW_M, (*layer)[0], NARROW_N);
        double per_cycle[CONTENDERS];
        measure(bench, pool, &peer, &workload, per_cycle);
        json_array_append_new(rows, report(&workload, per_cycle));
    }
    json_object_set_new(bench->results, "operations_per_cycle", rows);
    remote_stop(&peer);
    pool_destroy(pool);
}
