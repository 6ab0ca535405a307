/* A kept weight that is not exactly what some daemon sealed is reported, and never used. */
#include "proto/linux.h"
#include "tests/service/harness/injury.h"

#include <fcntl.h>

static void restart_with_injury(struct service *service, int index, struct memfd_injury injury)
{
    daemon_kill(&service->daemon);
    require(index < manager_hear(service->setup.manager).stored);
    stored_injure(&service->setup.manager->stored[index], injury);
    service_revive(service, SIGKILL);
}

/* Weights are checked from the newest back, so with this the clients get to the others first. */
static void register_ballast(const struct service *service)
{
    struct matrix ballast = matrix_create(AMXGEMM_S8, 16384, 16384, 0, 0);
    register_matrix(service->client, "ballast", &ballast);
    matrix_destroy(&ballast);
}

static void use_damaged(amxgemm_client *client, int way, const struct problem *sound,
                        const struct problem *damaged)
{
    const char *cause = "came through a restart damaged; register it again";
    const amxgemm_op both[] = {sound->op, damaged->op};
    amxgemm_ticket ticket;
    float row[600];
    if (way == 0) {
        assert_fails(amxgemm_matmul(client, &damaged->op), NOT_FOUND, cause);
    } else if (way == 1) {
        amxgemm_status status = amxgemm_submit(client, both, COUNT(both), &ticket);
        assert_fails(status ? status : amxgemm_wait(client, ticket, -1), NOT_FOUND, cause);
    } else {
        assert_fails(amxgemm_read_rows(client, damaged->op.weight, &(int64_t){0}, 1, row),
                     NOT_FOUND, cause);
    }
    assert_true(problem_is_untouched(sound) && problem_is_untouched(damaged));
}

static void a_damaged_payload_is_refused_until_it_is_registered_again(void **state)
{
    struct service *service = *state;
    const struct types integers = {AMXGEMM_S8, AMXGEMM_S8, AMXGEMM_S32};
    const off_t payload_bytes = (off_t)1024 * (640 + 4);
    const off_t places[] = {0, payload_bytes / 2, payload_bytes - 1};
    struct problem sound = service_named_problem(service, "sound", f32_types, small_shape);
    struct problem problem =
        service_named_problem(service, "w", integers, (struct shape){2, 600, 1024});
    problem_share(service->client, &sound);
    problem_share(service->client, &problem);

    for (int way = 0; way < 3; way++) {
        register_ballast(service);
        restart_with_injury(service, 1,
                            (struct memfd_injury){.at = AT_PAYLOAD + places[way], .bits = 1});
        use_damaged(service->client, way, &sound, &problem);
        amxgemm_weight_info info = amxgemm_weight_info_init();
        assert_fails(amxgemm_lookup(service->client, "w", &info), NOT_FOUND, "damaged");
        assert_ok(amxgemm_unregister(service->client, look_up(service->client, "ballast").id));
        assert_eventually(daemon_figure(&service->daemon, "damaged_weights") == 1);
        assert_int_equal(manager_hear(service->setup.manager).stored, 1);
        assert_int_equal(register_matrix(service->client, "w", &problem.w), problem.op.weight);
    }
    assert_solves(service->client, &sound);
    assert_solves(service->client, &problem);
    problem_destroy(&sound);
    problem_destroy(&problem);
}

static void registering_again_mends_a_weight_whose_damage_is_not_yet_known(void **state)
{
    struct service *service = *state;
    struct problem problem = service_named_problem(service, "w", f32_types, small_shape);
    register_ballast(service);
    restart_with_injury(service, 0, (struct memfd_injury){.at = AT_PAYLOAD, .bits = 1});
    assert_int_equal(register_matrix(service->client, "w", &problem.w), problem.op.weight);
    assert_solves(service->client, &problem);
    assert_int_equal(daemon_figure(&service->daemon, "damaged_weights"), 1);
    service_revive(service, SIGKILL);
    assert_solves(service->client, &problem);
    problem_destroy(&problem);
}

