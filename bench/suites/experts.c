/* A layer of Qwen3-30B-A3B's experts as one op, against the memory's speed and against ggml. */
#include "bench/harness/die.h"
#include "bench/harness/mixture.h"
#include "bench/harness/remote.h"
#include "bench/harness/roofline.h"
#include "bench/harness/rounds.h"
#include "proto/dtype.h"

#include <stdlib.h>

/* The layers take at least so many times the last cache, and so many bytes. */
#define CACHES_OF_WEIGHTS 4
#define LEAST_WEIGHT_BYTES (1024 * MIB)

/* ggml's AMX buffer has no MUL_MAT_ID. */
enum {
    PATHS = 2,
    OURS = PATHS,
    MEMORY,
    SIDES
};

static const char *const buffers[PATHS] = {"CPU", "CPU_REPACK"};
static const amxgemm_dtype dtypes[] = {AMXGEMM_Q4_0, AMXGEMM_Q8_0,  AMXGEMM_Q4_K,
                                       AMXGEMM_Q6_K, AMXGEMM_MXFP4, 0};
static const int64_t heights[] = {1, 8, MIXTURE_MAX_ROWS, 0};

struct comparison {
    const struct bench *bench;
    struct remote peers[PATHS];
    struct service service;
    struct mixture mixture;
    amxgemm_weight_id stacks[MIXTURE_MAX_LAYERS][MIXTURE_STACKS];
    float *c;
    struct mapping probe;
};

static int64_t layer_bytes(amxgemm_dtype dtype, int64_t experts)
{
    return experts * MIXTURE_STACKS * mixture_matrix_bytes(dtype);
}

static int64_t weight_bytes(const struct bench *bench)
{
    return bench->quick ? 1 : larger(CACHES_OF_WEIGHTS * cpu_detect().l3_bytes, LEAST_WEIGHT_BYTES);
}

static void *share(const struct comparison *comparison, int64_t row_bytes)
{
    void *block;
    MUST(amxgemm_alloc(comparison->service.client, MIXTURE_MAX_ROWS * row_bytes, &block));
    return block;
}

static void load(struct comparison *comparison, amxgemm_dtype dtype)
{
    struct mixture *mixture = &comparison->mixture;
    const int64_t layers =
        divide_up(weight_bytes(comparison->bench), layer_bytes(dtype, MIXTURE_EXPERTS));
    mixture_open(mixture, dtype, (int)smaller(layers, MIXTURE_MAX_LAYERS));
    mixture->a = share(comparison, sizeof(float[MIXTURE_K]));
    mixture->factors = share(comparison, sizeof(float[MIXTURE_PER_ROW]));
    mixture->experts = share(comparison, sizeof(int32_t[MIXTURE_PER_ROW]));
    comparison->c = share(comparison, sizeof(float[MIXTURE_K]));

    for (int layer = 0; layer < mixture->layers; layer++) {
        for (enum mixture_stack stack = 0; stack < MIXTURE_STACKS; stack++) {
            const struct workload shape = mixture_shape(dtype, stack);
            amxgemm_weight_desc descs[MIXTURE_EXPERTS];
            for (int e = 0; e < MIXTURE_EXPERTS; e++)
                descs[e] =
                    service_describe_weight(&shape, mixture_expert(mixture, layer, stack, e));
            descs->name = NULL;
            MUST(amxgemm_register_stack(comparison->service.client, descs, MIXTURE_EXPERTS,
                                        &comparison->stacks[layer][stack]));
        }
    }
}

static void run_layer(void *context)
{
    struct comparison *comparison = context;
    struct mixture *mixture = &comparison->mixture;
    mixture_advance(mixture);
    const amxgemm_weight_id *stacks = comparison->stacks[mixture->layer];
    amxgemm_routing routing = amxgemm_routing_init();
    routing.per_row = MIXTURE_PER_ROW;
    routing.experts = mixture->experts;
    routing.factors = mixture->factors;
    routing.up = stacks[MIXTURE_UP];
    routing.down = stacks[MIXTURE_DOWN];

    amxgemm_op op = amxgemm_op_init();
    op.weight = stacks[MIXTURE_GATE];
    op.routing = &routing;
    op.activation = AMXGEMM_ACT_SILU;
    op.m = mixture->m;
    op.a = mixture->a;
    op.c = comparison->c;
    op.a_dtype = op.c_dtype = AMXGEMM_F32;
    MUST(amxgemm_matmul(comparison->service.client, &op));
}

static double time_ours(void *comparison)
{
    return workload_time(run_layer, comparison);
}

/* What reading one call's experts would take. */
static double time_reading(void *context)
{
    const struct comparison *comparison = context;
    return (double)layer_bytes(comparison->mixture.dtype, comparison->mixture.visited) /
           roofline_bandwidth(comparison->bench->pool, &comparison->probe);
}

