/* One user's clients: convoys form, waits are bounded and shares are fair, on the simulator. */
#include "tests/unit/simulation.h"

#define PASS_NS (1 * MS)

enum {
    THREADS = 2,
    SEEDS = 4
};

static struct client decoder(const struct route *route)
{
    return (struct client){.route = route, .least_work_ns = 20 * US, .most_work_ns = 100 * US};
}

static struct simulator *crowd_of(uint64_t seed, int clients, int64_t weights, int64_t op_ns)
{
    struct simulator *simulator = simulation_start(THREADS, seed);
    add_many(simulator, clients, decoder(route_of(simulator, op_ns, weights)));
    return simulator;
}

static struct client *add_busy(struct simulator *simulator, int64_t op_ns)
{
    return simulator_add(simulator, (struct client){.route = route_of(simulator, op_ns, 1)});
}

/* Its wait is then for the pass, and for being woken. */
static void a_lone_client_never_waits(void **state)
{
    (void)state;
    for (int64_t weights = 1; weights <= 25; weights += 3) {
        struct simulator *simulator = crowd_of(1, 1, weights, PASS_NS);
        simulator_run(simulator, 200 * PASS_NS);
        assert_true(simulator->ops > 100);
        assert_in_range(simulator->clients->waited_ns - served_ns(simulator->clients), 0,
                        simulator->ops * PASS_NS / 6);
    }
}

static void clients_out_of_step_form_one_convoy_within_a_few_laps(void **state)
{
    (void)state;
    const int64_t models[][2] = {{1, PASS_NS}, {24, PASS_NS}, {128, 400 * US}, {512, 300 * US}};
    const int sizes[] = {2, 5, 8};
    for (uint32_t seed = 0; seed < SEEDS * COUNT(models) * COUNT(sizes); seed++) {
        int64_t weights = models[seed % COUNT(models)][0];
        int64_t op_ns = models[seed % COUNT(models)][1];
        int clients = sizes[seed % COUNT(sizes)];
        struct simulator *simulator = crowd_of(seed, clients, weights, op_ns);
        simulator_run(simulator, (8 * weights + 20 * clients) * op_ns);
        assert_in_step(simulator, clients, op_ns);
    }
}

static void nobody_is_held_past_the_bound_while_a_convoy_forms(void **state)
{
    (void)state;
    for (uint32_t seed = 0; seed < 10; seed++) {
        int clients = 2 + (int)seed;
        struct simulator *simulator = crowd_of(seed, clients, 128, PASS_NS);
        simulator_run(simulator, 600 * PASS_NS);
        for (int i = 0; i < clients; i++) /* the hold, and two rounds of fair turns at most */
            assert_in_range(simulator->clients[i].longest_wait_ns, 1,
                            (CONVOY_PATIENCE + 2 * clients) * PASS_NS * 5 / 4);
    }
}

static void two_models_get_a_convoy_each(void **state)
{
    (void)state;
    struct simulator *simulator = crowd_of(1, 4, 24, PASS_NS);
    add_many(simulator, 4, decoder(route_of(simulator, PASS_NS, 24)));
    simulator_run(simulator, 500 * PASS_NS);
    assert_in_step(simulator, 4, PASS_NS);
    assert_in_range(simulator->passes, 45, 51); /* each fills the other's pauses */
}

static void a_stalled_client_is_waited_for_once_and_rejoins_later(void **state)
{
    (void)state;
    const int64_t op_times[] = {PASS_NS, 10 * MS};
    for (size_t i = 0; i < COUNT(op_times); i++) {
        int64_t op_ns = op_times[i];
        struct simulator *simulator = crowd_of(1, 8, 24, op_ns);
        simulator_run(simulator, 300 * op_ns);
        simulator_run(simulator, 10 * op_ns);
        const int64_t usual_ns = simulator->clients->longest_wait_ns;
        struct client *stalled = &simulator->clients[3];
        stall(simulator, stalled);

        simulator_run(simulator, 10 * op_ns);
        int64_t bound_ns = smaller(usual_ns, FLOW_MAX_WAIT_NS);
        assert_in_range(simulator->clients->longest_wait_ns - usual_ns, bound_ns / 2,
                        bound_ns + stalled->most_work_ns);
        assert_in_step(simulator, 7, op_ns);
        assert_in_range(simulator->clients->longest_wait_ns, 0, usual_ns + stalled->most_work_ns);

        simulator_resume(simulator, stalled);
        simulator_run(simulator, 100 * op_ns);
        assert_in_step(simulator, 8, op_ns);
    }
}

