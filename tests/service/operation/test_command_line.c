/* The daemon's flags. */
#include "tests/service/harness/service.h"

#include <glob.h>
#include <sched.h>

static void bad_flags_are_explained(void **state)
{
    (void)state;
    static const struct {
        const char *flag, *value;
        int status;
        const char *words;
    } cases[] = {
        {"--help", NULL, 0, "--memory-limit SIZE"},
        {"--colour", NULL, 2, "see amxgemmd --help"},
        {"--threads", NULL, 2, "see amxgemmd --help"},
        {"stray", NULL, 2, "unexpected argument \"stray\""},
        {"--threads", "0", 2, "--threads \"0\" is not a whole number from 1 to"},
        {"--threads", "2x", 2, "--threads \"2x\" is not a whole number"},
        {"--numa-node", "-1", 2, "--numa-node \"-1\" is not a node, a list such as"},
        {"--numa-node", "0,", 2, "is not a node, a list such as 0-2,4, or all"},
        {"--numa-node", "0,999", 1, "there is no NUMA node 999"},
        {"--cpus", "3-1", 2, "--cpus \"3-1\" is not a list"},
        {"--cpus", "", 2, "--cpus \"\" is not a list"},
        {"--cpus", "8191", 1, "CPU 8191 is offline or outside"},
        {"--memory-limit", "lots", 2, "--memory-limit \"lots\" is not a size"},
        {"--user-limit", "weights", 2, "--user-limit \"weights\" is not WHAT=N"},
        {"--user-limit", "weight=1", 2, "with one of connections, blocks"},
        {"--user-limit", "ops=0", 2, "is not a whole number from 1"},
        {"--user-limit", "block-bytes=many", 2, "is not a size"},
        {"--user-share", "root", 2, "--user-share \"root\" is not USER=N"},
        {"--user-share", "root=0", 2, "with N from 0.01 to 100"},
        {"--user-share", "root=2x", 2, "is not USER=N"},
        {"--user-share", "no such=2", 2, "there is no user \"no such\""},
        {"--drain-seconds", "-1", 2, "--drain-seconds \"-1\" is not a whole number"},
        {"--version", NULL, 0, "amxgemmd " AMXGEMM_VERSION_TEXT},
        {"--memory-limit", "-1G", 2, "is not a size"},
        {"--memory-limit", "1Gx", 2, "is not a size"},
        {"--memory-limit", "1e30", 2, "is not a size"},
        {"--isa", "neon", 2, "--isa \"neon\" is not one of"},
        {"--compress", "yes", 2, "--compress \"yes\" is not one of auto, on and off"},
        {"--backend", "blas", 2, "--backend \"blas\""},
        {"--autotune-rounds", "-1", 2, "--autotune-rounds \"-1\" is not a whole number"},
        {"--socket", "", 1, "the socket path has 0 bytes"},
        {"--socket-group", "no such", 2, "there is no group \"no such\""},
        {"--socket-group", "4294967295", 2, "there is no group"},
        {"--socket-mode", "g+w", 2, "--socket-mode \"g+w\" is not an octal mode"},
        {"--socket-mode", "668", 2, "is not an octal mode"},
        {"--socket-mode", "4660", 2, "is not an octal mode"},
        {"--socket-mode", "066", 2, "that lets the owner write"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_daemon_exits((struct daemon_setup){.flags = {cases[i].flag, cases[i].value}},
                            cases[i].status, cases[i].words);
}

static void sizes_are_in_powers_of_1024(void **state)
{
    static const struct {
        const char *text;
        int64_t bytes;
    } sizes[] = {{"5000", 5000}, {"64k", 64 << 10}, {"512MB", 512 << 20}, {"1.5GiB", 3 << 29}};
    struct service *service = *state;
    for (size_t i = 0; i < COUNT(sizes); i++) {
        service_restart(service, (struct daemon_setup){.flags = {"--memory-limit", sizes[i].text}});
        assert_int_equal(daemon_figure(&service->daemon, "memory_limit"), sizes[i].bytes);
    }
}

static void shares_go_by_name_or_id_and_the_last_counts(void **state)
{
    struct service *service = *state;
    service_restart(service,
                    (struct daemon_setup){.flags = {"--user-share=0=3", "--user-share=60001=0.5",
                                                    "--user-share=root=4"}});
    json_t *status = daemon_status(&service->daemon);
    double root, other;
    require(json_unpack(status, "{s:{s:F,s:F!}}", "user_shares", "0", &root, "60001", &other) == 0);
    assert_true(root == 4 && other == 0.5);
    json_decref(status);
}

static void every_thread_stays_on_the_listed_cpus(void **state)
{
    struct service *service = *state;
    int cpu = sched_getcpu();
    char text[64];
    snprintf(text, sizeof text, "%d", cpu);
    service_restart(service, (struct daemon_setup){.flags = {"--cpus", text, "--threads", "3"}});
    assert_int_equal(daemon_figure(&service->daemon, "threads"), 3);
    submit_long_job(service->client);

    /* The workers start on demand, beside the loop's thread and the one that unmaps. */
    snprintf(text, sizeof text, "/proc/%d/task/*", service->daemon.pid);
    glob_t threads = {0};
    assert_eventually(
        (globfree(&threads), glob(text, 0, NULL, &threads) == 0 && threads.gl_pathc >= 3 + 2));
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        pid_t thread = (pid_t)strtol(strrchr(threads.gl_pathv[i], '/') + 1, NULL, 10);
        cpu_set_t allowed;
        require(sched_getaffinity(thread, sizeof allowed, &allowed) == 0);
        assert_true(CPU_COUNT(&allowed) == 1 && CPU_ISSET(cpu, &allowed));
    }
    globfree(&threads);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(bad_flags_are_explained),
        SERVICE_TEST(sizes_are_in_powers_of_1024),
        SERVICE_TEST(shares_go_by_name_or_id_and_the_last_counts),
        SERVICE_TEST(every_thread_stays_on_the_listed_cpus),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
