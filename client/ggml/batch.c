/* A batch is a sequence of these patterns, of which the longest that fits is taken:
 *
 *     an expert layer   sum(factors * down(glu(gate(x), up(x))))    one op
 *     a gate            glu(gate(x), up(x))                         two ops
 *     a product         weight(x)                                   one op
 *
 * Each is matched backwards from its last node, and must account for all the work in its run. */
#include "client/ggml/batch.h"

#include "client/ggml/buffer.h"
#include "client/ggml/weight.h"

enum {
    MAX_RUN = 128, /* nodes in a pattern; a layer has 2 for each expert of a row, and 10 more */
    GATHER_WINDOW = 32, /* nodes from Q to the last of K and V, with their biases, norms and RoPE */
};

/* ---- Single nodes ---------------------------------------------------------------------------- */

static bool is_weight(const struct ggml_tensor *tensor, int rank)
{
    return tensor->buffer && buffer_is_our_type(tensor->buffer->buft) &&
           tensor->buffer->usage != GGML_BACKEND_BUFFER_USAGE_COMPUTE &&
           tensor->op == GGML_OP_NONE && !tensor->view_src &&
           !(tensor->flags & GGML_TENSOR_FLAG_INPUT) && weight_dtype(tensor->type) &&
           ggml_n_dims(tensor) <= rank && ggml_is_contiguous(tensor) && !ggml_is_empty(tensor);
}

static bool is_dense_f32(const struct ggml_tensor *tensor)
{
    return tensor->type == GGML_TYPE_F32 && ggml_is_contiguous(tensor);
}

static bool is_activations(const struct ggml_tensor *tensor)
{
    return (tensor->type == GGML_TYPE_F32 || tensor->type == GGML_TYPE_F16 ||
            tensor->type == GGML_TYPE_BF16) &&
           tensor_row_stride(tensor);
}

bool node_is_product(const struct ggml_tensor *node)
{
    const struct ggml_tensor *a = node->src[1];
    if (node->op == GGML_OP_MUL_MAT)
        return is_weight(node->src[0], 2) && is_activations(a) && is_dense_f32(node) &&
               ggml_get_op_params_i32(node, 1) == GGML_HINT_NONE;
    return node->op == GGML_OP_MUL_MAT_ID && is_weight(node->src[0], 3) && is_activations(a) &&
           is_dense_f32(node) && tensor_row_stride(node->src[2]) &&
           (a->ne[1] == 1 || a->ne[1] == node->src[2]->ne[0]);
}

bool node_is_lookup(const struct ggml_tensor *node)
{
    return node->op == GGML_OP_GET_ROWS && is_weight(node->src[0], 2) && is_dense_f32(node);
}

static struct product product_of(struct ggml_tensor *node)
{
    return (struct product){
        .weight = node->src[0],
        .inputs = {[INPUT_A] = node->src[1], [INPUT_EXPERTS] = node->src[2]},
        .c = node,
    };
}

/* ---- Runs of nodes --------------------------------------------------------------------------- */

struct run {
    const struct ggml_cgraph *graph;
    int first, end;
    bool is_taken[MAX_RUN];
};

/* Extends a run to the next node that does work, and returns that; or NULL. */
static struct ggml_tensor *extend(struct run *run)
{
    while (run->end < run->graph->n_nodes && run->end - run->first < MAX_RUN) {
        struct ggml_tensor *node = run->graph->nodes[run->end++];
        if (node_is_work(node))
            return node;
    }
    return NULL;
}

/* Makes a node part of the pattern, if it is in the run and has that op. */
static bool take(struct run *run, const struct ggml_tensor *node, enum ggml_op op)
{
    for (int i = run->first; node && node->op == op && i < run->end; i++)
        if (run->graph->nodes[i] == node)
            return run->is_taken[i - run->first] = true;
    return false;
}

