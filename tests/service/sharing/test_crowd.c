/* Many clients at once get their own results, their share, and no harm from each other's deaths. */
#include "tests/service/harness/service.h"

enum {
    LAYERS = 6,
    WALKERS = 6,
    STEPS = 400,
    TICKETS = 30,
    LONG_SIDE = 4096
};

/* Leaves the right answer in old_c. */
static struct problem solved_problem(struct service *service, struct shape shape)
{
    struct problem problem = problem_create(service->client, &service->random, f32_types, shape);
    assert_ok(amxgemm_matmul(service->client, &problem.op));
    memcpy(problem.old_c.data, problem.c.data, matrix_bytes(&problem.c));
    return problem;
}

static bool gives_the_same_bits(amxgemm_client *client, const struct problem *problem,
                                amxgemm_op op)
{
    matrix_fill(&problem->c, 0);
    return succeeds(amxgemm_matmul(client, &op)) &&
           matrix_has_same_bits(&problem->c, &problem->old_c);
}

/* Each walker scales by its own power of two, so that a row in the wrong hands would show. */
static pid_t start_walker(const struct service *service, struct problem *layers, int number,
                          int64_t steps)
{
    pid_t child = child_fork();
    if (child != 0)
        return child;
    amxgemm_transport transport = number % 3 ? AMXGEMM_TRANSPORT_RING : AMXGEMM_TRANSPORT_SOCKET;
    amxgemm_client *client = daemon_connect_by(&service->daemon, transport);
    for (struct problem *layer = layers; layer < layers + LAYERS; layer++) {
        layer->op.alpha = 1 / (float)(1 << number);
        for (int64_t i = 0; i < layer->a.columns; i++)
            matrix_set(&layer->a, 0, i, matrix_get(&layer->a, 0, i) * (1 << number));
    }
    for (int64_t step = number; step < steps; step++)
        require(gives_the_same_bits(client, &layers[step % LAYERS], layers[step % LAYERS].op));
    _exit(0);
}

static bool is_at_rest(const struct daemon *daemon)
{
    clockid_t clock;
    struct timespec before, after;
    require(clock_getcpuclockid(daemon->pid, &clock) == 0 && clock_gettime(clock, &before) == 0);
    usleep(100 * 1000);
    require(clock_gettime(clock, &after) == 0);
    return before.tv_sec == after.tv_sec && after.tv_nsec - before.tv_nsec < 100 * 1000L;
}

static void walkers_merge_and_stay_right_while_others_freeze_and_die(void **state)
{
    struct service *service = *state;
    struct problem layers[LAYERS];
    for (int i = 0; i < LAYERS; i++)
        layers[i] = solved_problem(service, (struct shape){1, 512, 300 + 50 * i});

    pid_t walkers[WALKERS];
    for (int i = 0; i < WALKERS; i++)
        walkers[i] = start_walker(service, layers, i, STEPS);
    for (int i = 0; i < 20; i++) {
        pid_t victim = start_walker(service, layers, WALKERS + i % 3, INT64_MAX);
        usleep(random_between(&service->random, 1000, 10000));
        kill(victim, i % 4 ? SIGKILL : SIGSTOP);
    }
    for (int i = 0; i < WALKERS; i++)
        assert_int_equal(child_wait(walkers[i]), 0);
    assert_true(daemon_figure(&service->daemon, "merged_ops") > 0);
    assert_eventually(is_at_rest(&service->daemon));
    for (int i = 0; i < LAYERS; i++)
        problem_destroy(&layers[i]);
}

/* Until the daemon's figure of this name has reached 20. */
static void run_long_beside_short(struct service *service, const char *figure)
{
    struct problem large = solved_problem(service, (struct shape){300, 1024, 2048});
    struct problem small = solved_problem(service, (struct shape){1, 64, 64});
    amxgemm_client *other = daemon_connect(&service->daemon);
    large.op.beta = 1; /* on zeroes, so that a block that ran twice would show */

    for (int64_t give_up_ms = now_ms() + PATIENCE_MS;
         daemon_figure(&service->daemon, figure) < 20;) {
        require(now_ms() < give_up_ms);
        matrix_fill(&large.c, 0);
        amxgemm_ticket ticket = submit_one(service->client, &large.op);
        amxgemm_status status;
        while ((status = amxgemm_wait(service->client, ticket, 0)) == AMXGEMM_ERR_TIMEOUT)
            assert_true(gives_the_same_bits(other, &small, small.op));
        assert_ok(status);
        assert_true(matrix_has_same_bits(&large.c, &large.old_c));
    }
    amxgemm_disconnect(other);
    problem_destroy(&large);
    problem_destroy(&small);
}

static void a_long_job_pauses_for_a_short_one_and_keeps_its_bits(void **state)
{
    run_long_beside_short(*state, "pauses");
}

/* Most of these workers have no core at any moment, and many lose it in the middle of a task. */
static void all_that_holds_on_far_more_threads_than_cores(void **state)
{
    struct service *service = *state;
    struct problem large = solved_problem(service, (struct shape){100, 512, 4096});
    service_restart(service, daemon_setup_with(service->setup, "--threads", "128"));
    large.op.weight = register_matrix(service->client, NULL, &large.w);
    assert_true(gives_the_same_bits(service->client, &large, large.op));
    problem_destroy(&large);
    run_long_beside_short(service, "passes");
    walkers_merge_and_stay_right_while_others_freeze_and_die(state);
}

