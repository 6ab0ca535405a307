/* The pool is shared between users first, whatever each one does, on the simulator. */
#include "tests/unit/simulation.h"

#define OP_NS (100 * US)

enum {
    THREADS = 2,
    MANY = 64,
    MODEL_WEIGHTS = 24,
    MODEST = 0, /* the user whose rate is measured */
    GREEDY = 1
};

/* Few rows are free with AVX2, and many with AMX. */
static const struct {
    int threads;
    enum isa isa;
} machines[] = {{THREADS, ISA_AVX2}, {THREADS, ISA_AMX}, {8, ISA_AVX512}};

static struct simulator *start_machine(size_t index)
{
    struct machine_spec spec = machine_server(machines[index].threads, 1);
    spec.isa = machines[index].isa;
    spec.cpu.features |= spec.isa == ISA_AMX ? CPU_AMX | CPU_AVX512BF16 : 0;
    return simulation_start_on(spec, 1);
}

static struct client worker(int user, const struct route *route)
{
    return (struct client){user, .route = route, .least_work_ns = 5 * US, .most_work_ns = 15 * US};
}

/* What the two users do. Their weights each take OP_NS. */
struct rivalry {
    int64_t weights;
    bool shares_weights;  /* between the users */
    bool has_own_weights; /* each of the greedy user's connections */
    struct client greedy;
};

/* In calls a second, once the first passes, which began before anyone had to wait, are over. */
static int64_t rate_beside(size_t machine, struct rivalry rivalry, int64_t work_ns, int count)
{
    struct simulator *simulator = start_machine(machine);
    struct client modest = worker(MODEST, route_of(simulator, OP_NS, rivalry.weights));
    modest.least_work_ns = work_ns / 2;
    modest.most_work_ns = work_ns * 3 / 2;
    const struct client *client = simulator_add(simulator, modest);

    struct client greedy = rivalry.greedy;
    greedy.user = GREEDY;
    greedy.priority = count > 1 ? POLICY_MAX_PRIORITY : 0;
    greedy.most_work_ns = 20 * US;
    for (int i = 0; i < count; i++) {
        if (!greedy.function_ns && (i == 0 || rivalry.has_own_weights))
            greedy.route =
                rivalry.shares_weights ? modest.route : route_of(simulator, OP_NS, rivalry.weights);
        add_many(simulator, 1, greedy);
    }
    for (int64_t ops = 0; ops < count; ops += simulator->ops - client->ops)
        simulator_run(simulator, 100 * OP_NS);
    simulator_run(simulator, 500 * OP_NS);
    simulator_run(simulator, 600 * OP_NS);
    return client->ops * 1000 * MS / simulator->elapsed_ns;
}

/* The modest user is back at once, or after about as long as its op takes, or is mostly away. */
static void assert_keeps_its_rate(struct rivalry rivalry)
{
    const int64_t works_ns[] = {OP_NS / 10, OP_NS, 5 * OP_NS};
    for (size_t i = 0; i < COUNT(machines) * COUNT(works_ns); i++) {
        const size_t machine = i % COUNT(machines);
        const int64_t work_ns = works_ns[i / COUNT(machines)];
        const int64_t plain = rate_beside(machine, rivalry, work_ns, 1);
        assert_in_range(100 * rate_beside(machine, rivalry, work_ns, MANY) / plain, 67, 200);
    }
}

static void a_user_keeps_its_rate_beside_many_small_ops(void **state)
{
    (void)state;
    assert_keeps_its_rate((struct rivalry){.weights = 1});
    assert_keeps_its_rate((struct rivalry){1, .has_own_weights = true});
}

static void and_beside_huge_ops(void **state)
{
    (void)state;
    assert_keeps_its_rate((struct rivalry){1, .greedy.rows = 512});
}

static void and_beside_deep_queues(void **state)
{
    (void)state;
    assert_keeps_its_rate((struct rivalry){1, .greedy.depth = SIMULATOR_MAX_DEPTH});
}

static void and_beside_work_that_cannot_pause(void **state)
{
    (void)state;
    assert_keeps_its_rate((struct rivalry){1, .greedy.function_ns = 30 * OP_NS});
}

static void and_beside_a_convoy_on_another_model(void **state)
{
    (void)state;
    assert_keeps_its_rate((struct rivalry){.weights = MODEL_WEIGHTS});
}

