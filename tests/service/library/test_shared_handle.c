/* Many threads share one handle, and are pelted with signals, while the daemon dies repeatedly. */
#include "tests/service/harness/service.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    THREADS = 8,
    ROUNDS = 10,
    SIDE = 64,
    CELLS = SIDE * SIDE,
    MAX_TICKETS = 40 /* more than a ring holds */
};

struct worker {
    pthread_t thread;
    int index;
    amxgemm_client *client;
    amxgemm_weight_id ones;
    struct random random;
    bool is_orderly; /* so no call may fail */
    atomic_bool stop;
    atomic_int steps, faults;
};

static bool went_well(struct worker *worker, amxgemm_status status)
{
    bool is_excused = status == AMXGEMM_ERR_INTERRUPTED ||
                      (status == AMXGEMM_ERR_UNAVAILABLE && strstr(amxgemm_last_error(), "twice"));
    if (!(is_excused && !worker->is_orderly) && !succeeds(status))
        worker->faults++;
    return status == AMXGEMM_OK;
}

static void fill(float *cells, float value)
{
    for (int i = 0; i < CELLS; i++)
        cells[i] = value;
}

static void expect(struct worker *worker, const float *cells, float value)
{
    for (int i = 0; i < CELLS; i++) {
        if (cells[i] != value) {
            fprintf(stderr, "cell %d is %g, not %g\n", i, cells[i], value);
            worker->faults++;
            return;
        }
    }
}

static amxgemm_op square_op(amxgemm_weight_id weight, float *a, float *c, float beta)
{
    struct matrix left = matrix_view(a, AMXGEMM_F32, SIDE, SIDE, 0);
    struct matrix result = matrix_view(c, AMXGEMM_F32, SIDE, SIDE, 0);
    amxgemm_op op = op_of(weight, &left, &result);
    op.beta = beta;
    return op;
}

/* With beta 1, an op that ran twice or not at all shows in the sum. */
static void add_up(struct worker *worker, float *a, float *cs, int count)
{
    float value = (float)random_between(&worker->random, 1, 1000);
    float beta = (float)random_between(&worker->random, 0, 1);
    amxgemm_ticket tickets[MAX_TICKETS] = {0};
    fill(a, value);
    for (int i = 0; i < count; i++) {
        fill(cs + i * CELLS, 3);
        amxgemm_op op = square_op(worker->ones, a, cs + i * CELLS, beta);
        if (count > 1)
            went_well(worker, amxgemm_submit(worker->client, &op, 1, &tickets[i]));
        else if (went_well(worker, amxgemm_matmul(worker->client, &op)))
            expect(worker, cs, SIDE * value + 3 * beta);
    }
    for (int i = 0; i < count; i++) {
        int timeout_ms = (int)random_between(&worker->random, -1, 2);
        if (!tickets[i])
            continue;
        if (timeout_ms == 2) {
            went_well(worker, amxgemm_cancel(worker->client, tickets[i]));
            continue;
        }
        amxgemm_status status;
        while ((status = amxgemm_wait(worker->client, tickets[i], timeout_ms)) ==
               AMXGEMM_ERR_TIMEOUT)
            usleep(50);
        if (went_well(worker, status))
            expect(worker, cs + i * CELLS, SIDE * value + 3 * beta);
    }
}

static void multiply(struct worker *worker, bool is_shared, int count)
{
    size_t bytes = sizeof(float) * CELLS * (1 + count);
    void *memory = is_shared ? NULL : malloc(bytes);
    if (is_shared && !went_well(worker, amxgemm_alloc(worker->client, bytes, &memory)))
        return;
    add_up(worker, memory, (float *)memory + CELLS, count);
    if (is_shared)
        went_well(worker, amxgemm_free(worker->client, memory));
    else
        free(memory);
}

/* A replacement that was answered is never undone. */
static void replace(struct worker *worker)
{
    float w[CELLS], a[CELLS], c[CELLS];
    float value = (float)random_between(&worker->random, 1, 1000);
    char name[16];
    snprintf(name, sizeof name, "w%d", worker->index);
    fill(w, value);
    fill(a, 1);
    struct matrix matrix = matrix_view(w, AMXGEMM_F32, SIDE, SIDE, 0);
    amxgemm_weight_desc desc = desc_of(name, &matrix, AMXGEMM_NK);
    desc.flags = AMXGEMM_REPLACE | (worker->index % 2 ? AMXGEMM_TRANSIENT : 0);
    amxgemm_weight_id id;
    amxgemm_status status = amxgemm_register(worker->client, &desc, &id);
    if (status == AMXGEMM_ERR_INTERRUPTED || !went_well(worker, status))
        return;
    amxgemm_op op = square_op(id, a, c, 0);
    if (went_well(worker, amxgemm_matmul(worker->client, &op)))
        expect(worker, c, SIDE * value);
    if (random_between(&worker->random, 0, 3) == 0)
        went_well(worker, amxgemm_unregister(worker->client, id));
}

static void *work(void *context)
{
    struct worker *worker = context;
    for (; !worker->stop; worker->steps++) {
        int choice = (int)random_between(&worker->random, 0, 4);
        int count = choice < 2 ? 1 : (int)random_between(&worker->random, 2, MAX_TICKETS);
        if (choice == 4)
            replace(worker);
        else
            multiply(worker, choice % 2, count);
    }
    return NULL;
}

static void ignore(int signal)
{
    (void)signal;
}

static void ride_through(struct service *service, amxgemm_transport transport, int signal)
{
    amxgemm_client *client = daemon_connect_by(&service->daemon, transport);
    static float ones[CELLS];
    fill(ones, 1);
    struct matrix w = matrix_view(ones, AMXGEMM_F32, SIDE, SIDE, 0);
    amxgemm_weight_id id = register_matrix(client, "ones", &w);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore}, NULL);

    static struct worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (struct worker){.index = i,
                                     .client = client,
                                     .ones = id,
                                     .random = random_seeded(i + 1),
                                     .is_orderly = signal == SIGTERM};
        require(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
    }
    for (int round = 0; round < ROUNDS; round++) {
        if (round == ROUNDS / 2)
            require(amxgemm_event_fd(client) >= 0);
        for (int i = 0; i < THREADS && round % 4 == 0; i++) { /* other deaths come in a rush */
            int steps = workers[i].steps;
            assert_eventually(workers[i].steps > steps);
        }
        usleep(random_between(&service->random, 0, 10000));
        for (int i = 0; i < THREADS; i++)
            pthread_kill(workers[i].thread, SIGUSR1);
        service_revive(service, signal);
    }
    int faults = 0;
    for (int i = 0; i < THREADS; i++) {
        workers[i].stop = true;
        pthread_join(workers[i].thread, NULL);
        faults += workers[i].faults;
    }
    assert_int_equal(faults, 0);
    amxgemm_disconnect(client);
}

static void crashes_give_no_wrong_result_and_no_hang(void **state)
{
    ride_through(*state, AMXGEMM_TRANSPORT_SOCKET, SIGKILL);
    ride_through(*state, AMXGEMM_TRANSPORT_RING, SIGKILL);
}

static void orderly_restarts_fail_no_op(void **state)
{
    ride_through(*state, AMXGEMM_TRANSPORT_SOCKET, SIGTERM);
    ride_through(*state, AMXGEMM_TRANSPORT_RING, SIGTERM);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MANAGED_TEST(crashes_give_no_wrong_result_and_no_hang),
        MANAGED_TEST(orderly_restarts_fail_no_op),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
