/* Finds the runs of a graph's nodes that the daemon can do in one call.
 *
 * This looks only at the graph. So it gives the same batches before the tensors have memory, when
 * the backend tells ggml's allocator what each one needs, as afterwards. */
#ifndef GGML_BATCH_H
#define GGML_BATCH_H

#include "client/ggml/ggml_internals.h"

#include <amxgemm.h>

enum {
    BATCH_MAX_PRODUCTS = 8
};

/* What a product reads, beside its weights. Only A is always there. */
enum input {
    INPUT_A,
    INPUT_MUL,
    INPUT_EXPERTS,
    INPUT_FACTORS,
    INPUT_BIAS,
    INPUT_UP_BIAS,
    INPUT_DOWN_BIAS,
    INPUTS
};

/* An amxgemm_op and its routing, in ggml's tensors. */
struct product {
    struct ggml_tensor *weight, *up, *down;
    struct ggml_tensor *inputs[INPUTS];
    struct ggml_tensor *c;
    amxgemm_activation activation;
    float limit, slope, up_offset;
};

/* No product writes what it or an earlier one reads. So a batch that fails half done can be
 * repeated, by the next daemon or by the CPU path. */
struct batch {
    int first, end; /* the nodes that it stands for */
    int count;
    struct product products[BATCH_MAX_PRODUCTS];
};

/* Whether a node is a MUL_MAT or MUL_MAT_ID, or else a GET_ROWS, that the daemon can do. */
bool node_is_product(const struct ggml_tensor *node);
bool node_is_lookup(const struct ggml_tensor *node);

/* The longest batch that starts at a node, if there is any. */
bool batch_find(const struct ggml_cgraph *graph, int first, struct batch *batch);

/* Moves products of the same input next to each other, so that Q, K and V make one batch. */
void batch_gather(struct ggml_cgraph *graph);

#endif
