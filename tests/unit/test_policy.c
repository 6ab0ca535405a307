/* Convoys form, waits are bounded and shares are fair, all on a simulated clock. */
#include "daemon/platform/arithmetic.h"
#include "tests/support/check.h"
#include "tests/unit/simulation.h"

#define PASS_NS (1 * MS)

enum {
    SEEDS = 10
};

static struct client decoder(uint64_t first_weight, int64_t weights, int64_t op_ns)
{
    return (struct client){.first_weight = first_weight,
                           .weights = weights,
                           .op_ns = op_ns,
                           .least_pause_ns = 20 * US,
                           .most_pause_ns = 100 * US};
}

static struct simulation *crowd_of(uint32_t seed, int clients, struct client client)
{
    struct simulation *simulation = simulation_start(seed);
    for (int i = 0; i < clients; i++) {
        client.position = random_between(&simulation->random, 0, client.weights - 1);
        simulation_add(simulation, client);
    }
    return simulation;
}

static void assert_in_step(struct simulation *simulation, int clients, int64_t op_ns)
{
    simulation_run(simulation, 50 * op_ns);
    assert_true(simulation->passes > 20);
    assert_int_equal(simulation->ops, clients * simulation->passes);
}

static void stall(struct simulation *simulation, struct client *client)
{
    while (client->calls->is_pending)
        simulation_run(simulation, 1);
    client->calls->start_ns = NEVER;
}

static void a_lone_client_never_waits(void **state)
{
    (void)state;
    for (int64_t weights = 1; weights <= 25; weights += 3) {
        struct simulation *simulation = crowd_of(1, 1, decoder(1, weights, PASS_NS));
        simulation_run(simulation, 200 * PASS_NS);
        assert_true(simulation->ops > 100);
        assert_int_equal(simulation->lingered_ns, 0);
    }
}

/* Closing every gap takes about a lap of passes, and the others keep moving meanwhile. */
static void clients_out_of_step_form_one_convoy_within_a_few_laps(void **state)
{
    (void)state;
    const int64_t models[][2] = {{1, PASS_NS}, {24, PASS_NS}, {128, 200 * US}, {512, 120 * US}};
    const int sizes[] = {2, 8, 64};
    for (uint32_t seed = 0; seed < SEEDS * COUNT(models) * COUNT(sizes); seed++) {
        int64_t weights = models[seed % COUNT(models)][0];
        int64_t op_ns = models[seed % COUNT(models)][1];
        int clients = sizes[seed % COUNT(sizes)];
        struct simulation *simulation = crowd_of(seed, clients, decoder(1, weights, op_ns));
        simulation_run(simulation, (8 * weights + 10 * clients) * op_ns);
        assert_in_step(simulation, clients, op_ns);
    }
}

static void nobody_is_held_past_the_bound_while_a_convoy_forms(void **state)
{
    (void)state;
    for (uint32_t seed = 0; seed < SEEDS; seed++) {
        int clients = 2 + (int)seed;
        struct simulation *simulation = crowd_of(seed, clients, decoder(1, 128, PASS_NS));
        simulation_run(simulation, 1000 * PASS_NS);
        for (int i = 0; i < clients; i++) /* the hold, and two rounds of fair turns at most */
            assert_in_range(simulation->clients[i].longest_wait_ns, 1,
                            (CONVOY_PATIENCE + 2 * clients) * PASS_NS);
    }
}

static void two_models_get_a_convoy_each(void **state)
{
    (void)state;
    struct simulation *simulation = crowd_of(1, 8, decoder(1, 24, PASS_NS));
    for (int i = 0; i < 4; i++)
        simulation->clients[i].first_weight = 100;
    simulation_run(simulation, 500 * PASS_NS);
    assert_in_step(simulation, 4, PASS_NS);
    assert_int_equal(simulation->lingered_ns, 0); /* each fills the other's pauses */
}

static void a_stalled_client_is_waited_for_once_and_rejoins_later(void **state)
{
    (void)state;
    const int64_t op_times[] = {PASS_NS, 30 * MS};
    for (size_t i = 0; i < COUNT(op_times); i++) {
        int64_t op_ns = op_times[i];
        struct simulation *simulation = crowd_of(1, 8, decoder(1, 24, op_ns));
        simulation_run(simulation, 300 * op_ns);
        struct client *stalled = &simulation->clients[3];
        stall(simulation, stalled);

        simulation_run(simulation, 10 * op_ns);
        int64_t bound_ns = smaller(op_ns, POLICY_MAX_LINGER_NS) + stalled->most_pause_ns;
        assert_in_range(simulation->clients[0].longest_wait_ns, bound_ns / 2, bound_ns);
        assert_in_step(simulation, 7, op_ns);
        assert_in_range(simulation->clients[0].longest_wait_ns, 0, stalled->most_pause_ns);

        stalled->calls->start_ns = simulation->now_ns;
        simulation_run(simulation, 100 * op_ns);
        assert_in_step(simulation, 8, op_ns);
    }
}

