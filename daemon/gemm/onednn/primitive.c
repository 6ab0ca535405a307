/* Generates matmul primitives, each for one slice of one panel, which oneDNN knows as a blocked
 * format. They always start from zero, and we add: a sum post-op would round integers to f32. */
#include "daemon/gemm/onednn/generator.h"

#ifndef DNNL_EXPERIMENTAL_UKERNEL

#include "daemon/gemm/onednn/accumulate.h"
#include "daemon/gemm/onednn/matmul.h"
#include "daemon/platform/log.h"
#include "proto/number.h"

#include <stdlib.h>

#if DNNL_CPU_RUNTIME == DNNL_RUNTIME_OMP
#include <omp.h>
#endif

#define PRODUCT_BYTES (GENERATOR_MAX_ROWS * PANEL_WORD_BYTES) /* at the start of the scratch */

const struct generator generator = {.name = "matmul", .row_major = true, .can_resume = false};

enum {
    A,
    W,
    PRODUCT,
    SCRATCHPAD,
    ARGUMENTS
};

/* Streams and memory objects may not be shared between threads. */
struct thread_state {
    dnnl_stream_t stream;
    dnnl_exec_arg_t arguments[ARGUMENTS];
};

struct generated {
    dnnl_engine_t engine;
    dnnl_primitive_desc_t description;
    dnnl_primitive_t matmul;
    amxgemm_dtype dtype;
    int threads;
    struct thread_state states[];
};

/* Or oneDNN would plan for, and start, OpenMP threads of its own. The setting is per thread. */
static void stay_on_this_thread(void)
{
#if DNNL_CPU_RUNTIME == DNNL_RUNTIME_OMP
    omp_set_num_threads(1);
#endif
}

/* Earlier versions lack some of these, and our own kernels then do all the work. */
static dnnl_format_tag_t panel_format(amxgemm_dtype dtype)
{
#if DNNL_VERSION_MAJOR == 2 && DNNL_VERSION_MINOR < 6
    (void)dtype;
    return dnnl_format_tag_undef;
#else
    return dtype == AMXGEMM_S8     ? dnnl_BA16a32b4a
           : dtype == AMXGEMM_BF16 ? dnnl_BA16a32b2a
                                   : dnnl_BA16a32b;
#endif
}

static bool describe(struct generated *generated, amxgemm_dtype dtype, struct tile_shape shape)
{
    struct generator_types types = generator_types(dtype);
    struct matmul_problem problem = {
        .m = shape.rows,
        .k = shape.chunks * CHUNK_BYTES / number_bytes(dtype),
        .n = NR,
        .a = types.a,
        .w = types.w,
        .c = types.sums,
        .w_format = panel_format(dtype),
    };
    dnnl_primitive_attr_t attributes = NULL;
    bool described =
        dnnl_engine_create(&generated->engine, dnnl_cpu, 0) == dnnl_success &&
        dnnl_primitive_attr_create(&attributes) == dnnl_success &&
        dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user) ==
            dnnl_success &&
        matmul_describe(&generated->description, generated->engine, &problem, attributes) ==
            dnnl_success;
    dnnl_primitive_attr_destroy(attributes);
    return described;
}

static bool is_fast(const_dnnl_primitive_desc_t description)
{
    const char *implementation = "";
    dnnl_primitive_desc_query(description, dnnl_query_impl_info_str, 0, &implementation);
    size_t scratch_bytes = dnnl_memory_desc_get_size(
        dnnl_primitive_desc_query_md(description, dnnl_query_scratchpad_md, 0));
    return strstr(implementation, "brg") &&
           scratch_bytes <= GENERATOR_SCRATCH_BYTES - PRODUCT_BYTES;
}

static bool create_state(const struct generated *generated, struct thread_state *state)
{
    static const int roles[ARGUMENTS] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST,
                                         DNNL_ARG_SCRATCHPAD};
    for (int i = 0; i < ARGUMENTS; i++) {
        state->arguments[i].arg = roles[i];
        if (dnnl_memory_create(&state->arguments[i].memory,
                               dnnl_primitive_desc_query_md(generated->description,
                                                            dnnl_query_exec_arg_md, roles[i]),
                               generated->engine, DNNL_MEMORY_NONE) != dnnl_success)
            return false;
    }
    return dnnl_stream_create(&state->stream, generated->engine, dnnl_stream_in_order) ==
           dnnl_success;
}

struct generated *generated_create(amxgemm_dtype dtype, struct tile_shape shape, int threads,
                                   const char **refusal)
{
    stay_on_this_thread();
    dnnl_set_primitive_cache_capacity(0); /* ours is the only cache, so that it is the bound */
    struct generated *generated =
        calloc(1, sizeof *generated + threads * sizeof(struct thread_state));
    bool ready = generated && describe(generated, dtype, shape) &&
                 is_fast(generated->description) &&
                 dnnl_primitive_create(&generated->matmul, generated->description) == dnnl_success;
    while (ready && generated->threads < threads)
        ready = create_state(generated, &generated->states[generated->threads++]);
    if (ready) {
        generated->dtype = dtype;
        return generated;
    }
    generated_destroy(generated);
    *refusal = "oneDNN has no fast matmul for our layout of this type on this instruction set";
    return NULL;
}

void generated_destroy(struct generated *generated)
{
    if (!generated)
        return;
    for (int thread = 0; thread < generated->threads; thread++) {
        for (int i = 0; i < ARGUMENTS; i++)
            dnnl_memory_destroy(generated->states[thread].arguments[i].memory);
        dnnl_stream_destroy(generated->states[thread].stream);
    }
    dnnl_primitive_destroy(generated->matmul);
    dnnl_primitive_desc_destroy(generated->description);
    dnnl_engine_destroy(generated->engine);
    free(generated);
}

void generated_multiply(struct generated *generated, const struct kernel_call *tile, char *scratch)
{
    struct thread_state *state = &generated->states[tile->thread];
    const void *data[ARGUMENTS] = {tile->a, tile->w, scratch, scratch + PRODUCT_BYTES};
    for (int i = 0; i < ARGUMENTS; i++)
        dnnl_memory_set_data_handle(state->arguments[i].memory, (void *)data[i]);

    stay_on_this_thread();
    if (dnnl_primitive_execute(generated->matmul, state->stream, ARGUMENTS, state->arguments) !=
        dnnl_success) {
        /* It ran when it was checked, so this is no fault of the job's; and no answer is better
         * than a wrong one. */
        log_line("oneDNN failed to run a kernel that it had generated");
        abort();
    }
    accumulate_panel(tile, generated->dtype, scratch, PANEL_WORD_BYTES);
}

#endif
