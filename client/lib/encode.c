/* Checks an op's fields and pointers, finds where its matrices live, and compares those places. */
#include "client/lib/encode.h"

#include "client/lib/argument.h"
#include "proto/dtype.h"

#include <inttypes.h>

enum {
    FIRST_OP_BYTES = offsetof(amxgemm_op, routing)
};

static struct wire_op *op_at(const struct op_list *list, size_t index)
{
    return (struct wire_op *)((char *)list->ops + index * list->op_bytes);
}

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

static amxgemm_status check_overlaps(const struct argument *arguments, enum role roles,
                                     const struct footprint *footprint)
{
    const void *c = arguments[ROLE_C].start;
    const struct extent *written = &footprint->of[ROLE_C];
    for (enum role role = 0; role < roles; role++) {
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

/* Adds what the routing says to the sizes. */
static amxgemm_status import_routing(amxgemm_routing *routing, struct op_sizes *sizes,
                                     const amxgemm_routing *theirs, struct registry *registry)
{
    amxgemm_status status =
        argument_import(routing, sizeof *routing, theirs, sizeof *routing, "amxgemm_routing");
    if (status != AMXGEMM_OK)
        return status;
    if (sizes->experts == 0)
        return ERROR(INVALID,
                     "the op has a routing, but its weight is not a stack; leave the routing out");
    if (routing->per_row < 1 || routing->per_row > WIRE_MAX_EXPERTS)
        return ERROR(INVALID, "per_row %" PRId64 " is outside 1 to %d", routing->per_row,
                     WIRE_MAX_EXPERTS);
    struct shape down = {0};
    if (routing->down && (status = registry_get_shape(registry, routing->down, &down)))
        error_prefix("down");
    sizes->per_row = routing->per_row;
    sizes->down_n = down.n;
    return status;
}

/* Any of these would be measured, and read, at a size that the caller never meant. */
static amxgemm_status check_operands_of_stack(const amxgemm_op *op, const amxgemm_routing *routing,
                                              int64_t experts)
{
    if (!op->routing)
        return ERROR(INVALID,
                     "the weight is a stack of %" PRId64 " experts, so the op needs a routing",
                     experts);
    if (op->mul)
        return ERROR(UNSUPPORTED, "an op on a stack cannot have mul");
    if (routing->down_bias && !routing->down)
        return ERROR(INVALID, "down_bias is for a whole layer, but the routing has no down");
    if (routing->up_bias && !routing->up)
        return ERROR(INVALID, "up_bias needs an up projection in a stack of its own; if the weight "
                              "holds both gate and up, their biases go in bias");
    return AMXGEMM_OK;
}

/* The daemon checks them too, but only as it comes to them, when part of the list may have run. */
static amxgemm_status check_indexes(const amxgemm_routing *routing, const struct extent *extent,
                                    int64_t experts)
{
    for (int64_t row = 0; row < extent->rows; row++) {
        const char *list = (const char *)routing->experts + row * extent->stride_bytes;
        for (int64_t choice = 0; choice < routing->per_row; choice++) {
            int32_t expert;
            memcpy(&expert, list + choice * sizeof expert, sizeof expert);
            if (expert < 0 || expert >= experts)
                return ERROR(INVALID,
                             "experts[%" PRId64 "][%" PRId64 "] is %" PRId32
                             ", outside the stack's %" PRId64 " experts",
                             row, choice, expert, experts);
        }
    }
    return AMXGEMM_OK;
}

static void encode_fields(struct wire_op *wire, size_t op_bytes, const amxgemm_op *op,
                          const amxgemm_routing *routing)
{
    *wire = (struct wire_op){
        .weight = op->weight,
        .m = op->m,
        .a_dtype = op->a_dtype,
        .c_dtype = op->c_dtype,
        .alpha = op->alpha,
        .beta = op->beta,
        .activation = op->activation,
        .a_zero_point = op->a_zero_point,
    };
    if (op_bytes == sizeof(struct wire_routed_op))
        ((struct wire_routed_op *)wire)->routing = (struct wire_routing){
            .per_row = routing->per_row,
            .up = routing->up,
            .down = routing->down,
            .flags = routing->flags,
            .limit = routing->limit,
            .slope = routing->slope,
            .up_offset = routing->up_offset,
        };
}

static amxgemm_status encode_matrices(struct op_list *list, size_t index, const amxgemm_op *op,
                                      const amxgemm_routing *routing, const struct op_sizes *sizes,
                                      struct memory *memory)
{
    const struct {
        const void *start;
        int64_t ld;
    } given[ROLES] = {
        [ROLE_A] = {op->a, op->lda},
        [ROLE_C] = {op->c, op->ldc},
        [ROLE_A_SCALES] = {op->a_scales, 0},
        [ROLE_BIAS] = {op->bias, 0},
        [ROLE_MUL] = {op->mul, op->ldmul},
        [ROLE_EXPERTS] = {routing->experts, routing->ldexperts},
        [ROLE_FACTORS] = {routing->factors, routing->ldfactors},
        [ROLE_UP_BIAS] = {routing->up_bias, 0},
        [ROLE_DOWN_BIAS] = {routing->down_bias, 0},
    };
    const enum role roles = wire_op_roles(list->op_bytes);
    struct footprint *footprint = &list->footprints[index];
    struct argument arguments[ROLES];
    for (enum role role = 0; role < roles; role++) {
        arguments[role] = (struct argument){given[role].start, operand_shape(sizes, role)};
        arguments[role].shape.ld = given[role].ld;
        struct copy copy = {.is_read = role != ROLE_C || op->beta != 0,
                            .is_written = role == ROLE_C,
                            .wire = wire_op_matrix(op_at(list, index), role)};
        footprint->of[role] = (struct extent){0};
        amxgemm_status status;
        if ((operand_is_required(sizes, role) || given[role].start) &&
            (status = place(memory, &arguments[role], copy, &footprint->of[role], &list->copies)))
            return status;
    }
    return check_overlaps(arguments, roles, footprint);
}

static amxgemm_status encode_op(struct op_list *list, size_t index, const amxgemm_op *theirs,
                                struct registry *registry, struct memory *memory)
{
    amxgemm_op op;
    struct shape weight;
    amxgemm_status status;
    if ((status = argument_import(&op, sizeof op, theirs, FIRST_OP_BYTES, "amxgemm_op")) ||
        (status = registry_get_shape(registry, op.weight, &weight)))
        return status;

    struct op_sizes sizes = {op.m,       weight.n,   weight.k,
                             op.a_dtype, op.c_dtype, .experts = weight.experts};
    amxgemm_routing routing = {0};
    if (op.routing && (status = import_routing(&routing, &sizes, op.routing, registry)))
        return status;
    if (weight.experts > 0 && (status = check_operands_of_stack(&op, &routing, weight.experts)))
        return status;
    encode_fields(op_at(list, index), list->op_bytes, &op, &routing);
    if ((status = encode_matrices(list, index, &op, &routing, &sizes, memory)) || !op.routing)
        return status;
    return check_indexes(&routing, &list->footprints[index].of[ROLE_EXPERTS], weight.experts);
}

static const amxgemm_op *their_op(const amxgemm_op *ops, size_t index)
{
    return (const amxgemm_op *)((const char *)ops + index * ops->struct_size);
}

static bool any_is_routed(const amxgemm_op *ops, size_t count)
{
    for (size_t i = 0; ops->struct_size > FIRST_OP_BYTES && i < count; i++)
        if (their_op(ops, i)->struct_size == ops->struct_size && their_op(ops, i)->routing)
            return true;
    return false;
}

amxgemm_status encode_ops(struct op_list *list, const amxgemm_op *ops, struct registry *registry,
                          struct memory *memory)
{
    amxgemm_status status = argument_check_size(ops, FIRST_OP_BYTES, "amxgemm_op");
    if (status != AMXGEMM_OK)
        return status;
    const bool is_routed = any_is_routed(ops, list->count);
    if (is_routed && list->count > WIRE_MAX_ROUTED_OPS)
        return ERROR(LIMIT, "count %zu is over the limit of %d ops for a list with a routing",
                     list->count, WIRE_MAX_ROUTED_OPS);
    list->op_bytes = is_routed ? sizeof(struct wire_routed_op) : sizeof(struct wire_op);

    for (size_t i = 0; status == AMXGEMM_OK && i < list->count; i++) {
        const amxgemm_op *op = their_op(ops, i);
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
        const struct wire_matrix *c = &op_at(list, writer)->c;
        if (c->segment == place->segment && c->offset == place->offset &&
            covers(&list->footprints[writer].of[ROLE_C], extent))
            return true;
    }
    for (size_t writer = reader; writer < list->count; writer++) {
        const struct wire_matrix *c = &op_at(list, writer)->c;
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
        for (enum role role = 0; role < wire_op_roles(list->op_bytes); role++) {
            const struct wire_matrix *place = wire_op_matrix(op_at(list, i), role);
            bool is_read = role != ROLE_C || op_at(list, i)->beta != 0;
            if (is_read && place->segment != list->copies.lease.segment &&
                !reads_the_same(list, i, place, &list->footprints[i].of[role]))
                return false;
        }
    }
    return true;
}
