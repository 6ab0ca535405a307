/* Each user has limits of their own, which free up again, and which do not touch the others. */
#include "tests/service/harness/users.h"

#include <sys/resource.h>

static void limit(struct service *service, const char *setting)
{
    service_restart(service, daemon_setup_with(service->setup, "--user-limit", setting));
}

static void be_served(amxgemm_client *client, const struct problem *unused)
{
    (void)unused;
    assert_serves(client);
}

static void assert_others_are_served(const struct service *service)
{
    if (geteuid() != 0) {
        print_message("[ NOT RUN  ] the part of another user takes root\n");
        return;
    }
    open_to_all_users(service);
    act_as(ALICE, be_served, service, NULL);
}

static void connections_are_limited(void **state)
{
    struct service *service = *state;
    limit(service, "connections=2");
    const char *path = service->daemon.socket.text;
    amxgemm_client *second = daemon_connect(&service->daemon);
    assert_fails(amxgemm_connect(path, NULL, &(amxgemm_client *){0}), LIMIT,
                 "has 2 connections, and 1 more would be 1 over the limit of 2; share one "
                 "connection between "
                 "threads, or have the operator raise --user-limit connections");
    assert_others_are_served(service);
    amxgemm_disconnect(second);
    assert_eventually(amxgemm_connect(path, NULL, &second) == AMXGEMM_OK);
    amxgemm_disconnect(second);
}

/* The last block of one connection leaves no room for another's. */
static void check_blocks(struct service *service, const char *setting, const char *cause)
{
    limit(service, setting);
    amxgemm_client *second = daemon_connect(&service->daemon);
    void *blocks[4];
    for (size_t i = 0; i < COUNT(blocks); i++)
        assert_ok(amxgemm_alloc(service->client, 1 << 20, &blocks[i]));
    assert_fails(amxgemm_alloc(second, 1 << 20, &(void *){0}), LIMIT, cause);
    assert_others_are_served(service);
    assert_ok(amxgemm_free(service->client, blocks[0]));
    assert_ok(amxgemm_alloc(second, 1 << 20, &(void *){0}));
    amxgemm_disconnect(second);
}

static void blocks_and_their_bytes_are_limited(void **state)
{
    check_blocks(*state, "blocks=6", "has 6 shared blocks"); /* with the two rings */
    check_blocks(*state, "block-bytes=4.5M", "over the limit of 4718592; free some blocks");
}

static void check_weights(struct service *service, const char *setting, const char *cause)
{
    limit(service, setting);
    struct matrix w = matrix_create(AMXGEMM_F32, 256, 256, 0, 0);
    amxgemm_weight_id first = register_matrix(service->client, "first", &w);
    register_matrix(service->client, NULL, &w);
    matrix_set(&w, 0, 0, 1);
    amxgemm_weight_desc desc = desc_of("third", &w, AMXGEMM_NK);
    assert_fails(amxgemm_register(service->client, &desc, &(amxgemm_weight_id){0}), LIMIT, cause);
    assert_others_are_served(service);
    assert_ok(amxgemm_unregister(service->client, first));
    register_desc(service->client, desc);
    matrix_destroy(&w);
}

static void weights_and_their_bytes_are_limited(void **state)
{
    check_weights(*state, "weights=2", "raise --user-limit weights");
    check_weights(*state, "weight-bytes=600K", "266240 more would be 184320 over the limit");
}

/* Each connection that looks a transient weight up holds it. */
static void holds_are_limited(void **state)
{
    struct service *service = *state;
    limit(service, "holds=2");
    struct matrix w = matrix_create(AMXGEMM_F32, SMALL_N, SMALL_K, 0, 0);
    amxgemm_weight_desc desc = desc_of("w", &w, AMXGEMM_NK);
    desc.flags = AMXGEMM_TRANSIENT;
    amxgemm_weight_id id = register_desc(service->client, desc);
    amxgemm_client *second = daemon_connect(&service->daemon);
    amxgemm_client *third = daemon_connect(&service->daemon);
    look_up(second, "w");

    amxgemm_weight_info info = amxgemm_weight_info_init();
    assert_fails(amxgemm_lookup(third, "w", &info), LIMIT, "has 2 holds on weights");
    assert_others_are_served(service);
    assert_ok(amxgemm_unregister(second, id));
    look_up(third, "w");
    amxgemm_disconnect(second);
    amxgemm_disconnect(third);
    matrix_destroy(&w);
}

static void unfinished_ops_are_limited_over_all_connections(void **state)
{
    struct service *service = *state;
    limit(service, "ops=1024");
    amxgemm_client *second = daemon_connect(&service->daemon);
    struct problem problem = problem_create(second, &service->random, f32_types, small_shape);
    amxgemm_ticket ticket = submit_long_job(service->client);
    assert_fails(amxgemm_matmul(second, &problem.op), BUSY, "has 1024 unfinished ops");
    assert_others_are_served(service);
    assert_ok(amxgemm_cancel(service->client, ticket));
    assert_eventually(amxgemm_matmul(second, &problem.op) == AMXGEMM_OK);
    amxgemm_disconnect(second);
    problem_destroy(&problem);
}

static void a_list_that_could_never_fit_is_told_so(void **state)
{
    struct service *service = *state;
    limit(service, "ops=1");
    struct problem problem = service_small_problem(service);
    const amxgemm_op ops[] = {problem.op, problem.op};
    assert_fails(amxgemm_submit(service->client, ops, COUNT(ops), &(amxgemm_ticket){0}), LIMIT,
                 "over the limit of 1;");
    problem_destroy(&problem);
}

static void leave_few_descriptors(void)
{
    require(setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, 32}) == 0);
}

static void a_client_needs_no_descriptor_for_each_block(void **state)
{
    const struct service *service = *state;
    pid_t child = child_fork();
    if (child == 0) {
        leave_few_descriptors();
        amxgemm_client *client = daemon_connect(&service->daemon);
        for (int i = 0; i < 8192; i++)
            assert_ok(amxgemm_alloc(client, 1, &(void *){0}));
        assert_fails(amxgemm_alloc(client, 1, &(void *){0}), LIMIT, "its limit of 8192 blocks");
        _exit(0);
    }
    assert_int_equal(child_wait(child), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(connections_are_limited),
        SERVICE_TEST(blocks_and_their_bytes_are_limited),
        SERVICE_TEST(weights_and_their_bytes_are_limited),
        SERVICE_TEST(holds_are_limited),
        SERVICE_TEST(unfinished_ops_are_limited_over_all_connections),
        SERVICE_TEST(a_list_that_could_never_fit_is_told_so),
        SERVICE_TEST(a_client_needs_no_descriptor_for_each_block),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