static void a_dead_client_is_not_waited_for_and_leaves_no_trace(void **state)
{
    (void)state;
    for (uint32_t seed = 0; seed < 10; seed++) {
        struct simulator *simulator = crowd_of(seed, 8, 24, PASS_NS);
        simulator_run(simulator, (20 + 10 * seed) * PASS_NS);
        struct client *dead = &simulator->clients[7];
        stall(simulator, dead);
        simulator_reconnect(simulator, dead);
        const struct convoys *convoys = &simulator_policy(simulator)->convoys;
        const struct flow *flow = &dead->queue.flow;
        assert_true(convoys->chase.chaser != flow && convoys->chase.target != flow);
        for (int i = 0; i < CONVOY_STOPS; i++)
            assert_ptr_not_equal(convoys->stops[i].flow, flow);
        for (int i = 0; i < simulator->client_count; i++)
            assert_ptr_not_equal(simulator->clients[i].queue.flow.predecessor, flow);
        simulator_run(simulator, 300 * PASS_NS);
        assert_in_step(simulator, 7, PASS_NS);
    }
}

/* The pool is then left idle for little but the prompt client's own work. */
static void a_client_that_is_always_late_is_seldom_waited_for(void **state)
{
    (void)state;
    struct simulator *simulator = crowd_of(1, 2, 1, PASS_NS);
    simulator->clients[1].least_work_ns = simulator->clients[1].most_work_ns = 3 * PASS_NS;
    simulator_run(simulator, 2000 * PASS_NS);
    assert_in_range(simulator->passes, 1650, 2000);
}

static void clients_with_no_route_lose_little_to_waiting(void **state)
{
    (void)state;
    struct simulator *simulator = crowd_of(1, 8, 24, PASS_NS);
    for (int i = 0; i < simulator->client_count; i++)
        simulator->clients[i].wanders = true;
    simulator_run(simulator, 3000 * PASS_NS);
    assert_in_range(simulator->passes, 2850, 3001);
    for (int i = 0; i < simulator->client_count; i++)
        assert_in_range(simulator->clients[i].ops * 8 * 100 / simulator->ops, 85, 115);
}

static void a_stranger_keeps_its_share_while_others_catch_up(void **state)
{
    (void)state;
    struct simulator *simulator = simulation_start(THREADS, 1);
    struct client client = decoder(route_of(simulator, PASS_NS, 4000));
    const struct client *leader = simulator_add(simulator, client);
    simulator_run(simulator, 1000 * PASS_NS);

    const struct client *chaser = simulator_add(simulator, client);
    const struct client *stranger = add_busy(simulator, PASS_NS);
    simulator_run(simulator, 600 * PASS_NS);
    assert_true(chaser->ops > 2 * leader->ops);
    assert_in_range(stranger->ops, 180, 300);
}

static void time_is_shared_by_priority_whatever_the_size_of_ops(void **state)
{
    (void)state;
    const struct {
        int priorities[2];
        int64_t op_ns, work_ns;
        int64_t percent; /* the first's time over the second's */
    } cases[] = {
        {{0, 0}, 7 * PASS_NS, 0, 110}, /* a long op has a slice, and then ends its tasks */
        {{1, 0}, PASS_NS, 50 * US, 200},  {{4, 0}, PASS_NS, 50 * US, 500},
        {{0, -3}, PASS_NS, 50 * US, 400}, {{2, 5}, PASS_NS / 3, 0, 50},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct simulator *simulator = simulation_start(THREADS, 1);
        for (int j = 0; j < 2; j++) {
            struct client *client = add_busy(simulator, j ? PASS_NS : cases[i].op_ns);
            client->priority = cases[i].priorities[j];
            client->least_work_ns = client->most_work_ns = cases[i].work_ns;
        }
        simulator_run(simulator, 3000 * PASS_NS);
        int64_t percent = 100 * served_ns(simulator->clients) / served_ns(simulator->clients + 1);
        assert_in_range(percent, cases[i].percent * 93 / 100, cases[i].percent * 107 / 100);
    }
}

