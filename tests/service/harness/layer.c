/* Makes up fused ops. */
#include "tests/service/harness/layer.h"

#include <math.h>

bool types_multiply(struct types types)
{
    if (types.w == AMXGEMM_S8 && (types.a == AMXGEMM_S8 || types.a == AMXGEMM_U8))
        return is_floating(types.c) || types.c == AMXGEMM_S32;
    bool stored = is_floating(types.w) || types.w == AMXGEMM_S8 || types.w == AMXGEMM_S4;
    return stored && is_floating(types.a) && is_floating(types.c);
}

amxgemm_dtype random_floating_dtype(struct random *random)
{
    return random_between(random, AMXGEMM_F32, AMXGEMM_F16);
}

amxgemm_dtype random_a_dtype(struct random *random, const struct known_weight *w)
{
    return random_between(random, AMXGEMM_F32,
                          w->kind.dtype == AMXGEMM_S8 ? AMXGEMM_U8 : AMXGEMM_F16);
}

/* The op has a pointer to float for it, which C requires to be aligned. */
static struct matrix random_vector(struct random *random, int64_t count)
{
    int64_t slack = random_between(random, 0, 1) * random_between(random, 1, 15);
    struct matrix vector = matrix_create(AMXGEMM_F32, 1, count, 0, slack * (int64_t)sizeof(float));
    matrix_randomise(&vector, random);
    return vector;
}

struct layer layer_create(struct random *random, const struct known_weight *w,
                          amxgemm_dtype a_dtype, amxgemm_dtype c_dtype, int64_t m)
{
    struct layer layer = {.w = w};
    layer.a = matrix_random(random, a_dtype, m, w->k);
    layer.c = matrix_random(random, c_dtype, m, w->n);
    layer.old_c = matrix_clone(&layer.c);
    layer.a_scales = random_vector(random, m);
    layer.bias = random_vector(random, w->n);
    layer.mul = matrix_random(random, c_dtype, m, w->n);
    layer.op = op_of(w->id, &layer.a, &layer.c);
    return layer;
}

struct layer layer_random(struct random *random, const struct known_weight *w, int64_t m)
{
    amxgemm_dtype a_dtype = random_a_dtype(random, w);
    struct layer layer = layer_create(random, w, a_dtype, random_floating_dtype(random), m);
    layer_fuse_at_random(&layer, random);
    return layer;
}

static void use_as_mul(amxgemm_op *op, const struct matrix *mul)
{
    op->mul = mul->data;
    op->ldmul = mul->ld == mul->columns ? 0 : mul->ld;
}

void layer_fuse_all(struct layer *layer)
{
    layer->op.a_scales = (const float *)layer->a_scales.data;
    layer->op.bias = (const float *)layer->bias.data;
    use_as_mul(&layer->op, &layer->mul);
}

static bool heads(struct random *random)
{
    return random_between(random, 0, 1);
}

/* Roughly. Dividing by it brings sums to where activations bend, and well inside f16's range. */
static float typical_sum(const struct layer *layer)
{
    struct weight_kind kind = layer->w->kind;
    float a = is_floating(layer->a.dtype) ? 0.5F : 100;
    float w = kind.dtype == AMXGEMM_S8 || kind.shifted ? 50 : kind.dtype == AMXGEMM_S4 ? 3 : 0.5F;
    return a * w * sqrtf((float)layer->w->k);
}

void layer_fuse_at_random(struct layer *layer, struct random *random)
{
    static const float betas[] = {0, 0, 1, -0.3F};
    amxgemm_op *op = &layer->op;
    if (!is_floating(op->a_dtype) && heads(random))
        op->a_zero_point =
            (int32_t)random_between(random, 0, 255) - (op->a_dtype == AMXGEMM_S8 ? 128 : 0);
    if (op->c_dtype == AMXGEMM_S32)
        return;

    if (random_between(random, 0, 3) > 0)
        op->alpha = (heads(random) ? 2 : -2) / typical_sum(layer);
    op->beta = betas[random_between(random, 0, COUNT(betas) - 1)];
    if (heads(random))
        op->a_scales = (const float *)layer->a_scales.data;
    if (heads(random))
        op->bias = (const float *)layer->bias.data;
    if (heads(random))
        op->activation = random_between(random, AMXGEMM_ACT_RELU, AMXGEMM_ACT_SILU);
    if (heads(random))
        use_as_mul(op, heads(random) ? &layer->mul : &layer->c);
}

static void maybe_move(amxgemm_client *client, struct random *random, struct matrix *matrix,
                       int64_t alignment)
{
    if (heads(random))
        move_to_block(client, matrix, random_between(random, 0, 63) / alignment * alignment);
}

void layer_scatter(struct layer *layer, amxgemm_client *client, struct random *random)
{
    amxgemm_op *op = &layer->op;
    const struct matrix *mul = op->mul == op->c ? &layer->c : &layer->mul;
    maybe_move(client, random, &layer->a, 1);
    maybe_move(client, random, &layer->c, 1);
    op->a = layer->a.data;
    op->c = layer->c.data;
    if (op->mul) {
        maybe_move(client, random, &layer->mul, 1);
        op->mul = mul->data;
    }
    if (op->a_scales) {
        maybe_move(client, random, &layer->a_scales, sizeof(float));
        op->a_scales = (const float *)layer->a_scales.data;
    }
    if (op->bias) {
        maybe_move(client, random, &layer->bias, sizeof(float));
        op->bias = (const float *)layer->bias.data;
    }
}

amxgemm_op layer_rows(const struct layer *layer, int64_t first, int64_t count)
{
    amxgemm_op op = layer->op;
    if (op.mul)
        op.mul = matrix_rows(op.mul == op.c ? &layer->c : &layer->mul, first, count).data;
    if (op.a_scales)
        op.a_scales += first;
    op.a = matrix_rows(&layer->a, first, count).data;
    op.c = matrix_rows(&layer->c, first, count).data;
    op.m = count;
    return op;
}

void layer_reset(const struct layer *layer)
{
    memcpy(layer->c.data, layer->old_c.data, matrix_bytes(&layer->c));
}

void assert_layer_is_right(amxgemm_client *client, const struct layer *layer)
{
    layer_reset(layer);
    assert_op_is_right(client, layer->w, &layer->op);
    assert_true(matrix_gaps_are_untouched(&layer->c));
}

void layer_destroy(struct layer *layer)
{
    matrix_destroy(&layer->a);
    matrix_destroy(&layer->c);
    matrix_destroy(&layer->old_c);
    matrix_destroy(&layer->a_scales);
    matrix_destroy(&layer->bias);
    matrix_destroy(&layer->mul);
}
