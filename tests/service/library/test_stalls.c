/* Every call on a stopped daemon ends, and when the daemon wakes, the caller sees no change. */
#include "tests/service/harness/service.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>

enum {
    STALL_MS = 400, /* far longer than a busy machine leaves a daemon without a core */
    LIST_OPS = 1024
};

static const char stalled[] = "has shown no progress for 400 ms";

static amxgemm_client *connect_impatiently(struct service *service, amxgemm_transport transport)
{
    amxgemm_options options = amxgemm_options_init();
    options.transport = transport;
    options.stall_timeout_ms = STALL_MS;
    amxgemm_disconnect(service->client);
    return service->client = daemon_connect_with(&service->daemon, options);
}

static void freeze(const struct service *service)
{
    kill(service->daemon.pid, SIGSTOP);
    child_await_stop(service->daemon.pid);
}

/* Returns once the daemon has let go of the abandoned connection's blocks, and so has no work. */
static void thaw(const struct service *service)
{
    kill(service->daemon.pid, SIGCONT);
    assert_eventually(daemon_figure(&service->daemon, "shared_blocks") == 0);
}

static void an_op_fails_and_its_c_is_never_written(void **state)
{
    struct service *service = *state;
    for (int way = AMXGEMM_TRANSPORT_SOCKET; way <= AMXGEMM_TRANSPORT_RING; way++) {
        amxgemm_client *client = connect_impatiently(service, way);
        struct problem problem = service_small_problem(service);
        problem_share(client, &problem);
        assert_solves(client, &problem);
        memcpy(problem.c.data, problem.old_c.data, matrix_bytes(&problem.c));

        freeze(service);
        int64_t start_ms = now_ms();
        assert_fails(amxgemm_matmul(client, &problem.op), INTERRUPTED, stalled);
        assert_true(now_ms() - start_ms >= STALL_MS);
        thaw(service);
        assert_true(problem_is_untouched(&problem));
        assert_solves(client, &problem); /* with the same blocks, and the same unnamed weight */
        problem_destroy(&problem);
    }
}

static void a_block_that_became_private_can_be_shared_again(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = connect_impatiently(service, AMXGEMM_TRANSPORT_AUTO);
    struct problem problem = service_small_problem(service);
    problem_share(client, &problem);
    assert_solves(client, &problem);
    const size_t bytes = 8 << 20;
    amxgemm_op op = problem.op;
    assert_ok(amxgemm_alloc(client, bytes, &op.c));
    ((char *)op.c)[bytes - 1] = 7;

    freeze(service);
    assert_fails(amxgemm_matmul(client, &op), INTERRUPTED, stalled);
    thaw(service);
    assert_ok(amxgemm_share(client, op.c, bytes, 0));
    assert_true(daemon_figure(&service->daemon, "shared_bytes") >= (int64_t)bytes);
    assert_in_range(measure_backing().st_blocks * 512, 1, bytes / 2);
    assert_int_equal(((char *)op.c)[bytes - 1], 7);

    memcpy(op.c, problem.old_c.data, matrix_bytes(&problem.c));
    assert_ok(amxgemm_matmul(client, &op));
    assert_memory_equal(op.c, problem.c.data, matrix_bytes(&problem.c));
    assert_ok(amxgemm_free(client, op.c));
    problem_destroy(&problem);
}

struct counter {
    volatile int64_t *count;
    atomic_bool is_stopped;
    int64_t expected;
};

static void *keep_counting(void *context)
{
    struct counter *counter = context;
    for (; !counter->is_stopped; counter->expected++)
        ++*counter->count;
    return NULL;
}

/* Another thread is writing to the same block all the while, and loses nothing. */
static void work_under_way_writes_nothing_after_it_is_cancelled(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = connect_impatiently(service, AMXGEMM_TRANSPORT_AUTO);
    amxgemm_op op = long_job_op(client);
    size_t bytes = sizeof(float) * --op.m * 1024;
    struct counter counter = {.count = (int64_t *)((char *)op.c + bytes)};
    amxgemm_ticket ticket = submit_long_job_of(client, op);
    assert_eventually(daemon_figure(&service->daemon, "passes") > 1);
    freeze(service);

    pthread_t thread;
    require(pthread_create(&thread, NULL, keep_counting, &counter) == 0);
    assert_ok(amxgemm_cancel(client, ticket));
    counter.is_stopped = true;
    pthread_join(thread, NULL);
    assert_int_equal(*counter.count, counter.expected);

    memset(op.c, 7, bytes);
    thaw(service);
    assert_null(memchr(op.c, 0, bytes));
    assert_ok(amxgemm_free(client, (void *)op.a));
    assert_int_equal(measure_backing().st_blocks, 0);
}

static void a_call_that_failed_does_not_happen_later(void **state)
{
    struct service *service = *state;
    service_restart(service, daemon_setup_with(service->setup, "--user-limit", "holds=2"));
    amxgemm_client *client = connect_impatiently(service, AMXGEMM_TRANSPORT_AUTO);
    struct problem problem = service_named_problem(service, "lasting", f32_types, small_shape);
    amxgemm_weight_desc desc = desc_of("transient", &problem.w, AMXGEMM_NK);
    desc.flags = AMXGEMM_TRANSIENT;
    const amxgemm_weight_id ids[] = {problem.op.weight, register_desc(client, desc),
                                     register_matrix(client, NULL, &problem.w)};
    for (size_t i = 0; i < COUNT(ids); i++) {
        freeze(service);
        assert_fails(amxgemm_unregister(client, ids[i]), UNAVAILABLE, stalled);
        thaw(service);
        problem.op.weight = ids[i];
        assert_solves(client, &problem);
        assert_int_equal(daemon_figure(&service->daemon, "weights"), COUNT(ids));
    }

    freeze(service);
    assert_fails(amxgemm_alloc(client, 1, &(void *){0}), UNAVAILABLE, stalled);
    thaw(service);
    amxgemm_disconnect(client); /* without having been back */
    service->client = NULL;
    assert_eventually(daemon_figure(&service->daemon, "weights") == 1);
    assert_eventually(daemon_figure(&service->daemon, "clients") == 1);
    problem_destroy(&problem);
}

