/* The pool is shared between users first, whatever each one does, on a simulated clock. */
#include "tests/support/check.h"
#include "tests/unit/simulation.h"

#define OP_NS (100 * US)

enum {
    MANY = 64,
    MODEL_WEIGHTS = 24,
    MODEST = 0, /* the user whose rate is measured */
    GREEDY = 1
};

/* Rows that are free, of which there are few with AVX2 and many with AMX. */
static const int64_t machines[] = {2, 6, 32};

static struct simulation *machine_with(int64_t free_rows)
{
    struct simulation *simulation = simulation_start(1);
    simulation->free_rows = free_rows;
    simulation->max_tasks = 16; /* 1,024 columns on two threads */
    simulation->reply_ns = US / 2;
    return simulation;
}

static struct client worker(int user, uint64_t first_weight, int64_t op_ns)
{
    return (struct client){.user = user,
                           .first_weight = first_weight,
                           .weights = 1,
                           .op_ns = op_ns,
                           .block_ns = op_ns / 2,
                           .least_pause_ns = 5 * US,
                           .most_pause_ns = 15 * US};
}

static void add_many(struct simulation *simulation, int count, struct client client)
{
    for (int i = 0; i < count; i++) {
        client.position = random_between(&simulation->random, 0, larger(client.weights - 1, 0));
        simulation_add(simulation, client);
    }
}

/* In calls a second, once the first passes, which began before anyone had to wait, are over. */
static int64_t rate_beside(int64_t free_rows, struct client modest, int count, struct client greedy)
{
    struct simulation *simulation = machine_with(free_rows);
    const struct client *client = simulation_add(simulation, modest);
    add_many(simulation, count, greedy);
    simulation_run(simulation, 2400 * OP_NS);
    int64_t began_ns = simulation->now_ns;
    simulation_run(simulation, 1000 * OP_NS);
    return client->ops * 1000 * MS / (simulation->now_ns - began_ns);
}

/* The modest user is back at once, or after about as long as its op takes, or is mostly away. */
static void assert_keeps_its_rate(struct client modest, struct client greedy)
{
    const int64_t pauses_ns[] = {OP_NS / 10, OP_NS, 5 * OP_NS};
    for (size_t i = 0; i < COUNT(machines) * COUNT(pauses_ns); i++) {
        int64_t free_rows = machines[i % COUNT(machines)];
        modest.least_pause_ns = pauses_ns[i / COUNT(machines)] / 2;
        modest.most_pause_ns = 3 * modest.least_pause_ns;
        greedy.priority = 0;
        int64_t plain = rate_beside(free_rows, modest, 1, greedy);
        greedy.priority = POLICY_MAX_PRIORITY;
        assert_in_range(100 * rate_beside(free_rows, modest, MANY, greedy) / plain, 80, 200);
    }
}

static void a_user_keeps_its_rate_beside_many_small_ops(void **state)
{
    (void)state;
    struct client greedy = worker(GREEDY, 100, OP_NS);
    assert_keeps_its_rate(worker(MODEST, 1, OP_NS), greedy);
    greedy.weights = 0;
    assert_keeps_its_rate(worker(MODEST, 1, OP_NS), greedy);
}

static void and_beside_huge_ops(void **state)
{
    (void)state;
    struct client greedy = worker(GREEDY, 100, OP_NS);
    greedy.rows = 512;
    assert_keeps_its_rate(worker(MODEST, 1, OP_NS), greedy);
}

static void and_beside_deep_queues(void **state)
{
    (void)state;
    struct client greedy = worker(GREEDY, 100, OP_NS);
    greedy.depth = SIMULATION_MAX_DEPTH;
    assert_keeps_its_rate(worker(MODEST, 1, OP_NS), greedy);
}

static void and_beside_ops_on_its_own_weight(void **state)
{
    (void)state;
    struct client greedy = worker(GREEDY, 1, OP_NS);
    assert_keeps_its_rate(worker(MODEST, 1, OP_NS), greedy);
    greedy.depth = SIMULATION_MAX_DEPTH;
    assert_keeps_its_rate(worker(MODEST, 1, OP_NS), greedy);
    greedy.depth = 1;
    greedy.rows = PASS_FEW_ROWS;
    assert_keeps_its_rate(worker(MODEST, 1, OP_NS), greedy);
}

static void and_beside_work_that_cannot_pause(void **state)
{
    (void)state;
    assert_keeps_its_rate(worker(MODEST, 1, OP_NS), (struct client){GREEDY, .op_ns = 30 * OP_NS});
}

static struct client decoder(int user, uint64_t first_weight)
{
    struct client client = worker(user, first_weight, OP_NS);
    client.weights = MODEL_WEIGHTS;
    return client;
}

static void and_beside_a_convoy_on_another_model(void **state)
{
    (void)state;
    assert_keeps_its_rate(decoder(MODEST, 1), decoder(GREEDY, 100));
}

