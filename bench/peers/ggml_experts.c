/* A worker that runs an expert layer as llama.cpp's graph does: MUL_MAT_ID for gate and up, SwiGLU,
 * MUL_MAT_ID for down, a multiplication by the factors, and an addition for each expert of a row.
 */
#include "bench/harness/mixture.h"
#include "bench/peers/ggml_setup.h"

#define MAX_TENSORS (MIXTURE_MAX_LAYERS * MIXTURE_STACKS)

struct peer {
    struct setup setup;
    struct mixture mixture;
    struct ggml_tensor *stacks[MIXTURE_MAX_LAYERS][MIXTURE_STACKS];
    struct ggml_tensor *a, *experts, *factors; /* with room for the most rows */

    struct ggml_context *nodes;
    ggml_gallocr_t allocator;
    struct ggml_tensor *products[MIXTURE_STACKS];
    struct ggml_cgraph *graph;
    bool has_values;
};

static void create_tensors(struct peer *peer, amxgemm_dtype dtype, int layers)
{
    mixture_open(&peer->mixture, dtype, layers);
    struct ggml_context *weights = create_context(MAX_TENSORS);
    for (int i = 0; i < layers * MIXTURE_STACKS; i++) {
        const struct workload shape = mixture_shape(dtype, i % MIXTURE_STACKS);
        peer->stacks[i / MIXTURE_STACKS][i % MIXTURE_STACKS] =
            ggml_new_tensor_3d(weights, type_of(dtype), shape.k, shape.n, MIXTURE_EXPERTS);
    }
    struct ggml_context *inputs = create_context(3);
    peer->a = ggml_new_tensor_2d(inputs, GGML_TYPE_F32, MIXTURE_K, MIXTURE_MAX_ROWS);
    peer->experts = ggml_new_tensor_2d(inputs, GGML_TYPE_I32, MIXTURE_PER_ROW, MIXTURE_MAX_ROWS);
    peer->factors = ggml_new_tensor_2d(inputs, GGML_TYPE_F32, MIXTURE_PER_ROW, MIXTURE_MAX_ROWS);
    if (!ggml_backend_alloc_ctx_tensors_from_buft(weights, peer->setup.buffer_type) ||
        !ggml_backend_alloc_ctx_tensors(inputs, peer->setup.backend))
        die("ggml cannot allocate its tensors");
    peer->mixture.a = peer->a->data;
    peer->mixture.experts = peer->experts->data;
    peer->mixture.factors = peer->factors->data;
    peer->allocator = ggml_gallocr_new(ggml_backend_cpu_buffer_type());
}

/* A repacking buffer takes only whole tensors. */
static void fill_stacks(struct peer *peer)
{
    const int64_t bytes = mixture_matrix_bytes(peer->mixture.dtype);
    struct mapping whole = workload_allocate(MIXTURE_EXPERTS * bytes);
    for (int layer = 0; layer < peer->mixture.layers; layer++) {
        for (enum mixture_stack stack = 0; stack < MIXTURE_STACKS; stack++) {
            for (int e = 0; e < MIXTURE_EXPERTS; e++)
                memcpy(whole.base + e * bytes, mixture_expert(&peer->mixture, layer, stack, e),
                       bytes);
            ggml_backend_tensor_set(peer->stacks[layer][stack], whole.base, 0,
                                    MIXTURE_EXPERTS * bytes);
        }
    }
    mapping_close(&whole);
    peer->has_values = true;
}

static struct ggml_tensor *first_rows(struct peer *peer, struct ggml_tensor *input, int64_t m)
{
    return ggml_view_2d(peer->nodes, input, input->ne[0], m, input->nb[1], 0);
}

static struct ggml_tensor *build_graph(struct peer *peer, int64_t m)
{
    ggml_free(peer->nodes);
    struct ggml_context *nodes = peer->nodes = create_context(MAX_TENSORS);
    struct ggml_tensor **products = peer->products;
    struct ggml_tensor *ids = first_rows(peer, peer->experts, m);
    struct ggml_tensor *a = ggml_reshape_3d(nodes, first_rows(peer, peer->a, m), MIXTURE_K, 1, m);
    products[MIXTURE_GATE] = ggml_mul_mat_id(nodes, peer->stacks[0][MIXTURE_GATE], a, ids);
    products[MIXTURE_UP] = ggml_mul_mat_id(nodes, peer->stacks[0][MIXTURE_UP], a, ids);
    products[MIXTURE_DOWN] = ggml_mul_mat_id(
        nodes, peer->stacks[0][MIXTURE_DOWN],
        ggml_swiglu_split(nodes, products[MIXTURE_GATE], products[MIXTURE_UP]), ids);
    struct ggml_tensor *weighted =
        ggml_mul(nodes, products[MIXTURE_DOWN],
                 ggml_reshape_3d(nodes, first_rows(peer, peer->factors, m), 1, MIXTURE_PER_ROW, m));

    peer->graph = ggml_new_graph(nodes);
    struct ggml_tensor *terms[MIXTURE_PER_ROW];
    for (int i = 0; i < MIXTURE_PER_ROW; i++) {
        terms[i] =
            ggml_view_2d(nodes, weighted, MIXTURE_K, m, weighted->nb[2], i * weighted->nb[1]);
        ggml_build_forward_expand(peer->graph, terms[i]);
    }
    struct ggml_tensor *sum = terms[0];
    for (int i = 1; i < MIXTURE_PER_ROW; i++)
        sum = ggml_add(nodes, sum, terms[i]);
    ggml_set_output(sum);
    ggml_build_forward_expand(peer->graph, sum);
    if (!ggml_gallocr_alloc_graph(peer->allocator, peer->graph))
        die("ggml cannot allocate its graph");
    return sum;
}

static void run_layer(void *context, int weight)
{
    (void)weight;
    struct peer *peer = context;
    mixture_advance(&peer->mixture);
    for (enum mixture_stack stack = 0; stack < MIXTURE_STACKS; stack++)
        peer->products[stack]->src[0] = peer->stacks[peer->mixture.layer][stack];
    compute(&peer->setup, peer->graph);
}

/* The model's weights are its layers. A process serves one type. */
static const void *prepare(void *context, const struct model *model, char *implementation)
{
    struct peer *peer = context;
    if (!peer->setup.buffer_type)
        return NULL;
    if (!peer->allocator)
        create_tensors(peer, model->shapes->w, model->weights);
    const struct ggml_tensor *c = build_graph(peer, model->shapes->m);
    if (!ggml_backend_supports_op(peer->setup.backend, peer->products[MIXTURE_GATE]) ||
        !ggml_backend_supports_op(peer->setup.backend, peer->products[MIXTURE_DOWN]))
        return NULL;
    if (!peer->has_values)
        fill_stacks(peer);
    mixture_route(&peer->mixture, model->shapes->m);
    run_layer(peer, 0);
    snprintf(implementation, WORKER_TEXT_BYTES, "%s",
             ggml_backend_buft_name(peer->setup.buffer_type));
    if (!mixture_check(&peer->mixture, c->data))
        die("ggml's result with its %s buffer is WRONG", implementation);
    return c->data;
}

int main(void)
{
    static struct peer peer;
    peer.setup = set_up();
    worker_serve(&(struct worker){peer.setup.name, prepare, run_layer, &peer});
    return 0;
}
