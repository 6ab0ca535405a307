/* Whatever clients ask for, in the daemon's cgroup or outside it, the answer is a refusal and never
 * the OOM killer. BUDGET_MIB sets the cgroup's limit, which is 256 MiB for speed. */
#include "proto/cache.h"
#include "tests/service/harness/raw.h"
#include "tests/service/harness/users.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define MIB (INT64_C(1) << 20)

enum {
    K = 1024, /* with f32, so that 256 channels or rows take a MiB */
    ROWS_PER_MIB = 256
};

static char group[PATH_MAX];

static int64_t limit_mib(void)
{
    const char *text = getenv("BUDGET_MIB");
    return text ? strtol(text, NULL, 10) : 256;
}

static bool write_number(const char *folder, const char *name, int64_t number)
{
    char path[PATH_MAX + NAME_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "we");
    return file && (fprintf(file, "%lld\n", (long long)number), fclose(file) == 0);
}

/* Makes a child of this process's own group, in version 1 or else 2. */
static bool create_group(void)
{
    rmdir(group);
    FILE *memberships = fopen("/proc/self/cgroup", "re");
    require(memberships);
    bool created = false;
    for (char line[1024]; !created && fgets(line, sizeof line, memberships);) {
        bool is_v1 = strstr(line, ":memory:/") != NULL;
        if (!is_v1 && strncmp(line, "0::/", 4) != 0)
            continue;
        line[strcspn(line, "\n")] = '\0';
        snprintf(group, sizeof group, "/sys/fs/cgroup%s%s/amxgemm-test-%d", is_v1 ? "/memory" : "",
                 strchr(line, '/'), getpid());
        char procs[sizeof group + sizeof "/cgroup.procs"];
        snprintf(procs, sizeof procs, "%s/cgroup.procs", group);
        created =
            mkdir(group, 0755) == 0 && access(procs, W_OK) == 0 &&
            write_number(group, is_v1 ? "memory.limit_in_bytes" : "memory.max", limit_mib() * MIB);
        if (!created)
            rmdir(group);
    }
    fclose(memberships);
    return created;
}

static void join_group(void)
{
    require(write_number(group, "cgroup.procs", getpid()));
}

static void confine(struct service *service)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    skip_because("a sanitizer's memory is outside the budget");
#endif
    if (!create_group())
        skip_because("this takes the right to make a memory cgroup");
    service->setup.before_exec = join_group;
    service_revive(service, SIGTERM);
}

/* A failed tear-down ends early, so this runs again at exit. */
static void remove_group(void)
{
    child_kill_all();
    rmdir(group);
}

static int tear_down(void **state)
{
    service_tear_down(state);
    remove_group();
    return 0;
}

#define CONFINED_TEST(test) cmocka_unit_test_setup_teardown(test, service_set_up_managed, tear_down)

/* ---- What clients do ---- */

/* Zeroes, which take no memory until they are written. */
static float *map_zeroes(int64_t bytes)
{
    float *zeroes = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(zeroes != MAP_FAILED);
    return zeroes;
}

static amxgemm_status try_weight(amxgemm_client *client, const char *name, int64_t mib,
                                 amxgemm_weight_id *id)
{
    amxgemm_weight_desc desc = amxgemm_weight_desc_init();
    desc.name = name;
    desc.dtype = AMXGEMM_F32;
    desc.layout = AMXGEMM_NK;
    desc.n = mib * ROWS_PER_MIB;
    desc.k = K;
    float *data = map_zeroes(mib * MIB);
    desc.data = data;
    amxgemm_status status = amxgemm_register(client, &desc, id);
    munmap(data, mib * MIB);
    return status;
}

static void fill_with_weights(amxgemm_client *client)
{
    for (int64_t mib = limit_mib() / 8; mib > 0; mib /= 2) {
        amxgemm_status status;
        while ((status = try_weight(client, NULL, mib, &(amxgemm_weight_id){0})) == AMXGEMM_OK)
            continue;
        assert_fails(status, LIMIT, "");
    }
}

static amxgemm_op op_on(amxgemm_weight_id weight, int64_t m, const float *a, float *c)
{
    amxgemm_op op = amxgemm_op_init();
    op.weight = weight;
    op.m = m;
    op.a = a;
    op.c = c;
    op.a_dtype = op.c_dtype = AMXGEMM_F32;
    return op;
}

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

