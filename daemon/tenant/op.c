/* Checks an op's weight, types, options and extents. */
#include "daemon/tenant/op.h"

#include "daemon/gemm/engine.h"
#include "daemon/tenant/access.h"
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

static bool resolve_matrices(struct admitted_op *admitted, const struct tenant *tenant,
                             const struct wire_op *op, struct failure *failure)
{
    const int64_t n = admitted->weight->n;
    struct operand a = {0}, c = {0}, a_scales = {0}, bias = {0}, mul = {0};
    const struct {
        const struct wire_matrix *place;
        struct matrix_shape shape;
        struct operand *operand;
    } matrices[OP_MATRICES] = {
        {&op->a, {&names_of_a, op->m, admitted->weight->k, 0, op->a_dtype}, &a},
        {&op->c, {&names_of_c, op->m, n, 0, op->c_dtype}, &c},
        {&op->a_scales, {&names_of_a_scales, op->m, 1, 0, AMXGEMM_F32}, &a_scales},
        {&op->bias, {&names_of_bias, 1, n, 0, AMXGEMM_F32}, &bias},
        {&op->mul, {&names_of_mul, op->m, n, 0, op->c_dtype}, &mul},
    };
    for (int i = 0; i < OP_MATRICES; i++) {
        struct operand *operand = matrices[i].operand;
        if (matrices[i].place->segment == 0 && operand != &a && operand != &c)
            continue;
        if (!tenant_resolve(tenant, matrices[i].place, matrices[i].shape, operand, failure))
            return false;
        admitted->segments[i] = operand->segment;
    }
    admitted->rows = (struct row_group){
        .rows = op->m,
        .a = a.data,
        .a_stride_bytes = a.stride_bytes,
        .c = c.data,
        .c_stride_bytes = c.stride_bytes,
        .a_dtype = op->a_dtype,
        .c_dtype = op->c_dtype,
        .alpha = op->alpha,
        .beta = op->beta,
        .activation = op->activation,
        .a_zero_point = op->a_zero_point,
        .a_scales = a_scales.data, /* dense, whatever its ld, which can only ask for more room */
        .bias = bias.data,
        .mul = mul.data,
        .mul_stride_bytes = mul.stride_bytes,
    };
    return true;
}

bool op_admit(struct admitted_op *admitted, const struct tenant *tenant, const struct wire_op *op,
              struct failure *failure)
{
    *admitted = (struct admitted_op){0};
    const struct weight *weight = access_find_id(tenant, op->weight, failure);
    if (!weight)
        return false;
    struct content *content = admitted->content = content_hold(weight->content);
    admitted->weight = &content->packed;
    admitted->method = method_find(admitted->weight, op->a_dtype);
    if (admitted->weight->experts > 0)
        return FAIL(failure, AMXGEMM_ERR_UNSUPPORTED, "a stack cannot be multiplied by");
    return check_types(op, admitted, failure) && check_options(op, failure) &&
           (op->c_dtype != AMXGEMM_S32 || check_bare_sum(op, admitted->weight, failure)) &&
           check_sizes(op, admitted, failure) && resolve_matrices(admitted, tenant, op, failure);
}

void op_release(struct admitted_op *admitted)
{
    content_release(admitted->content);
    for (int i = 0; i < OP_MATRICES; i++)
        segment_release(admitted->segments[i]);
}