/* A quarter of a teraflop in one op: seconds for two portable threads. It is never left to finish.
 */
static amxgemm_op long_op(amxgemm_client *client, amxgemm_weight_id weight)
{
    const int64_t m = 8192;
    void *zeroes;
    assert_ok(amxgemm_alloc(client, m * LONG_SIDE * (sizeof(uint16_t) + sizeof(float)), &zeroes));
    struct matrix a = matrix_view(zeroes, AMXGEMM_BF16, m, LONG_SIDE, 0);
    struct matrix c = matrix_view(a.data + matrix_bytes(&a), AMXGEMM_F32, m, LONG_SIDE, 0);
    return op_of(weight, &a, &c);
}

static void closed_connections_are_let_go_in_the_middle_of_an_op(void **state)
{
    struct service *service = *state;
    service_restart(service, daemon_setup_with(service->setup, "--isa", "portable"));
    struct matrix w = matrix_create(AMXGEMM_F32, LONG_SIDE, LONG_SIDE, 0, 0);
    amxgemm_op op = long_op(service->client, register_matrix(service->client, NULL, &w));
    int descriptors = service_count_descriptors(service);
    amxgemm_ticket ticket = submit_one(service->client, &op);

    for (int i = 0; i < 20; i++)
        amxgemm_disconnect(daemon_connect(&service->daemon));
    assert_eventually(daemon_count_descriptors(&service->daemon) <= descriptors);
    assert_fails(amxgemm_wait(service->client, ticket, 0), TIMEOUT, "still running");
    matrix_destroy(&w);
}

/* Two halves of one GEMM. The leader goes as soon as it can, which is nearly always in mid-pass. */
static void a_merged_job_outlives_the_client_that_led_it(void **state)
{
    struct service *service = *state;
    struct problem problem = solved_problem(service, (struct shape){600, 1024, 2048});
    submit_long_job(service->client);
    for (int64_t round = 1; round <= 3; round++) {
        matrix_fill(&problem.c, 0);
        amxgemm_ticket ticket = submit_one(service->client, &problem.op);
        amxgemm_client *leader = daemon_connect(&service->daemon);
        submit_one(leader, &problem.op);
        assert_eventually(daemon_figure(&service->daemon, "merged_ops") == round);
        amxgemm_disconnect(leader);
        assert_ok(amxgemm_wait(service->client, ticket, -1));
        assert_true(matrix_has_same_bits(&problem.c, &problem.old_c));
    }
    problem_destroy(&problem);
}

/* Each op has a weight of its own, or they would all merge. Returns the long job ahead of them. */
static amxgemm_ticket queue_tickets(struct service *service, amxgemm_client *client,
                                    const struct problem *problem, amxgemm_ticket *last)
{
    amxgemm_op ops[TICKETS];
    for (int i = 0; i < TICKETS; i++)
        ops[i] =
            op_of(register_matrix(service->client, NULL, &problem->w), &problem->a, &problem->c);
    amxgemm_ticket obstacle = submit_long_job(client);
    for (int i = 0; i < TICKETS; i++)
        *last = submit_one(client, &ops[i]);
    return obstacle;
}

/* With a second thread, the other would get what is left idle at the end of each op. */
static void a_higher_priority_gets_through_its_queue_first(void **state)
{
    struct service *service = *state;
    service_restart(service, daemon_setup_with(service->setup, "--threads", "1"));
    struct problem problem = solved_problem(service, (struct shape){64, 512, 512});
    amxgemm_options options = amxgemm_options_init();
    options.priority = INT32_MIN;
    amxgemm_client *low = daemon_connect_with(&service->daemon, options);
    options.priority = INT32_MAX;
    amxgemm_client *high = daemon_connect_with(&service->daemon, options);

    amxgemm_op hog_op = long_job_op(high);
    amxgemm_ticket last_low, last_high;
    amxgemm_ticket low_obstacle = queue_tickets(service, low, &problem, &last_low);
    amxgemm_ticket high_obstacle = queue_tickets(service, high, &problem, &last_high);
    amxgemm_ticket hog = submit_long_job_of(high, hog_op);
    assert_ok(amxgemm_cancel(low, low_obstacle));
    assert_ok(amxgemm_cancel(high, high_obstacle));
    assert_ok(amxgemm_wait(high, last_high, -1));
    assert_fails(amxgemm_wait(low, last_low, 200), TIMEOUT, "still running");

    assert_ok(amxgemm_cancel(high, hog));
    assert_ok(amxgemm_wait(low, last_low, -1));
    amxgemm_disconnect(low);
    amxgemm_disconnect(high);
    problem_destroy(&problem);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(walkers_merge_and_stay_right_while_others_freeze_and_die),
        SERVICE_TEST(closed_connections_are_let_go_in_the_middle_of_an_op),
        SERVICE_TEST(a_long_job_pauses_for_a_short_one_and_keeps_its_bits),
        SERVICE_TEST(all_that_holds_on_far_more_threads_than_cores),
        SERVICE_TEST(a_merged_job_outlives_the_client_that_led_it),
        SERVICE_TEST(a_higher_priority_gets_through_its_queue_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
