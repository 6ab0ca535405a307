/* Passes run side by side, each on the workers that it repays, and all work ends; on the simulator.
 */
#include "tests/unit/simulation.h"

enum {
    CORES = 64
};

static const struct route *small_route(struct simulator *simulator, int64_t length)
{
    return simulator_route(simulator, AMXGEMM_S4, &(struct layer){576, {576}}, 1, length);
}

static int count_bits(const _Atomic uint64_t *set)
{
    int count = 0;
    for (int i = 0; i < CREW_SET_WORDS; i++)
        count += __builtin_popcountll(set[i]);
    return count;
}

static int64_t ops_of_small_clients(int clients)
{
    struct simulator *simulator = simulation_start(CORES, 1);
    for (int i = 0; i < clients; i++)
        simulator_add(simulator, (struct client){.route = small_route(simulator, 1)});
    simulator_run(simulator, 2 * MS);
    simulator_run(simulator, 2 * MS);
    return simulator->ops;
}

static void small_ops_run_side_by_side(void **state)
{
    (void)state;
    assert_true(ops_of_small_clients(8) > 3 * ops_of_small_clients(1));
}

static void workers_that_are_not_needed_sleep_until_they_are(void **state)
{
    (void)state;
    struct simulator *simulator = simulation_start(CORES, 1);
    const struct seats *seats = &simulator->team.schedule.seats;
    simulator_add(simulator, (struct client){.route = small_route(simulator, 1)});
    simulator_run(simulator, 5 * MS);
    assert_in_range(count_bits(seats->asleep), CORES - 8, CORES - 1);

    simulator_add(simulator, (struct client){.route = route_of(simulator, MS, 1)});
    simulator_run(simulator, 5 * MS);
    assert_int_equal(count_bits(seats->asleep), 0);
}

static void a_small_op_takes_only_a_few_workers_from_a_large_one(void **state)
{
    (void)state;
    struct simulator *simulator = simulation_start(CORES, 1);
    const struct client *large =
        simulator_add(simulator, (struct client){.route = route_of(simulator, MS, 1), .rows = 512});
    const struct client *small = simulator_add(
        simulator, (struct client){.route = small_route(simulator, 1), .most_work_ns = 200 * US});
    simulator_run(simulator, 50 * MS);
    simulator_run(simulator, 100 * MS);
    assert_in_range(served_ns(large), 85 * MS, 101 * MS);
    assert_in_range(small->waited_ns / small->ops, 1, 500 * US);
}

static int64_t mean_wait_ns(bool wanders)
{
    struct simulator *simulator = simulation_start(CORES, 1);
    const struct client *client =
        simulator_add(simulator, (struct client){.route = route_of(simulator, 100 * US, 16),
                                                 .wanders = wanders,
                                                 .least_work_ns = 100 * US,
                                                 .most_work_ns = 100 * US});
    simulator_run(simulator, 10 * MS);
    simulator_run(simulator, 5 * MS);
    return client->waited_ns / client->ops;
}

static void the_next_weight_on_a_route_is_read_while_the_client_works(void **state)
{
    (void)state;
    assert_in_range(mean_wait_ns(false), 1, 50 * US);
    assert_in_range(mean_wait_ns(true), 95 * US, 130 * US);
}

/* Clients with much work of their own, and passes that are quick. */
static double ops_per_pass(int clients, int64_t pass_ns, int64_t work_ns, int64_t rows)
{
    struct simulator *simulator = simulation_start(8, 1);
    add_many(simulator, clients,
             (struct client){.route = route_of(simulator, pass_ns, 16),
                             .rows = rows,
                             .least_work_ns = work_ns / 2,
                             .most_work_ns = work_ns * 3 / 2});
    simulator_run(simulator, 100 * (pass_ns * rows + work_ns));
    simulator_run(simulator, 50 * (pass_ns * rows + work_ns));
    return (double)simulator->ops / (double)simulator->passes;
}

static void convoys_are_as_large_as_the_load_calls_for(void **state)
{
    (void)state;
    assert_true(ops_per_pass(8, 20 * US, 1000 * US, 1) < 1.2);
    assert_true(ops_per_pass(8, 500 * US, 50 * US, 1) > 7.5);
    const double between = ops_per_pass(32, 100 * US, 500 * US, 1);
    assert_true(between > 3 && between < 20);
}

static void ops_of_many_rows_just_take_turns(void **state)
{
    (void)state;
    assert_true(ops_per_pass(3, 100 * US, 0, QUEUES_FEW_ROWS + 1) < 1.5);
}

/* ---- Gathering, with no workers ---- */