/* Whether the pattern has all the run's work, and nothing else wants any result but its last. */
static bool is_closed(const struct run *run)
{
    int indexes[MAX_RUN];
    enum ggml_op ops[MAX_RUN];
    int count = 0;
    for (int i = run->first; i < run->end; i++) {
        if (run->is_taken[i - run->first]) {
            indexes[count] = i;
            ops[count++] = run->graph->nodes[i]->op;
        } else if (node_is_work(run->graph->nodes[i])) {
            return false;
        }
    }
    return ggml_can_fuse_subgraph_ext(run->graph, indexes, count, ops, &(int){run->end - 1}, 1);
}

/* ---- Gates ----------------------------------------------------------------------------------- */

/* Takes a GLU of two tensors, and gives the product its activation. */
static bool take_glu(struct run *run, const struct ggml_tensor *glu, struct product *product)
{
    static const amxgemm_activation activations[GGML_GLU_OP_COUNT] = {
        [GGML_GLU_OP_REGLU] = AMXGEMM_ACT_RELU,      [GGML_GLU_OP_GEGLU] = AMXGEMM_ACT_GELU_TANH,
        [GGML_GLU_OP_GEGLU_ERF] = AMXGEMM_ACT_GELU,  [GGML_GLU_OP_SWIGLU] = AMXGEMM_ACT_SILU,
        [GGML_GLU_OP_SWIGLU_OAI] = AMXGEMM_ACT_SILU, [GGML_GLU_OP_SWIGLU_CLAMP] = AMXGEMM_ACT_SILU,
    };
    if (!take(run, glu, GGML_OP_GLU) || !glu->src[1] || !is_dense_f32(glu))
        return false;
    const enum ggml_glu_op kind = ggml_get_glu_op(glu);
    product->activation = activations[kind];
    if (kind == GGML_GLU_OP_SWIGLU_OAI) {
        product->slope = ggml_get_op_params_f32(glu, 2);
        product->up_offset = 1;
        if (!(product->slope > 0))
            return false;
    }
    if (kind != GGML_GLU_OP_SWIGLU_OAI && kind != GGML_GLU_OP_SWIGLU_CLAMP)
        return product->activation != AMXGEMM_ACT_NONE;
    product->limit = ggml_get_op_params_f32(glu, 3);
    return product->limit > 0 && isfinite(product->limit);
}

/* Gives up(x), and then act(gate(x)) * that. */
static int match_gate(struct run *run, struct product *products)
{
    struct ggml_tensor *glu = extend(run) ? extend(run) : NULL;
    struct product gated = {.c = glu};
    if (!take_glu(run, glu, &gated) || gated.limit != 0)
        return 0;
    struct ggml_tensor *gate = glu->src[0];
    struct ggml_tensor *up = glu->src[1];
    if (!take(run, gate, GGML_OP_MUL_MAT) || !node_is_product(gate) ||
        !take(run, up, GGML_OP_MUL_MAT) || !node_is_product(up) || gate->src[1] != up->src[1])
        return 0;
    gated.weight = gate->src[0];
    gated.inputs[INPUT_A] = gate->src[1];
    gated.inputs[INPUT_MUL] = up;
    products[0] = product_of(up);
    products[1] = gated;
    return is_closed(run) ? 2 : 0;
}

/* ---- Expert layers --------------------------------------------------------------------------- */

/* Takes a MUL_MAT_ID and any bias after it, and returns the former. The first one sets the layer's
 * experts, with which the others must agree. */
