/* On SIGTERM the daemon finishes what it has accepted, within a bound, and starts nothing more. */
#include "tests/service/harness/raw.h"
#include "tests/service/harness/service.h"

#include <limits.h>
#include <stdatomic.h>
#include <sys/mman.h>

static void begin_to_stop(const struct service *service)
{
    kill(service->daemon.pid, SIGTERM);
    assert_eventually(strstr(daemon_log(&service->daemon), "stopping on SIGTERM"));
}

static void restart_with_drain(struct service *service, const char *seconds)
{
    service->setup = daemon_setup_with(service->setup, "--drain-seconds", seconds);
    service_revive(service, SIGTERM);
}

static void accepted_work_is_finished(void **state)
{
    struct service *service = *state;
    restart_with_drain(service, "1000");
    struct problem problem = service_small_problem(service);
    problem_share(service->client, &problem);
    problem.op.beta = 1;
    amxgemm_op long_op = long_job_op(service->client);
    const amxgemm_op ops[] = {long_op, long_op, long_op};
    amxgemm_ticket first;
    assert_ok(amxgemm_submit(service->client, ops, COUNT(ops), &first));
    amxgemm_ticket second = submit_one(service->client, &problem.op);

    daemon_stop(&service->daemon);
    assert_ok(amxgemm_wait(service->client, first, -1));
    assert_ok(amxgemm_wait(service->client, second, -1));
    assert_true(problem_is_solved(&problem));
    problem_destroy(&problem);
}

static void work_that_outlasts_the_bound_is_cancelled(void **state)
{
    struct service *service = *state;
    restart_with_drain(service, "0");
    amxgemm_ticket ticket = submit_long_job(service->client);
    begin_to_stop(service);
    daemon_await_end(&service->daemon, "cancelling the unfinished work of 1 clients");
    service_revive(service, SIGKILL);
    assert_fails(amxgemm_wait(service->client, ticket, -1), INTERRUPTED, "no weight has ID");
}

static void a_second_signal_ends_the_wait(void **state)
{
    struct service *service = *state;
    restart_with_drain(service, "1000");
    submit_long_job(service->client);
    begin_to_stop(service);
    kill(service->daemon.pid, SIGINT);
    daemon_await_end(&service->daemon, "cancelling the unfinished work");
}

static void so_does_the_departure_of_the_last_busy_client(void **state)
{
    struct service *service = *state;
    restart_with_drain(service, "1000");
    int idle = raw_connect(service->setup.socket);
    submit_long_job(service->client);
    begin_to_stop(service);
    assert_int_equal(raw_receive(idle).header.type, WIRE_GOODBYE);
    amxgemm_disconnect(service->client);
    service->client = NULL;
    daemon_await_end(&service->daemon, "");
    close(idle);
}

static _Noreturn void accumulate_until_told(const struct service *service, amxgemm_weight_id one,
                                            amxgemm_transport transport, atomic_int *progress)
{
    amxgemm_client *client = daemon_connect_by(&service->daemon, transport);
    float *cells;
    assert_ok(amxgemm_alloc(client, 2 * sizeof *cells, (void **)&cells));
    cells[0] = 1;
    struct matrix a = matrix_view(cells, AMXGEMM_F32, 1, 1, 0);
    struct matrix c = matrix_view(cells + 1, AMXGEMM_F32, 1, 1, 0);
    amxgemm_op op = op_of(one, &a, &c);
    op.beta = 1;
    for (int sum = 1; atomic_fetch_add(progress, 1) >= 0; sum++) {
        assert_ok(amxgemm_matmul(client, &op));
        assert_int_equal((int)cells[1], sum);
        if (sum == 1 << 20)
            cells[1] = (float)(sum = 0);
    }
    _exit(0);
}

/* C += 1 cannot be repeated, so the library must know of each op whether it ran. */
static void over_an_orderly_restart_every_op_runs_exactly_once(void **state)
{
    struct service *service = *state;
    struct matrix one = matrix_view(&(float){1}, AMXGEMM_F32, 1, 1, 0);
    amxgemm_weight_id weight = register_matrix(service->client, "one", &one);
    atomic_int *progress =
        mmap(NULL, 2 * sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t children[2];
    for (int i = 0; i < 2; i++)
        if ((children[i] = child_fork()) == 0)
            accumulate_until_told(service, weight, AMXGEMM_TRANSPORT_SOCKET + i, &progress[i]);

    for (int round = 0; round < 10; round++) {
        progress[0] = progress[1] = 0;
        assert_eventually(progress[0] > 10 && progress[1] > 10);
        service_revive(service, SIGTERM);
    }
    progress[0] = progress[1] = INT_MIN;
    assert_int_equal(child_wait(children[0]), 0);
    assert_int_equal(child_wait(children[1]), 0);
    munmap(progress, 2 * sizeof *progress);
}

static void replies_that_the_socket_has_no_room_for_are_not_lost(void **state)
{
    enum {
        TICKETS = 2000
    };
    struct service *service = *state;
    restart_with_drain(service, "1000");
    amxgemm_client *client = daemon_connect_by(&service->daemon, AMXGEMM_TRANSPORT_SOCKET);
    struct problem problem = problem_create(client, &service->random, f32_types, small_shape);
    problem_share(client, &problem);
    amxgemm_ticket obstacle = submit_long_job(client);
    for (int i = 0; i < TICKETS; i++)
        submit_one(client, &problem.op);
    assert_ok(amxgemm_cancel(client, obstacle));
    assert_eventually(daemon_figure(&service->daemon, "ops") > TICKETS);

    begin_to_stop(service);
    for (int i = 0; i < TICKETS; i++)
        assert_ok(amxgemm_wait_any(client, -1, &(amxgemm_ticket){0}));
    daemon_await_end(&service->daemon, "");
    amxgemm_disconnect(client);
    problem_destroy(&problem);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MANAGED_TEST(accepted_work_is_finished),
        MANAGED_TEST(work_that_outlasts_the_bound_is_cancelled),
        MANAGED_TEST(a_second_signal_ends_the_wait),
        MANAGED_TEST(so_does_the_departure_of_the_last_busy_client),
        MANAGED_TEST(over_an_orderly_restart_every_op_runs_exactly_once),
        MANAGED_TEST(replies_that_the_socket_has_no_room_for_are_not_lost),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
