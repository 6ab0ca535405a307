/* Named weights outlive the daemon, in the service manager's descriptor store. */
#include "tests/service/harness/service.h"
#include "tests/service/harness/tiles.h"

static int count_stored(const struct service *service)
{
    return manager_hear(service->setup.manager).stored;
}

static void assert_same_weight(amxgemm_weight_info before, amxgemm_weight_info after)
{
    assert_memory_equal(&before, &after, sizeof before);
}

static void named_weights_come_back_as_they_were_and_unnamed_ones_do_not(void **state)
{
    struct service *service = *state;
    char longest[1025] = {0};
    memset(longest, 'x', sizeof longest - 1);
    const char *const names[] = {"plain", "with:colon\nand newline", "\xe6\xa8\xa1\xe5\x9e\x8b",
                                 longest};
    struct problem problems[COUNT(names)];
    amxgemm_weight_info infos[COUNT(names)];
    for (size_t i = 0; i < COUNT(names); i++) {
        struct types types = all_types[i * (all_types_count - 1) / (COUNT(names) - 1)];
        problems[i] =
            service_named_problem(service, names[i], types, (struct shape){3, 1100, 1001});
        infos[i] = look_up(service->client, names[i]);
    }
    struct problem unnamed = service_small_problem(service);
    assert_int_equal(count_stored(service), COUNT(names));

    for (int round = 0; round < 4; round++) {
        service_revive(service, round % 2 ? SIGTERM : SIGKILL);
        for (size_t i = 0; i < COUNT(names); i++) {
            assert_solves(service->client, &problems[i]);
            assert_same_weight(infos[i], look_up(service->client, names[i]));
            assert_int_equal(register_matrix(service->client, names[i], &problems[i].w),
                             infos[i].id);
        }
        assert_fails(amxgemm_matmul(service->client, &unnamed.op), NOT_FOUND, "no weight has ID");
        assert_int_equal(daemon_figure(&service->daemon, "kept_weights"), COUNT(names));
        assert_int_equal(daemon_figure(&service->daemon, "packings"), 0);
        assert_int_equal(count_stored(service), COUNT(names));
    }
    for (size_t i = 0; i < COUNT(names); i++)
        problem_destroy(&problems[i]);
    problem_destroy(&unnamed);
}

static void weights_packed_for_one_instruction_set_serve_any_other(void **state)
{
    struct service *service = *state;
    struct problem problems[16];
    require(all_types_count <= COUNT(problems));
    for (size_t i = 0; i < all_types_count; i++)
        problems[i] = service_named_problem(service, (char[]){(char)('a' + i), '\0'}, all_types[i],
                                            (struct shape){17, 130, 70});

    const struct daemon_setup plain = service->setup;
    const char *const isas[] = {"portable", "amx", "auto"};
    for (size_t isa = 0; isa < COUNT(isas); isa++) {
        service->setup = daemon_setup_with(plain, "--isa", isas[isa]);
        service->setup.before_exec = strcmp(isas[isa], "amx") == 0 ? tiles_preload : NULL;
        service_revive(service, SIGTERM);
        for (size_t i = 0; i < all_types_count; i++)
            assert_solves(service->client, &problems[i]);
    }
    for (size_t i = 0; i < all_types_count; i++)
        problem_destroy(&problems[i]);
}

/* With such rows, a strip ends inside a panel. */
static void a_weight_of_many_uneven_strips_passes_its_check(void **state)
{
    struct service *service = *state;
    struct problem problem =
        service_named_problem(service, "w", f32_types, (struct shape){1, 50000, 70});
    service_revive(service, SIGKILL);
    assert_solves(service->client, &problem);
    problem_destroy(&problem);
}

static void replace_at_random(struct service *service, const struct problem *problem)
{
    matrix_randomise(&problem->w, &service->random);
    amxgemm_weight_desc desc = desc_of("w", &problem->w, AMXGEMM_NK);
    desc.flags = AMXGEMM_REPLACE;
    assert_int_equal(register_desc(service->client, desc), problem->op.weight);
}

static void what_is_replaced_or_dropped_leaves_the_store(void **state)
{
    struct service *service = *state;
    struct problem problem = service_named_problem(service, "w", f32_types, small_shape);
    amxgemm_weight_id other = register_matrix(service->client, "other", &problem.a);
    for (int round = 0; round < 3; round++) {
        replace_at_random(service, &problem);
        assert_int_equal(count_stored(service), 2);
        service_revive(service, SIGKILL);
        assert_solves(service->client, &problem);
    }
    assert_ok(amxgemm_unregister(service->client, other));
    assert_int_equal(count_stored(service), 1);
    service_revive(service, SIGKILL);
    assert_fails(amxgemm_unregister(service->client, other), NOT_FOUND, "no weight has ID");
    assert_solves(service->client, &problem);
    problem_destroy(&problem);
}

static void after_a_crash_in_the_middle_of_a_replacement_the_later_copy_wins(void **state)
{
    struct service *service = *state;
    struct manager *manager = service->setup.manager;
    struct problem problem = service_named_problem(service, "w", f32_types, small_shape);
    for (int swapped = 0; swapped < 2; swapped++) {
        manager_hear(manager);
        manager->ignores_removals = true;
        replace_at_random(service, &problem);
        daemon_kill(&service->daemon);
        assert_int_equal(count_stored(service), 2);
        manager->ignores_removals = false;
        struct stored first = manager->stored[0];
        manager->stored[0] = manager->stored[swapped];
        manager->stored[swapped] = first;

        service_revive(service, SIGKILL);
        assert_solves(service->client, &problem);
        assert_int_equal(count_stored(service), 1);
    }
    problem_destroy(&problem);
}

static void a_lower_memory_limit_evicts_nothing(void **state)
{
    struct service *service = *state;
    struct problem problem = service_named_problem(service, "w", f32_types, small_shape);
    service->setup = daemon_setup_with(service->setup, "--memory-limit", "4K");
    service_revive(service, SIGTERM);
    assert_contains(daemon_log(&service->daemon), "over the memory limit");
    assert_solves(service->client, &problem);
    amxgemm_weight_desc desc = desc_of("more", &problem.a, AMXGEMM_NK);
    assert_fails(amxgemm_register(service->client, &desc, &(amxgemm_weight_id){0}), LIMIT,
                 "over the limit of 4096");
    problem_destroy(&problem);
}

static void a_daemon_that_cannot_start_loses_nothing(void **state)
{
    struct service *service = *state;
    struct problem problem = service_named_problem(service, "w", f32_types, small_shape);
    daemon_stop(&service->daemon);
    assert_daemon_exits(daemon_setup_with(service->setup, "--numa-node", "999"), 1, "node 999");
    service_revive(service, SIGKILL);
    assert_solves(service->client, &problem);
    problem_destroy(&problem);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MANAGED_TEST(named_weights_come_back_as_they_were_and_unnamed_ones_do_not),
        MANAGED_TEST(weights_packed_for_one_instruction_set_serve_any_other),
        MANAGED_TEST(a_weight_of_many_uneven_strips_passes_its_check),
        MANAGED_TEST(what_is_replaced_or_dropped_leaves_the_store),
        MANAGED_TEST(after_a_crash_in_the_middle_of_a_replacement_the_later_copy_wins),
        MANAGED_TEST(a_lower_memory_limit_evicts_nothing),
        MANAGED_TEST(a_daemon_that_cannot_start_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