/* One plain connection would join it in a convoy, and cost it nothing. Many cannot all do that. */
static void beside_a_convoy_on_its_own_model_it_keeps_its_half(void **state)
{
    (void)state;
    struct client greedy = decoder(GREEDY, 1);
    greedy.priority = POLICY_MAX_PRIORITY;
    for (size_t i = 0; i < COUNT(machines); i++) {
        int64_t alone = rate_beside(machines[i], decoder(MODEST, 1), 0, greedy);
        int64_t beside = rate_beside(machines[i], decoder(MODEST, 1), MANY, greedy);
        assert_in_range(100 * beside / alone, 50, 100);
    }
}

static void every_connection_of_a_rationed_user_is_served(void **state)
{
    (void)state;
    struct simulation *simulation = machine_with(6);
    simulation_add(simulation, worker(MODEST, 1, OP_NS));
    add_many(simulation, MANY, worker(GREEDY, 1, OP_NS));
    simulation_add(simulation, worker(GREEDY, 100, OP_NS));
    simulation_run(simulation, 1000 * MS);
    simulation_run(simulation, 500 * MS);
    for (int i = 0; i < simulation->count; i++)
        assert_true(simulation->clients[i].ops > 50);
}

static void users_of_a_size_form_one_convoy(void **state)
{
    (void)state;
    const int sizes[][2] = {{2, 1}, {16, 1}, {4, 8}, {2, 32}}; /* users, and clients of each */
    for (uint32_t seed = 0; seed < 5 * COUNT(sizes); seed++) {
        const int *size = sizes[seed % COUNT(sizes)];
        struct simulation *simulation = simulation_start(seed);
        for (int user = 0; user < size[0]; user++)
            add_many(simulation, size[1], decoder(user, 1));
        simulation_run(simulation, (8 * MODEL_WEIGHTS + 10 * simulation->count) * OP_NS);
        simulation_run(simulation, 50 * OP_NS);
        assert_true(simulation->passes > 20);
        assert_int_equal(simulation->ops, simulation->count * simulation->passes);
    }
}

static void a_follower_that_never_catches_up_holds_another_user_only_for_a_while(void **state)
{
    (void)state;
    struct simulation *simulation = simulation_start(1);
    struct client client = worker(MODEST, 1, MS);
    client.weights = 1000;
    const struct client *modest = simulation_add(simulation, client);
    client.user = GREEDY;
    struct client *follower = simulation_add(simulation, client);
    int64_t ops[2] = {0};
    for (int64_t ms = 0, began_ns = simulation->now_ns; ms < 6000;) {
        if (follower->position > modest->position - 5)
            follower->position = larger(modest->position - 30, 0);
        simulation_run(simulation, 1);
        ms = (simulation->now_ns - began_ns) / MS;
        ops[ms >= 4000] += modest->ops;
    }
    assert_in_range(ops[0], 1, 1700); /* short of its half, so it was held */
    assert_in_range(ops[1], 850, 1100);
}

static void only_the_operator_gives_a_user_more(void **state)
{
    (void)state;
    const double shares[] = {0.01, 0.25, 1, 3, 100};
    for (size_t i = 0; i < COUNT(shares); i++) {
        struct simulation *simulation = simulation_start(1);
        simulation->accounts[MODEST].share = shares[i];
        const struct client *modest =
            simulation_add(simulation, (struct client){MODEST, -100, .op_ns = MS});
        add_many(simulation, 8, (struct client){GREEDY, 100, .op_ns = 3 * MS});
        simulation_run(simulation, 1000 * MS);
        simulation_run(simulation, 10000 * MS);
        double due = shares[i] / (1 + shares[i]);
        assert_in_range(modest->served_ns, 9600 * MS * due, 10400 * MS * due);
    }
}

static void a_long_op_that_cannot_pause_is_paid_for_in_full(void **state)
{
    (void)state;
    struct simulation *simulation = simulation_start(1);
    const struct client *modest = simulation_add(simulation, worker(MODEST, 1, MS));
    add_many(simulation, 2, (struct client){GREEDY, .op_ns = 100 * MS});
    simulation_run(simulation, 4000 * MS);
    assert_in_range(modest->served_ns, 1850 * MS, 2100 * MS);
}

static void priority_divides_a_users_own_time(void **state)
{
    (void)state;
    struct simulation *simulation = simulation_start(1);
    simulation_add(simulation, (struct client){MODEST, .op_ns = MS});
    simulation_add(simulation, (struct client){GREEDY, .op_ns = MS});
    simulation_add(simulation, (struct client){GREEDY, 3, .op_ns = MS});
    simulation_run(simulation, 1000 * MS);
    assert_in_range(simulation->clients[0].ops, 490, 510);
    assert_in_range(simulation->clients[1].ops, 90, 110);
    assert_in_range(simulation->clients[2].ops, 390, 410);
}