/* The peers check their own results. */
static json_t *measure(struct comparison *comparison, int64_t m)
{
    const struct bench *bench = comparison->bench;
    struct mixture *mixture = &comparison->mixture;
    mixture_route(mixture, m);
    struct contender sides[SIDES] = {[OURS] = {.measure = time_ours, .context = comparison},
                                     [MEMORY] = {.measure = time_reading, .context = comparison}};
    struct worker_request request = {
        .kind = WORKER_PREPARE,
        .model = model_of(mixture_shape(mixture->dtype, MIXTURE_GATE), mixture->layers)};
    request.model.shapes->m = m;
    for (int i = 0; bench->has_ggml && i < PATHS; i++)
        if (remote_ask(&comparison->peers[i], request).ok)
            sides[i] = (struct contender){.measure = remote_time, .context = &comparison->peers[i]};
    rounds_run(bench, sides, SIDES);
    if (!mixture_check(mixture, comparison->c))
        die("our layer's result is WRONG");

    int best = 0;
    for (int i = 1; i < PATHS; i++)
        if (sides[i].measure &&
            rounds_median(bench, &sides[i]) < rounds_median(bench, &sides[best]))
            best = i;
    const double ours = rounds_median(bench, &sides[OURS]);
    const double theirs = rounds_median(bench, &sides[best]);
    const double rate = (double)layer_bytes(mixture->dtype, mixture->visited) / ours;
    const double share_of_memory = rounds_ratio(bench, &sides[MEMORY], &sides[OURS]);
    const double ratio = rounds_ratio(bench, &sides[best], &sides[OURS]);
    printf("%-6s %4ld %8d %9.2f %6.1f %9.0f%%", dtype_name(mixture->dtype), m, mixture->visited,
           ours * 1e3, rate * 1e-9, 100 * share_of_memory);
    if (bench->has_ggml)
        printf(" %9.2f %6.2fx  %s", theirs * 1e3, ratio, buffers[best]);
    printf("\n");
    return json_pack("{s:s, s:I, s:f, s:f, s:f, s:o, s:o}", "type", dtype_name(mixture->dtype), "m",
                     (json_int_t)m, "seconds", ours, "bytes_per_second", rate, "share_of_bandwidth",
                     share_of_memory, "ggml_seconds", bench_positive_or_null(theirs), "ratio",
                     bench_positive_or_null(ratio));
}

/* With a daemon and peers of its own, so that only one type's weights are in memory. */
static void measure_type(struct comparison *comparison, amxgemm_dtype dtype, json_t *rows)
{
    const struct bench *bench = comparison->bench;
    struct peer_setting setting = {.threads = bench->threads, .spins = true, .cpus = bench->cpus};
    for (int i = 0; bench->has_ggml && i < PATHS; i++) {
        setenv("PEER_BUFFER", buffers[i], 1);
        comparison->peers[i] = remote_start(bench, "bench/ggml_experts_peer", &setting);
    }
    service_start(&comparison->service, bench);
    load(comparison, dtype);
    for (const int64_t *m = heights; *m; m++)
        json_array_append_new(rows, measure(comparison, *m));
    service_stop(&comparison->service);
    for (int i = 0; bench->has_ggml && i < PATHS; i++)
        remote_stop(&comparison->peers[i]);
}

void bench_experts(const struct bench *bench)
{
    static struct comparison comparison;
    comparison.bench = bench;
    comparison.probe =
        workload_allocate(larger(weight_bytes(bench), layer_bytes(AMXGEMM_Q4_0, MIXTURE_EXPERTS)));
    memset(comparison.probe.base, 1, comparison.probe.bytes);
    printf("\na layer of %d experts of %d x %d, %d a row%s; %d threads, medians of %d rounds\n"
           "%-6s %4s %8s %9s %6s %10s%s\n",
           MIXTURE_EXPERTS, MIXTURE_K, MIXTURE_HIDDEN, MIXTURE_PER_ROW,
           bench->quick ? ", perhaps from a cache" : ", from memory", bench->threads, bench->pairs,
           "type", "M", "experts", "ms", "GB/s", "of memory",
           bench->has_ggml ? "   ggml ms   ratio  ggml's buffer" : "");
    json_t *rows = json_array();
    for (const amxgemm_dtype *dtype = dtypes; *dtype; dtype++)
        if (bench->format ? bench->format == *dtype : !bench->quick || dtype == dtypes)
            measure_type(&comparison, *dtype, rows);
    if (json_array_size(rows) == 0)
        die("FORMAT is q4_0, q8_0, q4_k, q6_k or mxfp4");
    json_object_set_new(bench->results, "experts", rows);
    mapping_close(&comparison.probe);
    mapping_close(&comparison.mixture.source);
}
