/* No limit on the process ends the daemon with a signal, and no reader of its log holds it up. */
#include "tests/service/harness/service.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/resource.h>

#define MIB (INT64_C(1) << 20)

enum {
    UNUSED_USER = 60077 /* so that no other process counts against its limit */
};

static const struct shape wide_shape = {100, 300, 500}; /* enough to need every worker */

static int limited_resource;
static struct rlimit limit;

static void apply_limit(void)
{
    require(setrlimit(limited_resource, &limit) == 0);
}

static void restart_under(struct service *service, int resource, rlim_t soft, rlim_t hard)
{
    limited_resource = resource;
    limit = (struct rlimit){soft, hard};
    service->setup.before_exec = apply_limit;
    service_restart(service, service->setup);
}

static void skip_under_sanitizers(void)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    skip_because("a sanitizer needs far more addresses and stack");
#endif
}

static amxgemm_status try_weight(amxgemm_client *client, int64_t mib)
{
    struct matrix w = matrix_create(AMXGEMM_F32, mib * 256, 1024, 0, 0);
    amxgemm_weight_desc desc = desc_of(NULL, &w, AMXGEMM_NK);
    amxgemm_status status = amxgemm_register(client, &desc, &(amxgemm_weight_id){0});
    matrix_destroy(&w);
    return status;
}

static void assert_pool_works(struct service *service)
{
    struct problem problem =
        problem_create(service->client, &service->random, f32_types, wide_shape);
    assert_solves(service->client, &problem);
    problem_destroy(&problem);
}

static void a_weight_larger_than_any_file_may_be_is_refused(void **state)
{
    struct service *service = *state;
    restart_under(service, RLIMIT_FSIZE, 4 * MIB, 4 * MIB);
    assert_fails(try_weight(service->client, 5), LIMIT, "ulimit -f");
    assert_int_equal(daemon_figure(&service->daemon, "packed_bytes"), 0);
    assert_ok(try_weight(service->client, 3));
}

static void a_log_file_at_its_limit_only_loses_lines(void **state)
{
    struct service *service = *state;
    off_t bytes = (off_t)strlen(daemon_log(&service->daemon));
    require(prlimit(service->daemon.pid, RLIMIT_FSIZE, &(struct rlimit){bytes, bytes}, NULL) == 0);
    kill(service->daemon.pid, SIGTERM);
    daemon_await_end(&service->daemon, "listening on");
}

static void the_address_space_is_part_of_the_budget(void **state)
{
    skip_under_sanitizers();
    struct service *service = *state;
    restart_under(service, RLIMIT_AS, 512 * MIB, 512 * MIB);
    struct problem problem =
        problem_create(service->client, &service->random, f32_types, wide_shape);
    problem_share(service->client, &problem);
    amxgemm_status status;
    while ((status = try_weight(service->client, 32)) == AMXGEMM_OK)
        continue;
    assert_fails(status, LIMIT, "");
    while ((status = amxgemm_alloc(service->client, MIB, &(void *){0})) == AMXGEMM_OK)
        continue;
    assert_fails(status, LIMIT, "what ulimit -v leaves");
    assert_solves(service->client, &problem);
    problem_destroy(&problem);
}

/* The kernel adds a second to the soft limit each time that it sends the signal. */
static bool has_had_cpu_signal(const struct daemon *daemon)
{
    struct rlimit now;
    require(prlimit(daemon->pid, RLIMIT_CPU, NULL, &now) == 0);
    return now.rlim_cur > 1;
}

static void a_soft_limit_on_cpu_time_is_passed_over(void **state)
{
    struct service *service = *state;
    restart_under(service, RLIMIT_CPU, 1, RLIM_INFINITY);
    amxgemm_ticket ticket = submit_long_job(service->client);
    assert_eventually(has_had_cpu_signal(&service->daemon));
    assert_ok(amxgemm_cancel(service->client, ticket));
    assert_serves(service->client);
}

static void a_hard_limit_on_cpu_time_brings_an_orderly_stop(void **state)
{
    struct service *service = *state;
    service->setup = daemon_setup_with(service->setup, "--drain-seconds", "0");
    restart_under(service, RLIMIT_CPU, 2, 2);
    submit_long_job(service->client);
    daemon_await_end(&service->daemon, "will stop after 1 s of CPU time");
}

static void a_small_stack_is_enough(void **state)
{
    skip_under_sanitizers();
    restart_under(*state, RLIMIT_STACK, 32 << 10, 1 << 20);
    assert_pool_works(*state);
}

static void become_a_user_with_few_threads(void)
{
    require(setrlimit(RLIMIT_NPROC, &(struct rlimit){8, 8}) == 0);
    child_become(UNUSED_USER);
}

static bool unused_user_can_run_the_daemon(void)
{
    char program[PATH_MAX];
    snprintf(program, sizeof program, "%s/amxgemmd", daemon_build_folder());
    pid_t probe = child_fork();
    if (probe == 0)
        _exit(setuid(UNUSED_USER) != 0 || access(program, X_OK) != 0);
    return child_wait(probe) == 0;
}

static void the_pool_has_only_the_threads_that_can_start(void **state)
{
    struct service *service = *state;
    if (!unused_user_can_run_the_daemon())
        skip_because("this takes root, and a build that other users can reach");
    service->setup = daemon_setup_with(service->setup, "--threads", "16");
    service->setup.before_exec = become_a_user_with_few_threads;
    service_restart(service, service->setup);
    assert_contains(daemon_log(&service->daemon), "of 16 workers can start");
    assert_in_range(daemon_figure(&service->daemon, "threads"), 1, 6);
    assert_pool_works(service);
}

static int log_pipe[2];

static void log_to_the_pipe(void)
{
    dup2(log_pipe[1], STDERR_FILENO);
}

static void a_log_that_nobody_reads_holds_up_nothing(void **state)
{
    struct service *service = *state;
    require(pipe2(log_pipe, O_CLOEXEC) == 0);
    int bytes = fcntl(log_pipe[1], F_SETPIPE_SZ, PIPE_BUF);
    char text[PIPE_BUF + 1] = {0};
    require(bytes == PIPE_BUF && write(log_pipe[1], text, bytes) == bytes);
    daemon_stop(&service->daemon);
    service->setup.before_exec = log_to_the_pipe;
    service->daemon = daemon_spawn(service->setup);
    assert_serves(service->client);

    require(read(log_pipe[0], text, bytes) == bytes);
    while (!strstr(text, "amxgemmd: listening on"))
        require(read(log_pipe[0], text, bytes) > 0);
    daemon_kill(&service->daemon);
    close(log_pipe[0]);
    close(log_pipe[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(a_weight_larger_than_any_file_may_be_is_refused),
        SERVICE_TEST(a_log_file_at_its_limit_only_loses_lines),
        SERVICE_TEST(the_address_space_is_part_of_the_budget),
        SERVICE_TEST(a_soft_limit_on_cpu_time_is_passed_over),
        SERVICE_TEST(a_hard_limit_on_cpu_time_brings_an_orderly_stop),
        SERVICE_TEST(a_small_stack_is_enough),
        MANAGED_TEST(the_pool_has_only_the_threads_that_can_start),
        MANAGED_TEST(a_log_that_nobody_reads_holds_up_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