static void an_event_loop_is_woken_to_hear_of_it(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = connect_impatiently(service, AMXGEMM_TRANSPORT_AUTO);
    struct pollfd events = {.fd = amxgemm_event_fd(client), .events = POLLIN};
    submit_long_job(client);
    freeze(service);
    amxgemm_status status;
    do {
        assert_int_equal(poll(&events, 1, PATIENCE_MS), 1);
        status = amxgemm_wait_any(client, 0, &(amxgemm_ticket){0});
    } while (status == AMXGEMM_ERR_TIMEOUT);
    assert_fails(status, INTERRUPTED, stalled);
    assert_int_equal(poll(&events, 1, 0), 0);
    thaw(service);
}

struct sender {
    pthread_t thread;
    amxgemm_client *client;
    const amxgemm_op *ops;
    amxgemm_status status;
};

static void *send_a_long_list(void *context)
{
    struct sender *sender = context;
    sender->status = amxgemm_submit(sender->client, sender->ops, LIST_OPS, &(amxgemm_ticket){0});
    return NULL;
}

static void so_are_senders_who_have_filled_the_socket(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = connect_impatiently(service, AMXGEMM_TRANSPORT_SOCKET);
    static amxgemm_op ops[LIST_OPS];
    ops[0] = long_job_op(client);
    ops[0].m = 0;
    assert_ok(amxgemm_matmul(client, ops));
    for (size_t i = 1; i < COUNT(ops); i++)
        ops[i] = ops[0];

    freeze(service);
    struct sender senders[4];
    for (struct sender *sender = senders; sender < senders + COUNT(senders); sender++) {
        *sender = (struct sender){.client = client, .ops = ops};
        require(pthread_create(&sender->thread, NULL, send_a_long_list, sender) == 0);
    }
    for (struct sender *sender = senders; sender < senders + COUNT(senders); sender++) {
        pthread_join(sender->thread, NULL);
        assert_in_range(sender->status, AMXGEMM_ERR_UNAVAILABLE, AMXGEMM_ERR_INTERRUPTED);
    }
    thaw(service);
}

static void a_long_job_never_times_out(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = connect_impatiently(service, AMXGEMM_TRANSPORT_AUTO);
    amxgemm_ticket ticket = submit_long_job(client);
    assert_fails(amxgemm_wait(client, ticket, 3 * STALL_MS), TIMEOUT, "still running");
    assert_ok(amxgemm_cancel(client, ticket));
    assert_serves(client);
}

static void the_environment_sets_the_bound(void **state)
{
    struct service *service = *state;
    amxgemm_client *client;
    setenv("AMXGEMM_STALL_TIMEOUT_MS", "30s", true);
    assert_fails(amxgemm_connect(service->daemon.socket.text, NULL, &client), INVALID, "\"30s\"");
    setenv("AMXGEMM_STALL_TIMEOUT_MS", "20", true);
    client = daemon_connect(&service->daemon);
    unsetenv("AMXGEMM_STALL_TIMEOUT_MS");
    freeze(service);
    amxgemm_weight_info info = amxgemm_weight_info_init();
    assert_fails(amxgemm_lookup(client, "w", &info), UNAVAILABLE, "no progress for 20 ms");
    amxgemm_disconnect(client);
    kill(service->daemon.pid, SIGCONT);
}

static void a_block_that_cannot_be_made_private_is_reported(void **state)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    skip_because("a sanitizer cannot do without new private memory");
#endif
    struct service *service = *state;
    amxgemm_client *client = connect_impatiently(service, AMXGEMM_TRANSPORT_AUTO);
    amxgemm_op op = long_job_op(client);
    const amxgemm_ticket tickets[] = {submit_long_job_of(client, op), submit_one(client, &op)};
    freeze(service);

    struct rlimit usual;
    require(getrlimit(RLIMIT_DATA, &usual) == 0);
    require(setrlimit(RLIMIT_DATA, &(struct rlimit){1, usual.rlim_max}) == 0);
    amxgemm_status status = amxgemm_cancel(client, tickets[0]);
    require(setrlimit(RLIMIT_DATA, &usual) == 0);
    thaw(service);
    assert_fails(status, NO_MEMORY, "may yet write C; free that block");
    assert_fails(amxgemm_wait(client, tickets[1], -1), NO_MEMORY, "may yet write C");
    assert_true(*(const float *)op.a == 0);
    assert_ok(amxgemm_free(client, (void *)op.a));
    assert_serves(client);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(an_op_fails_and_its_c_is_never_written),
        SERVICE_TEST(a_block_that_became_private_can_be_shared_again),
        SERVICE_TEST(work_under_way_writes_nothing_after_it_is_cancelled),
        SERVICE_TEST(a_call_that_failed_does_not_happen_later),
        SERVICE_TEST(an_event_loop_is_woken_to_hear_of_it),
        SERVICE_TEST(so_are_senders_who_have_filled_the_socket),
        SERVICE_TEST(a_long_job_never_times_out),
        SERVICE_TEST(the_environment_sets_the_bound),
        SERVICE_TEST(a_block_that_cannot_be_made_private_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
