/* What the daemon takes from its service manager, and what it tells it. */
#include "tests/service/harness/raw.h"
#include "tests/service/harness/service.h"

#include <glob.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

static struct notices hear(const struct service *service)
{
    return manager_hear(service->setup.manager);
}

static void a_client_that_came_before_the_daemon_is_served(void **state)
{
    struct service *service = *state;
    daemon_stop(&service->daemon);
    int socket = raw_dial(service->setup.socket); /* the daemon has left the file alone */
    struct wire_hello hello = {WIRE_VERSION, WIRE_VERSION, 0};
    raw_send(socket, RAW_MESSAGE(WIRE_HELLO, &hello));
    service_revive(service, SIGKILL);
    assert_int_equal(raw_receive(socket).number, WIRE_VERSION);
    close(socket);
}

static void pass_a_stream_socket(void)
{
    dup2(socket(AF_UNIX, SOCK_STREAM, 0), 3);
}

static void a_socket_of_the_wrong_kind_is_explained(void **state)
{
    struct daemon_setup setup = ((const struct service *)*state)->setup;
    setup.before_exec = pass_a_stream_socket;
    assert_daemon_exits(setup, 1, "must have one ListenSequentialPacket=");
}

static void it_reports_readiness_its_state_and_stopping(void **state)
{
    struct service *service = *state;
    assert_int_equal(hear(service).readies, 1);
    assert_true(daemon_figure(&service->daemon, "keeping"));
    struct problem problem = service_small_problem(service);
    assert_eventually(strstr(hear(service).status, "2 threads; weights: 1 in 1 MiB; clients: 1"));
    assert_int_equal(hear(service).pings + hear(service).stoppings, 0);
    daemon_stop(&service->daemon);
    assert_int_equal(hear(service).stoppings, 1);
    problem_destroy(&problem);
}

static void restart_with_watchdog(struct service *service)
{
    service->setup.environment[0] = "WATCHDOG_USEC=100000";
    service_revive(service, SIGTERM);
}

static void assert_pings_go_on(const struct service *service)
{
    int pings = hear(service).pings;
    assert_eventually(hear(service).pings > pings + 5);
}

static void the_watchdog_is_fed_at_rest_and_during_a_long_job(void **state)
{
    struct service *service = *state;
    restart_with_watchdog(service);
    assert_pings_go_on(service);
    amxgemm_ticket ticket = submit_long_job(service->client);
    assert_pings_go_on(service);
    assert_fails(amxgemm_wait(service->client, ticket, 0), TIMEOUT, "still running");
}

/* The first thread of that name is the one that named itself; its helpers inherit the name. */
static pid_t find_dispatcher(pid_t daemon)
{
    char pattern[64];
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*/comm", daemon);
    glob_t names;
    require(glob(pattern, GLOB_NOSORT, NULL, &names) == 0);
    pid_t found = 0;
    for (size_t i = 0; i < names.gl_pathc && !found; i++) {
        char name[32];
        FILE *file = fopen(names.gl_pathv[i], "re");
        require(file && fgets(name, sizeof name, file));
        fclose(file);
        if (strcmp(name, "dispatcher\n") == 0)
            found = (pid_t)strtol(strstr(names.gl_pathv[i], "task/") + strlen("task/"), NULL, 10);
    }
    globfree(&names);
    return found;
}

static int count_warnings(const struct service *service)
{
    int count = 0;
    for (const char *at = daemon_log(&service->daemon); (at = strstr(at, "no progress")); at++)
        count++;
    return count;
}

static void the_watchdog_starves_while_the_pool_is_stuck_though_the_loop_is_not(void **state)
{
    struct service *service = *state;
    restart_with_watchdog(service);
    pid_t thread;
    assert_eventually((thread = find_dispatcher(service->daemon.pid)));
    if (ptrace(PTRACE_SEIZE, thread, NULL, NULL) != 0)
        skip_because("stopping one thread takes ptrace");
    require(ptrace(PTRACE_INTERRUPT, thread, NULL, NULL) == 0);
    require(waitpid(thread, NULL, __WALL) == thread);

    int warnings = count_warnings(service);
    assert_eventually(count_warnings(service) > warnings + 1);
    int pings = hear(service).pings;
    assert_eventually(count_warnings(service) > warnings + 6);
    assert_int_equal(hear(service).pings, pings);
    assert_int_equal(daemon_figure(&service->daemon, "weights"), 0);

    require(ptrace(PTRACE_DETACH, thread, NULL, NULL) == 0);
    assert_pings_go_on(service);
}

static void the_manager_is_still_told_everything_when_descriptors_run_out(void **state)
{
    struct service *service = *state;
    restart_with_watchdog(service);
    struct problem problem = service_named_problem(service, "w", f32_types, small_shape);
    struct rlimit files;
    require(prlimit(service->daemon.pid, RLIMIT_NOFILE, NULL, &files) == 0);
    require(prlimit(service->daemon.pid, RLIMIT_NOFILE, &(struct rlimit){3, files.rlim_max},
                    NULL) == 0);
    assert_pings_go_on(service);
    assert_ok(amxgemm_unregister(service->client, problem.op.weight));
    assert_int_equal(hear(service).stored, 0);
    require(prlimit(service->daemon.pid, RLIMIT_NOFILE, &files, NULL) == 0);
    problem_destroy(&problem);
}

static void a_replacement_that_cannot_be_kept_is_refused_and_changes_nothing(void **state)
{
    struct service *service = *state;
    struct problem problem = service_named_problem(service, "w", f32_types, small_shape);
    require(shutdown(service->setup.manager->notifications, SHUT_RD) == 0);
    struct matrix other = matrix_random(&service->random, AMXGEMM_F32, SMALL_N, SMALL_K);
    amxgemm_weight_desc desc = desc_of("w", &other, AMXGEMM_NK);
    desc.flags = AMXGEMM_REPLACE;
    assert_fails(amxgemm_register(service->client, &desc, &(amxgemm_weight_id){0}), NO_MEMORY,
                 "cannot give the weight to its service manager");
    assert_solves(service->client, &problem);
    service_revive(service, SIGKILL);
    assert_solves(service->client, &problem);
    matrix_destroy(&other);
    problem_destroy(&problem);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MANAGED_TEST(a_client_that_came_before_the_daemon_is_served),
        MANAGED_TEST(a_socket_of_the_wrong_kind_is_explained),
        MANAGED_TEST(it_reports_readiness_its_state_and_stopping),
        MANAGED_TEST(the_watchdog_is_fed_at_rest_and_during_a_long_job),
        MANAGED_TEST(the_watchdog_starves_while_the_pool_is_stuck_though_the_loop_is_not),
        MANAGED_TEST(the_manager_is_still_told_everything_when_descriptors_run_out),
        MANAGED_TEST(a_replacement_that_cannot_be_kept_is_refused_and_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
