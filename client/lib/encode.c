/* Checks an op's fields and pointers, and finds where its matrices live. */
#include "client/lib/encode.h"

#include "client/lib/argument.h"
#include "client/lib/shape.h"
#include "proto/dtype.h"

struct argument {
    const void *start;
    struct matrix_shape shape;
};

/* Measures a matrix, and either points its wire form into a block or queues a copy. */
static amxgemm_status place(amxgemm_client *client, const struct argument *argument,
                            struct copy copy, struct extent *extent, struct copies *copies)
{
    const struct matrix_shape *shape = &argument->shape;
    amxgemm_status status = argument_measure(extent, shape);
    if (status != AMXGEMM_OK || shape->rows == 0)
        return status;

    copy.original = (char *)argument->start;
    copy.extent = *extent;
    copy.element_bytes = dtype_bytes(shape->dtype);
    copy.wire->ld = shape->ld;
    status = block_locate(client, argument->start, extent, shape->names->matrix, copy.wire);
    if (copy.wire->segment == 0)
        copies->items[copies->count++] = copy;
    return status;
}

static amxgemm_status check_overlaps(const struct argument *arguments,
                                     const struct footprint *footprint)
{
    const void *c = arguments[ROLE_C].start;
    const struct extent *written = &footprint->of[ROLE_C];
    for (enum role role = 0; role < ROLES; role++) {
        const void *start = arguments[role].start;
        const struct extent *read = &footprint->of[role];
        bool is_c =
            role == ROLE_C || (role == ROLE_MUL && start == c &&
                               (read->stride_bytes == written->stride_bytes || read->rows == 1));
        if (!is_c && extents_overlap(read, written, (intptr_t)c - (intptr_t)start))
            return ERROR(INVALID, "C at %p overlaps %s at %p", c,
                         arguments[role].shape.names->matrix, start);
    }
    return AMXGEMM_OK;
}

static amxgemm_status encode_op(amxgemm_client *client, const amxgemm_op *theirs,
                                struct wire_op *wire, struct footprint *footprint,
                                struct copies *copies)
{
    amxgemm_op op;
    struct shape weight;
    amxgemm_status status;
    if ((status = argument_import(&op, sizeof op, theirs, "amxgemm_op")) ||
        (status = shape_get(client, op.weight, &weight)))
        return status;

    *wire = (struct wire_op){
        .weight = op.weight,
        .m = op.m,
        .a_dtype = op.a_dtype,
        .c_dtype = op.c_dtype,
        .alpha = op.alpha,
        .beta = op.beta,
        .activation = op.activation,
        .a_zero_point = op.a_zero_point,
    };
    const struct argument arguments[ROLES] = {
        [ROLE_A] = {op.a, {&names_of_a, op.m, weight.k, op.lda, op.a_dtype}},
        [ROLE_C] = {op.c, {&names_of_c, op.m, weight.n, op.ldc, op.c_dtype}},
        [ROLE_A_SCALES] = {op.a_scales, {&names_of_a_scales, op.m, 1, 0, AMXGEMM_F32}},
        [ROLE_BIAS] = {op.bias, {&names_of_bias, 1, weight.n, 0, AMXGEMM_F32}},
        [ROLE_MUL] = {op.mul, {&names_of_mul, op.m, weight.n, op.ldmul, op.c_dtype}},
    };
    for (enum role role = 0; role < ROLES; role++) {
        struct copy copy = {.is_read = role != ROLE_C || op.beta != 0,
                            .is_written = role == ROLE_C,
                            .wire = role_place(wire, role)};
        footprint->of[role] = (struct extent){0};
        if ((role <= ROLE_C || arguments[role].start) &&
            (status = place(client, &arguments[role], copy, &footprint->of[role], copies)))
            return status;
    }
    return check_overlaps(arguments, footprint);
}

amxgemm_status encode_ops(amxgemm_client *client, const amxgemm_op *ops, size_t count,
                          struct wire_op *wire, struct footprint *footprints, struct copies *copies)
{
    amxgemm_status status = argument_check_size(ops, sizeof *ops, "amxgemm_op");
    for (size_t i = 0; status == AMXGEMM_OK && i < count; i++) {
        const amxgemm_op *op = (const amxgemm_op *)((const char *)ops + i * ops->struct_size);
        if (op->struct_size == ops->struct_size)
            status = encode_op(client, op, &wire[i], &footprints[i], copies);
        else
            status = ERROR(INVALID, "struct_size %zu differs from the first op's %zu",
                           op->struct_size, ops->struct_size);
        if (status != AMXGEMM_OK && count > 1)
            error_blame_op(i);
    }
    return status;
}
