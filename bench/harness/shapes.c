/* A suite is one or more grids of M by layer. Its summary works from JSON rows, in which a figure
 * that could not be measured is null. */
#include "bench/harness/shapes.h"

#include "bench/harness/rounds.h"

#include <assert.h>
#include <math.h>

/* Both lists end with zeroes. */
struct grid {
    const char *suite;
    int64_t m[6];
    const int64_t (*k_and_n)[2];
    bool padded;
};

const int64_t gemma_layers[][2] = {
    {3072, 24576}, {3840, 15360}, {4608, 36864}, {15360, 3840}, {24576, 3072}, {36864, 4608}, {0}};
const int64_t quick_layers[][2] = {{3840, 15360}, {0}};
const int64_t narrow_layers[][2] = {
    {64, NARROW_N}, {256, NARROW_N}, {1280, NARROW_N}, {1536, NARROW_N}, {0}};

static const int64_t odd_layers[][2] = {{1001, 3001}, {4099, 1023}, {0}};
static const int64_t padded_layers[][2] = {{1600, 1600}, {0}};
static const int64_t bert_layers[][2] = {{768, 768}, {3072, 768}, {1024, 4096}, {0}};
static const int64_t llama_layers[][2] = {{4096, 11008}, {14336, 4096}, {0}};
static const int64_t peer_layers[][2] = {{3840, 15360}, {4096, 1024}, {0}};

static const struct grid full_grids[] = {
    {"gemma", {128, 256, 512}, gemma_layers, false},
    {"decode", {1, 4, 8, 16, 32}, gemma_layers, false},
    {"narrow", {NARROW_M}, narrow_layers, false},
    {"awkward", {13, 257}, odd_layers, false},
    {"awkward", {32, 512}, padded_layers, true},
    {"awkward", {128, 384}, bert_layers, false},
    {"awkward", {1, 7, 100}, llama_layers, false},
    {"peers", {1, 16, 256}, peer_layers, false},
    {0},
};

static const struct grid quick_grids[] = {
    {"gemma", {128}, quick_layers, false},        {"decode", {1, 16}, quick_layers, false},
    {"narrow", {NARROW_M}, narrow_layers, false}, {"awkward", {13}, odd_layers, true},
    {"peers", {16}, quick_layers, false},         {0},
};

static void add_grid(struct shapes *shapes, const char *type, const struct grid *grid)
{
    for (const int64_t(*layer)[2] = grid->k_and_n; (*layer)[0]; layer++) {
        for (const int64_t *m = grid->m; *m; m++) {
            struct workload workload = bench_typed_shape(type, *m, (*layer)[0], (*layer)[1]);
            workload.padded = grid->padded;
            assert(shapes->count < SHAPES_MAX);
            shapes->list[shapes->count++] = workload;
        }
    }
}

struct shapes shapes_list(const struct bench *bench, const char *type)
{
    const struct workload *own = &bench->shape;
    if (own->m)
        return (struct shapes){1, {bench_typed_shape(type, own->m, own->k, own->n)}};
    struct shapes shapes = {0};
    for (const struct grid *grid = bench->quick ? quick_grids : full_grids; grid->suite; grid++)
        if (strcmp(grid->suite, bench->suite) == 0)
            add_grid(&shapes, type, grid);
    return shapes;
}

/* The rows of a table that ought to come close to one of the machine's limits. */
static const struct limit {
    const char *table, *field, *description;
    const char *dimension;
    int64_t least, most;
} limits[] = {
    {"gemma", "share_of_peak", "peak at M=512", "m", 512, 512},
    {"decode", "share_of_bandwidth", "read bandwidth at M up to 4", "m", 1, 4},
    {"engine alone", "prepacked_share_of_peak", "peak at K=1280, A packed beforehand", "k", 1280,
     1280},
    {0},
};

static void add_ratios(json_t *summary, const json_t *rows)
{
    double log_sum = 0;
    double lowest = INFINITY;
    int wrong = 0;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        log_sum += log(bench_number(row, "ratio"));
        lowest = fmin(lowest, bench_number(row, "ratio"));
        wrong += json_is_true(json_object_get(row, "peer_is_wrong"));
    }
    double mean = exp(log_sum / (double)json_array_size(rows));
    if (mean > 0)
        printf("geometric mean %.3fx oneDNN, lowest %.2fx", mean, lowest);
    else
        printf("not supported by oneDNN");
    if (wrong > 0)
        printf(" (its result is wrong in %d of %zu)", wrong, json_array_size(rows));
    json_object_set_new(summary, "geometric_mean", bench_positive_or_null(mean));
    json_object_set_new(summary, "lowest", bench_positive_or_null(lowest));
    json_object_set_new(summary, "peer_wrong_shapes", json_integer(wrong));
}

static void add_share(json_t *summary, const json_t *rows, const struct limit *limit)
{
    double shares[json_array_size(rows)];
    int count = 0;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        int64_t size = (int64_t)bench_number(row, limit->dimension);
        double share = bench_number(row, limit->field);
        if (size >= limit->least && size <= limit->most && share > 0)
            shares[count++] = share;
    }
    if (count == 0)
        return;
    double median = median_of(shares, count);
    double lowest = shares[0];
    printf("; share of %s: ", limit->description);
    if (count > 1)
        printf("median %.0f%%, lowest ", 100 * median);
    printf("%.0f%%", 100 * lowest);
    json_object_set_new(summary, limit->field,
                        json_pack("{s:f, s:f}", "median", median, "lowest", lowest));
}

json_t *summary_report(const struct bench *bench, const char *table, const char *type, json_t *rows)
{
    json_t *summary =
        json_pack("{s:s, s:s, s:i}", "suite", bench->suite, "type", type, "pairs", bench->pairs);
    printf("summary of %s, %s: ", table, type);
    add_ratios(summary, rows);
    for (const struct limit *limit = limits; limit->table; limit++)
        if (strcmp(limit->table, table) == 0)
            add_share(summary, rows, limit);
    printf("\n");
    json_object_set_new(summary, "shapes", rows);
    return summary;
}
