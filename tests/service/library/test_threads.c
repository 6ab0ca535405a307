/* Many threads on one client. Only the main one asserts: cmocka cannot fail a test from another. */
#include "tests/service/harness/service.h"

#include <pthread.h>
#include <semaphore.h>

enum {
    THREADS = 8,
    ROUNDS = 60,
    HANDOVERS = 3000
};

struct worker {
    pthread_t thread;
    amxgemm_client *client;
    struct problem problem;
    amxgemm_ticket ticket;
    amxgemm_status status;
    bool passed;
};

static void start(struct worker *worker, void *(*function)(void *))
{
    require(pthread_create(&worker->thread, NULL, function, worker) == 0);
}

/* Registers a weight, multiplies by it both ways, makes a mistake, and gives everything back. */
static bool use_every_call(struct worker *worker)
{
    amxgemm_client *client = worker->client;
    struct problem *problem = &worker->problem;
    amxgemm_weight_desc desc = desc_of(NULL, &problem->w, AMXGEMM_NK);
    amxgemm_op op = problem->op;
    amxgemm_ticket ticket;
    void *block;
    char own_error[64];
    snprintf(own_error, sizeof own_error, "%p is not a block", (void *)worker);

    matrix_fill(&problem->c, 0);
    bool passed = succeeds(amxgemm_register(client, &desc, &op.weight)) &&
                  succeeds(amxgemm_matmul(client, &op)) && problem_is_solved(problem);
    matrix_fill(&problem->c, 0);
    return passed && succeeds(amxgemm_submit(client, &op, 1, &ticket)) &&
           succeeds(amxgemm_alloc(client, 100, &block)) &&
           succeeds(amxgemm_unregister(client, op.weight)) &&
           succeeds(amxgemm_wait(client, ticket, PATIENCE_MS)) && problem_is_solved(problem) &&
           outcome_is(amxgemm_free(client, worker), amxgemm_last_error(), AMXGEMM_ERR_INVALID,
                      own_error) &&
           succeeds(amxgemm_free(client, block));
}

static void *work(void *context)
{
    struct worker *worker = context;
    worker->passed = true;
    for (int round = 0; round < ROUNDS && worker->passed; round++)
        worker->passed = use_every_call(worker);
    return NULL;
}

static void each_thread_gets_its_own_results_and_errors(void **state)
{
    struct service *service = *state;
    struct worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (struct worker){.client = service->client};
        workers[i].problem = service_small_problem(service);
        if (i % 2)
            problem_share(service->client, &workers[i].problem);
    }
    for (int i = 0; i < THREADS; i++)
        start(&workers[i], work);
    for (int i = 0; i < THREADS; i++)
        pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < THREADS; i++) {
        assert_true(workers[i].passed);
        problem_destroy(&workers[i].problem);
    }
}

static sem_t collected;

/* The limit is far beyond the watchdog's, so a wake-up that goes missing is a hang. */
static void *collect(void *context)
{
    struct worker *worker = context;
    for (int i = 0; i < HANDOVERS; i++) {
        amxgemm_ticket ticket;
        worker->status = amxgemm_wait_any(worker->client, INT32_MAX, &ticket);
        worker->ticket = ticket;
        sem_post(&collected);
    }
    return NULL;
}

static void a_waiting_thread_notices_tickets_that_another_submits(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    struct worker collector = {.client = service->client};
    sem_init(&collected, 0, 0);
    start(&collector, collect);
    int matches = 0;
    for (int i = 0; i < HANDOVERS; i++) {
        amxgemm_ticket ticket = submit_one(service->client, &problem.op);
        sem_wait(&collected);
        matches += collector.status == AMXGEMM_OK && collector.ticket == ticket;
    }
    pthread_join(collector.thread, NULL);
    assert_int_equal(matches, HANDOVERS);
    assert_true(problem_is_solved(&problem));
    problem_destroy(&problem);
}

/* INVALID means that the main thread was looking at the ticket just then. */
static void *wait_for_ticket(void *context)
{
    struct worker *worker = context;
    do {
        worker->status = amxgemm_wait(worker->client, worker->ticket, -1);
    } while (worker->status == AMXGEMM_ERR_INVALID);
    return NULL;
}

static void start_waiting(struct worker *waiter, amxgemm_client *client, amxgemm_ticket ticket)
{
    *waiter = (struct worker){.client = client, .ticket = ticket};
    start(waiter, wait_for_ticket);
    assert_eventually(amxgemm_wait(client, ticket, 0) == AMXGEMM_ERR_INVALID);
}

static void a_ticket_that_is_being_waited_for_is_no_one_elses(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = service->client;
    struct problem problem = service_small_problem(service);
    amxgemm_ticket obstacle = submit_long_job(client);
    struct worker waiter;
    start_waiting(&waiter, client, submit_one(client, &problem.op));

    assert_fails(amxgemm_cancel(client, waiter.ticket), INVALID, "another thread is waiting");
    assert_ok(amxgemm_cancel(client, obstacle));
    assert_fails(amxgemm_wait_any(client, -1, &(amxgemm_ticket){0}), INVALID, "no ticket");
    pthread_join(waiter.thread, NULL);
    assert_int_equal(waiter.status, AMXGEMM_OK);
    assert_true(problem_is_solved(&problem));
    problem_destroy(&problem);
}

static void every_waiting_thread_learns_that_the_daemon_died(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    amxgemm_options options = amxgemm_options_init();
    options.connect_timeout_ms = 1000; /* for which they wait in vain for another daemon */
    amxgemm_client *client = daemon_connect_with(&service->daemon, options);
    submit_long_job(client);
    struct worker waiters[THREADS];
    for (int i = 0; i < THREADS; i++)
        start_waiting(&waiters[i], client, submit_one(client, &problem.op));

    daemon_kill(&service->daemon);
    for (int i = 0; i < THREADS; i++)
        pthread_join(waiters[i].thread, NULL);
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(waiters[i].status, AMXGEMM_ERR_INTERRUPTED);
    amxgemm_disconnect(client);
    problem_destroy(&problem);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(each_thread_gets_its_own_results_and_errors),
        SERVICE_TEST(a_ticket_that_is_being_waited_for_is_no_one_elses),
        SERVICE_TEST(every_waiting_thread_learns_that_the_daemon_died),
        SERVICE_TEST(a_waiting_thread_notices_tickets_that_another_submits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
