/* Whatever clients ask for, in the daemon's cgroup or outside it, the answer is a refusal and never
 * the OOM killer. */
#include "tests/service/harness/confinement.h"
#include "tests/service/harness/raw.h"
#include "tests/service/harness/users.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* ---- What clients do ---- */

static void prefill_until_refused(const struct daemon *daemon)
{
    amxgemm_client *client = daemon_connect(daemon);
    amxgemm_weight_id weight;
    assert_ok(try_weight(client, NULL, 1, &weight));
    fill_with_weights(client);
    amxgemm_status status = AMXGEMM_OK;
    int64_t mib = 1;
    for (; status == AMXGEMM_OK; mib += (mib + 1) / 2) {
        float *a = memset(map_zeroes(mib * MIB), 0, mib * MIB);
        float *c = map_zeroes(mib * MIB);
        amxgemm_op op = op_on(weight, mib * ROWS_PER_MIB, a, c);
        status = amxgemm_matmul(client, &op);
        munmap(a, mib * MIB);
        munmap(c, mib * MIB);
    }
    assert_fails(status, LIMIT, "shared memory");
    assert_true(mib > 5); /* full weights leave room to work */
}

/* They are queued far faster than they run. */
static void queue_ops_until_refused(const struct daemon *daemon)
{
    amxgemm_client *clients[16];
    float *rows[COUNT(clients)];
    for (size_t i = 0; i < COUNT(clients); i++) {
        clients[i] = daemon_connect(daemon);
        assert_ok(amxgemm_alloc(clients[i], MIB / 2, (void **)&rows[i]));
    }
    amxgemm_weight_id weight;
    assert_ok(try_weight(clients[0], NULL, 1, &weight));
    fill_with_weights(clients[0]);

    static amxgemm_op ops[WIRE_MAX_OPS];
    for (int round = 0; round < 64; round++) {
        for (size_t i = 0; i < COUNT(clients); i++) {
            for (size_t j = 0; j < COUNT(ops); j++)
                ops[j] = op_on(weight, 64, rows[i], rows[i] + 64 * (size_t)K);
            amxgemm_status status =
                amxgemm_submit(clients[i], ops, COUNT(ops), &(amxgemm_ticket){0});
            if (status != AMXGEMM_OK) {
                assert_fails(status, BUSY, "short of memory for 1024 more unfinished ops");
                return;
            }
        }
    }
    fail_with("a million ops were queued");
}

/* Each fills its socket both ways. */
static void connect_until_refused(const struct daemon *daemon)
{
    fill_with_weights(daemon_connect(daemon));
    const struct wire_message question = {.header.type = WIRE_STATUS};
    static int sockets[4096];
    size_t count = 0;
    amxgemm_client *client;
    amxgemm_status status;
    while ((status = amxgemm_connect(daemon->socket.text, NULL, &client)) == AMXGEMM_OK) {
        amxgemm_disconnect(client);
        require(count < COUNT(sockets));
        struct wire_hello hello = {.oldest_version = WIRE_VERSION, .newest_version = WIRE_VERSION};
        sockets[count] = raw_dial(daemon->socket.text);
        wire_send(sockets[count++], &RAW_MESSAGE(WIRE_HELLO, &hello), MSG_DONTWAIT);
        for (size_t i = count > 8 ? count - 8 : 0; i < count; i++)
            while (wire_send(sockets[i], &question, MSG_DONTWAIT) > 0)
                continue;
    }
    assert_fails(status, LIMIT, "short of memory for 1 more connections");
}

/* Each weight needs the memory that the last has just given up. */
static void register_and_drop_the_largest_weight(const struct daemon *daemon)
{
    amxgemm_client *client = daemon_connect(daemon);
    int64_t mib = daemon_figure(daemon, "memory_limit") / MIB * 9 / 10;
    for (int round = 0; round < 4; round++) {
        amxgemm_weight_id id;
        assert_ok(try_weight(client, round % 2 ? "w" : NULL, mib, &id));
        assert_ok(amxgemm_unregister(client, id));
    }
}

