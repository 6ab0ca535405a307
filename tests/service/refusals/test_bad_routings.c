/* An op on a stack that is refused says why, and writes nothing. */
#include "tests/service/harness/routed.h"
#include "tests/service/harness/users.h"

enum {
    EXPERTS = 3,
    MODEL = 12,
    HIDDEN = 8
};

#define ROUTING(...) MISTAKE(amxgemm_routing, __VA_ARGS__)
#define OP(...) MISTAKE(amxgemm_op, __VA_ARGS__)
#define ONE 0x3F800000 /* as a float */

static struct known_stack stack_of(struct service *service, int64_t experts, int64_t n, int64_t k)
{
    return service_stack(service, (struct weight_kind){.dtype = AMXGEMM_F32},
                         (struct shape){experts, k, n});
}

static void check_mistakes(amxgemm_client *client, struct routed *routed,
                           const struct mistake *mistakes, size_t count, bool are_in_routing)
{
    for (const struct mistake *mistake = mistakes; mistake < mistakes + count; mistake++) {
        amxgemm_op op = routed->op;
        amxgemm_routing routing = routed->routing;
        op.routing = &routing;
        mistake_make(mistake, are_in_routing ? (void *)&routing : &op);
        assert_refused_for(amxgemm_matmul(client, &op), mistake);
        assert_true(matrix_has_same_bits(&routed->c, &routed->old_c));
    }
}

static void a_bad_product(void **state)
{
    struct service *service = *state;
    struct known_stack stack = stack_of(service, EXPERTS, HIDDEN, MODEL);
    struct routed routed = routed_create(&service->random, (struct stacks){.gate = &stack}, 4, 2);
    routed_share(&routed, service->client);
    const int64_t floats = (intptr_t)routed.bias.data;
    const struct mistake in_routing[] = {
        ROUTING(struct_size, 8, INVALID, "struct_size 8 is wrong for an amxgemm_routing"),
        ROUTING(per_row, 0, INVALID, "per_row 0 is outside 1 to 4096"),
        ROUTING(per_row, INT64_MAX, INVALID, "is outside 1 to 4096"),
        ROUTING(experts, 0, INVALID, "experts is NULL"),
        ROUTING(ldexperts, 1, INVALID, "ldexperts 1 is less than per_row 2"),
        ROUTING(experts, (intptr_t)routed.c.data, INVALID, "overlaps experts"),
        ROUTING(factors, floats, INVALID, "factors is for a whole layer"),
        ROUTING(up, stack.id, INVALID, "up is for a whole layer"),
        ROUTING(down_bias, floats, INVALID, "down_bias is for a whole layer"),
        ROUTING(limit, ONE, INVALID, "limit is for a whole layer"),
        ROUTING(flags, 2, UNSUPPORTED, "flags 0x2 are unknown"),
    };
    const struct mistake in_op[] = {
        OP(routing, 0, INVALID, "a stack of 3 experts, so the op needs a routing"),
        OP(weight, stack.experts[0].id, INVALID, "its weight is not a stack"),
        OP(beta, ONE, INVALID, "beta is for a whole layer"),
        OP(a_dtype, AMXGEMM_S8, UNSUPPORTED, "a_dtype s8 is not supported with a stack"),
        OP(a_scales, floats, UNSUPPORTED, "cannot have a_scales"),
        OP(m, -1, INVALID, "m -1 is negative"),
        OP(m, INT64_MAX, INVALID, "overflows 64 bits"),
    };
    check_mistakes(service->client, &routed, in_routing, COUNT(in_routing), true);
    check_mistakes(service->client, &routed, in_op, COUNT(in_op), false);

    matrix_set(&routed.experts, 3, 1, EXPERTS);
    assert_fails(amxgemm_matmul(service->client, routed_op(&routed)), INVALID,
                 "experts[3][1] is 3, outside the stack's 3 experts");
    assert_true(matrix_has_same_bits(&routed.c, &routed.old_c));
    routed_destroy(&routed);
    known_stack_destroy(&stack);
}