static void absence_earns_no_credit(void **state)
{
    (void)state;
    struct simulator *simulator = simulation_start(THREADS, 1);
    const struct client *early = add_busy(simulator, PASS_NS);
    simulator_run(simulator, 1000 * PASS_NS);
    add_busy(simulator, PASS_NS);
    simulator_run(simulator, 20 * PASS_NS);
    assert_in_range(early->ops, 9, 11);
}

static void nor_does_connecting_anew_for_each_op(void **state)
{
    (void)state;
    struct simulator *simulator = simulation_start(THREADS, 1);
    const struct client *steady = add_busy(simulator, PASS_NS);
    add_busy(simulator, PASS_NS);
    add_busy(simulator, PASS_NS);
    int64_t steady_ops = 0;
    for (int64_t ns = 0; ns < 300 * PASS_NS; ns += 20 * US) {
        simulator_run(simulator, 20 * US);
        steady_ops += steady->ops;
        for (struct client *client = simulator->clients + 1; client <= steady + 2; client++) {
            if (client->calls->sent_ns == NEVER) {
                simulator_reconnect(simulator, client);
                simulator_resume(simulator, client);
            }
            client->is_stalled = true;
        }
    }
    assert_in_range(steady_ops, 80, 120);
}

static struct client *add_long(struct simulator *simulator, int64_t op_ns)
{
    const int64_t rows = 512;
    const int64_t free_rows = 13; /* that take as long as reading the weight does */
    return simulator_add(
        simulator,
        (struct client){.route = route_of(simulator, op_ns * free_rows / rows, 1), .rows = rows});
}

static void nor_does_arriving_late_in_a_long_op(void **state)
{
    (void)state;
    struct simulator *simulator = simulation_start(THREADS, 1);
    const struct client *large = add_long(simulator, 2000 * MS);
    simulator_run(simulator, 1000 * MS);
    add_busy(simulator, PASS_NS);
    simulator_run(simulator, 100 * MS);
    simulator_run(simulator, 200 * MS);
    assert_in_range(served_ns(large), 90 * MS, 130 * MS);
}

static void a_long_op_gives_way_to_a_short_one_and_keeps_half_the_time(void **state)
{
    (void)state;
    const int threads[] = {1, THREADS, 16};
    for (size_t i = 0; i < 2 * COUNT(threads); i++) {
        struct simulator *simulator = simulation_start(threads[i / 2], 1);
        const struct client *large = add_long(simulator, i % 2 ? 300 * MS : 30 * MS);
        struct client *small = simulator_add(simulator, decoder(route_of(simulator, PASS_NS, 1)));
        simulator_run(simulator, 100 * MS);
        simulator_run(simulator, 1000 * MS);
        assert_in_range(small->longest_wait_ns, 1, 5 * PASS_NS);
        assert_in_range(served_ns(large), 470 * MS, 680 * MS);

        stall(simulator, small);
        simulator_run(simulator, 700 * MS);
        assert_int_equal(
            policy_task_ns(simulator_policy(simulator), &large->queue.flow, simulator->now_ns), 0);
    }
}

static void ops_of_a_size_do_not_interrupt_each_other(void **state)
{
    (void)state;
    struct simulator *simulator = simulation_start(THREADS, 1);
    add_busy(simulator, 10 * MS);
    add_busy(simulator, 15 * MS);
    simulator_run(simulator, 100 * MS);
    const int64_t pauses = simulator->team.schedule.meter.pauses;
    simulator_run(simulator, 1000 * MS);
    assert_true(simulator->passes > 70);
    assert_int_equal(simulator->team.schedule.meter.pauses, pauses);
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
        cmocka_unit_test(nor_does_arriving_late_in_a_long_op),
        cmocka_unit_test(a_long_op_gives_way_to_a_short_one_and_keeps_half_the_time),
        cmocka_unit_test(ops_of_a_size_do_not_interrupt_each_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
