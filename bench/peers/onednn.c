/* The peer's process: oneDNN's matmul primitive, with weights reordered beforehand into the layout
 * that it prefers, and every buffer on huge pages. It builds against oneDNN 2 and 3. */
#include "bench/harness/die.h"
#include "bench/harness/worker.h"
#include "daemon/gemm/onednn/matmul.h"

#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) ((call) == dnnl_success ? (void)0 : die("oneDNN failed in %s", #call))

struct shape {
    dnnl_primitive_desc_t description;
    dnnl_primitive_t matmul;
    dnnl_memory_t a, c;
};

struct rival {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    struct workload envelope;
    struct mapping source; /* the envelope's W */

    struct model model;
    struct mapping a, w, c;
    struct shape shapes[MODEL_MAX_SHAPES];
    dnnl_memory_t weights[MODEL_MAX_WEIGHTS];
};

static struct matmul_problem problem_of(const struct workload *workload, dnnl_format_tag_t w_format)
{
    static const dnnl_data_type_t types[] = {
        [AMXGEMM_F32] = dnnl_f32, [AMXGEMM_BF16] = dnnl_bf16, [AMXGEMM_S8] = dnnl_s8,
        [AMXGEMM_U8] = dnnl_u8,   [AMXGEMM_S32] = dnnl_s32,
    };
    return (struct matmul_problem){
        workload->m,        workload->k,        workload->n, types[workload->a],
        types[workload->w], types[workload->c], w_format};
}

static void execute(const struct rival *rival, dnnl_primitive_t primitive, int count,
                    const dnnl_exec_arg_t *arguments)
{
    CHECK(dnnl_primitive_execute(primitive, rival->stream, count, arguments));
    CHECK(dnnl_stream_wait(rival->stream));
}

static void multiply(void *context, int weight)
{
    const struct rival *rival = context;
    const struct shape *shape = &rival->shapes[weight % rival->model.shape_count];
    const dnnl_exec_arg_t arguments[] = {{DNNL_ARG_SRC, shape->a},
                                         {DNNL_ARG_WEIGHTS, rival->weights[weight]},
                                         {DNNL_ARG_DST, shape->c}};
    execute(rival, shape->matmul, 3, arguments);
}

static const void *layout_of(const_dnnl_primitive_desc_t matmul, int role)
{
    return dnnl_primitive_desc_query_md(matmul, dnnl_query_exec_arg_md, role);
}

static dnnl_memory_t wrap(const struct rival *rival, const void *layout, void *data)
{
    dnnl_memory_t memory;
    CHECK(dnnl_memory_create(&memory, layout, rival->engine, data));
    return memory;
}

static const void *preferred_layout(const struct rival *rival, int weight)
{
    const struct shape *shape = &rival->shapes[weight % rival->model.shape_count];
    return layout_of(shape->description, DNNL_ARG_WEIGHTS);
}

/* The plain layout's descriptor is borrowed from a matmul that would read it. */
static void reorder_weight(struct rival *rival, int weight, void *destination)
{
    struct workload step = model_step(&rival->model, weight);
    struct matmul_problem problem = problem_of(&step, dnnl_ba);
    dnnl_primitive_desc_t plain_matmul;
    CHECK(matmul_describe(&plain_matmul, rival->engine, &problem, NULL));
    const void *plain = layout_of(plain_matmul, DNNL_ARG_WEIGHTS);
    const void *preferred = preferred_layout(rival, weight);

    dnnl_memory_t from =
        wrap(rival, plain, model_find_weight(&rival->model, &rival->source, weight));
    rival->weights[weight] = wrap(rival, preferred, destination);
    const dnnl_exec_arg_t arguments[] = {{DNNL_ARG_FROM, from},
                                         {DNNL_ARG_TO, rival->weights[weight]}};
    dnnl_primitive_desc_t description;
    dnnl_primitive_t reorder;
    CHECK(dnnl_reorder_primitive_desc_create(&description, plain, rival->engine, preferred,
                                             rival->engine, NULL));
    CHECK(dnnl_primitive_create(&reorder, description));
    execute(rival, reorder, 2, arguments);
    dnnl_primitive_destroy(reorder);
    dnnl_primitive_desc_destroy(description);
    dnnl_memory_destroy(from);
    dnnl_primitive_desc_destroy(plain_matmul);
}

/* The weights lie end to end, so that small ones share huge pages. */
static void reorder_weights(struct rival *rival)
{
    int64_t offsets[MODEL_MAX_WEIGHTS + 1] = {0};
    for (int i = 0; i < rival->model.weights; i++) {
        int64_t bytes = (int64_t)dnnl_memory_desc_get_size(preferred_layout(rival, i));
        offsets[i + 1] = offsets[i] + round_up(bytes, PAGE_BYTES);
    }
    rival->w = workload_allocate(offsets[rival->model.weights]);
    for (int i = 0; i < rival->model.weights; i++)
        reorder_weight(rival, i, rival->w.base + offsets[i]);
}

