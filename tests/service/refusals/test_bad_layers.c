/* A bad fused op or scaled weight is refused with its cause, and nothing is written or kept. */
#include "tests/service/harness/layer.h"
#include "tests/service/harness/variant.h"

#include <float.h>
#include <math.h>

#define OP(field, value, status, cause) MISTAKE(amxgemm_op, field, value, status, cause)
#define DESC(field, value, status, cause) MISTAKE(amxgemm_weight_desc, field, value, status, cause)
#define WILD_POINTER 4096 /* below the lowest address that Linux maps */

enum {
    M = 5,
    K = 70,
    N = 40
};

static const struct weight_kind plain_s8 = {.dtype = AMXGEMM_S8};

/* Each mistake alone and after a good op, and then the op as it should be. */
static void check_op_mistakes(amxgemm_client *client, const struct layer *layer,
                              const struct mistake *mistakes, size_t count)
{
    layer_reset(layer);
    for (const struct mistake *m = mistakes; m < mistakes + count; m++) {
        amxgemm_op ops[] = {layer->op, layer->op};
        mistake_make(m, &ops[1]);
        assert_refused_for(amxgemm_matmul(client, &ops[1]), m);
        assert_refused_for(amxgemm_submit(client, ops, COUNT(ops), &(amxgemm_ticket){0}), m);
    }
    assert_serves(client);
    assert_true(matrix_has_same_bits(&layer->c, &layer->old_c));
    assert_layer_is_right(client, layer);
}

static void malformed_parts_are_named(void **state)
{
    struct service *service = *state;
    struct known_weight w = service_weight(service, plain_s8, N, K);
    for (int round = 0; round < 6; round++) {
        struct layer layer = layer_create(&service->random, &w, AMXGEMM_F32, AMXGEMM_F32, M);
        layer_fuse_all(&layer);
        layer_scatter(&layer, service->client, &service->random);
        const intptr_t c = (intptr_t)layer.c.data;
        const intptr_t last = c + (intptr_t)matrix_bytes(&layer.c) - 4;
        const struct mistake mistakes[] = {
            OP(activation, AMXGEMM_ACT_SILU + 1, UNSUPPORTED, "activation 5"),
            OP(activation, -1, UNSUPPORTED, "activation"),
            OP(a_zero_point, 1, INVALID, "a_zero_point"),
            OP(a_scales, WILD_POINTER, INVALID, "a_scales"),
            OP(bias, WILD_POINTER, INVALID, "bias"),
            OP(mul, WILD_POINTER, INVALID, "mul"),
            OP(ldmul, N - 1, INVALID, "ldmul 39 is less than n 40"),
            OP(ldmul, -N, INVALID, "ldmul -40 is less than n 40"),
            OP(ldmul, INT64_C(1) << 62, INVALID, "overflows 64 bits"),
            OP(a_scales, last - 4 * (M - 1), INVALID, "overlaps a_scales"),
            OP(bias, c, INVALID, "overlaps bias"),
        };
        check_op_mistakes(service->client, &layer, mistakes, COUNT(mistakes));
        layer_destroy(&layer);
    }
    known_weight_destroy(&w);
}

static void a_part_must_stay_inside_its_block(void **state)
{
    struct service *service = *state;
    struct known_weight w = service_weight(service, plain_s8, N, K);
    struct layer layer = layer_create(&service->random, &w, AMXGEMM_F32, AMXGEMM_BF16, M);
    move_to_block(service->client, &layer.a_scales, 0);
    move_to_block(service->client, &layer.bias, 0);
    move_to_block(service->client, &layer.mul, 0);
    layer_fuse_all(&layer);
    const struct mistake mistakes[] = {
        OP(a_scales, (intptr_t)(layer.op.a_scales + 1), INVALID, "past the end of its block"),
        OP(bias, (intptr_t)(layer.op.bias + 1), INVALID, "past the end of its block"),
        OP(mul, (intptr_t)layer.op.mul + 1, INVALID, "past the end of its block"),
        OP(ldmul, layer.mul.ld + 1, INVALID, "past the end of its block"),
    };
    check_op_mistakes(service->client, &layer, mistakes, COUNT(mistakes));
    layer_destroy(&layer);
    known_weight_destroy(&w);
}

