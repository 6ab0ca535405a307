/* The ring gives what the socket does, and a client that abuses its own harms nobody else. */
#include "proto/ring.h"
#include "tests/service/harness/raw.h"
#include "tests/service/harness/service.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

struct raw_ring {
    int socket;
    struct ring *memory;
    struct ring_end end;
};

static const struct wire_message bell = {.header.type = WIRE_BELL};

static struct wire_message ring_request(const int *memfd)
{
    return (struct wire_message){.header.type = WIRE_RING, .descriptor = memfd};
}

static struct raw_ring raw_ring_open(const struct service *service)
{
    struct raw_ring ring = {.socket = raw_connect(service->daemon.socket.text)};
    int memfd = raw_memfd(sizeof *ring.memory, F_SEAL_SHRINK);
    raw_call_ok(ring.socket, ring_request(&memfd));
    ring.memory = mmap(NULL, sizeof *ring.memory, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
    require(ring.memory != MAP_FAILED);
    close(memfd);
    ring.end = (struct ring_end){.in = &ring.memory->replies, .out = &ring.memory->requests};
    ring_attend(&ring.end, RING_POLLING);
    return ring;
}

static void raw_ring_close(struct raw_ring *ring)
{
    munmap(ring->memory, sizeof *ring->memory);
    close(ring->socket);
}

/* An op with no rows needs no segment. */
static bool write_empty_op(struct raw_ring *ring, amxgemm_weight_id weight)
{
    struct wire_submit submit = {.op_bytes = sizeof(struct wire_op)};
    struct wire_op op = {.weight = weight, .a_dtype = AMXGEMM_F32, .c_dtype = AMXGEMM_F32};
    struct wire_message message = raw_with_tail(RAW_MESSAGE(WIRE_SUBMIT, &submit), &op, sizeof op);
    return ring_write(&ring->end, &message);
}

static bool is_hung_up(int socket)
{
    ssize_t bytes =
        recv(socket, &(struct wire_header){0}, sizeof(struct wire_header), MSG_DONTWAIT);
    return bytes == 0;
}

static void assert_expelled(struct raw_ring *ring)
{
    wire_send(ring->socket, &bell, 0);
    assert_eventually(is_hung_up(ring->socket));
    raw_ring_close(ring);
}

static void the_ring_is_the_default_and_gives_the_sockets_bits(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    amxgemm_client *by_socket = daemon_connect_by(&service->daemon, AMXGEMM_TRANSPORT_SOCKET);
    assert_ok(amxgemm_matmul(by_socket, &problem.op));
    assert_int_equal(daemon_figure(&service->daemon, "ring_requests"), 0);

    struct matrix first = matrix_clone(&problem.c);
    matrix_fill(&problem.c, 0);
    assert_ok(amxgemm_matmul(service->client, &problem.op));
    assert_int_equal(daemon_figure(&service->daemon, "ring_requests"), 1);
    assert_true(matrix_has_same_bits(&first, &problem.c));
    amxgemm_disconnect(by_socket);
    matrix_destroy(&first);
    problem_destroy(&problem);
}

/* The pauses straddle the moment at which the dispatcher gives up and sleeps. */
static void no_request_is_missed_whenever_it_comes(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    problem_share(service->client, &problem);
    for (int i = 0; i < 2000; i++) {
        usleep(random_between(&service->random, 200, 500));
        assert_ok(amxgemm_matmul(service->client, &problem.op));
    }
    assert_int_equal(daemon_figure(&service->daemon, "ring_requests"), 2000);
    assert_true(problem_is_solved(&problem));
    problem_destroy(&problem);
}

static void a_ring_needs_sound_memory_and_comes_once_before_any_bell(void **state)
{
    const struct service *service = *state;
    int socket = raw_connect(service->daemon.socket.text);
    int unsealed = raw_memfd(sizeof(struct ring), 0);
    int too_short = raw_memfd(sizeof(struct ring) - 1, F_SEAL_SHRINK);
    int sound = raw_memfd(sizeof(struct ring), F_SEAL_SHRINK);
    assert_raw_fails(socket, bell, INVALID, "has no ring");
    assert_raw_fails(socket, ring_request(NULL), INVALID, "without a descriptor");
    assert_raw_fails(socket, ring_request(&unsealed), INVALID, "not sealed");
    assert_raw_fails(socket, ring_request(&too_short), INVALID, "its memfd has");
    raw_call_ok(socket, ring_request(&sound));
    assert_raw_fails(socket, ring_request(&sound), INVALID, "has a ring already");
    close(unsealed);
    close(too_short);
    close(sound);
    close(socket);
}

static void assert_empty_op_gives(struct raw_ring *ring, amxgemm_weight_id weight,
                                  amxgemm_status status, const char *cause)
{
    require(write_empty_op(ring, weight));
    raw_send(ring->socket, bell);
    struct raw_reply reply = {.text = ""};
    assert_eventually(ring_read(&ring->end, &reply, sizeof reply) > 0);
    assert_true(outcome_is(reply.header.status, reply.text, status, cause));
}

static void a_bad_op_is_refused_and_the_ring_carries_on(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    struct raw_ring ring = raw_ring_open(service);
    assert_empty_op_gives(&ring, problem.op.weight + 1, AMXGEMM_ERR_NOT_FOUND, "no weight has ID");
    assert_empty_op_gives(&ring, problem.op.weight, AMXGEMM_OK, "");
    raw_ring_close(&ring);
    problem_destroy(&problem);
}

static void write_garbage(struct raw_ring *ring, int kind, struct random *random)
{
    static const char zeroes[sizeof(struct wire_submit) + sizeof(struct wire_op)];
    const struct wire_message packets[] = {
        {.header.type = WIRE_STATUS},
        {.header.type = WIRE_CANCEL, .body = zeroes, .body_bytes = 7},
        {.header.type = WIRE_SUBMIT, .body = zeroes, .body_bytes = sizeof(struct wire_submit)},
        {.header = {WIRE_SUBMIT, .body_bytes = 1}, .body = zeroes, .body_bytes = sizeof zeroes},
    };
    if (kind < (int)COUNT(packets)) {
        require(ring_write(&ring->end, &packets[kind]));
        return;
    }
    struct matrix bytes = matrix_view(ring->memory, AMXGEMM_U8, 1, sizeof *ring->memory, 0);
    matrix_randomise(&bytes, random);
    if (kind % 2)
        ring->memory->requests.written = RING_QUEUE_BYTES; /* plausible, unlike the records */
}

static void garbage_ends_that_connection_and_no_other(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    pid_t bystander = child_fork();
    if (bystander == 0)
        for (amxgemm_client *client = daemon_connect(&service->daemon);;)
            assert_serves(client);

    for (int kind = 0; kind < 40; kind++) {
        struct raw_ring ring = raw_ring_open(service);
        write_garbage(&ring, kind, &service->random);
        assert_expelled(&ring);
        assert_ok(amxgemm_matmul(service->client, &problem.op));
    }
    assert_true(problem_is_solved(&problem));
    assert_contains(daemon_log(&service->daemon), "whose ring holds garbage");
    kill(bystander, SIGKILL);
    assert_int_equal(child_wait(bystander), 128 + SIGKILL);
    assert_eventually(daemon_figure(&service->daemon, "clients") == 2);
    problem_destroy(&problem);
}

static void so_does_sending_without_reading(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    struct raw_ring ring = raw_ring_open(service);
    for (int i = 0; i <= RING_QUEUE_BYTES / RING_RECORD_UNIT; i++) {
        require(write_empty_op(&ring, problem.op.weight));
        raw_send(ring.socket, bell);
        assert_eventually(ring_peer_has_read(&ring.end, ring.end.written));
    }
    assert_expelled(&ring);
    assert_contains(daemon_log(&service->daemon), "has no room for a reply");

    ring = raw_ring_open(service);
    kill(service->daemon.pid, SIGSTOP); /* or it might answer them as fast as they come */
    child_await_stop(service->daemon.pid);
    for (int i = 0; i < 4 * RING_MAX_CALLS; i++)
        require(write_empty_op(&ring, problem.op.weight));
    kill(service->daemon.pid, SIGCONT);
    assert_expelled(&ring);
    assert_contains(daemon_log(&service->daemon), "holds too many requests");
    assert_serves(service->client);
    problem_destroy(&problem);
}

static void both_transports_accept_with_the_same_stamp(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    struct raw_ring ring = raw_ring_open(service);
    struct wire_submit submit = {sizeof(struct wire_op), WIRE_SUBMIT_ACKNOWLEDGE};
    struct wire_op op = {problem.op.weight, .a_dtype = AMXGEMM_F32, .c_dtype = AMXGEMM_F32};
    struct wire_message message = raw_with_tail(RAW_MESSAGE(WIRE_SUBMIT, &submit), &op, sizeof op);
    require(ring_write(&ring.end, &message));
    raw_send(ring.socket, message);

    struct raw_reply by_socket = raw_receive(ring.socket);
    static struct raw_reply by_ring;
    assert_eventually(ring_read(&ring.end, &by_ring, sizeof by_ring) > 0);
    assert_int_equal(by_ring.header.type, WIRE_ACCEPTED);
    assert_int_equal(by_ring.number, by_socket.number);
    raw_ring_close(&ring);
    problem_destroy(&problem);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(the_ring_is_the_default_and_gives_the_sockets_bits),
        SERVICE_TEST(no_request_is_missed_whenever_it_comes),
        SERVICE_TEST(a_ring_needs_sound_memory_and_comes_once_before_any_bell),
        SERVICE_TEST(a_bad_op_is_refused_and_the_ring_carries_on),
        SERVICE_TEST(garbage_ends_that_connection_and_no_other),
        SERVICE_TEST(so_does_sending_without_reading),
        SERVICE_TEST(both_transports_accept_with_the_same_stamp),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