static void a_dead_client_is_not_waited_for_and_leaves_no_trace(void **state)
{
    (void)state;
    for (uint32_t seed = 0; seed < SEEDS; seed++) {
        struct simulation *simulation = crowd_of(seed, 8, decoder(1, 24, PASS_NS));
        simulation_run(simulation, (20 + 10 * seed) * PASS_NS);
        struct client *dead = &simulation->clients[--simulation->count];
        simulation_disconnect(simulation, dead);
        for (int i = 0; i < POLICY_WEIGHT_SLOTS; i++)
            assert_ptr_not_equal(simulation->schedule.policy.weights[i].flow, &dead->queue.flow);
        for (int i = 0; i < simulation->count; i++)
            assert_ptr_not_equal(simulation->clients[i].queue.flow.predecessor, &dead->queue.flow);
        simulation_run(simulation, 300 * PASS_NS);
        assert_in_step(simulation, 7, PASS_NS);
    }
}

static void a_client_that_is_always_late_is_seldom_waited_for(void **state)
{
    (void)state;
    struct simulation *simulation = crowd_of(1, 2, decoder(1, 1, PASS_NS));
    simulation->clients[1].least_pause_ns = simulation->clients[1].most_pause_ns = 3 * PASS_NS;
    simulation_run(simulation, 5000 * PASS_NS);
    assert_in_range(simulation->lingered_ns, 1, 125 * PASS_NS); /* else over 1,000 */
}

static void clients_with_no_route_lose_little_to_waiting(void **state)
{
    (void)state;
    struct client wanderer = decoder(1, 24, PASS_NS);
    wanderer.wanders = true;
    struct simulation *simulation = crowd_of(1, 8, wanderer);
    simulation_run(simulation, 3000 * PASS_NS);
    assert_in_range(simulation->passes, 2900, 3001);
    for (int i = 0; i < simulation->count; i++)
        assert_in_range(simulation->clients[i].ops * 8 * 100 / simulation->ops, 85, 115);
}

static void a_stranger_keeps_its_share_while_others_catch_up(void **state)
{
    (void)state;
    struct simulation *simulation = crowd_of(1, 2, decoder(1, 4000, PASS_NS));
    simulation->clients[0].position = 0;
    simulation->clients[1].position = 2;
    simulation->clients[1].calls->start_ns = NEVER;
    simulation_run(simulation, 1000 * PASS_NS);

    simulation->clients[1].calls->start_ns = simulation->now_ns;
    struct client *stranger = simulation_add(simulation, (struct client){.op_ns = PASS_NS});
    simulation_run(simulation, 600 * PASS_NS);
    assert_true(simulation->clients[1].ops > 3 * simulation->clients[0].ops);
    assert_in_range(stranger->ops, 180, 220);
}

static void time_is_shared_by_priority_whatever_the_size_of_ops(void **state)
{
    (void)state;
    const struct {
        int priorities[2];
        int64_t op_ns, pause_ns;
        int64_t percent; /* the first's time over the second's */
    } cases[] = {
        {{0, 0}, 7 * PASS_NS, 0, 100},   {{1, 0}, PASS_NS, 50 * US, 200},
        {{4, 0}, PASS_NS, 50 * US, 500}, {{0, -3}, PASS_NS, 50 * US, 400},
        {{2, 5}, PASS_NS / 3, 0, 50},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct simulation *simulation = simulation_start(1);
        struct client client = {.least_pause_ns = cases[i].pause_ns,
                                .most_pause_ns = cases[i].pause_ns};
        for (int j = 0; j < 2; j++) {
            client.priority = cases[i].priorities[j];
            client.op_ns = j ? PASS_NS : cases[i].op_ns;
            simulation_add(simulation, client);
        }
        simulation_run(simulation, 3000 * PASS_NS);
        int64_t percent = 100 * simulation->clients[0].served_ns / simulation->clients[1].served_ns;
        assert_in_range(percent, cases[i].percent * 97 / 100, cases[i].percent * 103 / 100);
    }
}

