/* A worker that multiplies with ggml's CPU backend, as llama.cpp does. */
#include "bench/peers/ggml_setup.h"

struct peer {
    struct setup setup;
    struct workload workload;
    struct ggml_context *weights, *operands;
    ggml_backend_buffer_t weight_buffer, operand_buffer;
    struct ggml_tensor *w;
    struct ggml_cgraph *graph;
};

static const void *prepare(void *context, const struct model *model, char *implementation)
{
    struct peer *peer = context;
    const struct workload workload = model_step(model, 0);
    if (!peer->setup.buffer_type)
        return NULL;
    const bool is_new = !workload_shares_weight(&workload, &peer->workload);
    if (is_new) {
        ggml_backend_buffer_free(peer->weight_buffer);
        ggml_free(peer->weights);
        peer->weights = create_context(4);
        peer->w = ggml_new_tensor_2d(peer->weights, type_of(workload.w), workload.k, workload.n);
        peer->weight_buffer =
            ggml_backend_alloc_ctx_tensors_from_buft(peer->weights, peer->setup.buffer_type);
    }
    ggml_backend_buffer_free(peer->operand_buffer);
    ggml_free(peer->operands);
    peer->operands = create_context(4);
    struct ggml_tensor *a =
        ggml_new_tensor_2d(peer->operands, GGML_TYPE_F32, workload.k, workload.m);
    struct ggml_tensor *c = ggml_mul_mat(peer->operands, peer->w, a);
    peer->operand_buffer = ggml_backend_alloc_ctx_tensors(peer->operands, peer->setup.backend);
    if (!peer->weight_buffer || !peer->operand_buffer)
        die("ggml cannot allocate its tensors");
    peer->workload = (struct workload){0};
    if (!ggml_backend_supports_op(peer->setup.backend, c))
        return NULL;

    peer->workload = workload;
    if (is_new) {
        struct mapping w = workload_create_w(&workload);
        ggml_backend_tensor_set(peer->w, w.base, 0, ggml_nbytes(peer->w));
        mapping_close(&w);
    }
    workload_fill_a(&workload, a->data);
    peer->graph = ggml_new_graph(peer->operands);
    ggml_build_forward_expand(peer->graph, c);
    snprintf(implementation, WORKER_TEXT_BYTES, "%s",
             ggml_backend_buft_name(peer->setup.buffer_type));
    return memset(c->data, 0xFF, ggml_nbytes(c));
}

static void multiply(void *context, int weight)
{
    (void)weight;
    const struct peer *peer = context;
    compute(&peer->setup, peer->graph);
}

int main(void)
{
    struct peer peer = {.setup = set_up()};
    worker_serve(&(struct worker){peer.setup.name, prepare, multiply, &peer});
    return 0;
}
