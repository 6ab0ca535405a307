/* Checks an op's weight, types, options and extents. */
#include "daemon/tenant/op.h"

#include "daemon/gemm/engine.h"
#include "daemon/tenant/access.h"
#include "daemon/tenant/routing.h"
#include "proto/dtype.h"

#include <inttypes.h>

static bool is_byte(uint32_t dtype)
{
    return dtype == AMXGEMM_S8 || dtype == AMXGEMM_U8;
}

static bool check_types(const struct wire_op *op, const struct admitted_op *admitted,
                        struct failure *failure)
{
    if (!admitted->method)
        return FAIL(failure, AMXGEMM_ERR_UNSUPPORTED,
                    "a_dtype %s is not supported with a weight of %s; use %sf32, bf16 or f16",
                    dtype_name(op->a_dtype), dtype_name(admitted->weight->format->dtype),
                    method_find(admitted->weight, AMXGEMM_S8) ? "s8, u8, " : "");
    if (!number_is_floating(op->c_dtype) && !(op->c_dtype == AMXGEMM_S32 && is_byte(op->a_dtype)))
        return FAIL(failure, AMXGEMM_ERR_UNSUPPORTED,
                    "c_dtype %s is not supported with an A of %s; use %sf32, bf16 or f16",
                    dtype_name(op->c_dtype), dtype_name(op->a_dtype),
                    is_byte(op->a_dtype) ? "s32, " : "");
    return true;
}

static bool check_options(const struct wire_op *op, struct failure *failure)
{
    uint32_t a_dtype = op->a_dtype;
    int32_t least = a_dtype == AMXGEMM_S8 ? INT8_MIN : 0;
    int32_t most = is_byte(a_dtype) ? least + UINT8_MAX : 0;
    if (op->a_zero_point < least || op->a_zero_point > most)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "a_zero_point %" PRId32 " is outside %" PRId32 " to %" PRId32
                    ", for a_dtype %s",
                    op->a_zero_point, least, most, dtype_name(a_dtype));
    if (op->activation > AMXGEMM_ACT_SILU)
        return FAIL(failure, AMXGEMM_ERR_UNSUPPORTED, "activation %" PRIu32 " is unknown",
                    op->activation);
    return true;
}

static bool check_bare_sum(const struct wire_op *op, const struct packed_weight *weight,
                           struct failure *failure)
{
    if (op->alpha != 1 || op->beta != 0)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "c_dtype s32 is the bare sum, so alpha %g and beta %g must be 1 and 0; use f32",
                    op->alpha, op->beta);
    const char *extra = op->a_scales.segment                          ? "a_scales"
                        : op->bias.segment                            ? "bias"
                        : op->activation                              ? "an activation"
                        : op->mul.segment                             ? "mul"
                        : weight->scaling.traits & SCALING_HAS_SCALES ? "a weight with scales"
                        : weight->scaling.group_size                  ? "a weight in groups"
                                                                      : NULL;
    return !extra || FAIL(failure, AMXGEMM_ERR_INVALID,
                          "c_dtype s32 is the bare sum, so it cannot have %s; use f32", extra);
}

static bool check_sizes(const struct wire_op *op, const struct admitted_op *admitted,
                        struct failure *failure)
{
    const struct packed_weight *weight = admitted->weight;
    const struct row_group types = {
        .a_dtype = op->a_dtype, .c_dtype = op->c_dtype, .a_zero_point = op->a_zero_point};
    const struct k_limit limit = method_limit_k(admitted->method, weight, &types);
    if (weight->k > limit.k)
        return FAIL(failure, AMXGEMM_ERR_LIMIT,
                    "k %" PRId64 " is over the limit of %" PRId64 " for a_dtype %s%s", weight->k,
                    limit.k, dtype_name(op->a_dtype), limit.cause);
    if (op->m > ENGINE_MAX_DIMENSION)
        return FAIL(failure, AMXGEMM_ERR_LIMIT, "m %" PRId64 " is over the limit of %" PRId64,
                    op->m, ENGINE_MAX_DIMENSION);
    return true;
}

