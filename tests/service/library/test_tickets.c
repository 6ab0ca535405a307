/* Waiting for, polling and cancelling tickets, and what happens when there are too many. */
#include "tests/service/harness/service.h"

#include <poll.h>

enum {
    MAX_QUEUED_LISTS = 4096,
    MAX_QUEUED_OPS = 65536
};

static bool is_readable(int descriptor, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, timeout_ms) == 1;
}

static void a_time_out_leaves_the_ticket_valid_and_success_consumes_it(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = service->client;
    struct problem problem = service_small_problem(service);
    amxgemm_ticket obstacle = submit_long_job(client);
    amxgemm_ticket ticket = submit_one(client, &problem.op);

    amxgemm_ticket any = 1;
    int64_t start_ms = now_ms();
    assert_fails(amxgemm_wait(client, ticket, 0), TIMEOUT, "still running");
    assert_fails(amxgemm_wait(client, ticket, 20), TIMEOUT, "still running");
    assert_fails(amxgemm_wait_any(client, 20, &any), TIMEOUT, "no ticket finished within 20 ms");
    assert_true(now_ms() - start_ms >= 40);
    assert_int_equal(any, 0);

    assert_ok(amxgemm_cancel(client, obstacle));
    assert_ok(amxgemm_wait(client, ticket, PATIENCE_MS));
    assert_true(problem_is_solved(&problem));
    assert_fails(amxgemm_wait(client, ticket, 0), INVALID, "already consumed");
    assert_fails(amxgemm_cancel(client, ticket), INVALID, "already consumed");
    assert_fails(amxgemm_wait(client, obstacle, 0), INVALID, "already consumed");
    problem_destroy(&problem);
}

static void wait_any_collects_each_ticket_once(void **state)
{
    struct service *service = *state;
    struct problem problems[6];
    amxgemm_ticket tickets[COUNT(problems)];
    for (size_t i = 0; i < COUNT(problems); i++) {
        problems[i] = service_small_problem(service);
        tickets[i] = submit_one(service->client, &problems[i].op);
    }

    amxgemm_ticket ticket;
    for (size_t collected = 0; collected < COUNT(tickets); collected++) {
        assert_ok(amxgemm_wait_any(service->client, -1, &ticket));
        size_t i = 0;
        while (i < COUNT(tickets) && tickets[i] != ticket)
            i++;
        require(ticket != 0 && i < COUNT(tickets));
        tickets[i] = 0;
        assert_true(problem_is_solved(&problems[i]));
        problem_destroy(&problems[i]);
    }
    assert_fails(amxgemm_wait_any(service->client, 0, &ticket), TIMEOUT, "no ticket finished");
    assert_fails(amxgemm_wait_any(service->client, -1, &ticket), INVALID,
                 "no ticket is outstanding");
}

static void a_cancelled_ticket_never_touches_ordinary_memory_again(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = service->client;
    struct problem finished = service_small_problem(service);
    struct problem queued = service_small_problem(service);
    amxgemm_ticket tickets[3] = {submit_one(client, &finished.op)};
    assert_serves(client); /* so the first has its result in */
    tickets[1] = submit_long_job(client);
    tickets[2] = submit_one(client, &queued.op);

    for (size_t i = COUNT(tickets); i-- > 0;)
        assert_ok(amxgemm_cancel(client, tickets[i]));
    matrix_destroy(&finished.a);
    matrix_destroy(&queued.a);
    assert_serves(client);
    assert_true(problem_is_untouched(&finished));
    assert_true(problem_is_untouched(&queued));
    problem_destroy(&finished);
    problem_destroy(&queued);
}

static void a_cancelled_ticket_never_writes_its_block_again(void **state)
{
    struct service *service = *state;
    for (int round = 0; round < 8; round++) {
        amxgemm_client *client = daemon_connect_by(
            &service->daemon, round % 2 ? AMXGEMM_TRANSPORT_RING : AMXGEMM_TRANSPORT_SOCKET);
        amxgemm_op op = long_job_op(client);
        size_t bytes = sizeof(float) * op.m * 1024;
        amxgemm_op empty = op;
        empty.m = 0;
        assert_ok(amxgemm_matmul(client, &empty)); /* which wakes the ring */
        amxgemm_ticket ticket;
        assert_ok(amxgemm_submit(client, (amxgemm_op[]){op, op, op, op}, 4, &ticket));
        usleep(1000 * round);

        assert_ok(amxgemm_cancel(client, ticket));
        memset(op.c, 7, bytes);
        assert_ok(amxgemm_matmul(client, &empty)); /* which follows whatever was left */
        assert_null(memchr(op.c, 0, bytes));
        amxgemm_disconnect(client);
    }
}

