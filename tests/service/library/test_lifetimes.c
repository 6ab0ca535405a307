/* Whatever goes away in the middle of a job, the rest carries on and nothing is left behind. */
#include "tests/service/harness/service.h"

#include <errno.h>
#include <poll.h>

enum {
    ROUNDS = 1000,
    OPS = 8
};

static amxgemm_ticket submit_repeated(amxgemm_client *client, amxgemm_op op)
{
    amxgemm_op ops[OPS];
    for (int i = 0; i < OPS; i++)
        ops[i] = op;
    amxgemm_ticket ticket;
    assert_ok(amxgemm_submit(client, ops, OPS, &ticket));
    return ticket;
}

static void unregister_during_a_job(struct service *service, struct problem *problem)
{
    amxgemm_op op = problem->op;
    op.weight = register_matrix(service->client, "w", &problem->w);
    matrix_fill(&problem->c, 0);
    amxgemm_ticket ticket = submit_repeated(service->client, op);
    assert_ok(amxgemm_unregister(service->client, op.weight));
    assert_ok(amxgemm_wait(service->client, ticket, -1));
    assert_true(matrix_has_same_bits(&problem->c, &problem->old_c));
}

static void free_during_a_job(struct service *service, struct problem *problem)
{
    struct matrix a = matrix_clone(&problem->a);
    move_to_block(service->client, &a, 0);
    matrix_fill(&problem->c, 0);
    amxgemm_ticket ticket =
        submit_repeated(service->client, op_of(problem->op.weight, &a, &problem->c));
    assert_ok(amxgemm_free(service->client, a.data));
    assert_ok(amxgemm_wait(service->client, ticket, -1));
    assert_true(matrix_has_same_bits(&problem->c, &problem->old_c));
}

static void die_during_a_job(struct service *service, struct problem *problem)
{
    pid_t child = child_fork();
    if (child == 0) {
        amxgemm_client *client = daemon_connect(&service->daemon);
        problem->op.weight = register_matrix(client, NULL, &problem->w);
        submit_repeated(client, problem->op);
        raise(SIGKILL);
    }
    assert_int_equal(child_wait(child), 128 + SIGKILL);
}

/* Each round finds the right answer in old_c. */
static void check_rounds(struct service *service, void (*round)(struct service *, struct problem *))
{
    const struct daemon *daemon = &service->daemon;
    struct problem problem =
        problem_create(service->client, &service->random, f32_types, (struct shape){16, 256, 64});
    assert_ok(amxgemm_matmul(service->client, &problem.op));
    assert_true(problem_is_solved(&problem));
    memcpy(problem.old_c.data, problem.c.data, matrix_bytes(&problem.c));
    int descriptors = service_count_descriptors(service) - 2; /* its socket and lifeline go too */
    int mappings = daemon_count_mappings(daemon);
    assert_true(mappings >= 2); /* the weight, and the staging block */

    for (int i = 0; i < ROUNDS; i++)
        round(service, &problem);
    assert_eventually(daemon_count_mappings(daemon) <= mappings);

    amxgemm_disconnect(service->client);
    service->client = NULL;
    assert_eventually(daemon_count_mappings(daemon) == 0);
    assert_eventually(daemon_count_descriptors(daemon) <= descriptors);
    assert_int_equal(daemon_figure(daemon, "packed_bytes"), 0);
    assert_int_equal(daemon_figure(daemon, "shared_bytes"), 0);
    problem_destroy(&problem);
}

static void a_weight_may_be_unregistered_during_a_job(void **state)
{
    check_rounds(*state, unregister_during_a_job);
}

static void a_block_may_be_freed_during_a_job(void **state)
{
    check_rounds(*state, free_during_a_job);
}

static void a_client_may_be_killed_during_a_job(void **state)
{
    check_rounds(*state, die_during_a_job);
}

/* The rounds above race with their jobs. This job is sure to start after its memory has gone. */
static void a_queued_job_holds_its_weight_and_its_block(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    struct matrix a = matrix_clone(&problem.a);
    move_to_block(service->client, &a, 0);
    problem.op.a = a.data;
    amxgemm_ticket obstacle = submit_long_job(service->client);
    amxgemm_ticket ticket = submit_one(service->client, &problem.op);

    assert_ok(amxgemm_free(service->client, a.data));
    assert_ok(amxgemm_unregister(service->client, problem.op.weight));
    assert_ok(amxgemm_cancel(service->client, obstacle));
    assert_ok(amxgemm_wait(service->client, ticket, -1));
    assert_true(problem_is_solved(&problem));
    problem_destroy(&problem);
}

