/* The expert layers of Qwen3-30B-A3B, as the daemon and ggml both run them.
 *
 * There are enough layers to overflow the caches, and the calls go through all their experts in
 * turn. So every call reads its weights from memory, as in a whole model. */
#ifndef BENCH_HARNESS_MIXTURE_H
#define BENCH_HARNESS_MIXTURE_H

#include "bench/harness/workload.h"

enum {
    MIXTURE_EXPERTS = 128,
    MIXTURE_PER_ROW = 8,
    MIXTURE_K = 2048,
    MIXTURE_HIDDEN = 768,
    MIXTURE_MAX_LAYERS = 48,
    MIXTURE_MAX_ROWS = 512
};

enum mixture_stack {
    MIXTURE_GATE,
    MIXTURE_UP,
    MIXTURE_DOWN,
    MIXTURE_STACKS
};

struct mixture {
    amxgemm_dtype dtype;
    int layers;
    struct mapping source; /* in which all the experts overlap */

    /* The caller's, with a row for each of m. */
    int64_t m;
    float *a, *factors;
    int32_t *experts;

    /* Each call's experts are these, counted on from `first`. */
    int32_t lists[MIXTURE_MAX_ROWS * MIXTURE_PER_ROW];
    int visited; /* distinct ones */
    int layer, first;
};

/* Starts from zeroes, or from an earlier mixture. */
void mixture_open(struct mixture *mixture, amxgemm_dtype dtype, int layers);

/* Of one expert of one stack. */
int64_t mixture_matrix_bytes(amxgemm_dtype dtype);
struct workload mixture_shape(amxgemm_dtype dtype, enum mixture_stack stack);
const char *mixture_expert(const struct mixture *mixture, int layer, enum mixture_stack stack,
                           int expert);

/* Once `a`, `factors` and `experts` are set: fills the first two, and draws each row's list. */
void mixture_route(struct mixture *mixture, int64_t m);

/* Sets `layer` and `experts` for the next call. */
void mixture_advance(struct mixture *mixture);

/* Checks the last row of the latest call against a loop in double. */
bool mixture_check(const struct mixture *mixture, const float *c);

#endif
