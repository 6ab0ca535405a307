/* Models, for a user who is at the limit of unfinished ops. */
#include "tests/service/harness/known_model.h"
#include "tests/service/harness/raw.h"
#include "tests/service/harness/state_folder.h"

static void limit_ops(struct service *service)
{
    service_restart(service, daemon_setup_with(service->setup, "--user-limit", "ops=32"));
}

/* Drafts count as ops. They go with the socket, which is returned. */
static int use_up_ops(const struct service *service)
{
    int socket = raw_connect(service->daemon.socket.text);
    const struct wire_draft draft = {0};
    const struct wire_message begin = raw_with_tail(RAW_MESSAGE(WIRE_DRAFT, &draft), "d", 1);
    while (raw_call(socket, begin).header.status == AMXGEMM_OK)
        continue;
    return socket;
}

static int64_t count_busy_replies(const struct service *service)
{
    json_t *metrics = daemon_report(&service->daemon, WIRE_METRICS);
    int64_t count = json_integer_value(json_object_get(json_object_get(metrics, "errors"), "busy"));
    json_decref(metrics);
    return count;
}

static void an_open_that_may_not_wait_leaves_no_hold(void **state)
{
    struct service *service = *state;
    limit_ops(service);
    assert_ok(publish_edition(service->client, "m", 1, 0, NULL));
    int socket = use_up_ops(service);
    const uint64_t current = 0;
    assert_raw_fails(socket, raw_with_tail(RAW_MESSAGE(WIRE_OPEN, &current), "m", 1), BUSY, "ops");
    assert_int_equal(daemon_figure(&service->daemon, "holds"), 0);
    close(socket);
}

static void a_finished_draft_waits_for_room(void **state)
{
    struct service *service = *state;
    limit_ops(service);
    amxgemm_draft *draft = begin_draft(service->client, "m", NULL, 0);
    for (int layer = 0; layer < MODEL_LAYERS; layer++)
        assert_ok(add_layer(draft, 1, layer));
    pid_t hog = child_fork();
    if (hog == 0) {
        use_up_ops(service);
        assert_eventually(count_busy_replies(service) > 1);
        _exit(0);
    }
    assert_eventually(count_busy_replies(service) == 1);
    assert_ok(amxgemm_draft_publish(draft, NULL));
    assert_int_equal(child_wait(hog), 0);
    assert_int_equal(edition_of(service->client, flat_ids(service->client, "m/")), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STATE_TEST(an_open_that_may_not_wait_leaves_no_hold),
        SERVICE_TEST(a_finished_draft_waits_for_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