static void mul_is_all_of_c_or_none_of_it(void **state)
{
    struct service *service = *state;
    struct known_weight w = service_weight(service, plain_s8, N, K);
    for (int shared = 0; shared <= 1; shared++) {
        /* One row is to spare, so that a shifted mul is still within the memory. */
        struct layer layer = layer_create(&service->random, &w, AMXGEMM_F32, AMXGEMM_F32, M + 1);
        if (shared)
            move_to_block(service->client, &layer.c, 0);
        layer.op.m = M;
        layer.op.mul = layer.op.c = layer.c.data;
        layer.op.ldmul = layer.c.ld;
        const intptr_t c = (intptr_t)layer.c.data;
        const struct mistake mistakes[] = {
            OP(mul, c + 4, INVALID, "overlaps mul"),
            OP(mul, c + 4 * layer.c.ld, INVALID, "overlaps mul"),
            OP(ldmul, layer.c.ld + 1, INVALID, "overlaps mul"),
        };
        check_op_mistakes(service->client, &layer, mistakes, COUNT(mistakes));
        layer_destroy(&layer);
    }
    known_weight_destroy(&w);
}

static void an_s32_c_takes_only_the_bare_sum(void **state)
{
    struct service *service = *state;
    struct known_weight w = service_weight(service, plain_s8, N, K);
    struct known_weight scaled =
        service_weight(service, (struct weight_kind){AMXGEMM_S8, 0, true, false}, N, K);
    struct known_weight grouped =
        service_weight(service, (struct weight_kind){AMXGEMM_S8, 32, false, false}, N, K);
    struct known_weight quantised = known_weight_create(&service->random, weight_kinds[0], N, K);
    known_weight_register_as(service->client, &service->random, &quantised, NULL, AMXGEMM_S8);

    struct layer layer = layer_create(&service->random, &w, AMXGEMM_S8, AMXGEMM_S32, M);
    const struct mistake mistakes[] = {
        OP(a_scales, (intptr_t)layer.a_scales.data, INVALID, "a_scales"),
        OP(bias, (intptr_t)layer.bias.data, INVALID, "bias"),
        OP(mul, (intptr_t)layer.mul.data, INVALID, "mul"),
        OP(activation, AMXGEMM_ACT_RELU, INVALID, "activation"),
        OP(weight, (int64_t)scaled.id, INVALID, "scales"),
        OP(weight, (int64_t)grouped.id, INVALID, "groups"),
        OP(weight, (int64_t)quantised.id, INVALID, "scales"),
    };
    check_op_mistakes(service->client, &layer, mistakes, COUNT(mistakes));
    layer_destroy(&layer);
    known_weight_destroy(&w);
    known_weight_destroy(&scaled);
    known_weight_destroy(&grouped);
    known_weight_destroy(&quantised);
}

static void a_zero_point_lies_in_the_range_of_a(void **state)
{
    struct service *service = *state;
    struct known_weight w = service_weight(service, plain_s8, N, K);
    for (amxgemm_dtype dtype = AMXGEMM_S8; dtype <= AMXGEMM_U8; dtype++) {
        struct layer layer = layer_create(&service->random, &w, dtype, AMXGEMM_F32, M);
        const int least = dtype == AMXGEMM_S8 ? -128 : 0;
        const struct mistake mistakes[] = {
            OP(a_zero_point, least - 1, INVALID, "a_zero_point"),
            OP(a_zero_point, least + 256, INVALID, "a_zero_point"),
            OP(a_zero_point, 1 << 16, INVALID, "a_zero_point 65536"),
            OP(a_zero_point, INT32_MIN, INVALID, "a_zero_point"),
        };
        check_op_mistakes(service->client, &layer, mistakes, COUNT(mistakes));
        layer_destroy(&layer);
    }
    known_weight_destroy(&w);
}

static void assert_nothing_is_kept(const struct service *service)
{
    amxgemm_weight_info info = amxgemm_weight_info_init();
    assert_fails(amxgemm_lookup(service->client, "w", &info), NOT_FOUND, "");
    assert_eventually(daemon_figure(&service->daemon, "packed_bytes") == 0);
}

