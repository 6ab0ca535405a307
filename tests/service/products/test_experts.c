/* Ops on stacks give the bits of plain ops on their experts, on every instruction set. */
#include "tests/service/harness/routed.h"
#include "tests/service/harness/variant.h"
#include "tests/support/blocks.h"

#include <math.h>

static const struct weight_kind f32_kind = {.dtype = AMXGEMM_F32};

static void check(struct service *service, struct stacks stacks, int64_t m, int64_t per_row)
{
    struct routed routed = routed_create(&service->random, stacks, m, per_row);
    routed_vary(&routed, &service->random);
    if (m > 0 && random_below(&service->random, 2))
        routed_share(&routed, service->client);
    assert_routed_is_right(service->client, &routed);
    routed_destroy(&routed);
}

static void a_product_on_any_kind_of_stack(void **state)
{
    struct service *service = *state;
    struct random *random = &service->random;
    for (size_t i = 0; i < weight_kinds_count; i++) {
        struct shape shape = {random_size(random, 6), random_between(random, 130, 600),
                              random_size(random, 70)};
        struct known_stack stack = service_stack(service, weight_kinds[i], shape);
        check(service, (struct stacks){.gate = &stack}, random_size(random, 30),
              random_size(random, 4));
        known_stack_destroy(&stack);
    }
}

static struct weight_kind any_kind(struct random *random)
{
    return weight_kinds[random_below(random, (int64_t)weight_kinds_count)];
}

/* In turn: up in the gate's format, up in any, both in one stack, and no up. */
static void a_layer_of_any_kinds_of_stack(void **state)
{
    struct service *service = *state;
    struct random *random = &service->random;
    for (size_t i = 0; i < 12; i++) {
        const int64_t experts = random_between(random, 2, 4);
        const int64_t model = random_between(random, 130, 200);
        const int64_t hidden = random_between(random, 130, 200);
        const struct weight_kind kind = weight_kinds[i % weight_kinds_count];
        struct known_stack gate = service_stack(
            service, kind, (struct shape){experts, model, i % 4 == 2 ? 2 * hidden : hidden});
        struct known_stack up = {0};
        if (i % 4 < 2)
            up = service_stack(service, i % 4 ? any_kind(random) : kind,
                               (struct shape){experts, model, hidden});
        struct known_stack down = service_stack(
            service, any_kind(random), (struct shape){experts, hidden, random_size(random, 90)});
        check(service, (struct stacks){&gate, up.id ? &up : NULL, &down}, random_size(random, 20),
              random_size(random, 3));
        known_stack_destroy(&gate);
        known_stack_destroy(&up);
        known_stack_destroy(&down);
    }
}

/* Only the daemon knows its values. */
static struct known_stack stack_as(struct service *service, amxgemm_dtype dtype, struct shape shape)
{
    struct known_stack stack = {.count = shape.m, .n = shape.n, .k = shape.k};
    amxgemm_weight_desc descs[KNOWN_MAX_EXPERTS];
    for (int64_t e = 0; e < shape.m; e++) {
        descs[e] = amxgemm_weight_desc_init();
        descs[e].n = shape.n;
        descs[e].k = shape.k;
        descs[e].dtype = dtype == AMXGEMM_F8_E4M3 ? AMXGEMM_Q8_0 : dtype;
        descs[e].store_as = dtype;
        stack.experts[e].data = blocks_random(&service->random, descs[e].dtype, shape.n, shape.k);
        descs[e].data = stack.experts[e].data.data;
        stack.experts[e].id = register_desc(service->client, descs[e]);
    }
    assert_ok(amxgemm_register_stack(service->client, descs, shape.m, &stack.id));
    return stack;
}

static void a_layer_in_each_of_the_other_formats(void **state)
{
    struct service *service = *state;
    for (amxgemm_dtype dtype = AMXGEMM_Q4_0; dtype <= AMXGEMM_F8_E4M3; dtype++) {
        struct known_stack gate = stack_as(service, dtype, (struct shape){2, 256, 256});
        struct known_stack up = stack_as(service, dtype, (struct shape){2, 256, 256});
        struct known_stack down = stack_as(service, dtype, (struct shape){2, 256, 40});
        check(service, (struct stacks){&gate, &up, &down}, random_size(&service->random, 12), 2);
        known_stack_destroy(&gate);
        known_stack_destroy(&up);
        known_stack_destroy(&down);
    }
}

static void any_number_of_rows_and_of_columns(void **state)
{
    struct service *service = *state;
    const struct weight_kind kind = {.dtype = AMXGEMM_BF16};
    struct known_stack gate = service_stack(service, kind, (struct shape){2, 9, 1200});
    struct known_stack down = service_stack(service, kind, (struct shape){2, 600, 530});
    check(service, (struct stacks){&gate, NULL, &down}, 0, 2);
    for (int i = 0; i < 3; i++)
        check(service, (struct stacks){&gate, NULL, &down}, 2, 2);
    check(service, (struct stacks){.gate = &gate}, 330, 2);
    known_stack_destroy(&gate);
    known_stack_destroy(&down);
}

