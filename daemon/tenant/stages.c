/* Finds which ops of a list depend on which, from the memory that they touch. */
#include "daemon/tenant/stages.h"

struct footprint {
    intptr_t start;
    int64_t rows, row_bytes, stride_bytes;
};

static struct footprint footprint_of(const char *start, int64_t rows, int64_t row_bytes,
                                     int64_t stride_bytes)
{
    return (struct footprint){(intptr_t)start, start ? rows : 0, row_bytes, stride_bytes};
}

static struct footprint footprint_of_c(const struct admitted_op *op)
{
    const struct op_sizes sizes = op_sizes_of(op);
    const struct matrix_shape shape = operand_shape(&sizes, ROLE_C);
    return footprint_of(op->rows.c, shape.rows, shape.columns * number_bytes(op->rows.c_dtype),
                        op->rows.c_stride_bytes);
}

static struct footprint footprint_of_biases(const char *start, const struct packed_weight *weight)
{
    int64_t bytes = start ? stack_channels(weight) * (int64_t)sizeof(float) : 0;
    return footprint_of(start, 1, bytes, bytes);
}

/* Matrices that interleave are known to be apart only as columns of one wider matrix, which is how
 * Q, K and V are often laid out. */
static bool may_overlap(struct footprint a, struct footprint b)
{
    struct footprint low = a.start <= b.start ? a : b;
    struct footprint high = a.start <= b.start ? b : a;
    int64_t distance = high.start - low.start;
    if (low.rows == 0 || high.rows == 0 ||
        distance >= (low.rows - 1) * low.stride_bytes + low.row_bytes)
        return false;
    int64_t column = distance % low.stride_bytes;
    return low.stride_bytes != high.stride_bytes || column < low.row_bytes ||
           high.row_bytes > low.stride_bytes - column;
}

static bool routing_reads(const struct admitted_op *op, struct footprint memory)
{
    const struct routing *routing = &op->routing;
    int64_t m = op->rows.rows;
    int64_t list_bytes = routing->per_row * (int64_t)sizeof(int32_t);
    return may_overlap(memory, footprint_of(routing->experts, m, list_bytes,
                                            routing->experts_stride_bytes)) ||
           may_overlap(memory, footprint_of(routing->factors, m, list_bytes,
                                            routing->factors_stride_bytes)) ||
           may_overlap(memory, footprint_of_biases(routing->up_bias, routing->up)) ||
           may_overlap(memory, footprint_of_biases(routing->down_bias, routing->down));
}

static bool reads(const struct admitted_op *op, struct footprint memory)
{
    const struct row_group *group = &op->rows;
    int64_t a_bytes = op->weight->k * number_bytes(group->a_dtype);
    int64_t mul_bytes = op->weight->n * number_bytes(group->c_dtype);
    return may_overlap(memory,
                       footprint_of(group->a, group->rows, a_bytes, group->a_stride_bytes)) ||
           may_overlap(memory,
                       footprint_of(group->mul, group->rows, mul_bytes, group->mul_stride_bytes)) ||
           may_overlap(memory, footprint_of_biases(group->bias, op->weight)) ||
           (op->routing.per_row > 0 && routing_reads(op, memory)) ||
           may_overlap(memory,
                       footprint_of(group->a_scales, group->rows, sizeof(float), sizeof(float)));
}

static bool must_follow(const struct admitted_op *op, struct footprint written,
                        const struct admitted_op *earlier)
{
    struct footprint written_earlier = footprint_of_c(earlier);
    return reads(op, written_earlier) || reads(earlier, written) ||
           may_overlap(written, written_earlier);
}

void stages_insert(struct admitted_op *ops, size_t index)
{
    struct admitted_op op = ops[index];
    struct footprint written = footprint_of_c(&op);
    size_t window = index - index % STAGES_WINDOW;

    /* They are sorted, so the last one that it must follow is also the latest to run. */
    size_t after = index;
    while (after > window && !must_follow(&op, written, &ops[after - 1]))
        after--;
    op.stage = after > 0 ? ops[after - 1].stage + 1 : 0;

    for (; index > after && ops[index - 1].stage > op.stage; index--)
        ops[index] = ops[index - 1];
    ops[index] = op;
}
