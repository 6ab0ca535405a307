/* Weights belong to the user who registered them, and only public ones serve the others. */
#include "tests/service/harness/raw.h"
#include "tests/service/harness/users.h"

#include <sys/stat.h>

static void register_w(amxgemm_client *client, const struct problem *problem)
{
    register_matrix(client, "w", &problem->w);
}

static void find_nothing(amxgemm_client *client, const struct problem *problem)
{
    amxgemm_weight_id id = problem->op.weight;
    amxgemm_weight_info info = amxgemm_weight_info_init();
    float row[SMALL_K];
    assert_fails(amxgemm_lookup(client, "w", &info), NOT_FOUND, "no weight is named");
    assert_fails(amxgemm_matmul(client, &problem->op), NOT_FOUND, "no weight has ID");
    assert_fails(amxgemm_read_rows(client, id, &(int64_t){0}, 1, row), NOT_FOUND, "no weight has");
    assert_fails(amxgemm_unregister(client, id), NOT_FOUND, "no weight has ID");
}

static void replace_w_with_a(amxgemm_client *client, const struct problem *problem)
{
    amxgemm_weight_desc desc = desc_of("w", &problem->a, AMXGEMM_NK);
    desc.flags = AMXGEMM_REPLACE;
    assert_int_not_equal(register_desc(client, desc), problem->op.weight);
}

static void multiply_by_w(amxgemm_client *client, const struct problem *problem)
{
    assert_int_equal(look_up(client, "w").id, problem->op.weight);
    assert_ok(amxgemm_matmul(client, &problem->op));
    assert_true(problem_is_solved(problem));
}

/* Has Alice register the problem's weight as "w". Root learns its ID from the list. */
static struct problem problem_of_alice(struct service *service)
{
    struct problem problem = service_small_problem(service);
    assert_ok(amxgemm_unregister(service->client, problem.op.weight));
    act_as(ALICE, register_w, service, &problem);

    json_t *page = daemon_report(&service->daemon, WIRE_LIST);
    const char *id;
    int owner;
    require(json_unpack(page, "{s:[{s:s, s:i}!]}", "weights", "id", &id, "owner", &owner) == 0);
    assert_int_equal(owner, ALICE);
    problem.op.weight = strtoull(id, NULL, 16);
    json_decref(page);
    return problem;
}

static void another_user_cannot_see_use_drop_or_replace_a_weight(void **state)
{
    open_to_all_users(*state);
    struct problem problem = problem_of_alice(*state);
    act_as(BOB, find_nothing, *state, &problem);
    act_as(BOB, replace_w_with_a, *state, &problem);
    act_as(ALICE, multiply_by_w, *state, &problem);
    problem_destroy(&problem);
}

/* The library stops at the first NOT_FOUND, so it never tries the daemon's other checks. */
static void nor_can_one_who_bypasses_the_library(void **state)
{
    struct service *service = *state;
    open_to_all_users(service);
    struct problem problem = problem_of_alice(service);
    pid_t child = child_fork();
    if (child == 0) {
        child_become(BOB);
        int socket = raw_connect(service->daemon.socket.text);
        uint64_t cursor = 0;
        struct wire_read_rows reading = {.weight = problem.op.weight};
        struct wire_submit submit = {.op_bytes = sizeof(struct wire_op)};
        struct wire_op op = {problem.op.weight, .a_dtype = AMXGEMM_F32, .c_dtype = AMXGEMM_F32};
        struct raw_reply list = raw_call_ok(socket, RAW_MESSAGE(WIRE_LIST, &cursor));
        assert_contains(list.text, "\"weights\":[]");
        assert_raw_fails(socket, RAW_MESSAGE(WIRE_DROP, &op.weight), NOT_FOUND, "no weight");
        assert_raw_fails(socket, RAW_MESSAGE(WIRE_HOLD, &op.weight), NOT_FOUND, "no weight");
        json_t *clients = daemon_report(&service->daemon, WIRE_CLIENTS);
        assert_int_equal(json_array_size(json_object_get(clients, "clients")), 2); /* both Bob's */
        assert_raw_fails(socket, RAW_MESSAGE(WIRE_READ_ROWS, &reading), NOT_FOUND, "no weight");
        assert_raw_fails(socket, raw_with_tail(RAW_MESSAGE(WIRE_SUBMIT, &submit), &op, sizeof op),
                         NOT_FOUND, "no weight");
        _exit(0);
    }
    assert_int_equal(child_wait(child), 0);
    problem_destroy(&problem);
}

static void root_may_drop_any_weight(void **state)
{
    struct service *service = *state;
    open_to_all_users(service);
    struct problem problem = problem_of_alice(service);
    assert_ok(amxgemm_unregister(service->client, problem.op.weight));
    act_as(ALICE, find_nothing, service, &problem);
    problem_destroy(&problem);
}

static void a_weight_keeps_its_owner_over_a_restart(void **state)
{
    open_to_all_users(*state);
    struct problem problem = problem_of_alice(*state);
    service_revive(*state, SIGKILL);
    act_as(BOB, find_nothing, *state, &problem);
    act_as(ALICE, multiply_by_w, *state, &problem);
    problem_destroy(&problem);
}

static amxgemm_status try_register(amxgemm_client *client, const struct matrix *w, uint32_t flags)
{
    amxgemm_weight_desc desc = desc_of("w", w, AMXGEMM_NK);
    desc.flags = flags;
    return amxgemm_register(client, &desc, &(amxgemm_weight_id){0});
}

static struct problem public_problem(struct service *service)
{
    struct problem problem = service_small_problem(service);
    assert_ok(try_register(service->client, &problem.w, AMXGEMM_PUBLIC));
    problem.op.weight = look_up(service->client, "w").id;
    return problem;
}

