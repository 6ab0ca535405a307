/* A transient weight lasts for as long as some connection holds it. */
#include "tests/service/harness/raw.h"
#include "tests/service/harness/service.h"

static amxgemm_weight_id register_with(amxgemm_client *client, const char *name,
                                       const struct problem *problem, uint32_t flags)
{
    amxgemm_weight_desc desc = desc_of(name, &problem->w, AMXGEMM_NK);
    desc.flags = flags;
    return register_desc(client, desc);
}

static struct problem transient_problem(struct service *service)
{
    struct problem problem = service_small_problem(service);
    assert_ok(amxgemm_unregister(service->client, problem.op.weight));
    problem.op.weight = register_with(service->client, "w", &problem, AMXGEMM_TRANSIENT);
    return problem;
}

static int64_t count_weights(const struct service *service)
{
    return daemon_figure(&service->daemon, "weights");
}

static void it_goes_with_the_last_who_registered_it_or_looked_it_up(void **state)
{
    struct service *service = *state;
    struct problem problem = transient_problem(service);
    amxgemm_client *twin = daemon_connect(&service->daemon);
    amxgemm_client *reader = daemon_connect(&service->daemon);
    assert_int_equal(register_with(twin, "w", &problem, AMXGEMM_TRANSIENT), problem.op.weight);
    assert_int_equal(look_up(reader, "w").flags, AMXGEMM_TRANSIENT);
    look_up(reader, "w");

    assert_ok(amxgemm_unregister(service->client, problem.op.weight));
    assert_fails(amxgemm_unregister(service->client, problem.op.weight), NOT_FOUND, "not hold it");
    amxgemm_disconnect(twin);
    assert_eventually(daemon_figure(&service->daemon, "clients") == 3);
    assert_solves(service->client, &problem);

    assert_ok(amxgemm_unregister(reader, problem.op.weight));
    assert_int_equal(count_weights(service), 0);
    assert_int_equal(manager_hear(service->setup.manager).stored, 0);
    amxgemm_disconnect(reader);
    problem_destroy(&problem);
}

static void one_registration_for_good_makes_it_last(void **state)
{
    struct service *service = *state;
    struct problem problem = transient_problem(service);
    assert_int_equal(register_with(service->client, "w", &problem, 0), problem.op.weight);
    assert_int_equal(register_with(service->client, "w", &problem, AMXGEMM_TRANSIENT),
                     problem.op.weight);
    amxgemm_disconnect(service->client);
    assert_eventually(daemon_figure(&service->daemon, "clients") == 1);
    service->client = daemon_connect(&service->daemon);
    service_revive(service, SIGKILL);
    assert_int_equal(look_up(service->client, "w").flags, 0);
    assert_solves(service->client, &problem);
    problem_destroy(&problem);
}

static void its_owner_can_drop_it_from_under_its_holders(void **state)
{
    struct service *service = *state;
    struct problem problem = transient_problem(service);
    int socket = raw_connect(service->daemon.socket.text);
    raw_call_ok(socket, RAW_MESSAGE(WIRE_DROP, &problem.op.weight));
    assert_fails(amxgemm_matmul(service->client, &problem.op), NOT_FOUND, "no weight has ID");
    close(socket);
    service_revive(service, SIGKILL);
    assert_serves(service->client);
    problem_destroy(&problem);
}

/* A process that holds a new weight, and stops. */
static pid_t start_holder(struct service *service, const char *name, const struct problem *problem)
{
    pid_t child = child_fork();
    if (child == 0) {
        register_with(daemon_connect(&service->daemon), name, problem, AMXGEMM_TRANSIENT);
        raise(SIGSTOP);
    }
    child_await_stop(child);
    return child;
}

static void end_holder(pid_t holder)
{
    kill(holder, SIGKILL);
    child_wait(holder);
}

static void over_restarts_it_lasts_as_long_as_an_idle_holder_lives(void **state)
{
    struct service *service = *state;
    struct problem problem = transient_problem(service);
    pid_t idle = start_holder(service, "idle", &problem);
    pid_t doomed = start_holder(service, "doomed", &problem);

    service->setup = daemon_setup_with(service->setup, "--grace-seconds", "0");
    service_revive(service, SIGTERM);
    daemon_kill(&service->daemon);
    end_holder(doomed);
    service_revive(service, SIGKILL);
    assert_eventually(count_weights(service) < 3);
    assert_int_equal(count_weights(service), 2);
    assert_solves(service->client, &problem);

    end_holder(idle);
    assert_eventually(count_weights(service) == 1);
    assert_ok(amxgemm_unregister(service->client, problem.op.weight));
    assert_int_equal(count_weights(service), 0);
    problem_destroy(&problem);
}

static int hold_without_a_lifeline(const struct service *service, amxgemm_weight_id id)
{
    int socket = raw_connect(service->daemon.socket.text);
    raw_call_ok(socket, RAW_MESSAGE(WIRE_HOLD, &id));
    return socket;
}