static struct ggml_tensor *take_projection(struct run *run, struct ggml_tensor *result,
                                           struct product *layer, enum input bias)
{
    const bool has_bias = take(run, result, GGML_OP_ADD_ID);
    struct ggml_tensor *node = has_bias ? result->src[0] : result;
    if (!take(run, node, GGML_OP_MUL_MAT_ID) || !node_is_product(node))
        return NULL;
    if (!layer->inputs[INPUT_EXPERTS])
        layer->inputs[INPUT_EXPERTS] = node->src[2];
    if (has_bias) {
        struct ggml_tensor *table = layer->inputs[bias] = result->src[1];
        if (result->src[2] != node->src[2] || !is_dense_f32(table) ||
            ggml_nrows(table) != node->src[0]->ne[2])
            return NULL;
    }
    const bool is_alike = node->src[2] == layer->inputs[INPUT_EXPERTS] &&
                          (!layer->down || node->src[0]->ne[2] == layer->down->ne[2]);
    return is_alike ? node : NULL;
}

static bool take_half(struct run *run, const struct ggml_tensor *view,
                      const struct ggml_tensor *whole, int half)
{
    return take(run, view, GGML_OP_VIEW) && view->src[0] == whole &&
           2 * view->ne[0] == whole->ne[0] && ggml_nrows(view) == ggml_nrows(whole) &&
           view->ne[1] == whole->ne[1] && view->nb[1] == whole->nb[1] &&
           view->nb[2] == whole->nb[2] && view->view_offs == half * whole->nb[1] / 2;
}

/* They are two stacks, or the halves of one. */
static bool take_gate_and_up(struct run *run, const struct ggml_tensor *glu, struct product *layer)
{
    struct ggml_tensor *gate = glu->src[0];
    struct ggml_tensor *up = glu->src[1];
    if (gate->op == GGML_OP_VIEW) {
        struct ggml_tensor *both = gate->src[0];
        if (!take_half(run, gate, both, 0) || !take_half(run, up, both, 1) ||
            !(gate = take_projection(run, both, layer, INPUT_BIAS)))
            return false;
    } else {
        if (!(gate = take_projection(run, gate, layer, INPUT_BIAS)) ||
            !(up = take_projection(run, up, layer, INPUT_UP_BIAS)) || up->src[1] != gate->src[1])
            return false;
        layer->up = up->src[0];
    }
    layer->weight = gate->src[0];
    layer->inputs[INPUT_A] = gate->src[1];
    return gate->src[1]->ne[1] == 1;
}

/* What each row got from its expert of that rank. */
static bool take_term(struct run *run, const struct ggml_tensor *view,
                      const struct ggml_tensor *terms, int64_t rank)
{
    return take(run, view, GGML_OP_VIEW) && view->src[0] == terms && ggml_n_dims(view) <= 2 &&
           view->ne[0] == terms->ne[0] && view->ne[1] == terms->ne[2] &&
           view->nb[1] == terms->nb[2] && view->view_offs == rank * terms->nb[1];
}

/* Extends the run over the sum of the terms, and returns that. A lone term is copied instead. */
static struct ggml_tensor *take_sum(struct run *run, const struct ggml_tensor *terms)
{
    struct ggml_tensor *sum = extend(run);
    if (!take(run, sum, terms->ne[1] == 1 ? GGML_OP_CONT : GGML_OP_ADD) ||
        !take_term(run, sum->src[0], terms, 0) || !ggml_are_same_shape(sum, sum->src[0]))
        return NULL;
    for (int64_t rank = 1; rank < terms->ne[1]; rank++) {
        const struct ggml_tensor *partial = sum;
        if (rank > 1 && (!take(run, sum = extend(run), GGML_OP_ADD) || sum->src[0] != partial))
            return NULL;
        if (!take_term(run, sum->src[1], terms, rank))
            return NULL;
    }
    return is_dense_f32(sum) ? sum : NULL;
}

