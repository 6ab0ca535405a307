/* A stack is one weight to the store, and holds each expert as it would be held alone. */
#include "tests/service/harness/routed.h"

static const struct weight_kind f32_kind = {.dtype = AMXGEMM_F32};

static void assert_holds(amxgemm_client *client, amxgemm_weight_id id,
                         const struct known_stack *stack)
{
    const struct known_weight whole = {.n = stack->count * stack->n, .k = stack->k, .id = id};
    struct matrix values = known_weight_read_back(client, &whole);
    int64_t wrong = 0;
    for (int64_t row = 0; row < whole.n; row++)
        for (int64_t p = 0; p < whole.k; p++)
            wrong += matrix_get(&values, row, p) !=
                     known_weight_value(&stack->experts[row / stack->n], row % stack->n, p);
    assert_int_equal(wrong, 0);
    matrix_destroy(&values);
}

static void every_kind_reads_back_before_and_after_a_restart(void **state)
{
    struct service *service = *state;
    struct random *random = &service->random;
    for (size_t i = 0; i < weight_kinds_count; i++) {
        struct shape shape = {random_between(random, 1, 5), random_between(random, 130, 300),
                              random_between(random, 1, 70)};
        struct known_stack stack = service_stack(service, weight_kinds[i], shape);
        const char name[] = {(char)('a' + i), '\0'};
        amxgemm_weight_id id;
        assert_ok(known_stack_register(service, &stack, name, 0, &id));
        assert_holds(service->client, id, &stack);

        service_revive(service, SIGKILL);
        amxgemm_weight_info info = look_up(service->client, name);
        assert_true(info.id == id && info.experts == stack.count && info.n == stack.n);
        assert_holds(service->client, id, &stack);
        known_stack_destroy(&stack);
    }
}

static void a_layer_is_repeated_on_the_next_daemon(void **state)
{
    struct service *service = *state;
    struct known_stack stacks[3];
    for (size_t i = 0; i < COUNT(stacks); i++) {
        stacks[i] = service_stack(service, f32_kind, (struct shape){3, 20, 20});
        const char name[] = {(char)('a' + i), '\0'};
        assert_ok(known_stack_register(service, &stacks[i], name, 0, &stacks[i].id));
    }
    struct routed routed =
        routed_create(&service->random, (struct stacks){&stacks[0], &stacks[1], &stacks[2]}, 5, 2);
    routed_vary(&routed, &service->random);
    struct matrix expected = routed_expect(service->client, &routed);
    amxgemm_client *client = service->client;
    amxgemm_ticket obstacle = submit_long_job(client);
    amxgemm_ticket ticket = submit_one(client, routed_op(&routed));

    service_revive(service, SIGKILL);
    assert_ok(amxgemm_cancel(client, obstacle));
    assert_ok(amxgemm_wait(client, ticket, -1));
    assert_true(matrix_has_same_bits(&routed.c, &expected));
    matrix_destroy(&expected);
    routed_destroy(&routed);
    for (size_t i = 0; i < COUNT(stacks); i++)
        known_stack_destroy(&stacks[i]);
}

static void an_expert_may_take_several_strips(void **state)
{
    struct service *service = *state;
    struct known_stack stack = service_stack(service, f32_kind, (struct shape){2, 4000, 300});
    assert_holds(service->client, stack.id, &stack);
    known_stack_destroy(&stack);
}

static void a_name_stands_for_all_of_the_experts_in_their_order(void **state)
{
    struct service *service = *state;
    struct known_stack stack = service_stack(service, f32_kind, (struct shape){3, 20, 10});
    amxgemm_weight_id first, again;
    assert_ok(known_stack_register(service, &stack, "experts", 0, &first));
    int64_t packings = daemon_figure(&service->daemon, "packings");
    assert_ok(known_stack_register(service, &stack, "experts", 0, &again));
    assert_true(again == first && daemon_figure(&service->daemon, "packings") == packings);

    struct known_stack other = stack;
    other.experts[1] = stack.experts[2];
    other.experts[2] = stack.experts[1];
    assert_fails(known_stack_register(service, &other, "experts", 0, &again), EXISTS, "experts");
    assert_ok(known_stack_register(service, &other, "experts", AMXGEMM_REPLACE, &again));
    assert_holds(service->client, first, &other);
    other.count = 2;
    assert_fails(known_stack_register(service, &other, "experts", AMXGEMM_REPLACE, &again), INVALID,
                 "must keep 3 experts, but has 2");
    known_stack_destroy(&stack);
}

static void a_struct_of_the_last_release_gets_the_fields_that_it_has(void **state)
{
    struct service *service = *state;
    const struct weight_kind kind = {AMXGEMM_S8, 0, true, false};
    struct known_stack stack = service_stack(service, kind, (struct shape){3, 20, 10});
    assert_ok(known_stack_register(service, &stack, "stack", 0, &stack.id));
    known_weight_register_as(service->client, &service->random, stack.experts, "one", 0);
    for (int i = 0; i < 2; i++) {
        amxgemm_weight_info info = {offsetof(amxgemm_weight_info, activation_bits),
                                    .activation_bits = -1, .experts = -1};
        assert_ok(amxgemm_lookup(service->client, i ? "stack" : "one", &info));
        assert_true(info.id == (i ? stack.id : stack.experts->id) && info.n == 10 && info.k == 20);
        assert_true(info.activation_bits == -1 && info.experts == -1);
    }
    known_stack_destroy(&stack);
}

static void experts_must_be_alike(void **state)
{
    struct service *service = *state;
    static const struct mistake mistakes[] = {
        MISTAKE(amxgemm_weight_desc, n, 3, INVALID,
                "expert 1: it is 3 x 8, and the first is 4 x 8"),
        MISTAKE(amxgemm_weight_desc, store_as, AMXGEMM_BF16, INVALID, "f32 stored as bf16"),
        MISTAKE(amxgemm_weight_desc, data, 0, INVALID, "expert 1: data is NULL"),
        MISTAKE(amxgemm_weight_desc, struct_size, 8, INVALID, "differs from the first expert's"),
    };
    struct matrix w = matrix_random(&service->random, AMXGEMM_F32, 4, 8);
    const amxgemm_weight_desc good = desc_of(NULL, &w, AMXGEMM_NK);
    amxgemm_weight_id id;
    for (size_t i = 0; i < COUNT(mistakes); i++) {
        amxgemm_weight_desc descs[] = {good, good};
        mistake_make(&mistakes[i], &descs[1]);
        assert_refused_for(amxgemm_register_stack(service->client, descs, 2, &id), &mistakes[i]);
    }
    assert_fails(amxgemm_register_stack(service->client, &good, 0, &id), INVALID, "count is 0");
    assert_fails(amxgemm_register_stack(service->client, &good, 4097, &id), LIMIT, "4096 experts");
    assert_int_equal(daemon_figure(&service->daemon, "weights"), 0);
    matrix_destroy(&w);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MANAGED_TEST(every_kind_reads_back_before_and_after_a_restart),
        MANAGED_TEST(a_layer_is_repeated_on_the_next_daemon),
        SERVICE_TEST(an_expert_may_take_several_strips),
        SERVICE_TEST(a_name_stands_for_all_of_the_experts_in_their_order),
        SERVICE_TEST(a_struct_of_the_last_release_gets_the_fields_that_it_has),
        SERVICE_TEST(experts_must_be_alike),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
