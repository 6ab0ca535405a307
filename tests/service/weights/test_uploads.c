/* Registrations that race, stall, die or take long. */
#include "tests/service/harness/raw.h"
#include "tests/service/harness/service.h"

static void eight_racing_processes_share_one_packing(void **state)
{
    struct service *service = *state;
    struct matrix w = matrix_random(&service->random, AMXGEMM_F32, 1500, 1500);
    pid_t racers[8];
    for (size_t i = 0; i < COUNT(racers); i++) {
        if ((racers[i] = child_fork()) == 0) {
            amxgemm_client *client = daemon_connect(&service->daemon);
            raise(SIGSTOP);
            amxgemm_weight_id id = register_matrix(client, "w", &w);
            assert_int_equal(look_up(client, "w").id, id);
            _exit(0);
        }
        child_await_stop(racers[i]);
    }
    for (size_t i = 0; i < COUNT(racers); i++)
        kill(racers[i], SIGCONT);
    for (size_t i = 0; i < COUNT(racers); i++)
        assert_int_equal(child_wait(racers[i]), 0);

    assert_int_equal(daemon_figure(&service->daemon, "packings"), 1);
    assert_int_equal(daemon_figure(&service->daemon, "weights"), 1);
    assert_int_equal(daemon_figure(&service->daemon, "packed_bytes"),
                     look_up(service->client, "w").packed_bytes);
    matrix_destroy(&w);
}

struct uploader {
    int socket;
    struct wire_strip next;
};

/* Connects, and is ready to send a weight of zeroes as "w", in strips of `channels`. */
static struct uploader begin_upload(const struct service *service, int64_t n, int64_t k,
                                    int64_t channels)
{
    int socket = raw_connect(service->daemon.socket.text);
    close(raw_attach(socket, 1, channels * k * sizeof(float)));
    uint64_t upload = raw_begin_upload(socket, "w", n, k);
    return (struct uploader){socket, {upload, 0, channels, {.segment = 1}}};
}

static struct uploader upload_half(const struct service *service)
{
    struct uploader uploader = begin_upload(service, SMALL_N, SMALL_K, SMALL_N / 2);
    raw_call_ok(uploader.socket, RAW_MESSAGE(WIRE_STRIP, &uploader.next));
    uploader.next.first_channel += uploader.next.channels;

    amxgemm_weight_info info = amxgemm_weight_info_init();
    assert_fails(amxgemm_lookup(service->client, "w", &info), NOT_FOUND, "no weight is named");
    return uploader;
}

static void assert_name_can_be_taken(struct service *service)
{
    struct problem problem = service_small_problem(service);
    assert_ok(amxgemm_unregister(service->client, problem.op.weight));
    problem.op.weight = register_matrix(service->client, "w", &problem.w);
    assert_ok(amxgemm_matmul(service->client, &problem.op));
    assert_true(problem_is_solved(&problem));
    assert_int_equal(daemon_figure(&service->daemon, "packed_bytes"),
                     look_up(service->client, "w").packed_bytes);
    problem_destroy(&problem);
}

static void an_uploader_that_dies_leaves_nothing_behind(void **state)
{
    struct service *service = *state;
    close(upload_half(service).socket);
    assert_eventually(daemon_figure(&service->daemon, "packed_bytes") == 0);
    assert_name_can_be_taken(service);
}

static void an_uploader_that_stalls_loses_the_name(void **state)
{
    struct uploader stalled = upload_half(*state);
    assert_name_can_be_taken(*state);
    assert_raw_fails(stalled.socket, RAW_MESSAGE(WIRE_STRIP, &stalled.next), NOT_FOUND,
                     "is not in progress");
    close(stalled.socket);
}

static void restart_impatient(struct service *service)
{
    service_restart(service, daemon_setup_with(service->setup, "--stall-seconds", "1"));
}

static void an_uploader_that_stays_silent_loses_its_memory(void **state)
{
    struct service *service = *state;
    restart_impatient(service);
    struct uploader stalled = upload_half(service);
    assert_eventually(daemon_figure(&service->daemon, "packed_bytes") == 0);
    assert_raw_fails(stalled.socket, RAW_MESSAGE(WIRE_STRIP, &stalled.next), NOT_FOUND,
                     "is not in progress");
    close(stalled.socket);
}

/* It starts again on NOT_FOUND, as the library does. */
static void an_uploader_slower_than_the_daemons_patience_succeeds_in_the_end(void **state)
{
    struct service *service = *state;
    restart_impatient(service);
    struct uploader slow = begin_upload(service, SMALL_N, SMALL_K, SMALL_N);
    for (int tries = 1;; tries++) {
        usleep(1400000);
        struct raw_reply reply = raw_call(slow.socket, RAW_MESSAGE(WIRE_STRIP, &slow.next));
        if (reply.header.status == AMXGEMM_OK)
            break;
        assert_true(reply.header.status == AMXGEMM_ERR_NOT_FOUND && tries < 4);
        slow.next.upload = raw_begin_upload(slow.socket, "w", SMALL_N, SMALL_K);
    }
    assert_int_equal(look_up(service->client, "w").n, SMALL_N);
    close(slow.socket);
}

static void a_long_packing_holds_up_no_question(void **state)
{
    const struct service *service = *state;
    struct uploader uploader = begin_upload(service, 4096, 4096, 4096);
    const struct wire_message lookup = {.header = {.type = WIRE_LOOKUP, .tag = 2}};

    /* With the daemon stopped, the questions are sure to be right behind the strip. */
    kill(service->daemon.pid, SIGSTOP);
    child_await_stop(service->daemon.pid);
    raw_send(uploader.socket, RAW_MESSAGE(WIRE_STRIP, &uploader.next));
    raw_send(uploader.socket, (struct wire_message){.header = {.type = WIRE_STATUS, .tag = 1}});
    raw_send(uploader.socket, raw_with_tail(lookup, "w", 1));
    kill(service->daemon.pid, SIGCONT);

    assert_int_equal(raw_receive(uploader.socket).header.tag, 1);
    assert_int_equal(raw_receive(uploader.socket).header.tag, 2);
    amxgemm_weight_id id = raw_receive(uploader.socket).number;
    assert_int_equal(look_up(service->client, "w").id, id);
    close(uploader.socket);
}

static void a_strip_that_would_hold_up_the_pool_is_refused(void **state)
{
    struct uploader uploader = begin_upload(*state, 4097, 4096, 4097);
    assert_raw_fails(uploader.socket, RAW_MESSAGE(WIRE_STRIP, &uploader.next), LIMIT,
                     "the strip has 67125248 bytes; the limit is 67108864");
    close(uploader.socket);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(eight_racing_processes_share_one_packing),
        SERVICE_TEST(an_uploader_that_dies_leaves_nothing_behind),
        SERVICE_TEST(an_uploader_that_stalls_loses_the_name),
        SERVICE_TEST(an_uploader_that_stays_silent_loses_its_memory),
        SERVICE_TEST(an_uploader_slower_than_the_daemons_patience_succeeds_in_the_end),
        SERVICE_TEST(a_long_packing_holds_up_no_question),
        SERVICE_TEST(a_strip_that_would_hold_up_the_pool_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