static int match_layer(struct run *run, struct product *layer)
{
    struct ggml_tensor *terms;
    while ((terms = extend(run)) && (terms->op == GGML_OP_MUL_MAT_ID ||
                                     terms->op == GGML_OP_ADD_ID || terms->op == GGML_OP_GLU))
        continue;
    if (!take(run, terms, GGML_OP_MUL))
        return 0;
    struct ggml_tensor *factors = terms->src[1];
    *layer = (struct product){.inputs[INPUT_FACTORS] = factors};
    const struct ggml_tensor *down = take_projection(run, terms->src[0], layer, INPUT_DOWN_BIAS);
    if (!down || !is_dense_f32(factors) || factors->ne[0] != 1 || factors->ne[1] != terms->ne[1] ||
        factors->ne[2] != terms->ne[2])
        return 0;
    layer->down = down->src[0];
    return take_glu(run, down->src[1], layer) && take_gate_and_up(run, down->src[1], layer) &&
           (layer->c = take_sum(run, terms)) && is_closed(run);
}

/* ---- Batches --------------------------------------------------------------------------------- */

static int match_product(struct run *run, struct product *product)
{
    *product = product_of(run->graph->nodes[run->end - 1]);
    return 1;
}

static bool overlap(const struct ggml_tensor *a, const struct ggml_tensor *b)
{
    const uintptr_t a_start = (uintptr_t)a->data;
    const uintptr_t b_start = (uintptr_t)b->data;
    return a_start && b_start && a_start < b_start + ggml_nbytes(b) &&
           b_start < a_start + ggml_nbytes(a);
}

/* ggml's allocator sees to this if it has been asked. The graph may come by another way. */
static bool can_repeat(const struct product *products, int count)
{
    for (int writer = 0; writer < count; writer++)
        for (int reader = 0; reader <= writer; reader++)
            for (enum input input = 0; input < INPUTS; input++) {
                const struct ggml_tensor *read = products[reader].inputs[input];
                if (read && overlap(read, products[writer].c))
                    return false;
            }
    return true;
}

/* Each matcher gets a run that ends at a product, and returns how many it has made: 0 to 2. */
static bool append(const struct ggml_cgraph *graph, struct batch *batch)
{
    static int (*const matchers[])(struct run *, struct product *) = {match_layer, match_gate,
                                                                      match_product};
    struct run start = {.graph = graph, .first = batch->end, .end = batch->end};
    const struct ggml_tensor *node = extend(&start);
    if (!node || !node_is_product(node) || batch->count + 2 > BATCH_MAX_PRODUCTS)
        return false;
    for (size_t i = 0; i < sizeof matchers / sizeof *matchers; i++) {
        struct run run = start;
        const int made = matchers[i](&run, &batch->products[batch->count]);
        if (made > 0 && can_repeat(batch->products, batch->count + made)) {
            batch->count += made;
            batch->end = run.end;
            return true;
        }
    }
    return false;
}

bool batch_find(const struct ggml_cgraph *graph, int first, struct batch *batch)
{
    batch->first = batch->end = first;
    batch->count = 0;
    if (node_is_work(graph->nodes[first]))
        while (append(graph, batch))
            continue;
    return batch->count > 0;
}

/* ---- Gathering ------------------------------------------------------------------------------- */

static bool is_sibling(const struct ggml_tensor *node, const struct ggml_tensor *leader)
{
    return node->op == leader->op && node->src[1] == leader->src[1] &&
           node->src[2] == leader->src[2] && node_is_product(node);
}

/* A sibling needs only what its leader needs, which only a node that works in place can change. */
void batch_gather(struct ggml_cgraph *graph)
{
    struct ggml_tensor **nodes = graph->nodes;
    for (int last = 0; last < graph->n_nodes; last++) {
        const struct ggml_tensor *leader = nodes[last];
        const int end = node_is_product(leader) ? MIN(last + GATHER_WINDOW, graph->n_nodes) : 0;
        for (int i = last + 1; i < end; i++) {
            struct ggml_tensor *node = nodes[i];
            if (node->view_src && !ggml_op_is_empty(node->op))
                break;
            if (!is_sibling(node, leader))
                continue;
            last++;
            for (int j = i; j > last; j--)
                nodes[j] = nodes[j - 1];
            nodes[last] = node;
        }
    }
}
