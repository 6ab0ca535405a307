/* Under load, killing the daemon or its clients gives no wrong result, no hang and no leak. */
#include "tests/service/harness/churn.h"

#include <inttypes.h>

enum {
    KILLS = 100,
    SURVIVORS = 6,
    CROWD = 256,
    DEFAULT_SECONDS = 3,
    HEAP_SLACK_BYTES = 4 << 20
};

static void print_totals(const struct churn *churn, int kills)
{
    print_message("%d kills, %" PRId64 " results checked, %" PRId64 " registrations, %" PRId64
                  " calls interrupted\n",
                  kills, churn->results, churn->registrations, churn->interruptions);
}

static void stop_all(struct churn *churn, const pid_t *clients, int count)
{
    churn->should_stop = true;
    for (int i = 0; i < count; i++)
        assert_int_equal(child_wait(clients[i]), 0);
}

static void the_daemon_is_killed_a_hundred_times(void **state)
{
    struct service *service = *state;
    struct churn *churn = churn_create(service, true);
    pid_t clients[SURVIVORS];
    for (int i = 0; i < SURVIVORS; i++)
        clients[i] = churn_spawn(churn, service, i);

    /* Some die at work, and some while they start or while their clients come back. */
    for (int kill = 0; kill < KILLS; kill++) {
        int64_t results = churn->results;
        if (kill % 4 != 0)
            assert_eventually(churn->results > results + 50);
        usleep(random_between(&service->random, 0, 15000));
        daemon_kill(&service->daemon);
        service->daemon = daemon_spawn(service->setup);
    }
    stop_all(churn, clients, SURVIVORS);
    print_totals(churn, KILLS);
    churn_destroy(churn, service);

    assert_int_equal(daemon_figure(&service->daemon, "damaged_weights"), 0);
    service->setup = daemon_setup_with(service->setup, "--grace-seconds", "0");
    service_revive(service, SIGKILL);
    assert_eventually(manager_hear(service->setup.manager).stored == 0);
}

/* Returns how many were killed. */
static int kill_clients_for(struct service *service, struct churn *churn, pid_t *clients,
                            int64_t milliseconds)
{
    static uint32_t last_seed = CROWD;
    int kills = 0;
    for (int64_t end_ms = now_ms() + milliseconds; now_ms() < end_ms; kills++) {
        alarm(2 * PATIENCE_MS / 1000);
        int64_t results = churn->results;
        assert_eventually(churn->results > results + 20);
        pid_t *victim = &clients[random_between(&service->random, 0, CROWD - 1)];
        kill(*victim, SIGKILL);
        assert_int_equal(child_wait(*victim), 128 + SIGKILL);
        *victim = churn_spawn(churn, service, last_seed++);
    }
    return kills;
}

/* The first transient weight leaves two descriptors: the daemon's one file of holders, and this
 * process's lifeline. */
static void hold_a_weight_briefly(struct service *service)
{
    struct matrix w = matrix_random(&service->random, AMXGEMM_F32, SMALL_N, SMALL_K);
    amxgemm_weight_desc desc = desc_of("first", &w, AMXGEMM_NK);
    desc.flags = AMXGEMM_TRANSIENT;
    assert_ok(amxgemm_unregister(service->client, register_desc(service->client, desc)));
    matrix_destroy(&w);
}

/* The allocator keeps what the crowd made it take, so the heap is measured once that has come. */
static void a_crowd_is_killed_at_random_and_leaves_nothing_behind(void **state)
{
    struct service *service = *state;
    const struct daemon *daemon = &service->daemon;
    const char *seconds = getenv("SOAK_SECONDS");
    int64_t milliseconds = 1000 * (seconds ? strtol(seconds, NULL, 10) : DEFAULT_SECONDS);
    int descriptors = service_count_descriptors(service) + 2;
    int mappings = daemon_count_mappings(daemon);
    hold_a_weight_briefly(service);
    assert_eventually(daemon_count_descriptors(daemon) == descriptors);
    assert_eventually(daemon_count_mappings(daemon) == mappings);
    int64_t shared_bytes = daemon_figure(daemon, "shared_bytes");
    int64_t idle_bytes = daemon_measure(daemon, "Anonymous");

    struct churn *churn = churn_create(service, false);
    pid_t clients[CROWD];
    for (int i = 0; i < CROWD; i++)
        clients[i] = churn_spawn(churn, service, i);
    assert_eventually(daemon_figure(daemon, "clients") > CROWD);
    int kills = kill_clients_for(service, churn, clients, milliseconds / 10);
    int64_t busy_bytes = daemon_measure(daemon, "Anonymous");
    kills += kill_clients_for(service, churn, clients, milliseconds - milliseconds / 10);
    stop_all(churn, clients, CROWD);
    print_totals(churn, kills);
    assert_eventually(daemon_figure(daemon, "clients") == 2);
    churn_destroy(churn, service);

    assert_eventually(daemon_count_descriptors(daemon) == descriptors);
    assert_eventually(daemon_count_mappings(daemon) == mappings);
    assert_int_equal(daemon_figure(daemon, "packed_bytes"), 0);
    assert_int_equal(daemon_figure(daemon, "shared_bytes"), shared_bytes);
    assert_int_equal(manager_hear(service->setup.manager).stored, 0);
    int64_t last_bytes = daemon_measure(daemon, "Anonymous");
    print_message("private memory: %" PRId64 " KiB at rest, %" PRId64 " under load, %" PRId64
                  " afterwards\n",
                  idle_bytes >> 10, busy_bytes >> 10, last_bytes >> 10);
#ifndef __SANITIZE_ADDRESS__ /* which holds on to freed memory, and finds leaks by itself */
    assert_true(last_bytes <= busy_bytes + HEAP_SLACK_BYTES);
#endif
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MANAGED_TEST(the_daemon_is_killed_a_hundred_times),
        MANAGED_TEST(a_crowd_is_killed_at_random_and_leaves_nothing_behind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