/* One plain connection would share its passes, and cost it nothing. Many cannot all do that. */
static void beside_many_on_its_own_weights_it_keeps_its_half(void **state)
{
    (void)state;
    const struct rivalry rivalries[] = {{1, .shares_weights = true},
                                        {1, true, .greedy.depth = SIMULATOR_MAX_DEPTH},
                                        {1, true, .greedy.rows = PASS_FEW_ROWS},
                                        {MODEL_WEIGHTS, .shares_weights = true}};
    for (size_t i = 0; i < COUNT(machines) * COUNT(rivalries); i++) {
        const struct rivalry rivalry = rivalries[i / COUNT(machines)];
        const int64_t alone = rate_beside(i % COUNT(machines), rivalry, OP_NS / 10, 0);
        assert_in_range(100 * rate_beside(i % COUNT(machines), rivalry, OP_NS / 10, MANY) / alone,
                        40, 100);
    }
}

static void every_connection_of_a_rationed_user_is_served(void **state)
{
    (void)state;
    struct simulator *simulator = simulation_start(THREADS, 1);
    const struct route *route = route_of(simulator, OP_NS, 1);
    simulator_add(simulator, worker(MODEST, route));
    add_many(simulator, MANY, worker(GREEDY, route));
    simulator_add(simulator, worker(GREEDY, route_of(simulator, OP_NS, 1)));
    simulator_run(simulator, 500 * MS);
    simulator_run(simulator, 500 * MS);
    for (int i = 0; i < simulator->client_count; i++)
        assert_in_range(simulator->clients[i].ops, 25, 5000);
}

static void users_of_a_size_form_one_convoy(void **state)
{
    (void)state;
    const int sizes[][2] = {{2, 1}, {16, 1}, {4, 4}, {2, 8}}; /* users, and clients of each */
    for (uint32_t seed = 0; seed < 3 * COUNT(sizes); seed++) {
        const int *size = sizes[seed % COUNT(sizes)];
        struct simulator *simulator = simulation_start(THREADS, seed);
        const struct route *route = route_of(simulator, MS, MODEL_WEIGHTS);
        for (int user = 0; user < size[0]; user++)
            add_many(simulator, size[1], worker(user, route));
        simulator_run(simulator, (8 * MODEL_WEIGHTS + 20 * simulator->client_count) * MS);
        assert_in_step(simulator, simulator->client_count, 2 * MS);
    }
}

static void a_chaser_that_never_catches_up_holds_another_user_only_for_a_while(void **state)
{
    (void)state;
    struct simulator *simulator = simulation_start(THREADS, 1);
    const struct route *route = route_of(simulator, MS, 1000);
    const struct client *modest = simulator_add(simulator, worker(MODEST, route));
    struct client *chaser = simulator_add(simulator, worker(GREEDY, route));
    int64_t ops[2] = {0};
    for (int64_t ms = 0; ms < 6000; ms++) {
        if (chaser->position > modest->position - 5)
            chaser->position = larger(modest->position - 30, 0);
        simulator_run(simulator, MS);
        ops[ms >= 4000] += modest->ops;
    }
    assert_in_range(ops[0], 1, 1900); /* short of its half, so it was held */
    assert_in_range(ops[1], 850, 1100);
}

static struct client *add_busy(struct simulator *simulator, int user, int priority, int64_t op_ns)
{
    return simulator_add(simulator,
                         (struct client){user, priority, .route = route_of(simulator, op_ns, 1)});
}

static void only_the_operator_gives_a_user_more(void **state)
{
    (void)state;
    const double shares[] = {0.01, 0.25, 1, 3, 100};
    for (size_t i = 0; i < COUNT(shares); i++) {
        struct simulator *simulator = simulation_start(THREADS, 1);
        simulator->accounts[MODEST].share = shares[i];
        const struct client *modest = add_busy(simulator, MODEST, -100, MS);
        for (int j = 0; j < 8; j++)
            add_busy(simulator, GREEDY, 100, 3 * MS);
        simulator_run(simulator, 1000 * MS);
        simulator_run(simulator, 5000 * MS);
        double due = shares[i] / (1 + shares[i]);
        assert_in_range(served_ns(modest), 4500 * MS * due, 5200 * MS * due);
    }
}

static void a_long_op_that_cannot_pause_is_paid_for_in_full(void **state)
{
    (void)state;
    struct simulator *simulator = simulation_start(1, 1);
    const struct client *modest =
        simulator_add(simulator, worker(MODEST, route_of(simulator, MS, 1)));
    add_many(simulator, 2, (struct client){GREEDY, .function_ns = 100 * MS});
    simulator_run(simulator, 4000 * MS);
    assert_in_range(served_ns(modest), 1800 * MS, 2100 * MS);
}

