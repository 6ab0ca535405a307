/* With the budget full, a call that can be served is, and one that cannot is told so in time. */
#include "proto/cache.h"
#include "tests/service/harness/confinement.h"
#include "tests/service/harness/raw.h"

#include <fcntl.h>
#include <sys/mman.h>

/* ---- What clients do ---- */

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

/* More ops than a connection has paid for in advance. */
static amxgemm_status multiply_five_times(amxgemm_client *client, amxgemm_op op)
{
    return amxgemm_matmul_list(client, (amxgemm_op[]){op, op, op, op, op}, 5);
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
    assert_ok(amxgemm_matmul(client, op));
    assert_fails(multiply_five_times(client, *op), LIMIT, "short of memory");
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
    assert_ok(multiply_five_times(client, op));
}

/* ---- Tests ---- */

static void a_drop_promises_no_more_than_its_own_memory(void **state)
{
    confine(*state);
    run_client(*state, ask_for_more_than_was_dropped, true);
}

static void a_registration_does_not_wait_for_memory_for_ever(void **state)
{
    struct service *service = *state;
    service->setup = daemon_setup_with(service->setup, "--stall-seconds", "1");
    confine(service);
    run_client(service, ask_while_weights_come_and_go, true);
}

static void connecting_and_allocating_are_never_busy(void **state)
{
    confine(*state);
    run_client(*state, allocate_after_a_drop, true);
    run_client(*state, connect_after_a_drop, true);
}

static void an_idle_cache_yields_to_a_connection(void **state)
{
    confine(*state);
    run_client(*state, connect_beside_a_cache, true);
}

static void an_idle_cache_yields_to_an_op_on_a_ring(void **state)
{
    confine(*state);
    run_client(*state, multiply_beside_a_cache, true);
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
}

static void so_it_is_from_a_client_outside_the_group(void **state)
{
    confine(*state);
    check_reconnection(*state, false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONFINED_TEST(a_drop_promises_no_more_than_its_own_memory),
        CONFINED_TEST(a_registration_does_not_wait_for_memory_for_ever),
        CONFINED_TEST(connecting_and_allocating_are_never_busy),
        CONFINED_TEST(an_idle_cache_yields_to_a_connection),
        CONFINED_TEST(an_idle_cache_yields_to_an_op_on_a_ring),
        CONFINED_TEST(a_large_block_is_taken_back_after_a_restart),
        CONFINED_TEST(so_it_is_from_a_client_outside_the_group),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
