/* A worker that multiplies with ggml's CPU backend, as llama.cpp does. $PEER_BUFFER says which of
 * its buffer types holds the weight, and so which of its kernels run. */
#include "bench/harness/die.h"
#include "bench/harness/worker.h"

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpu.h>
#include <ggml.h>
#include <stdlib.h>

struct peer {
    ggml_backend_t backend;
    ggml_backend_buffer_type_t buffer_type; /* NULL if this build or CPU has no such one */
    struct workload workload;
    struct ggml_context *weights, *operands;
    ggml_backend_buffer_t weight_buffer, operand_buffer;
    struct ggml_tensor *w;
    struct ggml_cgraph *graph;
};

static ggml_backend_buffer_type_t find_buffer_type(ggml_backend_t backend, const char *name)
{
    if (strcmp(name, "CPU") == 0)
        return ggml_backend_cpu_buffer_type();
    ggml_backend_dev_get_extra_bufts_t list =
        (ggml_backend_dev_get_extra_bufts_t)ggml_backend_reg_get_proc_address(
            ggml_backend_cpu_reg(), "ggml_backend_dev_get_extra_bufts");
    ggml_backend_buffer_type_t *type = list(ggml_backend_get_device(backend));
    while (*type && strcmp(ggml_backend_buft_name(*type), name) != 0)
        type++;
    return *type;
}

static enum ggml_type type_of(amxgemm_dtype dtype)
{
    static const enum ggml_type types[] = {
        [AMXGEMM_Q4_0] = GGML_TYPE_Q4_0,   [AMXGEMM_Q8_0] = GGML_TYPE_Q8_0,
        [AMXGEMM_Q4_K] = GGML_TYPE_Q4_K,   [AMXGEMM_Q6_K] = GGML_TYPE_Q6_K,
        [AMXGEMM_MXFP4] = GGML_TYPE_MXFP4,
    };
    return types[dtype];
}

static struct ggml_context *create_context(void)
{
    return ggml_init((struct ggml_init_params){
        .mem_size = 4 * ggml_tensor_overhead() + ggml_graph_overhead(), .no_alloc = true});
}

static const void *prepare(void *context, const struct model *model, char *implementation)
{
    struct peer *peer = context;
    const struct workload workload = model_step(model, 0);
    if (!peer->buffer_type)
        return NULL;
    const bool is_new = !workload_shares_weight(&workload, &peer->workload);
    if (is_new) {
        ggml_backend_buffer_free(peer->weight_buffer);
        ggml_free(peer->weights);
        peer->weights = create_context();
        peer->w = ggml_new_tensor_2d(peer->weights, type_of(workload.w), workload.k, workload.n);
        peer->weight_buffer =
            ggml_backend_alloc_ctx_tensors_from_buft(peer->weights, peer->buffer_type);
    }
    ggml_backend_buffer_free(peer->operand_buffer);
    ggml_free(peer->operands);
    peer->operands = create_context();
    struct ggml_tensor *a =
        ggml_new_tensor_2d(peer->operands, GGML_TYPE_F32, workload.k, workload.m);
    struct ggml_tensor *c = ggml_mul_mat(peer->operands, peer->w, a);
    peer->operand_buffer = ggml_backend_alloc_ctx_tensors(peer->operands, peer->backend);
    if (!peer->weight_buffer || !peer->operand_buffer)
        die("ggml cannot allocate its tensors");
    peer->workload = (struct workload){0};
    if (!ggml_backend_supports_op(peer->backend, c))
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
    snprintf(implementation, WORKER_TEXT_BYTES, "%s", ggml_backend_buft_name(peer->buffer_type));
    return memset(c->data, 0xFF, ggml_nbytes(c));
}

static void multiply(void *context, int weight)
{
    (void)weight;
    const struct peer *peer = context;
    if (ggml_backend_graph_compute(peer->backend, peer->graph) != GGML_STATUS_SUCCESS)
        die("ggml cannot compute its graph");
}

static void say_nothing(enum ggml_log_level level, const char *text, void *context)
{
    (void)level, (void)text, (void)context;
}

int main(void)
{
    const char *buffer = getenv("PEER_BUFFER");
    const char *thread_count = getenv("OMP_NUM_THREADS");
    if (!buffer || !thread_count)
        die("run this through `make bench`");
    ggml_log_set(say_nothing, NULL);
    struct peer peer = {.backend = ggml_backend_cpu_init()};
    peer.buffer_type = find_buffer_type(peer.backend, buffer);

    const int threads = (int)strtol(thread_count, NULL, 10);
    struct ggml_threadpool_params pool = ggml_threadpool_params_default(threads);
    ggml_backend_cpu_set_n_threads(peer.backend, threads);
    ggml_backend_cpu_set_threadpool(peer.backend, ggml_threadpool_new(&pool));

    char name[WORKER_TEXT_BYTES];
    snprintf(name, sizeof name, "ggml %s%s%s", ggml_version(),
             ggml_cpu_has_avx512() ? ", AVX-512"
             : ggml_cpu_has_avx2() ? ", AVX2"
                                   : ", NO AVX2",
             ggml_cpu_has_amx_int8() ? ", AMX" : "");
    worker_serve(&(struct worker){name, prepare, multiply, &peer});
    return 0;
}
