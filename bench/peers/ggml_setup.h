/* ggml's CPU backend, set up as llama.cpp does. $PEER_BUFFER says which of its buffer types holds
 * the weights, and so which of its kernels run. */
#ifndef BENCH_PEERS_GGML_SETUP_H
#define BENCH_PEERS_GGML_SETUP_H

#include "bench/harness/die.h"
#include "bench/harness/worker.h"

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpu.h>
#include <ggml.h>
#include <stdlib.h>

struct setup {
    ggml_backend_t backend;
    ggml_backend_buffer_type_t buffer_type; /* NULL if this build or CPU has no such one */
    char name[WORKER_TEXT_BYTES];
};

static inline ggml_backend_buffer_type_t find_buffer_type(ggml_backend_t backend, const char *name)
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

static inline enum ggml_type type_of(amxgemm_dtype dtype)
{
    static const enum ggml_type types[] = {
        [AMXGEMM_Q4_0] = GGML_TYPE_Q4_0,   [AMXGEMM_Q8_0] = GGML_TYPE_Q8_0,
        [AMXGEMM_Q4_K] = GGML_TYPE_Q4_K,   [AMXGEMM_Q6_K] = GGML_TYPE_Q6_K,
        [AMXGEMM_MXFP4] = GGML_TYPE_MXFP4,
    };
    return types[dtype];
}

static inline struct ggml_context *create_context(int tensors)
{
    return ggml_init((struct ggml_init_params){
        .mem_size = tensors * ggml_tensor_overhead() + ggml_graph_overhead(), .no_alloc = true});
}

static inline void compute(const struct setup *setup, struct ggml_cgraph *graph)
{
    if (ggml_backend_graph_compute(setup->backend, graph) != GGML_STATUS_SUCCESS)
        die("ggml cannot compute its graph");
}

static inline void say_nothing(enum ggml_log_level level, const char *text, void *context)
{
    (void)level, (void)text, (void)context;
}

static inline struct setup set_up(void)
{
    const char *buffer = getenv("PEER_BUFFER");
    const char *thread_count = getenv("OMP_NUM_THREADS");
    if (!buffer || !thread_count)
        die("run this through `make bench`");
    ggml_log_set(say_nothing, NULL);
    struct setup setup = {.backend = ggml_backend_cpu_init()};
    setup.buffer_type = find_buffer_type(setup.backend, buffer);

    const int threads = (int)strtol(thread_count, NULL, 10);
    struct ggml_threadpool_params pool = ggml_threadpool_params_default(threads);
    ggml_backend_cpu_set_n_threads(setup.backend, threads);
    ggml_backend_cpu_set_threadpool(setup.backend, ggml_threadpool_new(&pool));

    snprintf(setup.name, sizeof setup.name, "ggml %s%s%s", ggml_version(),
             ggml_cpu_has_avx512() ? ", AVX-512"
             : ggml_cpu_has_avx2() ? ", AVX2"
                                   : ", NO AVX2",
             ggml_cpu_has_amx_int8() ? ", AMX" : "");
    return setup;
}

#endif