static void a_bad_layer(void **state)
{
    struct service *service = *state;
    struct known_stack stacks[] = {
        stack_of(service, EXPERTS, HIDDEN, MODEL), stack_of(service, EXPERTS, MODEL, HIDDEN),
        stack_of(service, 2, MODEL, HIDDEN), stack_of(service, EXPERTS, MODEL, HIDDEN / 2)};
    struct routed routed =
        routed_create(&service->random, (struct stacks){stacks, stacks, &stacks[1]}, 4, 2);
    const struct mistake with_up[] = {
        ROUTING(up, 1, NOT_FOUND, "up: no weight has ID"),
        ROUTING(down, 1, NOT_FOUND, "down: no weight has ID"),
        ROUTING(up, stacks[1].id, INVALID, "up is 3 experts of 12 x 8, and must match"),
        ROUTING(up, stacks->experts[0].id, INVALID, "up is 0 experts"),
        ROUTING(down, stacks[2].id, INVALID, "down has 2 experts"),
        ROUTING(down, stacks[3].id, INVALID, "down's k 4 must be the weight's n 8"),
        ROUTING(flags, AMXGEMM_INTERLEAVED, INVALID, "but up is given"),
        ROUTING(limit, -1, INVALID, "must be positive or 0"),
        ROUTING(up_offset, 0x7F800000, INVALID, "up_offset inf finite"),
        ROUTING(slope, ONE, INVALID, "slope 1 needs the activation AMXGEMM_ACT_SILU"),
    };
    const struct mistake without_up[] = {
        ROUTING(up_bias, (intptr_t)routed.up_bias.data, INVALID, "up_bias needs an up projection"),
        ROUTING(up_offset, ONE, INVALID, "up_offset needs an up projection"),
        ROUTING(flags, AMXGEMM_INTERLEAVED, INVALID, "AMXGEMM_INTERLEAVED needs an up projection"),
    };
    check_mistakes(service->client, &routed, with_up, COUNT(with_up), true);
    routed.routing.up = 0;
    check_mistakes(service->client, &routed, without_up, COUNT(without_up), true);
    routed_destroy(&routed);
    for (size_t i = 0; i < COUNT(stacks); i++)
        known_stack_destroy(&stacks[i]);
}

static void the_limits_on_a_list_and_on_a_row(void **state)
{
    struct service *service = *state;
    struct known_stack stack = stack_of(service, 1, 1, 2000);
    struct routed routed =
        routed_create(&service->random, (struct stacks){.gate = &stack}, 1, 4096);
    assert_fails(amxgemm_matmul(service->client, routed_op(&routed)), LIMIT,
                 "with per_row 4096, one row needs");

    struct known_stack large = stack_of(service, 1, 1100, 2000);
    struct routed slow =
        routed_create(&service->random, (struct stacks){&large, NULL, NULL}, 0, 4096);
    assert_fails(amxgemm_matmul(service->client, routed_op(&slow)), LIMIT, "multiplications");
    routed_destroy(&slow);
    known_stack_destroy(&large);

    routed.routing.per_row = 1;
    static amxgemm_op ops[513];
    for (size_t i = 0; i < COUNT(ops); i++)
        ops[i] = *routed_op(&routed);
    amxgemm_ticket ticket;
    assert_fails(amxgemm_submit(service->client, ops, 513, &ticket), LIMIT, "limit of 512 ops");
    assert_ok(amxgemm_submit(service->client, ops, 512, &ticket));
    assert_ok(amxgemm_wait(service->client, ticket, -1));
    routed_destroy(&routed);
    known_stack_destroy(&stack);
}

static void another_users_private_stack_is_no_part_of_a_layer(void **state)
{
    struct service *service = *state;
    open_to_all_users(service);
    struct known_stack secret = stack_of(service, EXPERTS, MODEL, MODEL);
    struct known_stack open = secret;
    assert_ok(known_stack_register(service, &open, "open", AMXGEMM_PUBLIC, &open.id));
    struct routed routed =
        routed_create(&service->random, (struct stacks){&open, &open, &open}, 2, 2);
    pid_t child = child_fork();
    if (child == 0) {
        child_become(BOB);
        amxgemm_client *client = daemon_connect(&service->daemon);
        assert_ok(amxgemm_matmul(client, routed_op(&routed)));
        routed.routing.up = secret.id;
        assert_fails(amxgemm_matmul(client, routed_op(&routed)), NOT_FOUND, "up: no weight has ID");
        _exit(0);
    }
    assert_int_equal(child_wait(child), 0);
    routed_destroy(&routed);
    known_stack_destroy(&secret);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(a_bad_product),
        SERVICE_TEST(a_bad_layer),
        SERVICE_TEST(the_limits_on_a_list_and_on_a_row),
        SERVICE_TEST(another_users_private_stack_is_no_part_of_a_layer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