struct waiting {
    struct submission_queue queue;
    struct submission submission;
    struct admitted_op op;
};

static struct queues *empty_queues(void)
{
    static struct queues queues;
    memset(&queues, 0, sizeof queues);
    queues_init(&queues, 1);
    return &queues;
}

static void start_waiting(struct queues *queues, struct waiting *waiting, int64_t rows,
                          int64_t per_row, bool awaits_check)
{
    static struct content content = {.serial = 1};
    content.packed =
        packed_weight_layout(format_find(AMXGEMM_BF16), 4096, 4096, (struct scaling){0});
    content.packed.experts = per_row ? 128 : 0;
    *waiting = (struct waiting){
        .submission = {.batch = {&waiting->op, 1, .awaits_check = awaits_check},
                       .queue = &waiting->queue},
        .op = {{&content}, &content.packed, .rows.rows = rows, .routing.per_row = per_row},
    };
    queues_add(queues, &waiting->submission);
}

static const struct pass *gather(struct queues *queues)
{
    static struct pass pass;
    pass.number++;
    pass_gather(&pass, queues_due(queues), queues);
    return &pass;
}

static void a_list_with_an_unchecked_weight_joins_no_pass(void **state)
{
    (void)state;
    struct queues *queues = empty_queues();
    struct waiting all[3];
    for (size_t i = 0; i < COUNT(all); i++)
        start_waiting(queues, &all[i], 1, 0, i == 1);
    const struct pass *pass = gather(queues);
    assert_null(all[1].submission.pass);
    assert_ptr_equal(all[2].submission.pass, pass);
}

/* On a plain weight, these would all be one pass. */
static void one_row_on_a_stack_does_not_wait_for_a_dozen(void **state)
{
    (void)state;
    struct queues *queues = empty_queues();
    struct waiting all[3];
    for (size_t i = 0; i < COUNT(all); i++)
        start_waiting(queues, &all[i], (const int64_t[]){1, 12, 3}[i], 8, false);
    const struct pass *pass = gather(queues);
    assert_null(all[1].submission.pass);
    assert_ptr_equal(all[2].submission.pass, pass);
}

static void cancel(struct queues *queues, struct submission *submission)
{
    submission->cancelled = true;
    queues_sweep(queues, submission->queue);
}

static void a_cancelled_submission_waits_neither_for_its_turn_nor_for_earlier_ones(void **state)
{
    (void)state;
    struct queues *queues = empty_queues();
    struct waiting waiting;
    start_waiting(queues, &waiting, 1, 0, false);
    struct submission later = {.batch = waiting.submission.batch, .queue = &waiting.queue};
    queues_add(queues, &later);

    cancel(queues, &later);
    assert_ptr_equal(TAILQ_FIRST(&queues->finished), &later);
    cancel(queues, &waiting.submission);
    assert_ptr_equal(TAILQ_NEXT(&later, link), &waiting.submission);
    assert_null(queues_due(queues));
}

/* ---- Endings ---- */

static void a_cancelled_pass_ends_at_once_though_it_is_not_due(void **state)
{
    (void)state;
    struct simulator *simulator = simulation_start(2, 1);
    struct client *meek = simulator_add(
        simulator,
        (struct client){.priority = -100, .route = route_of(simulator, 5 * MS, 1), .rows = 512});
    simulator_add(simulator, (struct client){
                                 .priority = 100, .route = route_of(simulator, MS, 1), .depth = 2});
    simulator_run(simulator, 100 * MS);
    assert_true(meek->calls->submission.pass && meek->ops == 0);
    simulator_cancel(simulator, meek->calls);
    simulator_run(simulator, 2 * MS);
    assert_int_equal(meek->ops, 1);
}

/* The least workspace holds the packed A of only one of them. */
static void jobs_that_cannot_share_the_workspace_all_finish(void **state)
{
    (void)state;
    struct machine_spec spec = machine_server(8, 1);
    spec.workspace_bytes = WORKSPACE_LEAST_BYTES;
    struct simulator *simulator = simulation_start_on(spec, 1);
    for (int user = 0; user < 3; user++)
        simulator_add(simulator, (struct client){user, .route = route_of(simulator, 200 * US, 1),
                                                 .rows = 2048});
    simulator_add(simulator, (struct client){3, .route = route_of(simulator, MS, 1), .rows = 128});
    simulator_run(simulator, 1000 * MS);
    for (int i = 0; i < simulator->client_count; i++)
        assert_in_range(served_ns(&simulator->clients[i]), 150 * MS, 350 * MS);
    for (int i = 0; i < simulator->client_count; i++)
        assert_true(simulator->clients[i].ops >= 3);
}