static void assert_handle_is_dead(amxgemm_client *client, const struct problem *problem,
                                  amxgemm_ticket ticket)
{
    const char *cause = "inherited through fork";
    amxgemm_weight_desc desc = desc_of(NULL, &problem->w, AMXGEMM_NK);
    amxgemm_weight_info info = amxgemm_weight_info_init();
    assert_fails(amxgemm_matmul(client, &problem->op), INVALID, cause);
    assert_fails(amxgemm_wait(client, ticket, 0), INVALID, cause);
    assert_fails(amxgemm_cancel(client, ticket), INVALID, cause);
    assert_fails(amxgemm_wait_any(client, 0, &ticket), INVALID, cause);
    assert_fails(amxgemm_submit(client, &problem->op, 1, &ticket), INVALID, cause);
    assert_fails(amxgemm_alloc(client, 1, &(void *){0}), INVALID, cause);
    assert_fails(amxgemm_free(client, problem->c.data), INVALID, cause);
    assert_fails(amxgemm_register(client, &desc, &info.id), INVALID, cause);
    assert_fails(amxgemm_lookup(client, "w", &info), INVALID, cause);
    assert_fails(amxgemm_unregister(client, problem->op.weight), INVALID, cause);
    assert_fails(amxgemm_read_rows(client, problem->op.weight, NULL, 0, NULL), INVALID, cause);
    assert_int_equal(amxgemm_event_fd(client), -1);
}

static void a_forked_child_must_connect_anew_and_does_the_parent_no_harm(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    problem_share(service->client, &problem);
    struct pollfd events = {.fd = amxgemm_event_fd(service->client), .events = POLLIN};
    amxgemm_ticket ticket = submit_one(service->client, &problem.op);

    pid_t child = child_fork();
    if (child == 0) {
        assert_handle_is_dead(service->client, &problem, ticket);
        amxgemm_disconnect(service->client);
        assert_serves(daemon_connect(&service->daemon));
        _exit(0);
    }
    assert_int_equal(child_wait(child), 0);
    assert_int_equal(poll(&events, 1, PATIENCE_MS), 1);
    assert_ok(amxgemm_wait(service->client, ticket, -1));
    assert_true(problem_is_solved(&problem));
    assert_serves(service->client);
    problem_destroy(&problem);
}

static void a_childs_stale_pointer_faults_whatever_the_child_maps(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    problem_share(service->client, &problem);
    int witness[2];
    require(pipe(witness) == 0);

    pid_t child = child_fork();
    if (child == 0) {
        amxgemm_client *client = daemon_connect(&service->daemon);
        for (int i = 0; i < 64; i++)
            assert_ok(amxgemm_alloc(client, 1, &(void *){0}));
        assert_true(write(witness[1], problem.c.data, 1) < 0 && errno == EFAULT);
        assert_fails(amxgemm_matmul(client, &problem.op), INVALID, "fork left behind");
        _exit(0);
    }
    assert_int_equal(child_wait(child), 0);
    close(witness[0]);
    close(witness[1]);
    problem_destroy(&problem);
}

static void an_owner_that_exits_leaves_nothing_with_its_child(void **state)
{
    struct service *service = *state;
    int lifeline[2], report[2];
    require(pipe(lifeline) == 0 && pipe(report) == 0);
    pid_t owner = child_fork();
    if (owner == 0) {
        submit_long_job(daemon_connect(&service->daemon));
        if (fork() == 0) {
            int64_t bytes = measure_backing().st_blocks;
            close(lifeline[1]);
            _exit(write(report[1], &bytes, sizeof bytes) < 0 || read(lifeline[0], &bytes, 1) < 0);
        }
        _exit(0);
    }
    assert_int_equal(child_wait(owner), 0);
    int64_t bytes_in_child;
    require(read(report[0], &bytes_in_child, sizeof bytes_in_child) > 0);
    assert_int_equal(bytes_in_child, 0);
    assert_eventually(daemon_figure(&service->daemon, "packed_bytes") == 0);
    for (int end = 0; end < 2; end++) {
        close(lifeline[end]);
        close(report[end]);
    }
}

static void a_child_does_not_keep_its_parents_connection_open(void **state)
{
    struct service *service = *state;
    submit_long_job(service->client);
    if (child_fork() == 0)
        for (;;)
            pause();
    amxgemm_disconnect(service->client);
    service->client = NULL;
    assert_eventually(daemon_figure(&service->daemon, "packed_bytes") == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(a_weight_may_be_unregistered_during_a_job),
        SERVICE_TEST(a_block_may_be_freed_during_a_job),
        SERVICE_TEST(a_client_may_be_killed_during_a_job),
        SERVICE_TEST(a_queued_job_holds_its_weight_and_its_block),
        SERVICE_TEST(a_forked_child_must_connect_anew_and_does_the_parent_no_harm),
        SERVICE_TEST(a_childs_stale_pointer_faults_whatever_the_child_maps),
        SERVICE_TEST(an_owner_that_exits_leaves_nothing_with_its_child),
        SERVICE_TEST(a_child_does_not_keep_its_parents_connection_open),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
