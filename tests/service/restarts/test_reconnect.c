/* A client rides through the daemon's death: what is safe is repeated once, and nothing hangs. */
#include "tests/service/harness/known_model.h"
#include "tests/service/harness/raw.h"
#include "tests/service/harness/service.h"

#include <poll.h>

static void reconnect_with(struct service *service, amxgemm_options options)
{
    amxgemm_disconnect(service->client);
    service->client = daemon_connect_with(&service->daemon, options);
}

static struct problem shared_problem(struct service *service)
{
    struct problem problem = service_named_problem(service, "w", f32_types, small_shape);
    problem_share(service->client, &problem);
    return problem;
}

/* Has the ops accepted, but held up by a long job, when the daemon is killed. */
static amxgemm_ticket submit_and_crash(struct service *service, const amxgemm_op *ops, size_t count)
{
    amxgemm_ticket obstacle = submit_long_job(service->client);
    amxgemm_ticket ticket;
    assert_ok(amxgemm_submit(service->client, ops, count, &ticket));
    service_revive(service, SIGKILL);
    assert_ok(amxgemm_cancel(service->client, obstacle));
    return ticket;
}

static void an_idle_client_notices_nothing(void **state)
{
    struct service *service = *state;
    for (int transport = AMXGEMM_TRANSPORT_SOCKET; transport <= AMXGEMM_TRANSPORT_RING;
         transport++) {
        amxgemm_options options = amxgemm_options_init();
        options.transport = transport;
        options.priority = 7;
        reconnect_with(service, options);
        struct problem problem = shared_problem(service);
        problem.op.beta = 2; /* no dead daemon can have begun it */
        service_revive(service, SIGKILL);
        assert_solves(service->client, &problem);

        json_t *page = daemon_report(&service->daemon, WIRE_CLIENTS);
        int priority;
        const char *way;
        require(json_unpack(page, "{s:[{s:i, s:s}]}", "clients", "priority", &priority, "transport",
                            &way) == 0);
        assert_int_equal(priority, 7);
        assert_string_equal(way, transport == AMXGEMM_TRANSPORT_RING ? "ring" : "socket");
        json_decref(page);
        assert_ok(amxgemm_unregister(service->client, problem.op.weight));
        problem_destroy(&problem);
    }
}

static void without_a_manager_the_client_stays_and_only_the_weights_go(void **state)
{
    struct service *service = *state;
    struct problem problem = shared_problem(service);
    struct path socket = service->daemon.socket;
    service->setup.socket = socket.text;
    service_revive(service, SIGKILL);
    assert_false(daemon_figure(&service->daemon, "keeping"));
    assert_fails(amxgemm_matmul(service->client, &problem.op), NOT_FOUND, "no weight has ID");
    problem.op.weight = register_matrix(service->client, "w", &problem.w);
    assert_solves(service->client, &problem);
    problem_destroy(&problem);
}

static void an_op_that_only_writes_its_output_is_repeated(void **state)
{
    struct service *service = *state;
    struct problem problem = shared_problem(service);
    assert_ok(amxgemm_wait(service->client, submit_and_crash(service, &problem.op, 1), -1));
    assert_true(problem_is_solved(&problem));
    problem_destroy(&problem);
}

static void one_that_adds_to_shared_memory_is_not(void **state)
{
    struct service *service = *state;
    struct problem problem = shared_problem(service);
    problem.op.beta = 1;
    assert_fails(amxgemm_wait(service->client, submit_and_crash(service, &problem.op, 1), -1),
                 INTERRUPTED, "cannot be repeated: it overwrites its own input in shared memory");
    assert_solves(service->client, &problem);
    problem_destroy(&problem);
}

