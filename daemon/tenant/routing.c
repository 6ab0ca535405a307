/* Checks that an op's stacks fit together, and that its options suit a product or a layer. */
#include "daemon/tenant/routing.h"

#include "daemon/gemm/experts/wave.h"
#include "daemon/tenant/access.h"
#include "proto/dtype.h"

#include <inttypes.h>
#include <math.h>

/* In multiplications. When the workspace is scarce, one row may run without a pause. */
#define MAX_ROW_SIZE 0x1p33

static bool check_op(const struct wire_op *op, const struct packed_weight *stack,
                     const struct wire_routing *routing, struct failure *failure)
{
    if (stack->experts == 0)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "the op has a routing, but its weight is not a stack; leave the routing out");
    if (routing->per_row == 0)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "the weight is a stack of %" PRId64 " experts, so the op needs a routing",
                    stack->experts);
    if (routing->per_row < 0 || routing->per_row > WIRE_MAX_EXPERTS)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "per_row %" PRId64 " is outside 1 to %d",
                    routing->per_row, WIRE_MAX_EXPERTS);
    if (routing->flags & ~(uint32_t)AMXGEMM_INTERLEAVED)
        return FAIL(failure, AMXGEMM_ERR_UNSUPPORTED,
                    "the routing's flags %#" PRIx32 " are unknown", routing->flags);
    if (!number_is_floating(op->a_dtype))
        return FAIL(failure, AMXGEMM_ERR_UNSUPPORTED,
                    "a_dtype %s is not supported with a stack; use f32, bf16 or f16",
                    dtype_name(op->a_dtype));
    const char *extra = op->a_scales.segment ? "a_scales" : op->mul.segment ? "mul" : NULL;
    return !extra ||
           FAIL(failure, AMXGEMM_ERR_UNSUPPORTED, "an op on a stack cannot have %s", extra);
}

static bool take_stack(struct admitted_op *admitted, int index, const struct packed_weight **stack,
                       uint64_t id, const char *what, const struct tenant *tenant,
                       struct failure *failure)
{
    if (id == 0)
        return true;
    struct failure cause;
    const struct weight *weight = access_find_id(tenant, id, &cause);
    if (!weight)
        return FAIL(failure, cause.status, "%s: %s", what, cause.message);
    *stack = op_take_weight(admitted, index, weight);
    return true;
}

/* The first of a routing's options that need an up projection, or NULL. */
static const char *option_of_up(const struct wire_routing *routing)
{
    return routing->up                            ? "up"
           : routing->up_bias.segment             ? "up_bias"
           : routing->up_offset != 0              ? "up_offset"
           : routing->flags & AMXGEMM_INTERLEAVED ? "AMXGEMM_INTERLEAVED"
                                                  : NULL;
}

/* Without beta, a product can be repeated after an eviction. */
static bool check_product(const struct wire_op *op, const struct wire_routing *routing,
                          struct failure *failure)
{
    const char *extra = routing->factors.segment     ? "factors"
                        : routing->down_bias.segment ? "down_bias"
                        : routing->limit != 0        ? "limit"
                        : routing->slope != 0        ? "slope"
                        : op->beta != 0              ? "beta"
                                                     : option_of_up(routing);
    return !extra || FAIL(failure, AMXGEMM_ERR_INVALID,
                          "%s is for a whole layer, but the routing has no down", extra);
}

static bool check_shapes(const struct packed_weight *gate, const struct routing *routing,
                         struct failure *failure)
{
    const struct packed_weight *up = routing->up;
    const struct packed_weight *down = routing->down;
    if (up && (up->experts != gate->experts || up->n != gate->n || up->k != gate->k))
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "up is %" PRId64 " experts of %" PRId64 " x %" PRId64
                    ", and must match the weight's %" PRId64 " of %" PRId64 " x %" PRId64,
                    up->experts, up->n, up->k, gate->experts, gate->n, gate->k);
    if (down->experts != gate->experts)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "down has %" PRId64 " experts, and must match the weight's %" PRId64,
                    down->experts, gate->experts);
    return gate->n == down->k || (!up && gate->n == 2 * down->k) ||
           FAIL(failure, AMXGEMM_ERR_INVALID,
                "down's k %" PRId64 " must be the weight's n %" PRId64 "%s", down->k, gate->n,
                up ? "" : ", or half of it if that holds both gate and up");
}