static void the_event_descriptor_is_readable_while_there_is_something_to_collect(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = service->client;
    struct problem problem = service_small_problem(service);
    int events = amxgemm_event_fd(client);
    assert_int_equal(amxgemm_event_fd(client), events);
    assert_false(is_readable(events, 0));

    /* First with the result still unread, and then after another call has read it. */
    for (int read_meanwhile = 0; read_meanwhile <= 1; read_meanwhile++) {
        amxgemm_ticket ticket = submit_one(client, &problem.op);
        if (read_meanwhile)
            assert_serves(client);
        amxgemm_ticket collected;
        do {
            assert_true(is_readable(events, PATIENCE_MS));
        } while (amxgemm_wait_any(client, 0, &collected) == AMXGEMM_ERR_TIMEOUT);
        assert_int_equal(collected, ticket);
        if (is_readable(events, 10)) /* a bell may trail its reply */
            assert_fails(amxgemm_wait_any(client, 0, &collected), TIMEOUT, "no ticket");
        assert_false(is_readable(events, 0));
    }
    assert_true(problem_is_solved(&problem));
    problem_destroy(&problem);
}

/* An op with no rows, so that the queue fills and drains at little cost. */
static amxgemm_op empty_op(struct service *service)
{
    struct problem problem = service_small_problem(service);
    amxgemm_op op = problem.op;
    op.m = 0;
    problem_destroy(&problem);
    return op;
}

static void check_busy(struct service *service, size_t ops_per_list, int expected_lists)
{
    static amxgemm_op ops[1024];
    amxgemm_op op = empty_op(service);
    for (size_t i = 0; i < COUNT(ops); i++)
        ops[i] = op;

    amxgemm_ticket obstacle = submit_long_job(service->client);
    amxgemm_ticket ticket;
    for (int lists = 1; lists < expected_lists; lists++)
        assert_ok(amxgemm_submit(service->client, ops, ops_per_list, &ticket));
    assert_fails(amxgemm_submit(service->client, ops, 1, &ticket), BUSY, "queue is full");
    assert_fails(amxgemm_matmul(service->client, ops), BUSY, "queue is full");

    assert_ok(amxgemm_cancel(service->client, obstacle));
    assert_ok(amxgemm_wait_any(service->client, -1, &ticket));
    assert_ok(amxgemm_submit(service->client, ops, ops_per_list, &ticket));
    for (int lists = 1; lists < expected_lists; lists++)
        assert_ok(amxgemm_wait_any(service->client, -1, &ticket));
}

static void a_full_queue_is_busy_until_a_ticket_is_collected(void **state)
{
    check_busy(*state, 1, MAX_QUEUED_LISTS);
    check_busy(*state, 1024, MAX_QUEUED_OPS / 1024);
}

/* Unread results stop the daemon reading, and then the cancellations fill the other direction. */
static void cancelling_thousands_of_unread_results_does_not_deadlock(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = service->client;
    amxgemm_op op = empty_op(service);
    amxgemm_ticket obstacle = submit_long_job(client);
    amxgemm_ticket tickets[3000];
    for (size_t i = 0; i < COUNT(tickets); i++)
        tickets[i] = submit_one(client, &op);

    /* The weight's memory goes once the last ticket has been answered. */
    int64_t packed_bytes = daemon_figure(&service->daemon, "packed_bytes");
    assert_ok(amxgemm_unregister(client, op.weight));
    assert_ok(amxgemm_cancel(client, obstacle));
    assert_eventually(daemon_figure(&service->daemon, "packed_bytes") < packed_bytes);

    for (size_t i = 0; i < COUNT(tickets); i++)
        assert_ok(amxgemm_cancel(client, tickets[i]));
    assert_serves(client);
}

static void a_long_job_holds_up_no_question_and_no_other_client(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    amxgemm_weight_id id = register_matrix(service->client, "w", &problem.w);
    amxgemm_ticket ticket = submit_long_job(service->client);

    assert_int_equal(look_up(service->client, "w").id, id);
    assert_int_equal(daemon_figure(&service->daemon, "weights"), 3);
    amxgemm_client *other = daemon_connect(&service->daemon);
    assert_serves(other);
    amxgemm_disconnect(other);
    assert_fails(amxgemm_wait(service->client, ticket, 0), TIMEOUT, "still running");
    problem_destroy(&problem);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(a_time_out_leaves_the_ticket_valid_and_success_consumes_it),
        SERVICE_TEST(wait_any_collects_each_ticket_once),
        SERVICE_TEST(a_cancelled_ticket_never_touches_ordinary_memory_again),
        SERVICE_TEST(a_cancelled_ticket_never_writes_its_block_again),
        SERVICE_TEST(the_event_descriptor_is_readable_while_there_is_something_to_collect),
        SERVICE_TEST(a_full_queue_is_busy_until_a_ticket_is_collected),
        SERVICE_TEST(a_long_job_holds_up_no_question_and_no_other_client),
        SERVICE_TEST(cancelling_thousands_of_unread_results_does_not_deadlock),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