/* As matmul_describe, but with the workload's strides. */
static dnnl_status_t describe_padded(dnnl_primitive_desc_t *out, dnnl_engine_t engine,
                                     const struct matmul_problem *problem,
                                     const struct workload *workload)
{
    const dnnl_dims_t a_shape = {problem->m, problem->k}, a_strides = {workload_lda(workload), 1};
    const dnnl_dims_t c_shape = {problem->m, problem->n}, c_strides = {workload_ldc(workload), 1};
    const dnnl_dims_t w_shape = {problem->k, problem->n};
    dnnl_memory_desc_t a, w, c;
#if DNNL_VERSION_MAJOR >= 3
    CHECK(dnnl_memory_desc_create_with_strides(&a, 2, a_shape, problem->a, a_strides));
    CHECK(dnnl_memory_desc_create_with_tag(&w, 2, w_shape, problem->w, problem->w_format));
    CHECK(dnnl_memory_desc_create_with_strides(&c, 2, c_shape, problem->c, c_strides));
    dnnl_status_t status = dnnl_matmul_primitive_desc_create(out, engine, a, w, NULL, c, NULL);
    dnnl_memory_desc_destroy(a);
    dnnl_memory_desc_destroy(w);
    dnnl_memory_desc_destroy(c);
    return status;
#else
    dnnl_matmul_desc_t matmul;
    CHECK(dnnl_memory_desc_init_by_strides(&a, 2, a_shape, problem->a, a_strides));
    CHECK(dnnl_memory_desc_init_by_tag(&w, 2, w_shape, problem->w, problem->w_format));
    CHECK(dnnl_memory_desc_init_by_strides(&c, 2, c_shape, problem->c, c_strides));
    CHECK(dnnl_matmul_desc_init(&matmul, &a, &w, NULL, &c));
    return dnnl_primitive_desc_create(out, &matmul, NULL, engine, NULL);
#endif
}

static bool create_shape(const struct rival *rival, const struct workload *workload,
                         struct shape *shape)
{
    struct matmul_problem problem = problem_of(workload, dnnl_format_tag_any);
    dnnl_status_t status =
        workload->padded ? describe_padded(&shape->description, rival->engine, &problem, workload)
                         : matmul_describe(&shape->description, rival->engine, &problem, NULL);
    if (status != dnnl_success)
        return false;
    CHECK(dnnl_primitive_create(&shape->matmul, shape->description));
    shape->a = wrap(rival, layout_of(shape->description, DNNL_ARG_SRC), rival->a.base);
    shape->c = wrap(rival, layout_of(shape->description, DNNL_ARG_DST), rival->c.base);
    return true;
}

static void release_model(struct rival *rival)
{
    for (int i = 0; i < rival->model.weights; i++) {
        dnnl_memory_destroy(rival->weights[i]);
        rival->weights[i] = NULL;
    }
    for (struct shape *shape = rival->shapes; shape < rival->shapes + MODEL_MAX_SHAPES; shape++) {
        dnnl_memory_destroy(shape->a);
        dnnl_memory_destroy(shape->c);
        dnnl_primitive_destroy(shape->matmul);
        dnnl_primitive_desc_destroy(shape->description);
        *shape = (struct shape){0};
    }
    mapping_close(&rival->a);
    mapping_close(&rival->w);
    mapping_close(&rival->c);
}

static void switch_model(struct rival *rival, const struct model *model)
{
    release_model(rival);
    struct workload envelope = model_envelope(model);
    if (!rival->source.base || !workload_shares_weight(&envelope, &rival->envelope)) {
        mapping_close(&rival->source);
        rival->source = workload_create_w(&envelope);
    }
    rival->model = *model;
    rival->envelope = envelope;
    rival->a = workload_allocate(workload_a_bytes(&envelope));
    rival->c = workload_allocate(workload_c_bytes(&envelope));
    workload_fill_a(&envelope, rival->a.base);
    memset(rival->c.base, 0xFF, workload_c_bytes(&envelope));
}

static const void *prepare(void *context, const struct model *model, char *implementation)
{
    struct rival *rival = context;
    switch_model(rival, model);
    for (int i = 0; i < model->shape_count; i++)
        if (!create_shape(rival, &model->shapes[i], &rival->shapes[i]))
            return NULL;
    reorder_weights(rival);
    /* A single weight often returns with another M. A model's source would count as its memory. */
    if (model->weights > 1)
        mapping_close(&rival->source);

    const char *name;
    CHECK(dnnl_primitive_desc_query(rival->shapes[0].description, dnnl_query_impl_info_str, 0,
                                    &name));
    snprintf(implementation, WORKER_TEXT_BYTES, "%s", name);
    return rival->c.base;
}

/* oneDNN can be built to ignore the variable. */
static void require_ceiling(void)
{
    const char *ceiling = getenv("ONEDNN_MAX_CPU_ISA");
    if (ceiling && strcmp(ceiling, "AVX2") == 0 &&
        dnnl_get_effective_cpu_isa() != dnnl_cpu_isa_avx2)
        die("this oneDNN cannot be held to AVX2; build it with ONEDNN_ENABLE_MAX_CPU_ISA");
}

int main(void)
{
    static struct rival rival;
    require_ceiling();
    CHECK(dnnl_engine_create(&rival.engine, dnnl_cpu, 0));
    CHECK(dnnl_stream_create(&rival.stream, rival.engine, dnnl_stream_default_flags));

    char name[WORKER_TEXT_BYTES];
    snprintf(name, sizeof name, "oneDNN %d.%d.%d", dnnl_version()->major, dnnl_version()->minor,
             dnnl_version()->patch);
    worker_serve(&(struct worker){name, prepare, multiply, &rival});
    return 0;
}