/* Fills the budget, in part with shared memory that is not the daemon's, but for a few MiB. */
static amxgemm_client *crowd_with_shared_memory(const struct daemon *daemon)
{
    require(mmap(NULL, limit_mib() * MIB / 4, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE,
                 -1, 0) != MAP_FAILED);
    amxgemm_client *client = daemon_connect(daemon);
    amxgemm_weight_id stopgap;
    assert_ok(try_weight(client, NULL, 8, &stopgap));
    fill_with_weights(client);
    assert_ok(amxgemm_unregister(client, stopgap));
    return client;
}

static void drop_a_kept_weight(amxgemm_client *client)
{
    amxgemm_weight_id id;
    assert_ok(try_weight(client, "kept", 4, &id));
    assert_ok(amxgemm_unregister(client, id));
}

/* Unlike the library, it asks once. */
static amxgemm_status offer_weight(int socket, int64_t mib)
{
    struct wire_register offer = {.n = mib * ROWS_PER_MIB, .k = K, .dtype = AMXGEMM_F32};
    return raw_call(socket, RAW_MESSAGE(WIRE_REGISTER, &offer)).header.status;
}

static void ask_for_more_than_was_dropped(const struct daemon *daemon)
{
    int socket = raw_connect(daemon->socket.text);
    drop_a_kept_weight(crowd_with_shared_memory(daemon));
    assert_int_equal(offer_weight(socket, 18), AMXGEMM_ERR_LIMIT);
}

static void ask_while_weights_come_and_go(const struct daemon *daemon)
{
    int socket = raw_connect(daemon->socket.text);
    amxgemm_client *client = crowd_with_shared_memory(daemon);
    assert_eventually((drop_a_kept_weight(client), offer_weight(socket, 12) == AMXGEMM_ERR_BUSY));
    assert_eventually((drop_a_kept_weight(client), offer_weight(socket, 12) == AMXGEMM_ERR_LIMIT));
}

/* The drop could explain the shortage, but the shared memory is another program's and stays. */
static void allocate_after_a_drop(const struct daemon *daemon)
{
    amxgemm_client *client = crowd_with_shared_memory(daemon);
    amxgemm_status status;
    drop_a_kept_weight(client);
    while ((status = amxgemm_alloc(client, MIB, &(void *){0})) == AMXGEMM_OK)
        continue;
    assert_fails(status, LIMIT, "short of memory");
}

static void connect_after_a_drop(const struct daemon *daemon)
{
    drop_a_kept_weight(crowd_with_shared_memory(daemon));
    amxgemm_options options = amxgemm_options_init();
    options.connect_timeout_ms = 50;
    amxgemm_status status;
    while (!(status = amxgemm_connect(daemon->socket.text, &options, &(amxgemm_client *){0})))
        continue;
    assert_fails(status, LIMIT, "short of memory");
}

/* Leaves an idle cache of 16 MiB, and then has another program take what room there is. */
static amxgemm_client *leave_only_a_cache(const struct daemon *daemon, amxgemm_op *op)
{
    amxgemm_client *client = daemon_connect_by(daemon, AMXGEMM_TRANSPORT_RING);
    amxgemm_weight_id weight;
    float *rows;
    assert_ok(try_weight(client, NULL, 1, &weight));
    assert_ok(amxgemm_alloc(client, 2 * sizeof(float) * K, (void **)&rows));
    *op = op_on(weight, 1, rows, rows + K);

    int socket = raw_connect(daemon->socket.text);
    struct wire_attach part = {.segment = 1, .bytes = 16 * MIB, .flags = WIRE_ATTACH_CACHE};
    int memfd = raw_memfd(part.bytes, F_SEAL_SHRINK);
    cache_state *cache = mmap(NULL, part.bytes, PROT_WRITE, MAP_SHARED | MAP_POPULATE, memfd, 0);
    require(cache != MAP_FAILED);
    *cache = CACHE_IN_USE;
    struct wire_message attach = RAW_MESSAGE(WIRE_ATTACH, &part);
    attach.descriptor = &memfd;
    raw_call_ok(socket, attach);

    fill_with_weights(client);
    memset(map_zeroes(16 * MIB), 1, 16 * MIB);
    assert_fails(try_weight(client, NULL, 1, &(amxgemm_weight_id){0}), LIMIT, "");
    assert_fails(amxgemm_matmul(client, op), LIMIT, "short of memory");
    *cache = CACHE_IDLE;
    return client;
}