static void take_half_and_then_register(const struct daemon *daemon)
{
    int64_t bytes = limit_mib() * MIB / 4;
    memset(map_zeroes(bytes), 1, bytes);
    void *shared = mmap(NULL, bytes, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    require(shared != MAP_FAILED);
    amxgemm_client *client = daemon_connect(daemon);
    fill_with_weights(client);
    assert_contains(amxgemm_last_error(), "other programs");
    assert_in_range(daemon_figure(daemon, "budget_others_bytes"), 2 * bytes - 4 * MIB,
                    2 * bytes + 16 * MIB);
}

/* ---- Tests ---- */

static void check(struct service *service, void (*act)(const struct daemon *))
{
    confine(service);
    run_client(service, act, false);
    run_client(service, act, true);
}

static void full_weights_and_a_large_prefill_are_refused(void **state)
{
    check(*state, prefill_until_refused);
}

static void full_weights_and_a_million_ops_are_refused(void **state)
{
    check(*state, queue_ops_until_refused);
}

static void full_weights_and_thousands_of_deaf_connections_are_refused(void **state)
{
    check(*state, connect_until_refused);
}

static void a_dropped_weights_memory_is_there_at_once(void **state)
{
    check(*state, register_and_drop_the_largest_weight);
}

static void what_other_programs_take_is_not_given_out(void **state)
{
    confine(*state);
    run_client(*state, take_half_and_then_register, true);
}

/* Covers the cgroup files, for this process alone. */
static bool try_to_fake_memory_high(void)
{
    return unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
           mount("limit", "/sys/fs/cgroup", "tmpfs", 0, NULL) == 0 &&
           mkdir("/sys/fs/cgroup/memory", 0755) == 0 &&
           write_number("/sys/fs/cgroup", "memory.high", 256 * MIB) &&
           write_number("/sys/fs/cgroup/memory", "memory.high", 256 * MIB);
}

static void fake_memory_high(void)
{
    require(try_to_fake_memory_high());
}

static void restart_under_memory_high(struct service *service)
{
    pid_t probe = child_fork();
    if (probe == 0)
        _exit(!try_to_fake_memory_high());
    if (child_wait(probe) != 0)
        skip_because("faking a limit takes root and a mount namespace");
    service->setup.before_exec = fake_memory_high;
    service_revive(service, SIGTERM);
}

static void memory_high_is_a_limit(void **state)
{
    struct service *service = *state;
    restart_under_memory_high(service);
    assert_fails(try_weight(service->client, NULL, 256, &(amxgemm_weight_id){0}), LIMIT, "");
    assert_int_equal(daemon_figure(&service->daemon, "budget_bytes"), 256 * MIB);
}

static void be_told_of_others(amxgemm_client *client, const struct problem *unused)
{
    (void)unused;
    assert_fails(try_weight(client, NULL, 64, &(amxgemm_weight_id){0}), LIMIT,
                 "user 60001 has 0 bytes of weights and other users 125833216, and");
    assert_contains(amxgemm_last_error(), "; ask for less, or have the operator");
    assert_fails(amxgemm_alloc(client, 64 * MIB, &(void *){0}), LIMIT,
                 "user 60001 has 1 MiB (1 in connections), other users 122 MiB (121 in weights)");
    assert_contains(amxgemm_last_error(), "; ask for less, or have the operator");
}

static void a_refusal_says_whose_use_is_in_the_way(void **state)
{
    struct service *service = *state;
    restart_under_memory_high(service);
    assert_ok(try_weight(service->client, NULL, 120, &(amxgemm_weight_id){0}));
    assert_fails(amxgemm_alloc(service->client, 64 * MIB, &(void *){0}), LIMIT,
                 "(121 in weights), other users none");
    assert_contains(amxgemm_last_error(), "; drop some weights");
    open_to_all_users(service);
    act_as(ALICE, be_told_of_others, service, NULL);
}

static void kept_weights_beyond_the_budget_are_still_served(void **state)
{
    struct service *service = *state;
    struct problem problem = service_named_problem(service, "w", f32_types, small_shape);
    amxgemm_weight_id large;
    assert_ok(try_weight(service->client, "large", 200, &large));
    restart_under_memory_high(service);
    assert_solves(service->client, &problem);
    assert_fails(try_weight(service->client, NULL, 1, &(amxgemm_weight_id){0}), LIMIT, "");
    assert_ok(amxgemm_unregister(service->client, large));
    assert_serves(service->client);
    problem_destroy(&problem);
}

static void without_a_cgroup_weights_may_fill_most_of_the_memory(void **state)
{
    const struct daemon *daemon = &((struct service *)*state)->daemon;
    int64_t bytes = daemon_figure(daemon, "budget_bytes");
    if (bytes < 4096 * MIB)
        skip_because("this machine is small");
    assert_int_equal(daemon_figure(daemon, "memory_limit"), bytes * 4 / 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONFINED_TEST(full_weights_and_a_large_prefill_are_refused),
        CONFINED_TEST(full_weights_and_a_million_ops_are_refused),
        CONFINED_TEST(full_weights_and_thousands_of_deaf_connections_are_refused),
        CONFINED_TEST(a_dropped_weights_memory_is_there_at_once),
        CONFINED_TEST(what_other_programs_take_is_not_given_out),
        MANAGED_TEST(memory_high_is_a_limit),
        MANAGED_TEST(a_refusal_says_whose_use_is_in_the_way),
        MANAGED_TEST(kept_weights_beyond_the_budget_are_still_served),
        SERVICE_TEST(without_a_cgroup_weights_may_fill_most_of_the_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
