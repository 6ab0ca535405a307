/* The pool is shared between users first. The measure is the daemon's own account of its time, so
 * that a slow or busy machine changes nothing. */
#include "tests/service/harness/users.h"

enum {
    CONNECTIONS = 8,
    HIGHEST_PRIORITY = 100
};

#define SAMPLE_NS (400 * NS_PER_MS)

static void keep_busy(const struct service *service, uid_t user, int connections,
                      amxgemm_options options)
{
    child_become(user);
    amxgemm_client *clients[CONNECTIONS];
    amxgemm_op ops[CONNECTIONS];
    for (int i = 0; i < connections; i++) {
        clients[i] = daemon_connect_with(&service->daemon, options);
        ops[i] = long_job_op(clients[i]);
    }
    require(raise(SIGSTOP) == 0);
    for (int i = 0; i < connections; i++)
        submit_long_job_of(clients[i], ops[i]);
    pause();
}

/* Each connection has a weight of its own, so that none of their ops merge. */
static pid_t start_user(const struct service *service, uid_t user, int connections, int priority,
                        amxgemm_transport transport)
{
    amxgemm_options options = amxgemm_options_init();
    options.priority = priority;
    options.transport = transport;
    pid_t child = child_fork();
    if (child == 0)
        keep_busy(service, user, connections, options);
    child_await_stop(child);
    return child;
}

static int64_t time_spent_on(const struct service *service, uid_t user)
{
    json_t *page = daemon_report(&service->daemon, WIRE_CLIENTS);
    int64_t ns = 0;
    size_t index;
    const json_t *client;
    json_array_foreach (json_object_get(page, "clients"), index, client)
        if (json_integer_value(json_object_get(client, "uid")) == user)
            ns += json_integer_value(json_object_get(client, "compute_ns"));
    json_decref(page);
    return ns;
}

/* Alice has one connection at the lowest priority, and Bob has many at the highest. */
static int64_t percent_for_alice(const struct service *service, amxgemm_transport transport)
{
    const pid_t children[] = {start_user(service, ALICE, 1, -HIGHEST_PRIORITY, transport),
                              start_user(service, BOB, CONNECTIONS, HIGHEST_PRIORITY, transport)};
    int64_t alice_ns = time_spent_on(service, ALICE);
    int64_t bob_ns = time_spent_on(service, BOB);
    for (size_t i = 0; i < COUNT(children); i++)
        require(kill(children[i], SIGCONT) == 0);
    assert_eventually(time_spent_on(service, ALICE) > alice_ns &&
                      time_spent_on(service, BOB) > bob_ns);

    alice_ns = time_spent_on(service, ALICE);
    bob_ns = time_spent_on(service, BOB);
    assert_eventually(time_spent_on(service, ALICE) + time_spent_on(service, BOB) >
                      alice_ns + bob_ns + SAMPLE_NS);
    alice_ns = time_spent_on(service, ALICE) - alice_ns;
    bob_ns = time_spent_on(service, BOB) - bob_ns;
    for (size_t i = 0; i < COUNT(children); i++) {
        require(kill(children[i], SIGKILL) == 0);
        child_wait(children[i]);
    }
    assert_eventually(time_spent_on(service, ALICE) + time_spent_on(service, BOB) == 0);
    return 100 * alice_ns / (alice_ns + bob_ns);
}

static void connections_and_priority_win_a_user_nothing(void **state)
{
    open_to_all_users(*state);
    assert_in_range(percent_for_alice(*state, AMXGEMM_TRANSPORT_RING), 30, 70);
    assert_in_range(percent_for_alice(*state, AMXGEMM_TRANSPORT_SOCKET), 30, 70);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(connections_and_priority_win_a_user_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