static void a_user_cannot_open_passes_without_limit_nor_keep_out_another(void **state)
{
    (void)state;
    struct simulator *simulator = simulation_start(2, 1);
    for (int i = 0; i < 40; i++) {
        simulator_add(simulator,
                      (struct client){.route = route_of(simulator, 20 * MS, 1), .rows = 64});
        simulator_run(simulator, 5 * MS);
        assert_in_range(simulator->team.schedule.open_count, 1, 20);
    }
    assert_true(simulator->team.schedule.open_count > 10);
    const struct client *other =
        simulator_add(simulator, (struct client){1, .route = route_of(simulator, MS, 1)});
    simulator_run(simulator, 100 * MS);
    assert_in_range(other->ops, 35, 60);
    simulator_run(simulator, 10000 * MS);
    for (int i = 0; i < simulator->client_count; i++)
        assert_true(simulator->clients[i].ops > 0);
}

static struct client random_client(struct simulator *simulator, const struct route *const routes[3])
{
    const int64_t route = simulator_random(simulator, 0, 3);
    return (struct client){
        .user = (int)simulator_random(simulator, SIMULATOR_NO_USER, 3),
        .priority = (int)simulator_random(simulator, -3, 3),
        .route = route < 3 ? routes[route] : NULL,
        .rows = INT64_C(1) << simulator_random(simulator, 0, 8),
        .depth = (int)simulator_random(simulator, 1, 4),
        .function_ns = simulator_random(simulator, 1, 500 * US),
        .most_work_ns = simulator_random(simulator, 0, 500 * US),
    };
}

static void any_mix_of_work_and_cancellations_is_finished_and_leaves_nothing(void **state)
{
    (void)state;
    for (uint32_t seed = 0; seed < 60; seed++) {
        struct machine_spec spec = machine_server(1 << seed % 5, 1);
        spec.shares_cores = seed % 5 < 2 && seed % 2;
        spec.workspace_bytes = WORKSPACE_LEAST_BYTES;
        struct simulator *simulator = simulation_start_on(spec, seed);
        const struct route *routes[] = {route_of(simulator, 100 * US, 1), small_route(simulator, 3),
                                        simulator_route(simulator, AMXGEMM_Q4_K,
                                                        &(struct layer){16384, {512, 128, 128}}, 1,
                                                        2)};
        for (uint32_t i = 0; i < 2 + seed % 20; i++)
            simulator_add(simulator, random_client(simulator, routes));
        for (int i = 0; i < 40; i++) {
            simulator_run(simulator, MS / 2);
            struct client *client =
                &simulator->clients[simulator_random(simulator, 0, simulator->client_count - 1)];
            struct call *call = &client->calls[simulator_random(simulator, 0, client->depth - 1)];
            if (call->is_pending)
                simulator_cancel(simulator, call);
        }
        for (int i = 0; i < simulator->client_count; i++)
            simulator->clients[i].is_stalled = true;
        const struct schedule *schedule = &simulator->team.schedule;
        for (int ms = 0; ms == 0 || schedule->queues.submission_count > 0; ms += 2) {
            assert_true(ms < 5000);
            simulator_run(simulator, 2 * MS);
        }
        assert_true(schedule->open_count == 0 && TAILQ_EMPTY(&schedule->wanting));
        assert_true(TAILQ_EMPTY(&schedule->queues.policy.convoys.waiting));
        assert_int_equal(schedule->queues.policy.flows.ready_count, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_ops_run_side_by_side),
        cmocka_unit_test(workers_that_are_not_needed_sleep_until_they_are),
        cmocka_unit_test(a_small_op_takes_only_a_few_workers_from_a_large_one),
        cmocka_unit_test(the_next_weight_on_a_route_is_read_while_the_client_works),
        cmocka_unit_test(convoys_are_as_large_as_the_load_calls_for),
        cmocka_unit_test(ops_of_many_rows_just_take_turns),
        cmocka_unit_test(a_list_with_an_unchecked_weight_joins_no_pass),
        cmocka_unit_test(one_row_on_a_stack_does_not_wait_for_a_dozen),
        cmocka_unit_test(a_cancelled_submission_waits_neither_for_its_turn_nor_for_earlier_ones),
        cmocka_unit_test(a_cancelled_pass_ends_at_once_though_it_is_not_due),
        cmocka_unit_test(jobs_that_cannot_share_the_workspace_all_finish),
        cmocka_unit_test(a_user_cannot_open_passes_without_limit_nor_keep_out_another),
        cmocka_unit_test(any_mix_of_work_and_cancellations_is_finished_and_leaves_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
