/* Works out the models' shapes. */
#include "bench/harness/models.h"

#include "proto/number.h"

enum {
    LONGEST_K = 3072,
    MAX_K_OVER_N = 4,
    N_MULTIPLE = 32,
    QUICK_BYTES_DIVISOR = 32
};

#define MODEL_BYTES (1008 * MIB)

struct model models_gigabyte(const struct bench *bench, int weights)
{
    struct workload shape = bench_shape(bench, 1, LONGEST_K, 0);
    int64_t bytes = bench->quick ? MODEL_BYTES / QUICK_BYTES_DIVISOR : MODEL_BYTES;
    int64_t elements = bytes / weights / number_bytes(shape.w);
    while (shape.k > MAX_K_OVER_N * (elements / shape.k))
        shape.k /= 2;
    shape.n = round_up(elements / shape.k, N_MULTIPLE);
    return model_of(shape, weights);
}

enum {
    LAYERS = 30,
    QUICK_LAYERS = 3,
    HIDDEN = 576,
    KEY_VALUE = 192,
    INTERMEDIATE = 1536
};

struct model models_small(const struct bench *bench)
{
    static const int64_t k_and_n[MODEL_MAX_SHAPES][2] = {
        {HIDDEN, HIDDEN},       /* query */
        {HIDDEN, KEY_VALUE},    /* key */
        {HIDDEN, KEY_VALUE},    /* value */
        {HIDDEN, HIDDEN},       /* output */
        {HIDDEN, INTERMEDIATE}, /* gate */
        {HIDDEN, INTERMEDIATE}, /* up */
        {INTERMEDIATE, HIDDEN}, /* down */
    };
    struct model model = {.shape_count = MODEL_MAX_SHAPES};
    model.weights = model.shape_count * (bench->quick ? QUICK_LAYERS : LAYERS);
    for (int i = 0; i < model.shape_count; i++)
        model.shapes[i] = bench_shape(bench, 1, k_and_n[i][0], k_and_n[i][1]);
    return model;
}
