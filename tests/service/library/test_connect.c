/* How the library finds a daemon, and what it says when it cannot. */
#include "tests/service/harness/service.h"

#define OPTION(field, value, status, cause) MISTAKE(amxgemm_options, field, value, status, cause)

static amxgemm_status try_connect(const char *path, int64_t timeout_ms)
{
    amxgemm_options options = amxgemm_options_init();
    options.connect_timeout_ms = timeout_ms;
    amxgemm_client *client;
    amxgemm_status status = amxgemm_connect(path, &options, &client);
    assert_true((client != NULL) == (status == AMXGEMM_OK));
    amxgemm_disconnect(client);
    return status;
}

static void bad_options_are_named(void **state)
{
    static const struct mistake mistakes[] = {
        OPTION(struct_size, 0, INVALID, "start from amxgemm_options_init()"),
        OPTION(transport, 3, INVALID, "transport 3 is not a transport"),
        OPTION(connect_timeout_ms, -1, INVALID, "connect_timeout_ms -1 is negative"),
    };
    const struct service *service = *state;
    for (const struct mistake *m = mistakes; m < mistakes + COUNT(mistakes); m++) {
        amxgemm_options options = amxgemm_options_init();
        mistake_make(m, &options);
        amxgemm_client *client;
        assert_refused_for(amxgemm_connect(service->daemon.socket.text, &options, &client), m);
    }

    char long_path[109] = "";
    memset(long_path, 'x', sizeof long_path - 1);
    assert_fails(try_connect(long_path, 1), INVALID, "has 108 bytes; it needs 1 to 107");
    assert_fails(try_connect("", 1), INVALID, "has 0 bytes");
}

static void the_environment_names_the_socket_and_the_transport(void **state)
{
    const struct service *service = *state;
    pid_t child = child_fork();
    if (child == 0) {
        setenv("AMXGEMM_SOCKET", service->daemon.socket.text, true);
        setenv("AMXGEMM_TRANSPORT", "socket", true);
        assert_ok(try_connect(NULL, PATIENCE_MS));
        setenv("AMXGEMM_TRANSPORT", "ring", true);
        assert_ok(try_connect(NULL, PATIENCE_MS));
        setenv("AMXGEMM_TRANSPORT", "pigeon", true);
        assert_fails(try_connect(NULL, 1), INVALID, "AMXGEMM_TRANSPORT \"pigeon\"");
        _exit(0);
    }
    assert_int_equal(child_wait(child), 0);
}

static void an_absent_frozen_or_dead_daemon_is_unavailable(void **state)
{
    struct service *service = *state;
    struct path absent = scratch_path();
    int64_t start_ms = now_ms();
    assert_fails(try_connect(absent.text, 30), UNAVAILABLE, absent.text);
    assert_true(now_ms() - start_ms >= 30);

    const char *path = service->daemon.socket.text;
    kill(service->daemon.pid, SIGSTOP);
    child_await_stop(service->daemon.pid);
    assert_fails(try_connect(path, 1), UNAVAILABLE, "no daemon answers the handshake");
    daemon_kill(&service->daemon);
    assert_fails(try_connect(path, 1), UNAVAILABLE, "Connection refused");
}

static void dawdle(void)
{
    usleep(50000);
}

static void a_client_may_start_before_its_daemon(void **state)
{
    struct path path = scratch_path();
    pid_t child = child_fork();
    if (child == 0)
        _exit(try_connect(path.text, PATIENCE_MS));
    service_restart(*state, (struct daemon_setup){.socket = path.text, .before_exec = dawdle});
    assert_int_equal(child_wait(child), AMXGEMM_OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(bad_options_are_named),
        SERVICE_TEST(the_environment_names_the_socket_and_the_transport),
        SERVICE_TEST(an_absent_frozen_or_dead_daemon_is_unavailable),
        SERVICE_TEST(a_client_may_start_before_its_daemon),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
