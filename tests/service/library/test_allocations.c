/* Once they are warm, neither end of a ring allocates. The client is this program, run again with
 * tests/census preloaded, as the daemon is. */
#include "tests/service/harness/service.h"

#include <fcntl.h>
#include <limits.h>

enum {
    CALLS = 500
};

static void preload_census(void)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/tests/census.so", daemon_build_folder());
    setenv("LD_PRELOAD", path, true);
}

static int64_t allocations_during_calls(amxgemm_client *client, const amxgemm_op *op)
{
    const char *path = getenv("CENSUS_FILE");
    require(path);
    int census = open(path, O_RDONLY | O_CLOEXEC);
    int64_t before, after;
    require(pread(census, &before, sizeof before, 0) == sizeof before);
    for (int i = 0; i < CALLS; i++)
        assert_ok(amxgemm_matmul(client, op));
    require(pread(census, &after, sizeof after, 0) == sizeof after);
    close(census);
    return after - before;
}

static int64_t allocations_once_warm(const char *socket, amxgemm_transport transport)
{
    amxgemm_options options = amxgemm_options_init();
    options.transport = transport;
    amxgemm_client *client;
    assert_ok(amxgemm_connect(socket, &options, &client));
    struct random random = random_seeded(1);
    struct problem problem = problem_create(client, &random, f32_types, (struct shape){1, 64, 64});
    problem_share(client, &problem);

    assert_true(allocations_during_calls(client, &problem.op) > 0);
    int64_t allocations = allocations_during_calls(client, &problem.op);
    assert_true(problem_is_solved(&problem));
    problem_destroy(&problem);
    amxgemm_disconnect(client);
    return allocations;
}

/* The socket's requests are allocated by the daemon, which shows that its count is included. */
static int be_the_client(const char *socket)
{
    require(allocations_once_warm(socket, AMXGEMM_TRANSPORT_RING) == 0);
    require(allocations_once_warm(socket, AMXGEMM_TRANSPORT_SOCKET) >= CALLS);
    return 0;
}

static void a_steady_flow_of_ops_allocates_nothing(void **state)
{
#if defined __SANITIZE_ADDRESS__ || defined __SANITIZE_THREAD__
    skip_because("the sanitizer has its own malloc");
#endif
    struct service *service = *state;
    struct path census = scratch_path();
    require(close(creat(census.text, 0600)) == 0 && truncate(census.text, sizeof(int64_t)) == 0);
    setenv("CENSUS_FILE", census.text, true);
    struct daemon_setup setup = daemon_setup_with(service->setup, "--backend", "native");
    setup.before_exec = preload_census;
    service_restart(service, setup);

    pid_t child = child_fork();
    if (child == 0) {
        preload_census();
        execl("/proc/self/exe", "client", service->daemon.socket.text, NULL);
        abort();
    }
    assert_int_equal(child_wait(child), 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {SERVICE_TEST(a_steady_flow_of_ops_allocates_nothing)};
    return argc > 1 ? be_the_client(argv[1]) : cmocka_run_group_tests(tests, NULL, NULL);
}