/* `op` is part of a wire_routed_op. */
static bool resolve_matrices(struct admitted_op *admitted, const struct tenant *tenant,
                             const struct wire_op *op, struct failure *failure)
{
    struct row_group *rows = &admitted->rows;
    *rows = (struct row_group){
        .rows = op->m,
        .a_dtype = op->a_dtype,
        .c_dtype = op->c_dtype,
        .alpha = op->alpha,
        .beta = op->beta,
        .activation = op->activation,
        .a_zero_point = op->a_zero_point,
    };
    const struct op_sizes sizes = op_sizes_of(admitted);
    struct operand found[ROLES] = {0};
    for (enum role role = 0; role < ROLES; role++) {
        const struct wire_matrix *place = wire_op_matrix(op, role);
        if (place->segment == 0 && !operand_is_required(&sizes, role))
            continue;
        if (!tenant_resolve(tenant, place, operand_shape(&sizes, role), &found[role], failure))
            return false;
        admitted->segments[role] = found[role].segment;
    }
    rows->a = found[ROLE_A].data;
    rows->a_stride_bytes = found[ROLE_A].stride_bytes;
    rows->c = found[ROLE_C].data;
    rows->c_stride_bytes = found[ROLE_C].stride_bytes;
    /* Dense, whatever its ld, which can only ask for more room. */
    rows->a_scales = found[ROLE_A_SCALES].data;
    rows->bias = found[ROLE_BIAS].data;
    rows->mul = found[ROLE_MUL].data;
    rows->mul_stride_bytes = found[ROLE_MUL].stride_bytes;

    struct routing *routing = &admitted->routing;
    routing->experts = found[ROLE_EXPERTS].data;
    routing->experts_stride_bytes = found[ROLE_EXPERTS].stride_bytes;
    routing->factors = found[ROLE_FACTORS].data;
    routing->factors_stride_bytes = found[ROLE_FACTORS].stride_bytes;
    routing->up_bias = found[ROLE_UP_BIAS].data;
    routing->down_bias = found[ROLE_DOWN_BIAS].data;
    return true;
}

static bool has_routing(const struct wire_routed_op *op)
{
    static const char none[sizeof op->routing];
    return memcmp((const char *)&op->routing, none, sizeof none) != 0;
}

const struct packed_weight *op_take_weight(struct admitted_op *op, int index,
                                           const struct weight *weight)
{
    op->contents[index] = content_hold(weight->blob->content);
    op->fingerprint = fingerprint_extend(op->fingerprint, weight->blob->fingerprint);
    return weight_view(weight);
}

bool op_admit(struct admitted_op *admitted, const struct tenant *tenant,
              const struct wire_routed_op *routed, struct failure *failure)
{
    const struct wire_op *op = &routed->op;
    *admitted = (struct admitted_op){0};
    const struct weight *weight = access_find_id(tenant, op->weight, failure);
    if (!weight)
        return false;
    admitted->weight = op_take_weight(admitted, 0, weight);
    admitted->method = method_find(admitted->weight, op->a_dtype);
    if ((admitted->weight->experts > 0 || has_routing(routed)) &&
        !routing_admit(admitted, tenant, routed, failure))
        return false;
    return check_types(op, admitted, failure) && check_options(op, failure) &&
           (op->c_dtype != AMXGEMM_S32 || check_bare_sum(op, admitted->weight, failure)) &&
           check_sizes(op, admitted, failure) && resolve_matrices(admitted, tenant, op, failure);
}

void op_release(struct admitted_op *admitted)
{
    for (int i = 0; i < OP_WEIGHTS; i++)
        content_release(admitted->contents[i]);
    for (enum role role = 0; role < ROLES; role++)
        segment_release(admitted->segments[role]);
}
