/* What the daemon takes from its service manager, and what it tells it. */
#include "tests/service/harness/raw.h"
#include "tests/service/harness/service.h"

#include <glob.h>
#include <poll.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sysexits.h>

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
    assert_eventually(daemon_figure(&service->daemon, "keeping"));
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

static void the_watchdog_starves_while_a_worker_is_stuck_though_the_loop_is_not(void **state)
{
    struct service *service = *state;
    restart_with_watchdog(service);
    pid_t thread;
    assert_eventually((thread = find_dispatcher(service->daemon.pid)));
    if (ptrace(PTRACE_SEIZE, thread, NULL, NULL) != 0)
        skip_because("stopping one thread takes ptrace");
    submit_long_job(service->client); /* or it might be asleep, and not be missed */
    require(ptrace(PTRACE_INTERRUPT, thread, NULL, NULL) == 0);
    require(waitpid(thread, NULL, __WALL) == thread);

    int warnings = count_warnings(service);
    assert_eventually(count_warnings(service) > warnings + 1);
    int pings = hear(service).pings;
    assert_eventually(count_warnings(service) > warnings + 6);
    assert_int_equal(hear(service).pings, pings);
    assert_int_equal(daemon_figure(&service->daemon, "weights"), 1);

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

static pid_t register_in_child(const struct service *service, int number, const struct matrix *w)
{
    pid_t child = child_fork();
    if (child == 0) {
        char name[16];
        snprintf(name, sizeof name, "w%d", number);
        matrix_set(w, 0, 0, number);
        register_matrix(daemon_connect(&service->daemon), name, w);
        _exit(0);
    }
    return child;
}

static int64_t count_requests(const struct service *service, const char *type)
{
    json_t *metrics = daemon_report(&service->daemon, WIRE_METRICS);
    json_int_t count;
    require(json_unpack(metrics, "{s:{s:I}}", "requests", type, &count) == 0);
    json_decref(metrics);
    return count;
}

static void a_manager_that_stops_reading_holds_up_only_new_contents(void **state)
{
    struct service *service = *state;
    restart_with_watchdog(service);
    struct problem problem = service_named_problem(service, "w", f32_types, small_shape);
    amxgemm_weight_id doomed = register_matrix(service->client, "doomed", &problem.a);
    int64_t strips = count_requests(service, "strip");
    manager_set_deaf(service->setup.manager, true);

    pid_t callers[12];
    for (int i = 0; i < (int)COUNT(callers); i++)
        callers[i] = register_in_child(service, i, &problem.w);
    assert_eventually(count_requests(service, "strip") == strips + 12);
    assert_ok(amxgemm_unregister(service->client, doomed));
    amxgemm_client *latecomer = daemon_connect(&service->daemon);
    assert_serves(latecomer);
    assert_solves(latecomer, &problem);
    amxgemm_disconnect(latecomer);
    for (size_t i = 0; i < COUNT(callers); i++)
        assert_int_equal(waitpid(callers[i], NULL, WNOHANG), 0);

    manager_set_deaf(service->setup.manager, false);
    for (size_t i = 0; i < COUNT(callers); i++)
        assert_int_equal(child_wait(callers[i]), 0);
    assert_int_equal(count_requests(service, "strip"), strips + 12 + 1); /* none was sent again */
    assert_pings_go_on(service);
    service_revive(service, SIGKILL);
    assert_int_equal(daemon_figure(&service->daemon, "kept_weights"), 1 + 12);
    assert_fails(amxgemm_unregister(service->client, doomed), NOT_FOUND, "no weight has ID");
    problem_destroy(&problem);
}

static void a_change_that_the_manager_never_hears_of_fails_and_changes_nothing(void **state)
{
    struct service *service = *state;
    service->setup = daemon_setup_with(service->setup, "--stall-seconds", "1");
    service_revive(service, SIGTERM);
    struct problem problem = service_named_problem(service, "w", f32_types, small_shape);
    int64_t bytes = daemon_figure(&service->daemon, "packed_bytes");
    manager_set_deaf(service->setup.manager, true);

    const char *cause = "behind with its messages for 1 s, so nothing was changed";
    struct matrix other = matrix_random(&service->random, AMXGEMM_F32, SMALL_N, SMALL_K);
    amxgemm_weight_desc desc = desc_of("w", &other, AMXGEMM_NK);
    desc.flags = AMXGEMM_REPLACE;
    assert_fails(amxgemm_register(service->client, &desc, &(amxgemm_weight_id){0}), UNAVAILABLE,
                 cause);
    assert_int_equal(daemon_figure(&service->daemon, "packed_bytes"), bytes);
    assert_solves(service->client, &problem);

    manager_set_deaf(service->setup.manager, false);
    service_revive(service, SIGKILL);
    assert_solves(service->client, &problem);
    matrix_destroy(&other);
    problem_destroy(&problem);
}

static bool keeping_obstacle_is(const struct service *service, const char *expected)
{
    json_t *status = daemon_status(&service->daemon);
    const char *obstacle = json_string_value(json_object_get(status, "keeping_obstacle"));
    bool is_so = obstacle && strcmp(obstacle, expected) == 0 &&
                 json_is_false(json_object_get(status, "keeping"));
    json_decref(status);
    return is_so;
}

static void restart_with_capacity(struct service *service, int capacity)
{
    daemon_stop(&service->daemon);
    pthread_mutex_lock(&service->setup.manager->lock);
    service->setup.manager->capacity = capacity;
    pthread_mutex_unlock(&service->setup.manager->lock);
    service_revive(service, SIGKILL);
}

static void a_manager_without_a_store_is_not_said_to_keep_weights(void **state)
{
    struct service *service = *state;
    restart_with_capacity(service, 0);
    assert_false(daemon_figure(&service->daemon, "keeping"));
    assert_eventually(keeping_obstacle_is(service, "no_store"));
    assert_contains(daemon_log(&service->daemon), "stores no descriptors");
}

static void a_store_that_has_filled_up_is_reported(void **state)
{
    struct service *service = *state;
    restart_with_capacity(service, 2); /* with the catalog */
    assert_eventually(daemon_figure(&service->daemon, "keeping"));
    struct problem problem = service_named_problem(service, "kept", f32_types, small_shape);
    register_matrix(service->client, "turned away", &problem.a);
    assert_eventually(keeping_obstacle_is(service, "store_full"));
    problem_destroy(&problem);
}

/* Shows this process alone a node 1 that has no CPUs. */
static bool try_to_fake_a_memory_node(void)
{
    if (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount("nodes", "/sys/devices/system/node", "tmpfs", 0, NULL) != 0 ||
        mkdir("/sys/devices/system/node/node1", 0755) != 0)
        return false;
    FILE *file = fopen("/sys/devices/system/node/node1/cpulist", "we");
    return file && (fputs("\n", file), fclose(file) == 0);
}

static void fake_a_memory_node(void)
{
    require(try_to_fake_a_memory_node());
}

static struct daemon_setup on_a_memory_node(const struct service *service)
{
    pid_t probe = child_fork();
    if (probe == 0)
        _exit(!try_to_fake_a_memory_node());
    if (child_wait(probe) != 0)
        skip_because("faking a node takes root, a mount namespace and a kernel with NUMA");
    struct daemon_setup setup = daemon_setup_with(service->setup, "--numa-node", "1");
    setup.before_exec = fake_a_memory_node;
    return setup;
}

static void a_node_without_cpus_fails_once_and_for_all(void **state)
{
    struct service *service = *state;
    struct daemon_setup setup = on_a_memory_node(service);
    daemon_stop(&service->daemon);
    int waiting = raw_dial(setup.socket);
    assert_daemon_exits(setup, EX_CONFIG, "NUMA node 1 has memory but no CPUs");
    assert_contains(raw_receive(waiting).text, "has memory but no CPUs");
    close(waiting);

    /* On which systemd fails the socket's unit, rather than start the service again. */
    struct pollfd listener = {.fd = setup.manager->listener};
    assert_true(poll(&listener, 1, 0) == 1 && listener.revents & POLLHUP);
}

static void choosing_such_a_node_by_mistake_loses_nothing(void **state)
{
    struct service *service = *state;
    struct daemon_setup setup = on_a_memory_node(service);
    struct problem problem = service_named_problem(service, "w", f32_types, small_shape);
    daemon_stop(&service->daemon);
    assert_daemon_exits(setup, EXIT_FAILURE, "has memory but no CPUs");
    service_revive(service, SIGKILL);
    assert_solves(service->client, &problem);
    problem_destroy(&problem);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MANAGED_TEST(a_client_that_came_before_the_daemon_is_served),
        MANAGED_TEST(a_socket_of_the_wrong_kind_is_explained),
        MANAGED_TEST(it_reports_readiness_its_state_and_stopping),
        MANAGED_TEST(the_watchdog_is_fed_at_rest_and_during_a_long_job),
        MANAGED_TEST(the_watchdog_starves_while_a_worker_is_stuck_though_the_loop_is_not),
        MANAGED_TEST(the_manager_is_still_told_everything_when_descriptors_run_out),
        MANAGED_TEST(a_replacement_that_cannot_be_kept_is_refused_and_changes_nothing),
        MANAGED_TEST(a_manager_that_stops_reading_holds_up_only_new_contents),
        MANAGED_TEST(a_change_that_the_manager_never_hears_of_fails_and_changes_nothing),
        MANAGED_TEST(a_manager_without_a_store_is_not_said_to_keep_weights),
        MANAGED_TEST(a_store_that_has_filled_up_is_reported),
        MANAGED_TEST(a_node_without_cpus_fails_once_and_for_all),
        MANAGED_TEST(choosing_such_a_node_by_mistake_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