static void absence_earns_no_credit(void **state)
{
    (void)state;
    struct simulation *simulation = simulation_start(1);
    const struct client *early = simulation_add(simulation, (struct client){.op_ns = PASS_NS});
    simulation_run(simulation, 1000 * PASS_NS);
    simulation_add(simulation, (struct client){.op_ns = PASS_NS});
    simulation_run(simulation, 20 * PASS_NS);
    assert_in_range(early->ops, 9, 11);
}

static void nor_does_connecting_anew_for_each_op(void **state)
{
    (void)state;
    struct simulation *simulation = simulation_start(1);
    const struct client *steady = simulation_add(simulation, (struct client){.op_ns = PASS_NS});
    simulation_add(simulation, (struct client){.op_ns = PASS_NS});
    simulation_add(simulation, (struct client){.op_ns = PASS_NS});
    int64_t steady_ops = 0;
    for (int turn = 0; turn < 300; turn++) {
        simulation_run(simulation, 1);
        steady_ops += steady->ops;
        for (struct client *client = simulation->clients + 1; client <= steady + 2; client++)
            if (!client->calls->is_pending)
                simulation_disconnect(simulation, client);
    }
    assert_in_range(steady_ops, 80, 120);
}

static void nor_does_arriving_late_in_a_long_run(void **state)
{
    (void)state;
    struct simulation *simulation = simulation_start(1);
    const struct client *large =
        simulation_add(simulation, (struct client){.op_ns = 2000 * MS, .block_ns = MS});
    simulation_add(simulation, (struct client){.op_ns = PASS_NS})->calls->start_ns += 1000 * MS;
    simulation_run(simulation, 1);
    simulation_run(simulation, 100 * MS);
    assert_in_range(large->served_ns, 45 * MS, 60 * MS);
}

static void check_pausing(int64_t op_ns, int64_t block_ns)
{
    struct simulation *simulation = simulation_start(1);
    const struct client *large =
        simulation_add(simulation, (struct client){.op_ns = op_ns, .block_ns = block_ns});
    struct client *small = simulation_add(simulation, decoder(1, 1, PASS_NS));
    simulation_run(simulation, 3 * block_ns);
    simulation_run(simulation, 2000 * MS);
    assert_in_range(small->longest_wait_ns, 1, 3 * PASS_NS);
    assert_in_range(large->served_ns, 950 * MS, 1300 * MS);

    stall(simulation, small);
    simulation_run(simulation, 900 * MS);
    assert_int_equal(pause_task_ns(&large->queue.flow), 0);
}

static void a_long_op_pauses_for_a_short_one_and_keeps_half_the_time(void **state)
{
    (void)state;
    check_pausing(300 * MS, 20 * MS);
    check_pausing(50 * MS, 50 * MS); /* as it was planned, it has nowhere to pause */
}

static void ops_of_a_size_do_not_interrupt_each_other(void **state)
{
    (void)state;
    struct simulation *simulation = simulation_start(1);
    simulation_add(simulation, (struct client){.op_ns = 10 * MS, .block_ns = MS});
    simulation_add(simulation, (struct client){.op_ns = 15 * MS, .block_ns = MS});
    simulation_run(simulation, 100 * MS);
    for (int turn = 0; turn < 100; turn++) {
        simulation_run(simulation, 1);
        assert_int_equal(simulation->passes, 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lone_client_never_waits),
        cmocka_unit_test(clients_out_of_step_form_one_convoy_within_a_few_laps),
        cmocka_unit_test(nobody_is_held_past_the_bound_while_a_convoy_forms),
        cmocka_unit_test(two_models_get_a_convoy_each),
        cmocka_unit_test(a_stalled_client_is_waited_for_once_and_rejoins_later),
        cmocka_unit_test(a_dead_client_is_not_waited_for_and_leaves_no_trace),
        cmocka_unit_test(a_client_that_is_always_late_is_seldom_waited_for),
        cmocka_unit_test(clients_with_no_route_lose_little_to_waiting),
        cmocka_unit_test(a_stranger_keeps_its_share_while_others_catch_up),
        cmocka_unit_test(time_is_shared_by_priority_whatever_the_size_of_ops),
        cmocka_unit_test(absence_earns_no_credit),
        cmocka_unit_test(nor_does_connecting_anew_for_each_op),
        cmocka_unit_test(nor_does_arriving_late_in_a_long_run),
        cmocka_unit_test(a_long_op_pauses_for_a_short_one_and_keeps_half_the_time),
        cmocka_unit_test(ops_of_a_size_do_not_interrupt_each_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