static void one_that_adds_to_ordinary_memory_starts_again_from_the_original(void **state)
{
    struct service *service = *state;
    struct problem problem = service_named_problem(service, "w", f32_types, small_shape);
    problem.op.beta = 1;
    amxgemm_op ops[] = {problem.op, long_job_op(service->client)};
    struct matrix zeroes = matrix_view((void *)ops[1].a, AMXGEMM_F32, 1024, 1024, 0);
    ops[1].weight = register_matrix(service->client, "zeroes", &zeroes);
    amxgemm_op list[] = {ops[0], ops[1], ops[1], ops[1], ops[1], ops[1], ops[1], ops[1]};

    amxgemm_ticket ticket;
    assert_ok(amxgemm_submit(service->client, list, COUNT(list), &ticket));
    assert_eventually(daemon_figure(&service->daemon, "passes") >= 2); /* the first op has run */
    service_revive(service, SIGKILL);
    assert_ok(amxgemm_wait(service->client, ticket, -1));
    assert_true(problem_is_solved(&problem));
    problem_destroy(&problem);
}

static void an_accepted_op_is_not_repeated_on_a_replacement_or_a_freed_block(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = service->client;
    struct problem replaced = shared_problem(service);
    struct problem freed = service_named_problem(service, "other", f32_types, small_shape);
    problem_share(client, &freed);
    amxgemm_ticket obstacle = submit_long_job(client);
    amxgemm_ticket tickets[] = {submit_one(client, &replaced.op), submit_one(client, &freed.op)};

    amxgemm_client *other = daemon_connect(&service->daemon);
    amxgemm_weight_desc desc = desc_of("w", &freed.w, AMXGEMM_NK);
    desc.flags = AMXGEMM_REPLACE;
    register_desc(other, desc);
    amxgemm_disconnect(other);
    assert_ok(amxgemm_free(client, freed.a.data));
    service_revive(service, SIGKILL);

    assert_ok(amxgemm_cancel(client, obstacle));
    assert_fails(amxgemm_wait(client, tickets[0], -1), INTERRUPTED, "has been replaced since");
    assert_fails(amxgemm_wait(client, tickets[1], -1), INTERRUPTED, "is not attached");
    problem_destroy(&replaced);
    problem_destroy(&freed);
}

static void it_is_repeated_if_its_weight_has_only_joined_a_model(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = service->client;
    struct problem problem = shared_problem(service);
    amxgemm_ticket obstacle = submit_long_job(client);
    amxgemm_ticket ticket = submit_one(client, &problem.op);

    amxgemm_client *other = daemon_connect(&service->daemon);
    amxgemm_draft *draft = begin_draft(other, "m", "", AMXGEMM_REPLACE);
    amxgemm_entry entry = amxgemm_entry_init();
    entry.name = "w";
    entry.weight = problem.op.weight;
    assert_ok(amxgemm_draft_add_held(draft, &entry));
    assert_ok(amxgemm_draft_publish(draft, NULL));
    amxgemm_disconnect(other);
    service_revive(service, SIGKILL);

    assert_ok(amxgemm_cancel(client, obstacle));
    assert_ok(amxgemm_wait(client, ticket, -1));
    problem_destroy(&problem);
}

static void work_is_repeated_only_once(void **state)
{
    struct service *service = *state;
    amxgemm_op op = long_job_op(service->client);
    struct matrix zeroes = matrix_view((void *)op.a, AMXGEMM_F32, 1024, 1024, 0);
    op.weight = register_matrix(service->client, "zeroes", &zeroes);
    amxgemm_ticket ticket = submit_long_job_of(service->client, op);
    service_revive(service, SIGKILL);
    assert_eventually(amxgemm_wait(service->client, ticket, 0) == AMXGEMM_ERR_TIMEOUT &&
                      daemon_figure(&service->daemon, "ops") > 0);
    service_revive(service, SIGKILL);
    assert_fails(amxgemm_wait(service->client, ticket, -1), INTERRUPTED, "lost twice");
    assert_int_equal(daemon_figure(&service->daemon, "ops"), 0);
}

