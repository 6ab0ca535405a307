/* GGUF's commonest block types on Llama 3.1 8B's layers, against the quickest of ggml's paths. */
#include "bench/harness/die.h"
#include "bench/harness/remote.h"
#include "bench/harness/rounds.h"
#include "proto/dtype.h"

#include <math.h>
#include <stdlib.h>

/* A path that takes this much longer than another in a first trial sits the rounds out. */
#define HOPELESS_RATIO 1.6

enum {
    PATHS = 3,
    OURS = PATHS,
    HEIGHTS = 4
};

static const char *const buffers[PATHS] = {"CPU", "CPU_REPACK", "AMX"};
static const amxgemm_dtype dtypes[] = {AMXGEMM_Q4_0, AMXGEMM_Q8_0,  AMXGEMM_Q4_K,
                                       AMXGEMM_Q6_K, AMXGEMM_MXFP4, 0};
static const int64_t heights[HEIGHTS] = {1, 8, 32, 512};
static const int64_t layers[][2] = {{4096, 4096}, {4096, 1024}, {4096, 14336}, {14336, 4096}, {0}};

struct comparison {
    const struct bench *bench;
    struct remote peers[PATHS];
    struct service service;
};

static double time_ours(void *service)
{
    return workload_time(service_multiply, service);
}

static void enter_paths(struct comparison *comparison, const struct workload *workload,
                        struct contender *sides)
{
    double seconds[PATHS];
    double least = INFINITY;
    for (int i = 0; i < PATHS; i++) {
        struct remote *peer = &comparison->peers[i];
        seconds[i] = remote_prepare(peer, workload).ok ? remote_time(peer) : INFINITY;
        least = fmin(least, seconds[i]);
    }
    for (int i = 0; i < PATHS; i++)
        if (seconds[i] < HOPELESS_RATIO * least)
            sides[i] = (struct contender){.measure = remote_time, .context = &comparison->peers[i]};
}

static json_t *measure(struct comparison *comparison, const struct workload *workload)
{
    const struct bench *bench = comparison->bench;
    struct contender sides[PATHS + 1] = {
        [OURS] = {.measure = time_ours, .context = &comparison->service}};
    service_prepare(&comparison->service, workload);
    enter_paths(comparison, workload, sides);
    rounds_run(bench, sides, PATHS + 1);

    int best = 0;
    for (int i = 1; i < PATHS; i++)
        if (rounds_gops(bench, &sides[i], workload) > rounds_gops(bench, &sides[best], workload))
            best = i;
    workload_require_right(workload, comparison->service.op.c);
    if (!remote_check(&comparison->peers[best]))
        die("ggml's result with its %s buffer is WRONG", buffers[best]);

    const double theirs = rounds_gops(bench, &sides[best], workload);
    const double ours = rounds_gops(bench, &sides[OURS], workload);
    const double ratio = rounds_ratio(bench, &sides[best], &sides[OURS]);
    printf("%-6s %5ld %6ld %6ld %9.1f %9.1f %6.2fx  %s\n", dtype_name(workload->w), workload->m,
           workload->k, workload->n, ours, theirs, ratio, buffers[best]);
    json_t *row = bench_shape_row(workload);
    json_object_update_new(row, json_pack("{s:f, s:f, s:f, s:s}", "gops", ours, "ggml_gops", theirs,
                                          "ratio", ratio, "ggml_buffer", buffers[best]));
    return row;
}

/* Of every `stride`-th row from the first. */
static double geometric_mean(const json_t *rows, size_t first, size_t stride)
{
    double logarithms = 0;
    int count = 0;
    for (size_t i = first; i < json_array_size(rows); i += stride, count++)
        logarithms += log(bench_number(json_array_get(rows, i), "ratio"));
    return exp(logarithms / count);
}

static json_t *measure_type(struct comparison *comparison, amxgemm_dtype dtype)
{
    json_t *rows = json_array();
    double least = INFINITY;
    for (int layer = 0; layers[layer][0] && !(comparison->bench->quick && layer > 0); layer++) {
        for (int i = 0; i < HEIGHTS; i++) {
            const struct workload workload = {AMXGEMM_F32,      dtype,
                                              AMXGEMM_F32,      heights[i],
                                              layers[layer][0], .n = layers[layer][1]};
            json_t *row = measure(comparison, &workload);
            least = fmin(least, bench_number(row, "ratio"));
            json_array_append_new(rows, row);
        }
    }
    const double mean = geometric_mean(rows, 0, 1);
    printf("%s: geometric mean %.2fx, least %.2fx", dtype_name(dtype), mean, least);
    for (int i = 0; i < HEIGHTS; i++)
        printf("; M=%ld %.2fx", heights[i], geometric_mean(rows, i, HEIGHTS));
    printf("\n");
    return json_pack("{s:f, s:f, s:o}", "geometric_mean", mean, "least", least, "shapes", rows);
}

void bench_ggml(const struct bench *bench)
{
    if (!bench->has_ggml) {
        if (bench->named_suites)
            die("the suite ggml needs GGML=prefix, with ggml in prefix/include and prefix/lib");
        return;
    }
    struct comparison comparison = {.bench = bench};
    struct peer_setting setting = {.threads = bench->threads, .spins = true, .cpus = bench->cpus};
    service_start(&comparison.service, bench);
    for (int i = 0; i < PATHS; i++) {
        setenv("PEER_BUFFER", buffers[i], 1);
        comparison.peers[i] = remote_start(bench, "bench/ggml_peer", &setting);
    }
    struct worker_reply about;
    for (int i = 0; i < PATHS; i++) /* which also stops each until its turn */
        about = remote_ask(&comparison.peers[i], (struct worker_request){.kind = WORKER_DESCRIBE});
    printf("\nGop/s with f32 A against %s; %d threads each, medians of %d rounds\n"
           "%-6s %5s %6s %6s %9s %9s %7s  %s\n",
           about.text, bench->threads, bench->pairs, "type", "M", "K", "N", "amxgemmd", "ggml",
           "ratio", "ggml's buffer");

    json_t *results = json_pack("{s:s}", "version", about.text);
    for (const amxgemm_dtype *dtype = dtypes; *dtype; dtype++)
        if (!bench->format || bench->format == *dtype)
            json_object_set_new(results, dtype_name(*dtype), measure_type(&comparison, *dtype));
    if (json_object_size(results) == 1)
        die("FORMAT is q4_0, q8_0, q4_k, q6_k or mxfp4");
    json_object_set_new(bench->results, "ggml", results);
    for (int i = 0; i < PATHS; i++)
        remote_stop(&comparison.peers[i]);
    service_stop(&comparison.service);
}