static void priority_divides_a_users_own_time(void **state)
{
    (void)state;
    struct simulator *simulator = simulation_start(THREADS, 1);
    add_busy(simulator, MODEST, 0, MS);
    add_busy(simulator, GREEDY, 0, MS);
    add_busy(simulator, GREEDY, 3, MS);
    simulator_run(simulator, 1000 * MS);
    assert_in_range(simulator->clients[0].ops, 460, 510);
    assert_in_range(simulator->clients[1].ops, 90, 110);
    assert_in_range(simulator->clients[2].ops, 360, 410);
}

static void the_daemons_own_work_gets_the_least(void **state)
{
    (void)state;
    const double shares[] = {0.001, 1};
    for (size_t i = 0; i < COUNT(shares); i++) {
        struct simulator *simulator = simulation_start(1, 1);
        simulator->accounts[MODEST].share = shares[i];
        simulator_add(simulator, worker(MODEST, route_of(simulator, OP_NS, 1)))->priority =
            -POLICY_MAX_PRIORITY;
        const struct client *checks =
            simulator_add(simulator, (struct client){SIMULATOR_NO_USER, .function_ns = MS});
        simulator_run(simulator, 1000 * MS);
        assert_in_range(served_ns(checks), 5 * MS, 30 * MS);
    }
}

static void absence_earns_a_user_little(void **state)
{
    (void)state;
    struct simulator *simulator = simulation_start(THREADS, 1);
    const struct client *early = add_busy(simulator, MODEST, 0, MS);
    simulator_run(simulator, 1000 * MS);
    for (int i = 0; i < MANY; i++)
        add_busy(simulator, GREEDY, 0, MS);
    simulator_run(simulator, 100 * MS);
    assert_in_range(early->longest_wait_ns, MS, 2 * POLICY_MAX_CREDIT_NS + 2 * MS);
}

/* Its passes never need many workers, so it falls behind its share for as long as it runs. */
static void nor_does_light_use(void **state)
{
    (void)state;
    struct simulator *simulator = simulation_start(16, 1);
    const struct client *heavy = add_busy(simulator, MODEST, 0, MS);
    add_busy(simulator, GREEDY, 0, US / 2);
    simulator_run(simulator, 100 * MS);
    for (int i = 0; i < 8; i++)
        add_busy(simulator, GREEDY, 0, MS);
    simulator_run(simulator, 50 * MS);
    assert_in_range(heavy->longest_wait_ns, MS, 2 * POLICY_MAX_CREDIT_NS + 2 * MS);
}

static void a_user_pays_for_waking_its_clients(void **state)
{
    (void)state;
    int64_t ops[2];
    for (int is_dear = 0; is_dear < 2; is_dear++) {
        struct machine_spec spec = machine_server(THREADS, 1);
        spec.signal_ns = is_dear ? 30 * US : 0;
        struct simulator *simulator = simulation_start_on(spec, 1);
        const struct client *modest =
            simulator_add(simulator, worker(MODEST, route_of(simulator, OP_NS, 1)));
        add_many(simulator, MANY, worker(GREEDY, route_of(simulator, OP_NS, 1)));
        simulator_run(simulator, 300 * MS);
        ops[is_dear] = modest->ops;
    }
    assert_in_range(100 * ops[1] / ops[0], 90, 130);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_user_keeps_its_rate_beside_many_small_ops),
        cmocka_unit_test(and_beside_huge_ops),
        cmocka_unit_test(and_beside_deep_queues),
        cmocka_unit_test(and_beside_work_that_cannot_pause),
        cmocka_unit_test(and_beside_a_convoy_on_another_model),
        cmocka_unit_test(beside_many_on_its_own_weights_it_keeps_its_half),
        cmocka_unit_test(every_connection_of_a_rationed_user_is_served),
        cmocka_unit_test(users_of_a_size_form_one_convoy),
        cmocka_unit_test(a_chaser_that_never_catches_up_holds_another_user_only_for_a_while),
        cmocka_unit_test(only_the_operator_gives_a_user_more),
        cmocka_unit_test(a_long_op_that_cannot_pause_is_paid_for_in_full),
        cmocka_unit_test(priority_divides_a_users_own_time),
        cmocka_unit_test(the_daemons_own_work_gets_the_least),
        cmocka_unit_test(absence_earns_a_user_little),
        cmocka_unit_test(nor_does_light_use),
        cmocka_unit_test(a_user_pays_for_waking_its_clients),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