static void more_tickets_than_the_socket_holds_are_all_repeated(void **state)
{
    enum {
        TICKETS = 2000
    };
    struct service *service = *state;
    struct problem problem = shared_problem(service);
    amxgemm_ticket obstacle = submit_long_job(service->client);
    for (int i = 0; i < TICKETS; i++)
        submit_one(service->client, &problem.op);
    service_revive(service, SIGKILL);
    assert_ok(amxgemm_cancel(service->client, obstacle));
    for (int i = 0; i < TICKETS; i++)
        assert_ok(amxgemm_wait_any(service->client, -1, &(amxgemm_ticket){0}));
    assert_true(problem_is_solved(&problem));
    problem_destroy(&problem);
}

/* Waits as an event loop does. */
static amxgemm_status collect_by_events(amxgemm_client *client, int descriptor)
{
    amxgemm_status status;
    do {
        assert_int_equal(poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, PATIENCE_MS),
                         1);
        status = amxgemm_wait_any(client, 0, &(amxgemm_ticket){0});
    } while (status == AMXGEMM_ERR_TIMEOUT);
    return status;
}

static void the_event_descriptor_survives_and_polling_never_blocks(void **state)
{
    struct service *service = *state;
    amxgemm_client *client = service->client;
    struct problem problem = shared_problem(service);
    int descriptor = amxgemm_event_fd(client);
    amxgemm_ticket obstacle = submit_long_job(client);
    amxgemm_ticket ticket = submit_one(client, &problem.op);
    daemon_kill(&service->daemon);
    assert_ok(amxgemm_cancel(client, obstacle));
    for (int i = 0; i < 3; i++) /* were these to block, no daemon would ever come */
        assert_fails(amxgemm_wait(client, ticket, 20 * i), TIMEOUT, "still running");

    service_revive(service, SIGKILL);
    assert_ok(collect_by_events(client, descriptor));
    assert_true(problem_is_solved(&problem));
    submit_one(client, &problem.op);
    assert_ok(collect_by_events(client, descriptor));
    assert_int_equal(amxgemm_event_fd(client), descriptor);
    problem_destroy(&problem);
}

static void check_that_nothing_hangs(struct service *service, const char *cause)
{
    amxgemm_options options = amxgemm_options_init();
    options.connect_timeout_ms = 20;
    reconnect_with(service, options);
    amxgemm_client *client = service->client;
    struct problem problem = shared_problem(service);
    struct pollfd events = {.fd = amxgemm_event_fd(client), .events = POLLIN};
    amxgemm_ticket running = submit_long_job(client);
    submit_one(client, &problem.op);
    daemon_kill(&service->daemon);

    assert_fails(collect_by_events(client, events.fd), INTERRUPTED, cause);
    assert_fails(amxgemm_wait(client, running, -1), INVALID, "already consumed");
    assert_fails(amxgemm_wait_any(client, -1, &running), INTERRUPTED, cause);
    assert_int_equal(poll(&events, 1, 0), 0);

    amxgemm_weight_desc desc = desc_of("w", &problem.w, AMXGEMM_NK);
    amxgemm_weight_info info = amxgemm_weight_info_init();
    assert_fails(amxgemm_matmul(client, &problem.op), UNAVAILABLE, cause);
    assert_fails(amxgemm_submit(client, &problem.op, 1, &running), UNAVAILABLE, cause);
    assert_fails(amxgemm_register(client, &desc, &info.id), UNAVAILABLE, cause);
    assert_fails(amxgemm_lookup(client, "w", &info), UNAVAILABLE, cause);
    assert_fails(amxgemm_alloc(client, 1, &(void *){0}), UNAVAILABLE, cause);

    struct path socket = service->daemon.socket;
    service->setup.socket = socket.text;
    service_revive(service, SIGKILL);
    assert_serves(client);
    problem_destroy(&problem);
}

static void with_no_daemon_every_call_ends_and_a_later_one_is_still_found(void **state)
{
    check_that_nothing_hangs(*state, "reconnecting failed: no daemon answers at");
}

