/* Calls the engine as the dispatcher does. */
#include "bench/harness/direct.h"

#include "bench/harness/die.h"
#include "proto/number.h"

struct operands operands_create(const struct workload *workload, struct pool *pool)
{
    struct operands operands = {
        .workload = *workload,
        .a = workload_allocate(workload_a_bytes(workload)),
        .c = workload_allocate(workload_c_bytes(workload)),
        .weight = packed_weight_layout(format_find(workload->w), workload->n, workload->k,
                                       (struct scaling){0}),
    };
    operands.method = method_find(&operands.weight, workload->a);
    operands.packed = workload_allocate(packed_weight_bytes(&operands.weight, workload->n));
    operands.weight.data = operands.packed.base;
    operands.rows = (struct row_group){
        .rows = workload->m,
        .a = operands.a.base,
        .a_stride_bytes = workload_lda(workload) * number_bytes(workload->a),
        .c = operands.c.base,
        .c_stride_bytes = workload_ldc(workload) * number_bytes(workload->c),
        .a_dtype = workload->a,
        .c_dtype = workload->c,
        .alpha = 1,
    };
    workload_fill_a(workload, operands.a.base);

    struct mapping plain = workload_create_w(workload);
    struct weight_strip whole = {0, workload->n, plain.base,
                                 workload->k * number_bytes(workload->w)};
    packed_weight_fill(&operands.weight, &whole, pool_executor(pool));
    mapping_close(&plain);
    return operands;
}

void operands_destroy(struct operands *operands)
{
    mapping_close(&operands->a);
    mapping_close(&operands->c);
    mapping_close(&operands->packed);
}

void operands_require_right(const struct operands *operands, void (*call)(void *context),
                            void *context)
{
    memset(operands->c.base, 0xFF, workload_c_bytes(&operands->workload));
    call(context);
    workload_require_right(&operands->workload, operands->c.base);
}

struct direct direct_create(struct pool *pool, struct engine_settings settings,
                            const struct operands *operands)
{
    settings.cpu = cpu_detect();
    struct direct direct = {engine_create(&settings, pool_threads(pool)), pool, operands};
    if (!direct.engine)
        die("cannot create an engine: %m");
    runner_warm_up(direct.engine, pool);
    return direct;
}

void direct_multiply(void *direct)
{
    const struct direct *self = direct;
    struct job job = {&self->operands->weight, self->operands->method, &self->operands->rows,
                      .group_count = 1};
    engine_start(self->engine, &job, 1);
    runner_run(self->engine, self->pool, &job, 1, NULL);
    engine_finish(self->engine, &job, 1);
}

void direct_finish(struct direct *direct)
{
    operands_require_right(direct->operands, direct_multiply, direct);
    engine_destroy(direct->engine);
}

static void run_tasks(struct task_range range)
{
    for (int64_t i = 0; i < range.count; i++)
        task_run(task_in(range, i), 0);
}

/* An empty group comes first, because a job of several groups never reads A in place. */
void prepacked_start(struct prepacked *prepacked, const struct direct *direct)
{
    const struct operands *operands = direct->operands;
    *prepacked = (struct prepacked){
        .direct = direct,
        .groups = {[1] = operands->rows},
        .job = {&operands->weight, operands->method, prepacked->groups, .group_count = 2},
    };
    engine_start(direct->engine, &prepacked->job, 1);
    struct task_range packing = job_take(&prepacked->job, INT64_MAX);
    run_tasks(packing);
    job_settle(packing, packing.count);
    prepacked->blocks = job_take(&prepacked->job, INT64_MAX);
    if (prepacked->blocks.count < prepacked->job.end)
        die("an A of %ld rows cannot be packed at once", operands->rows.rows);
}

void prepacked_multiply(void *prepacked)
{
    run_tasks(((const struct prepacked *)prepacked)->blocks);
}

void prepacked_finish(struct prepacked *prepacked)
{
    operands_require_right(prepacked->direct->operands, prepacked_multiply, prepacked);
    job_settle(prepacked->blocks, prepacked->blocks.count);
    engine_finish(prepacked->direct->engine, &prepacked->job, 1);
}