static void connect_beside_a_cache(const struct daemon *daemon)
{
    leave_only_a_cache(daemon, &(amxgemm_op){0});
    daemon_connect(daemon);
}

static void multiply_beside_a_cache(const struct daemon *daemon)
{
    amxgemm_op op;
    amxgemm_client *client = leave_only_a_cache(daemon, &op);
    assert_ok(amxgemm_matmul(client, &op));
}

/* ---- Tests ---- */

static void run(struct service *service, void (*act)(const struct daemon *), bool is_inside)
{
    int descriptors = service_count_descriptors(service);
    pid_t child = child_fork();
    if (child == 0) {
        if (is_inside)
            join_group();
        act(&service->daemon);
        _exit(0);
    }
    assert_int_equal(child_wait(child), 0);
    assert_eventually(daemon_count_descriptors(&service->daemon) <= descriptors);
    assert_serves(service->client);
}

static void check(struct service *service, void (*act)(const struct daemon *))
{
    confine(service);
    run(service, act, false);
    run(service, act, true);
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
    run(*state, take_half_and_then_register, true);
}

static void a_drop_promises_no_more_than_its_own_memory(void **state)
{
    confine(*state);
    run(*state, ask_for_more_than_was_dropped, true);
}

static void a_registration_does_not_wait_for_memory_for_ever(void **state)
{
    struct service *service = *state;
    service->setup = daemon_setup_with(service->setup, "--stall-seconds", "1");
    confine(service);
    run(service, ask_while_weights_come_and_go, true);
}

static void connecting_and_allocating_are_never_busy(void **state)
{
    confine(*state);
    run(*state, allocate_after_a_drop, true);
    run(*state, connect_after_a_drop, true);
}

static void an_idle_cache_yields_to_a_connection(void **state)
{
    confine(*state);
    run(*state, connect_beside_a_cache, true);
}

static void an_idle_cache_yields_to_an_op_on_a_ring(void **state)
{
    confine(*state);
    run(*state, multiply_beside_a_cache, true);
}

/* The weights take the room that the block had to leave when it was new. */
static void check_reconnection(struct service *service, bool is_inside)
{
    pid_t child = child_fork();
    if (child == 0) {
        if (is_inside)
            join_group();
        amxgemm_client *client = daemon_connect(&service->daemon);
        amxgemm_weight_id weight;
        float *block;
        assert_ok(try_weight(client, "w", 1, &weight));
        assert_ok(amxgemm_alloc(client, limit_mib() * MIB / 4, (void **)&block));
        assert_ok(try_weight(client, "large", limit_mib() / 4, &(amxgemm_weight_id){0}));
        raise(SIGSTOP);
        amxgemm_op op = op_on(weight, 1, block, block + K);
        assert_ok(amxgemm_matmul(client, &op));
        _exit(0);
    }
    child_await_stop(child);
    service_revive(service, SIGKILL);
    kill(child, SIGCONT);
    assert_int_equal(child_wait(child), 0);
}

static void a_large_block_is_taken_back_after_a_restart(void **state)
{
    confine(*state);
    check_reconnection(*state, true);
    check_reconnection(*state, false);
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
        CONFINED_TEST(a_large_block_is_taken_back_after_a_restart),
        CONFINED_TEST(a_drop_promises_no_more_than_its_own_memory),
        CONFINED_TEST(a_registration_does_not_wait_for_memory_for_ever),
        CONFINED_TEST(connecting_and_allocating_are_never_busy),
        CONFINED_TEST(an_idle_cache_yields_to_a_connection),
        CONFINED_TEST(an_idle_cache_yields_to_an_op_on_a_ring),
        MANAGED_TEST(memory_high_is_a_limit),
        MANAGED_TEST(a_refusal_says_whose_use_is_in_the_way),
        MANAGED_TEST(kept_weights_beyond_the_budget_are_still_served),
        SERVICE_TEST(without_a_cgroup_weights_may_fill_most_of_the_memory),
    };
    atexit(remove_group);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