static void a_holder_without_a_lifeline_has_the_grace_period_to_come_back(void **state)
{
    struct service *service = *state;
    struct problem problem = transient_problem(service);
    amxgemm_weight_id forsaken = register_with(service->client, "x", &problem, AMXGEMM_TRANSIENT);
    int sockets[3] = {hold_without_a_lifeline(service, problem.op.weight),
                      hold_without_a_lifeline(service, forsaken)};
    assert_ok(amxgemm_unregister(service->client, problem.op.weight));
    assert_ok(amxgemm_unregister(service->client, forsaken));

    service->setup = daemon_setup_with(service->setup, "--grace-seconds", "2");
    service_revive(service, SIGKILL);
    sockets[2] = hold_without_a_lifeline(service, problem.op.weight);
    assert_int_equal(daemon_figure(&service->daemon, "kept_weights"), 2);
    assert_eventually(count_weights(service) == 1);
    assert_solves(service->client, &problem);
    for (size_t i = 0; i < COUNT(sockets); i++)
        close(sockets[i]);
    problem_destroy(&problem);
}

static void each_connection_of_a_process_keeps_its_own_hold_and_takes_it_away(void **state)
{
    struct service *service = *state;
    struct problem problem = transient_problem(service);
    amxgemm_client *twin = daemon_connect(&service->daemon);
    look_up(twin, "w");
    service_revive(service, SIGKILL);
    assert_ok(amxgemm_unregister(service->client, problem.op.weight));
    assert_solves(service->client, &problem);
    amxgemm_disconnect(twin); /* without having been back */
    assert_eventually(count_weights(service) == 0);
    problem_destroy(&problem);
}

static void a_holder_who_lets_go_does_not_drop_what_another_wants_for_good(void **state)
{
    struct service *service = *state;
    struct problem problem = transient_problem(service);
    amxgemm_client *other = daemon_connect(&service->daemon);
    register_with(other, "w", &problem, 0);
    assert_ok(amxgemm_unregister(service->client, problem.op.weight));
    register_with(service->client, "w", &problem, AMXGEMM_TRANSIENT);
    assert_ok(amxgemm_unregister(service->client, problem.op.weight));
    assert_solves(other, &problem);

    register_with(service->client, "w", &problem, AMXGEMM_TRANSIENT);
    register_with(service->client, "w", &problem, 0);
    assert_ok(amxgemm_unregister(service->client, problem.op.weight));
    assert_int_equal(count_weights(service), 0);
    amxgemm_disconnect(other);
    problem_destroy(&problem);
}

static void a_holder_that_leaves_a_stalled_daemon_leaves_nothing_for_the_next(void **state)
{
    struct service *service = *state;
    struct problem problem = transient_problem(service);
    kill(service->daemon.pid, SIGSTOP);
    child_await_stop(service->daemon.pid);
    amxgemm_disconnect(service->client);
    service->client = NULL;
    service_revive(service, SIGKILL);
    assert_eventually(count_weights(service) == 0);
    assert_eventually(manager_hear(service->setup.manager).others == 2); /* the two tables */
    problem_destroy(&problem);
}

static void a_reconnection_that_fails_loses_no_hold(void **state)
{
    struct service *service = *state;
    amxgemm_options options = amxgemm_options_init();
    options.connect_timeout_ms = 1;
    amxgemm_disconnect(service->client);
    service->client = daemon_connect_with(&service->daemon, options);
    struct problem problem = transient_problem(service);
    void *block;
    assert_ok(amxgemm_alloc(service->client, 2 << 20, &block));

    service->setup = daemon_setup_with(service->setup, "--user-limit", "block-bytes=1M");
    service_revive(service, SIGKILL);
    assert_fails(amxgemm_matmul(service->client, &problem.op), UNAVAILABLE, "block-bytes");
    assert_ok(amxgemm_free(service->client, block));
    assert_solves(service->client, &problem);
    problem_destroy(&problem);
}

static void a_holder_is_not_taken_for_one_whose_leaving_the_manager_has_missed(void **state)
{
    struct service *service = *state;
    struct problem problem = transient_problem(service);
    amxgemm_client *leaver = daemon_connect(&service->daemon);
    look_up(leaver, "w");
    manager_hear(service->setup.manager);
    manager_set_deaf(service->setup.manager, true);
    amxgemm_disconnect(leaver);
    assert_eventually(daemon_figure(&service->daemon, "holds") == 1);

    amxgemm_client *heir = daemon_connect(&service->daemon);
    look_up(heir, "w");
    assert_ok(amxgemm_unregister(service->client, problem.op.weight));
    daemon_kill(&service->daemon);
    manager_set_deaf(service->setup.manager, false);
    service_revive(service, SIGKILL);
    assert_solves(heir, &problem);
    amxgemm_disconnect(heir);
    problem_destroy(&problem);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MANAGED_TEST(it_goes_with_the_last_who_registered_it_or_looked_it_up),
        MANAGED_TEST(one_registration_for_good_makes_it_last),
        MANAGED_TEST(its_owner_can_drop_it_from_under_its_holders),
        MANAGED_TEST(over_restarts_it_lasts_as_long_as_an_idle_holder_lives),
        MANAGED_TEST(a_holder_without_a_lifeline_has_the_grace_period_to_come_back),
        MANAGED_TEST(each_connection_of_a_process_keeps_its_own_hold_and_takes_it_away),
        MANAGED_TEST(a_holder_who_lets_go_does_not_drop_what_another_wants_for_good),
        MANAGED_TEST(a_holder_that_leaves_a_stalled_daemon_leaves_nothing_for_the_next),
        MANAGED_TEST(a_reconnection_that_fails_loses_no_hold),
        MANAGED_TEST(a_holder_is_not_taken_for_one_whose_leaving_the_manager_has_missed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
