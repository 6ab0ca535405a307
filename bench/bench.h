/* What one run of the benchmark has at hand, and its suites. */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include "bench/harness/workload.h"
#include "daemon/gemm/tuning/candidates.h"
#include "daemon/platform/pool.h"

#include <jansson.h>

enum {
    BENCH_MAX_PAIRS = 1000,
    BENCH_MAX_CLIENTS = 256,
    BENCH_QUICK_DIVISOR = 10, /* of durations */
    BENCH_SETTLE_US = 3000,   /* for whoever ran last to stop spinning */
    NAMED_TYPE_COUNT = 4,
    NARROW_M = 1024,
    NARROW_N = 32
};

struct bench {
    const char *build;
    const char *baseline; /* another build, whose daemon baseline.c times; or NULL */
    const char *isa_flag; /* as given to the daemon */
    enum isa isa;         /* what that means on this CPU */
    enum backend backend;
    const char *compress; /* for the daemon; NULL leaves it its default */
    int threads;
    int pairs;
    int seed; /* of the tuning suite's shapes, and of where decoding starts in a model */
    bool quick;
    bool has_peers;        /* whether the workers for oneMKL and OpenBLAS are built */
    bool has_ggml;         /* likewise */
    amxgemm_dtype format;  /* the one that the suites "ggml" and "experts" run; 0 for all */
    uint64_t named_suites; /* a bit for each row of main.c's table; 0 for all */
    const char *suite;     /* the one that is running */
    const char *type;      /* NULL for all */
    struct workload shape; /* of the suite "shape" */
    int clients, weights;  /* of the one row of the suite "crowd"; 0 if not given */

    struct id_set cpus;   /* of our node */
    struct id_set *cores; /* the same, by physical core */
    int core_count;
    int64_t memory_bytes;
    struct pool *pool; /* for measuring the machine's limits */
    json_t *results;
};

/* The types as the command line names them, with no shape. A null name ends the list. */
extern const struct named_type {
    const char *name;
    struct workload workload;
} named_types[NAMED_TYPE_COUNT + 1];

/* K and N, ending with zeroes. */
extern const int64_t gemma_layers[][2], quick_layers[][2], narrow_layers[][2];

static inline const int64_t (*bench_layers(const struct bench *bench))[2]
{
    return bench->quick ? quick_layers : gemma_layers;
}

static inline bool bench_selects(const char *selection, const char *name)
{
    return !selection || strcmp(selection, name) == 0;
}

/* Each prints a table, and adds the same to bench->results. */
void bench_speed(const struct bench *bench);
void bench_narrow(const struct bench *bench);
void bench_peers(const struct bench *bench);
void bench_cycles(const struct bench *bench);
void bench_tuning(const struct bench *bench);
void bench_memory(const struct bench *bench);
void bench_crowd(const struct bench *bench);
void bench_lone(const struct bench *bench);
void bench_scaling(const struct bench *bench);
void bench_transport(const struct bench *bench);
void bench_fairness(const struct bench *bench);
void bench_users(const struct bench *bench);
void bench_idle(const struct bench *bench);
void bench_quantised(const struct bench *bench);
void bench_ggml(const struct bench *bench);
void bench_experts(const struct bench *bench);
void bench_fusion(const struct bench *bench);
void bench_restart(const struct bench *bench);
void bench_state(const struct bench *bench);
void bench_small_layers(const struct bench *bench);
void bench_convoys(const struct bench *bench);
void bench_products(const struct bench *bench);
void bench_simulated(const struct bench *bench);

struct workload bench_typed_shape(const char *type, int64_t m, int64_t k, int64_t n);

/* A workload of bench->type, for a suite that runs one type. */
static inline struct workload bench_shape(const struct bench *bench, int64_t m, int64_t k,
                                          int64_t n)
{
    return bench_typed_shape(bench->type, m, k, n);
}

static inline const struct method *workload_method(const struct workload *workload)
{
    struct packed_weight weight = packed_weight_layout(format_find(workload->w), workload->n,
                                                       workload->k, (struct scaling){0});
    return method_find(&weight, workload->a);
}

/* The one of ours that would run it, whose instructions set the peak. */
static inline const struct kernel *bench_kernel(const struct bench *bench,
                                                const struct workload *workload)
{
    return method_kernel(workload_method(workload), bench->isa, cpu_detect().features);
}

static inline int64_t bench_duration(const struct bench *bench, int64_t in_full)
{
    return bench->quick ? in_full / BENCH_QUICK_DIVISOR : in_full;
}

static inline json_t *bench_positive_or_null(double value)
{
    return value > 0 ? json_real(value) : json_null();
}

/* The start of a JSON row about this shape. */
static inline json_t *bench_shape_row(const struct workload *workload)
{
    return json_pack("{s:I, s:I, s:I}", "m", (json_int_t)workload->m, "k", (json_int_t)workload->k,
                     "n", (json_int_t)workload->n);
}

/* 0 if the field is null. */
static inline double bench_number(const json_t *row, const char *field)
{
    return json_number_value(json_object_get(row, field));
}

#endif