static bool check_layer(const struct admitted_op *admitted, const struct wire_op *op,
                        const struct wire_routing *routing, struct failure *failure)
{
    if (!routing_has_up(&admitted->routing, admitted->weight) && option_of_up(routing))
        return FAIL(failure, AMXGEMM_ERR_INVALID, "%s needs an up projection, and there is none",
                    option_of_up(routing));
    if (routing->up && routing->flags & AMXGEMM_INTERLEAVED)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "AMXGEMM_INTERLEAVED is for gate and up in one stack, but up is given");
    if (!routing->up && routing->up_bias.segment)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "gate and up are in one stack, so their biases go in bias, not in up_bias");
    if (!(routing->limit >= 0) || !(routing->slope >= 0) || !isfinite(routing->slope) ||
        !isfinite(routing->up_offset))
        return FAIL(
            failure, AMXGEMM_ERR_INVALID,
            "limit %g and slope %g must be positive or 0, and slope and up_offset %g finite",
            routing->limit, routing->slope, routing->up_offset);
    return routing->slope == 0 || op->activation == AMXGEMM_ACT_SILU ||
           FAIL(failure, AMXGEMM_ERR_INVALID, "slope %g needs the activation AMXGEMM_ACT_SILU",
                routing->slope);
}

static bool check_size(const struct admitted_op *admitted, struct failure *failure)
{
    const double size = (double)admitted->routing.per_row *
                        routing_visit_size(&admitted->routing, admitted->weight);
    if (size > MAX_ROW_SIZE)
        return FAIL(failure, AMXGEMM_ERR_LIMIT,
                    "with per_row %" PRId64
                    ", one row takes %.0f multiplications, and the limit is "
                    "%.0f; divide its experts among several ops",
                    admitted->routing.per_row, size, MAX_ROW_SIZE);
    const double bytes = wave_row_bytes(admitted->weight, &admitted->routing);
    return bytes <= (double)WAVE_MAX_ROW_BYTES ||
           FAIL(failure, AMXGEMM_ERR_LIMIT,
                "with per_row %" PRId64 ", one row needs %.0f bytes of workspace, and the limit is "
                "%" PRId64 "; divide its experts among several ops",
                admitted->routing.per_row, bytes, WAVE_MAX_ROW_BYTES);
}

bool routing_admit(struct admitted_op *admitted, const struct tenant *tenant,
                   const struct wire_routed_op *op, struct failure *failure)
{
    const struct wire_routing *wire = &op->routing;
    struct routing *routing = &admitted->routing;
    *routing = (struct routing){
        .per_row = wire->per_row,
        .is_interleaved = wire->flags & AMXGEMM_INTERLEAVED,
        .limit = wire->limit,
        .slope = wire->slope,
        .up_offset = wire->up_offset,
    };
    if (!check_op(&op->op, admitted->weight, wire, failure) ||
        !take_stack(admitted, 1, &routing->up, wire->up, "up", tenant, failure) ||
        !take_stack(admitted, 2, &routing->down, wire->down, "down", tenant, failure))
        return false;
    const bool suits = routing->down ? check_shapes(admitted->weight, routing, failure) &&
                                           check_layer(admitted, &op->op, wire, failure)
                                     : check_product(&op->op, wire, failure);
    return suits && check_size(admitted, failure);
}

bool routing_was_sound(const struct admitted_op *op, struct failure *failure)
{
    const struct routing_fault *fault = &op->routing.fault;
    return !fault->is_set || FAIL(failure, AMXGEMM_ERR_INVALID,
                                  "experts[%" PRId64 "][%" PRId64 "] was %" PRId32
                                  " when the op ran, outside the stack's %" PRId64 " experts",
                                  fault->row, fault->choice, fault->expert, op->weight->experts);
}