static void use_but_not_change(amxgemm_client *client, const struct problem *problem)
{
    assert_int_equal(look_up(client, "w").flags, AMXGEMM_PUBLIC);
    assert_int_equal(register_matrix(client, "w", &problem->w), problem->op.weight);
    struct matrix other = matrix_clone(&problem->w);
    matrix_fill(&other, 1);
    assert_fails(try_register(client, &other, AMXGEMM_PUBLIC | AMXGEMM_REPLACE), DENIED,
                 "not for user 60001");
    assert_fails(amxgemm_unregister(client, problem->op.weight), DENIED, "only by user 0 or root");
    multiply_by_w(client, problem);
}

static void everyone_uses_a_public_weight_but_only_its_owner_changes_it(void **state)
{
    struct service *service = *state;
    open_to_all_users(service);
    struct problem problem = public_problem(service);
    act_as(ALICE, use_but_not_change, service, &problem);
    assert_int_equal(daemon_figure(&service->daemon, "packings"), 2); /* with the unnamed one */

    matrix_randomise(&problem.w, &service->random);
    assert_fails(try_register(service->client, &problem.w, AMXGEMM_PUBLIC), EXISTS,
                 "other content");
    assert_ok(try_register(service->client, &problem.w, AMXGEMM_PUBLIC | AMXGEMM_REPLACE));
    service_revive(service, SIGKILL);
    act_as(ALICE, use_but_not_change, service, &problem);
    assert_ok(amxgemm_unregister(service->client, problem.op.weight));
    act_as(ALICE, find_nothing, service, &problem);
    problem_destroy(&problem);
}

static void hide_w_and_uncover_it(amxgemm_client *client, const struct problem *problem)
{
    amxgemm_weight_id own = register_matrix(client, "w", &problem->a);
    assert_int_not_equal(own, problem->op.weight);
    assert_int_equal(look_up(client, "w").id, own);
    assert_solves(client, problem);
    assert_ok(amxgemm_unregister(client, own));
    assert_int_equal(look_up(client, "w").id, problem->op.weight);
    register_matrix(client, "w", &problem->a);
}

static void a_users_own_name_hides_a_public_one_from_that_user_alone(void **state)
{
    open_to_all_users(*state);
    struct problem problem = public_problem(*state);
    act_as(ALICE, hide_w_and_uncover_it, *state, &problem);
    assert_ok(try_register(((struct service *)*state)->client, &problem.a, AMXGEMM_REPLACE));
    act_as(BOB, multiply_by_w, *state, &problem);
    problem_destroy(&problem);
}

/* Requires that the plans which the calling user sees are of so many jobs on weights of this K. */
static void assert_plans_show(const struct service *service, int64_t k, int64_t jobs)
{
    json_t *page = daemon_report(&service->daemon, WIRE_PLANS);
    size_t index;
    const json_t *kind;
    json_array_foreach (json_object_get(page, "plans"), index, kind)
        if (json_integer_value(json_object_get(kind, "k")) == k)
            jobs -= json_integer_value(json_object_get(kind, "jobs"));
    assert_int_equal(jobs, 0);
    json_decref(page);
}

static void multiply_privately(amxgemm_client *client, struct random *random, int64_t k)
{
    struct shape shape = {SMALL_M, k, SMALL_N};
    struct problem problem = problem_create(client, random, f32_types, shape);
    assert_solves(client, &problem);
    problem_destroy(&problem);
}

/* Alice's private weights have the public one's shape, and one that nobody else's has. */
static void plans_show_only_jobs_on_ones_own_and_public_weights(void **state)
{
    const int64_t secret_k = SMALL_K + 1;
    struct service *service = *state;
    open_to_all_users(service);
    struct problem problem = public_problem(service);
    assert_solves(service->client, &problem);
    for (uid_t user = ALICE; user <= BOB; user++) {
        pid_t child = child_fork();
        if (child == 0) {
            child_become(user);
            amxgemm_client *client = daemon_connect(&service->daemon);
            multiply_privately(client, &service->random, SMALL_K);
            if (user == ALICE)
                multiply_privately(client, &service->random, secret_k);
            assert_plans_show(service, secret_k, user == ALICE);
            assert_plans_show(service, SMALL_K, 2);
            _exit(0);
        }
        assert_int_equal(child_wait(child), 0);
    }
    assert_plans_show(service, secret_k, 1);
    assert_plans_show(service, SMALL_K, 3);
    problem_destroy(&problem);
}

static void the_permissions_of_the_socket_decide_who_connects(void **state)
{
    const struct service *service = *state;
    const char *path = service->daemon.socket.text;
    require(chmod(path, 0) == 0);
    pid_t child = child_fork();
    if (child == 0) {
        if (geteuid() == 0)
            child_become(BOB);
        assert_fails(amxgemm_connect(path, NULL, &(amxgemm_client *){0}), DENIED, path);
        _exit(0);
    }
    assert_int_equal(child_wait(child), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(another_user_cannot_see_use_drop_or_replace_a_weight),
        SERVICE_TEST(nor_can_one_who_bypasses_the_library),
        SERVICE_TEST(root_may_drop_any_weight),
        MANAGED_TEST(a_weight_keeps_its_owner_over_a_restart),
        MANAGED_TEST(everyone_uses_a_public_weight_but_only_its_owner_changes_it),
        SERVICE_TEST(a_users_own_name_hides_a_public_one_from_that_user_alone),
        SERVICE_TEST(plans_show_only_jobs_on_ones_own_and_public_weights),
        SERVICE_TEST(the_permissions_of_the_socket_decide_who_connects),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