static void damage_is_reported_even_if_nobody_asks_and_the_name_stays_text(void **state)
{
    struct service *service = *state;
    struct problem problem =
        service_named_problem(service, "a\n<0>b\x1b[2J\xc2\x9b\xc3\xa9", f32_types, small_shape);
    restart_with_injury(service, 0, (struct memfd_injury){.at = AT_PAYLOAD, .bits = 1});
    assert_eventually(daemon_figure(&service->daemon, "unchecked_weights") == 0);
    assert_contains(daemon_log(&service->daemon),
                    "\"a\\x0A<0>b\\x1B[2J\\xC2\\x9B\xc3\xa9\" of user");
    json_t *list = daemon_report(&service->daemon, WIRE_LIST);
    int is_damaged;
    require(json_unpack(list, "{s:[{s:b}!]}", "weights", "damaged", &is_damaged) == 0);
    assert_true(is_damaged);
    json_decref(list);
    assert_ok(amxgemm_unregister(service->client, problem.op.weight));
    problem_destroy(&problem);
}

static void a_damaged_label_is_discarded(void **state)
{
    static const struct memfd_injury injuries[] = {
        {"does not start with a label", 0, .bits = 1},
        {"wrong checksum", AT_FLAGS, .bits = AMXGEMM_PUBLIC},
        {"wrong checksum", AT_NAME, .bits = 1},
        {"out of range", AT_N + 7, .bits = 0x40, .is_disguised = true},
        {"but its shape needs", AT_N + 2, .bits = 1, .is_disguised = true},
        {"but its shape needs", .shrinkage = 4096},
        {"not a sealed memfd", .missing_seals = F_SEAL_SHRINK},
        {"not a sealed memfd", .missing_seals = F_SEAL_FUTURE_WRITE},
    };
    struct service *service = *state;
    struct problem sound = service_named_problem(service, "sound", f32_types, small_shape);
    for (size_t i = 0; i < COUNT(injuries); i++) {
        amxgemm_weight_id id = register_matrix(service->client, "w", &sound.a);
        restart_with_injury(service, 1, injuries[i]);
        assert_contains(daemon_log(&service->daemon), injuries[i].cause);
        assert_int_equal(daemon_figure(&service->daemon, "damaged_weights"), 1);
        assert_fails(amxgemm_read_rows(service->client, id, &(int64_t){0}, 1, (float[SMALL_K]){0}),
                     NOT_FOUND, "damaged");
        assert_int_equal(manager_hear(service->setup.manager).stored, 1);
        assert_solves(service->client, &sound);
    }
    problem_destroy(&sound);
}

/* Each injury undoes itself, which stands for going back to the version that knows the format. */
static void a_later_format_is_left_in_the_store_for_the_version_that_knows_it(void **state)
{
    static const struct memfd_injury injuries[] = {
        {"its format is version 7, and we know up to 3", AT_VERSION, .bits = 4},
        {"encoding 65 of type 1", AT_ENCODING, .bits = 64, .is_disguised = true},
        {"with flags 0x80 is unknown", AT_FLAGS, .bits = 128, .is_disguised = true},
    };
    struct service *service = *state;
    struct problem problem = service_named_problem(service, "w", f32_types, small_shape);
    for (size_t i = 0; i < COUNT(injuries); i++) {
        restart_with_injury(service, 0, injuries[i]);
        assert_contains(daemon_log(&service->daemon), injuries[i].cause);
        assert_int_equal(daemon_figure(&service->daemon, "foreign_weights"), 1);
        assert_true(daemon_figure(&service->daemon, "budget_weights_bytes") >=
                    (int64_t)matrix_bytes(&problem.w));
        assert_fails(amxgemm_matmul(service->client, &problem.op), NOT_FOUND, "register it again");
        amxgemm_weight_id other = register_matrix(service->client, "other", &problem.a);
        assert_ok(amxgemm_unregister(service->client, other));

        restart_with_injury(service, 0, injuries[i]);
        assert_solves(service->client, &problem);
    }
    problem_destroy(&problem);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MANAGED_TEST(a_damaged_payload_is_refused_until_it_is_registered_again),
        MANAGED_TEST(registering_again_mends_a_weight_whose_damage_is_not_yet_known),
        MANAGED_TEST(damage_is_reported_even_if_nobody_asks_and_the_name_stays_text),
        MANAGED_TEST(a_damaged_label_is_discarded),
        MANAGED_TEST(a_later_format_is_left_in_the_store_for_the_version_that_knows_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