static void so_it_is_when_only_the_manager_listens(void **state)
{
    check_that_nothing_hangs(*state, "reconnecting failed: no daemon answers the handshake");
}

static void a_registration_starts_again(void **state)
{
    struct service *service = *state;
    struct problem problem =
        problem_create(service->client, &service->random, f32_types, (struct shape){1, 4096, 4096});
    assert_ok(amxgemm_unregister(service->client, problem.op.weight));
    pid_t child = child_fork();
    if (child == 0) {
        amxgemm_client *client = daemon_connect(&service->daemon);
        problem.op.weight = register_matrix(client, "w", &problem.w);
        assert_solves(client, &problem);
        _exit(0);
    }
    assert_eventually(daemon_figure(&service->daemon, "packed_bytes") > 0);
    service_revive(service, SIGKILL);
    assert_int_equal(child_wait(child), 0);
    assert_int_equal(manager_hear(service->setup.manager).stored, 1);
    problem_destroy(&problem);
}

struct blocked_call {
    amxgemm_client *client;
    const amxgemm_op *op;
    amxgemm_status status;
};

static void *make_blocked_call(void *context)
{
    struct blocked_call *call = context;
    call->status = amxgemm_matmul(call->client, call->op);
    return NULL;
}

static void an_unsafe_op_that_was_read_from_the_ring_is_not_sent_again(void **state)
{
    struct service *service = *state;
    struct problem problem = shared_problem(service);
    assert_solves(service->client, &problem);
    problem.op.beta = 1;
    submit_long_job(service->client);
    int64_t requests = daemon_figure(&service->daemon, "ring_requests");
    struct blocked_call call = {service->client, &problem.op, AMXGEMM_OK};
    pthread_t thread;
    require(pthread_create(&thread, NULL, make_blocked_call, &call) == 0);
    assert_eventually(daemon_figure(&service->daemon, "ring_requests") > requests);
    service_revive(service, SIGKILL);
    pthread_join(thread, NULL);
    assert_int_equal(call.status, AMXGEMM_ERR_INTERRUPTED);
    problem_destroy(&problem);
}

static void a_strip_cannot_fall_into_another_upload_of_the_next_daemon(void **state)
{
    struct service *service = *state;
    uint64_t uploads[2];
    for (size_t i = 0; i < COUNT(uploads); i++) {
        int socket = raw_connect(service->setup.socket);
        uploads[i] = raw_begin_upload(socket, "w", 1, 1);
        close(socket);
        service_revive(service, SIGKILL);
    }
    assert_int_not_equal(uploads[0], uploads[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MANAGED_TEST(an_idle_client_notices_nothing),
        SERVICE_TEST(without_a_manager_the_client_stays_and_only_the_weights_go),
        MANAGED_TEST(an_op_that_only_writes_its_output_is_repeated),
        MANAGED_TEST(one_that_adds_to_shared_memory_is_not),
        MANAGED_TEST(one_that_adds_to_ordinary_memory_starts_again_from_the_original),
        MANAGED_TEST(an_accepted_op_is_not_repeated_on_a_replacement_or_a_freed_block),
        MANAGED_TEST(it_is_repeated_if_its_weight_has_only_joined_a_model),
        MANAGED_TEST(work_is_repeated_only_once),
        MANAGED_TEST(more_tickets_than_the_socket_holds_are_all_repeated),
        MANAGED_TEST(the_event_descriptor_survives_and_polling_never_blocks),
        SERVICE_TEST(with_no_daemon_every_call_ends_and_a_later_one_is_still_found),
        MANAGED_TEST(so_it_is_when_only_the_manager_listens),
        MANAGED_TEST(a_registration_starts_again),
        MANAGED_TEST(an_unsafe_op_that_was_read_from_the_ring_is_not_sent_again),
        MANAGED_TEST(a_strip_cannot_fall_into_another_upload_of_the_next_daemon),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
