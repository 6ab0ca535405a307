/* Checks an op's fields and pointers, finds where its matrices live, and compares those places. */
#include "client/lib/encode.h"

#include "client/lib/argument.h"
#include "proto/dtype.h"

/* ---- Encoding -------------------------------------------------------------------------------- */

struct argument {
    const void *start;
    struct matrix_shape shape;
};

/* Measures a matrix, and either points its wire form into a block or queues a copy. */
static amxgemm_status place(struct memory *memory, const struct argument *argument,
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
    status = memory_locate(memory, argument->start, extent, shape->names->matrix, copy.wire);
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

static amxgemm_status encode_op(struct op_list *list, size_t index, const amxgemm_op *theirs,
                                struct registry *registry, struct memory *memory)
{
    struct wire_op *wire = &list->ops[index];
    struct footprint *footprint = &list->footprints[index];
    amxgemm_op op;
    struct shape weight;
    amxgemm_status status;
    if ((status = argument_import(&op, sizeof op, theirs, sizeof op, "amxgemm_op")) ||
        (status = registry_get_shape(registry, op.weight, &weight)))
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
            (status = place(memory, &arguments[role], copy, &footprint->of[role], &list->copies)))
            return status;
    }
    return check_overlaps(arguments, footprint);
}

amxgemm_status encode_ops(struct op_list *list, const amxgemm_op *ops, struct registry *registry,
                          struct memory *memory)
{
    amxgemm_status status = argument_check_size(ops, sizeof *ops, "amxgemm_op");
    for (size_t i = 0; status == AMXGEMM_OK && i < list->count; i++) {
        const amxgemm_op *op = (const amxgemm_op *)((const char *)ops + i * ops->struct_size);
        if (op->struct_size == ops->struct_size)
            status = encode_op(list, i, op, registry, memory);
        else
            status = ERROR(INVALID, "struct_size %zu differs from the first op's %zu",
                           op->struct_size, ops->struct_size);
        if (status != AMXGEMM_OK && list->count > 1)
            error_prefix("op %zu", i);
    }
    return status;
}

/* ---- Repeating ------------------------------------------------------------------------------- */

static bool covers(const struct extent *written, const struct extent *read)
{
    return written->rows >= read->rows && written->row_bytes >= read->row_bytes &&
           (written->stride_bytes == read->stride_bytes || read->rows == 1);
}

static bool reads_the_same(const struct op_list *list, size_t reader,
                           const struct wire_matrix *place, const struct extent *extent)
{
    for (size_t writer = 0; writer < reader; writer++) {
        const struct wire_matrix *c = &list->ops[writer].c;
        if (c->segment == place->segment && c->offset == place->offset &&
            covers(&list->footprints[writer].of[ROLE_C], extent))
            return true;
    }
    for (size_t writer = reader; writer < list->count; writer++) {
        const struct wire_matrix *c = &list->ops[writer].c;
        if (c->segment == place->segment &&
            extents_overlap(extent, &list->footprints[writer].of[ROLE_C],
                            (int64_t)(c->offset - place->offset)))
            return false;
    }
    return true;
}

/* It can if no op reads what it or a later op overwrites, unless an earlier op has written all of
 * that afresh. By induction, every op then sees what it saw the first time. */
bool op_list_can_repeat(const struct op_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        for (enum role role = 0; role < ROLES; role++) {
            const struct wire_matrix *place = role_place(&list->ops[i], role);
            bool is_read = role != ROLE_C || list->ops[i].beta != 0;
            if (is_read && place->segment != list->copies.lease.segment &&
                !reads_the_same(list, i, place, &list->footprints[i].of[role]))
                return false;
        }
    }
    return true;
}