static void check_desc_mistakes(struct service *service, struct weight_kind kind,
                                const struct mistake *mistakes, size_t count)
{
    struct known_weight w = known_weight_create(&service->random, kind, N, K);
    struct matrix memory;
    amxgemm_weight_desc good = known_weight_describe(&w, &service->random, AMXGEMM_NK, &memory);
    good.name = "w";
    for (const struct mistake *m = mistakes; m < mistakes + count; m++) {
        amxgemm_weight_desc desc = good;
        mistake_make(m, &desc);
        assert_refused_for(amxgemm_register(service->client, &desc, &(amxgemm_weight_id){0}), m);
    }
    assert_nothing_is_kept(service);
    assert_ok(amxgemm_unregister(service->client, register_desc(service->client, good)));
    matrix_destroy(&memory);
    known_weight_destroy(&w);
}

static void malformed_descs_are_named(void **state)
{
    static const float unused[N];
    static const struct mistake of_integers[] = {
        DESC(group_size, 48, UNSUPPORTED, "group_size 48"),
        DESC(group_size, 16, UNSUPPORTED, "group_size 16"),
        DESC(group_size, -32, INVALID, "group_size -32"),
        DESC(scales, WILD_POINTER, INVALID, "scales"),
        DESC(zero_points, WILD_POINTER, INVALID, "zero_points"),
        DESC(ld, K - 2, INVALID, "ld 68 is less than k 70"),
        DESC(store_as, 99, INVALID, "store_as 99"),
        DESC(store_as, AMXGEMM_U8, UNSUPPORTED, "u8"),
        DESC(store_as, AMXGEMM_S32, UNSUPPORTED, "s32"),
    };
    const struct mistake of_floats[] = {
        DESC(scales, (intptr_t)unused, INVALID, "scales"),
        DESC(zero_points, (intptr_t)unused, INVALID, "zero_points"),
        DESC(group_size, 32, INVALID, "group_size"),
    };
    check_desc_mistakes(*state, (struct weight_kind){AMXGEMM_S8, 32, true, true}, of_integers,
                        COUNT(of_integers));
    check_desc_mistakes(*state, (struct weight_kind){AMXGEMM_S4, 32, true, true}, of_integers,
                        COUNT(of_integers));
    check_desc_mistakes(*state, weight_kinds[0], of_floats, COUNT(of_floats));
}

static void values_that_cannot_be_stored_are_refused(void **state)
{
    /* The value is the last scale of a weight that has scales, and else the last element. */
    static const struct {
        amxgemm_dtype dtype, store_as;
        float value;
    } cases[] = {
        {AMXGEMM_S8, 0, NAN},
        {AMXGEMM_S4, 0, -INFINITY},
        {AMXGEMM_S8, AMXGEMM_F16, 1e5F},
        {AMXGEMM_S8, AMXGEMM_F32, FLT_MAX},
        {AMXGEMM_F32, AMXGEMM_S8, NAN},
        {AMXGEMM_F32, AMXGEMM_S4, NAN},
        {AMXGEMM_BF16, AMXGEMM_S8, INFINITY},
        {AMXGEMM_F32, AMXGEMM_S4, -INFINITY},
        {AMXGEMM_F32, AMXGEMM_F16, 65520},
        {AMXGEMM_BF16, AMXGEMM_F16, -65536},
        {AMXGEMM_F32, AMXGEMM_BF16, FLT_MAX},
    };
    struct service *service = *state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct weight_kind kind = {.dtype = cases[i].dtype, .scaled = !is_floating(cases[i].dtype)};
        struct known_weight w = known_weight_create(&service->random, kind, N, K);
        const struct matrix *part = kind.scaled ? &w.scales : &w.data;
        matrix_set(part, N - 1, part->columns - 1, cases[i].value);

        struct matrix memory;
        amxgemm_weight_desc desc = known_weight_describe(&w, &service->random, i % 2, &memory);
        desc.name = "w";
        desc.store_as = cases[i].store_as;
        assert_fails(amxgemm_register(service->client, &desc, &w.id), INVALID, "");
        assert_nothing_is_kept(service);
        matrix_destroy(&memory);
        known_weight_destroy(&w);
    }
    assert_serves(service->client);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(malformed_parts_are_named),
        SERVICE_TEST(a_part_must_stay_inside_its_block),
        SERVICE_TEST(mul_is_all_of_c_or_none_of_it),
        SERVICE_TEST(an_s32_c_takes_only_the_bare_sum),
        SERVICE_TEST(a_zero_point_lies_in_the_range_of_a),
        SERVICE_TEST(malformed_descs_are_named),
        SERVICE_TEST(values_that_cannot_be_stored_are_refused),
    };
    return variant_run_tests(tests, COUNT(tests));
}
