/* Calls the engine as the dispatcher does. */
#include "bench/harness/direct.h"

#include "bench/harness/die.h"
#include "daemon/gemm/block.h"
#include "proto/number.h"

struct operands operands_create(const struct workload *workload, struct pool *pool)
{
    struct operands operands = {
        .workload = *workload,
        .a = workload_allocate(workload_a_bytes(workload)),
        .c = workload_allocate(workload_c_bytes(workload)),
        .weight = packed_weight_layout(workload->w, workload->n, workload->k),
    };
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
    packed_weight_fill(&operands.weight, &whole, pool);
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
    struct direct direct = {engine_create(pool, &settings), operands};
    if (!direct.engine)
        die("cannot create an engine: %m");
    engine_warm_up(direct.engine);
    return direct;
}

void direct_multiply(void *direct)
{
    const struct direct *self = direct;
    struct job job = {&self->operands->weight, &self->operands->rows, .group_count = 1};
    engine_start(self->engine, &job, 1);
    engine_run(self->engine, &job, 1, NULL);
    engine_finish(self->engine, &job, 1);
}

void direct_finish(struct direct *direct)
{
    operands_require_right(direct->operands, direct_multiply, direct);
    engine_destroy(direct->engine);
}

void prepacked_start(struct prepacked *prepacked, const struct direct *direct, struct pool *pool)
{
    const struct operands *operands = direct->operands;
    *prepacked = (struct prepacked){
        .direct = direct,
        .job = {.weight = &operands->weight, .groups = &operands->rows, .group_count = 1},
        .sums = workload_allocate(BLOCK_SUMS_BYTES),
    };
    engine_start(direct->engine, &prepacked->job, 1);
    const struct plan *plan = &prepacked->job.choice.plan;
    struct band band = {.plan = plan,
                        .weight = &operands->weight,
                        .groups = &operands->rows,
                        .rows = plan_band_rows(plan, 0)};
    if (band.rows.count < plan->m)
        die("an A of %ld rows does not fit one band", plan->m);
    prepacked->packed_a = workload_allocate(band_bytes(&band) + BAND_SPARE_BYTES);
    band.data = prepacked->packed_a.base;
    band_pack(&band, pool);
    prepacked->band = band;
}

void prepacked_multiply(void *prepacked)
{
    const struct prepacked *self = prepacked;
    const struct plan *plan = self->band.plan;
    for (int64_t i = 0; i < plan_blocks(plan); i++) {
        struct block_work work = {
            .band = &self->band, .block = plan_block(plan, i), .sums = self->sums.base};
        block_compute(&work);
    }
}

void prepacked_finish(struct prepacked *prepacked)
{
    operands_require_right(prepacked->direct->operands, prepacked_multiply, prepacked);
    engine_finish(prepacked->direct->engine, &prepacked->job, 1);
    mapping_close(&prepacked->packed_a);
    mapping_close(&prepacked->sums);
}