static void the_daemons_own_work_gets_the_least(void **state)
{
    (void)state;
    const double shares[] = {0.001, 1};
    for (size_t i = 0; i < COUNT(shares); i++) {
        struct simulation *simulation = simulation_start(1);
        simulation->accounts[MODEST].share = shares[i];
        simulation_add(simulation, worker(MODEST, 1, OP_NS))->priority = -POLICY_MAX_PRIORITY;
        const struct client *checks =
            simulation_add(simulation, (struct client){SIMULATION_NO_USER, .op_ns = MS});
        simulation_run(simulation, 1000 * MS);
        assert_in_range(checks->served_ns, 5 * MS, 30 * MS);
    }
}

static void absence_earns_a_user_little(void **state)
{
    (void)state;
    struct simulation *simulation = simulation_start(1);
    const struct client *early = simulation_add(simulation, (struct client){MODEST, .op_ns = MS});
    simulation_run(simulation, 1000 * MS);
    add_many(simulation, MANY, (struct client){GREEDY, .op_ns = MS});
    simulation_run(simulation, 100 * MS);
    assert_in_range(early->longest_wait_ns, MS, 2 * POLICY_MAX_CREDIT_NS + 2 * MS);
}

static void a_user_pays_for_the_cpu_time_that_its_woken_clients_take(void **state)
{
    (void)state;
    int64_t ops[2];
    for (int crowded = 0; crowded < 2; crowded++) {
        struct simulation *simulation = machine_with(6);
        simulation->wake_ns = crowded ? 30 * US : 0;
        const struct client *modest = simulation_add(simulation, worker(MODEST, 1, OP_NS));
        add_many(simulation, MANY, worker(GREEDY, 100, OP_NS));
        simulation_run(simulation, 300 * MS);
        ops[crowded] = modest->ops;
    }
    assert_in_range(100 * ops[1] / ops[0], 90, 110);
}

static struct client random_client(struct random *random)
{
    int64_t op_ns = random_between(random, 1, 30) * OP_NS / 10;
    return (struct client){
        .user = (int)random_between(random, SIMULATION_NO_USER, 3),
        .priority = (int)random_between(random, -3, 3),
        .first_weight = 1,
        .weights = random_between(random, 0, 3),
        .rows = INT64_C(1) << random_between(random, 0, 6),
        .depth = (int)random_between(random, 1, 4),
        .op_ns = op_ns,
        .block_ns = op_ns / 4,
        .most_pause_ns = random_between(random, 0, 5 * OP_NS),
    };
}

static void cancel_one_op(struct simulation *simulation)
{
    struct client *client =
        &simulation->clients[random_between(&simulation->random, 0, simulation->count - 1)];
    client->calls[random_between(&simulation->random, 0, client->depth - 1)].submission.cancelled =
        true;
    schedule_sweep(&simulation->schedule, &client->queue, simulation->now_ns);
}

static void any_mix_of_work_and_cancellations_is_finished_and_leaves_nothing(void **state)
{
    (void)state;
    for (uint32_t seed = 0; seed < 60; seed++) {
        struct simulation *simulation = simulation_start(seed);
        simulation->free_rows = 4;
        for (uint32_t i = 0; i < 2 + seed % 20; i++)
            simulation_add(simulation, random_client(&simulation->random));
        for (int i = 0; i < 100; i++) {
            simulation_run(simulation, MS);
            cancel_one_op(simulation);
        }
        for (int i = 0; i < simulation->count; i++)
            simulation->clients[i].least_pause_ns = simulation->clients[i].most_pause_ns =
                NEVER / 2;
        for (int ms = 0; simulation->schedule.submission_count > 0 || simulation->ops > 0;
             ms += 10) {
            assert_true(ms < 2000);
            simulation_run(simulation, 10 * MS);
        }
        simulation_run(simulation, 20 * MS);
        assert_true(TAILQ_EMPTY(&simulation->schedule.policy.flows));
        assert_true(TAILQ_EMPTY(&simulation->schedule.policy.users));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_user_keeps_its_rate_beside_many_small_ops),
        cmocka_unit_test(and_beside_huge_ops),
        cmocka_unit_test(and_beside_deep_queues),
        cmocka_unit_test(and_beside_ops_on_its_own_weight),
        cmocka_unit_test(and_beside_work_that_cannot_pause),
        cmocka_unit_test(and_beside_a_convoy_on_another_model),
        cmocka_unit_test(beside_a_convoy_on_its_own_model_it_keeps_its_half),
        cmocka_unit_test(every_connection_of_a_rationed_user_is_served),
        cmocka_unit_test(users_of_a_size_form_one_convoy),
        cmocka_unit_test(a_follower_that_never_catches_up_holds_another_user_only_for_a_while),
        cmocka_unit_test(only_the_operator_gives_a_user_more),
        cmocka_unit_test(a_long_op_that_cannot_pause_is_paid_for_in_full),
        cmocka_unit_test(priority_divides_a_users_own_time),
        cmocka_unit_test(the_daemons_own_work_gets_the_least),
        cmocka_unit_test(absence_earns_a_user_little),
        cmocka_unit_test(a_user_pays_for_the_cpu_time_that_its_woken_clients_take),
        cmocka_unit_test(any_mix_of_work_and_cancellations_is_finished_and_leaves_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