static double gpt_oss_hidden(const struct routed *routed, int64_t i, int64_t expert, int64_t h)
{
    double pair[2];
    for (int side = 0; side < 2; side++) {
        pair[side] = matrix_get(&routed->bias, expert, 2 * h + side);
        for (int64_t p = 0; p < routed->a.columns; p++)
            pair[side] +=
                matrix_get(&routed->a, i, p) *
                known_weight_value(&routed->stacks.gate->experts[expert], 2 * h + side, p);
    }
    const double gate = fmin(pair[0], routed->routing.limit);
    const double up = fmax(fmin(pair[1], routed->routing.limit), -routed->routing.limit);
    return gate / (1 + exp(-1.702 * gate)) * (up + 1);
}

/* The limit is low enough to cut about a third of the gates. */
static void the_clamped_gate_of_gpt_oss_against_a_plain_loop(void **state)
{
    struct service *service = *state;
    struct known_stack gate = service_stack(service, f32_kind, (struct shape){4, 40, 50});
    struct known_stack down = service_stack(service, f32_kind, (struct shape){4, 25, 7});
    struct routed routed =
        routed_create(&service->random, (struct stacks){&gate, NULL, &down}, 5, 3);
    float c[5][7];
    routed.op.c = c, routed.op.ldc = 0, routed.op.c_dtype = AMXGEMM_F32;
    routed.op.activation = AMXGEMM_ACT_SILU;
    routed.op.bias = (const float *)routed.bias.data;
    routed.routing.down_bias = (const float *)routed.down_bias.data;
    routed.routing.factors = (const float *)routed.factors.data;
    routed.routing.ldfactors = routed.factors.ld;
    routed.routing.flags = AMXGEMM_INTERLEAVED;
    routed.routing.limit = 0.75F;
    routed.routing.slope = 1.702F;
    routed.routing.up_offset = 1;
    assert_ok(amxgemm_matmul(service->client, routed_op(&routed)));

    for (int64_t i = 0; i < 5; i++) {
        for (int64_t j = 0; j < 7; j++) {
            double sum = 0;
            for (int64_t s = 0; s < 3; s++) {
                const int64_t e = (int64_t)matrix_get(&routed.experts, i, s);
                double y = matrix_get(&routed.down_bias, e, j);
                for (int64_t h = 0; h < down.k; h++)
                    y += gpt_oss_hidden(&routed, i, e, h) *
                         known_weight_value(&down.experts[e], j, h);
                sum += matrix_get(&routed.factors, i, s) * y;
            }
            assert_true(fabs(c[i][j] - sum) < 2e-5);
        }
    }
    routed_destroy(&routed);
    known_stack_destroy(&gate);
    known_stack_destroy(&down);
}

/* A plain op makes the factors, and each layer takes the last one's C. */
static void a_list_runs_as_if_in_order(void **state)
{
    struct service *service = *state;
    struct known_stack stack = service_stack(service, f32_kind, (struct shape){3, 20, 20});
    struct known_weight router = service_weight(service, f32_kind, 2, 20);
    const struct stacks stacks = {&stack, &stack, &stack};
    struct routed first = routed_create(&service->random, stacks, 4, 2);
    struct routed second = routed_create(&service->random, stacks, 4, 2);
    first.routing.factors = (const float *)first.factors.data;
    first.routing.ldfactors = first.factors.ld;
    second.op.a = first.c.data, second.op.lda = first.c.ld, second.op.a_dtype = first.c.dtype;
    const amxgemm_op ops[] = {op_of(router.id, &first.a, &first.factors), *routed_op(&first),
                              *routed_op(&second)};
    for (size_t i = 0; i < COUNT(ops); i++)
        assert_ok(amxgemm_matmul(service->client, &ops[i]));
    struct matrix expected = matrix_clone(&second.c);

    matrix_fill(&first.factors, 0);
    matrix_fill(&first.c, 0);
    matrix_fill(&second.c, 0);
    amxgemm_ticket ticket;
    assert_ok(amxgemm_submit(service->client, ops, COUNT(ops), &ticket));
    assert_ok(amxgemm_wait(service->client, ticket, -1));
    assert_true(matrix_has_same_bits(&second.c, &expected));
    matrix_destroy(&expected);
    routed_destroy(&first);
    routed_destroy(&second);
    known_weight_destroy(&router);
    known_stack_destroy(&stack);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(a_product_on_any_kind_of_stack),
        SERVICE_TEST(a_layer_of_any_kinds_of_stack),
        SERVICE_TEST(a_layer_in_each_of_the_other_formats),
        SERVICE_TEST(any_number_of_rows_and_of_columns),
        SERVICE_TEST(the_clamped_gate_of_gpt_oss_against_a_plain_loop),
        SERVICE_TEST(a_list_runs_as_if_in_order),
    };
    return variant_run_native_tests(tests, COUNT(tests));
}
