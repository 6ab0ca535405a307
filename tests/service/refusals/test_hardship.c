/* The daemon serves in a tight container, out of descriptors, and beside deaf clients. */
#include "tests/service/harness/raw.h"
#include "tests/service/harness/service.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

/* Over a third of a second, an idle daemon computes for nothing, and a busy loop for most of it. */
static void assert_idle(const struct daemon *daemon)
{
    clockid_t clock;
    struct timespec before;
    struct timespec after;
    require(clock_getcpuclockid(daemon->pid, &clock) == 0 && clock_gettime(clock, &before) == 0);
    usleep(300000);
    require(clock_gettime(clock, &after) == 0);
    int64_t ms = (after.tv_sec - before.tv_sec) * 1000 + (after.tv_nsec - before.tv_nsec) / 1000000;
    assert_in_range(ms, 0, 75);
}

static void allow_one_cpu(void)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    require(sched_setaffinity(0, sizeof one, &one) == 0);
}

static void jobs_finish_on_one_cpu_however_many_threads_are_asked_for(void **state)
{
    struct service *service = *state;
    const struct daemon_setup confined = {.before_exec = allow_one_cpu};
    const struct daemon_setup setups[] = {confined, daemon_setup_with(confined, "--threads", "4")};
    for (size_t i = 0; i < COUNT(setups); i++) {
        service_restart(service, setups[i]);
        assert_int_equal(daemon_figure(&service->daemon, "threads"), i == 0 ? 1 : 4);
        struct problem problem = problem_create(service->client, &service->random, f32_types,
                                                (struct shape){100, 300, 500});
        assert_ok(amxgemm_matmul(service->client, &problem.op));
        assert_true(problem_is_solved(&problem));
        problem_destroy(&problem);
    }
}

/* Covers the cgroup files, for this process alone, with a quota of one CPU. */
static bool try_to_fake_a_quota(void)
{
    if (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount("quota", "/sys/fs/cgroup", "tmpfs", 0, NULL) != 0)
        return false;
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "we");
    if (!file)
        return false;
    fputs("100000 100000\n", file);
    return fclose(file) == 0;
}

static void fake_a_quota(void)
{
    require(try_to_fake_a_quota());
}

static bool is_in_cgroup_v2(void)
{
    char text[4096] = "\n";
    int file = open("/proc/self/cgroup", O_RDONLY);
    bool found = read(file, text + 1, sizeof text - 2) > 0 && strstr(text, "\n0::");
    close(file);
    return found;
}

static void a_cpu_quota_limits_the_threads(void **state)
{
    struct service *service = *state;
    pid_t probe = child_fork();
    if (probe == 0)
        _exit(!try_to_fake_a_quota());
    if (child_wait(probe) != 0 || !is_in_cgroup_v2())
        skip_because("faking a quota takes root, a mount namespace and cgroup v2");
    service_restart(service, (struct daemon_setup){0});
    if (daemon_figure(&service->daemon, "threads") == 1)
        skip_because("the daemon has one thread here even without a quota");

    service_restart(service, (struct daemon_setup){.before_exec = fake_a_quota});
    assert_int_equal(daemon_figure(&service->daemon, "threads"), 1);
    assert_serves(service->client);
}

/* As Docker's default profile does. */
static void deny_numa_calls(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mbind, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_set_mempolicy, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_get_mempolicy, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
    };
    struct sock_fprog program = {COUNT(filter), filter};
    require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    require(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

static void denied_numa_calls_earn_one_warning(void **state)
{
    struct service *service = *state;
    bool warned = strstr(daemon_log(&service->daemon), "not bound") != NULL;
    assert_int_equal(daemon_figure(&service->daemon, "numa_bound"), !warned);

    service_restart(service, (struct daemon_setup){.before_exec = deny_numa_calls});
    assert_serves(service->client);
    assert_false(daemon_figure(&service->daemon, "numa_bound"));
    const char *log = daemon_log(&service->daemon);
    assert_contains(log, "warning: memory is not bound to NUMA node");
    const char *reason = strstr(log, "Operation not permitted");
    require(reason);
    assert_null(strstr(reason + 1, "Operation not permitted"));
}

static void allow_few_descriptors(void)
{
    require(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}) == 0);
}

static void running_out_of_descriptors_is_an_error_that_passes(void **state)
{
    struct service *service = *state;
    service_restart(service, (struct daemon_setup){.before_exec = allow_few_descriptors});
    struct problem problem = service_small_problem(service);
    problem_share(service->client, &problem);
    const char *path = service->daemon.socket.text;
    int descriptors = service_count_descriptors(service);
    amxgemm_client *crowd[64];
    size_t count = 0;
    while (count < COUNT(crowd) && amxgemm_connect(path, NULL, &crowd[count]) == AMXGEMM_OK)
        count++;

    amxgemm_weight_desc desc = desc_of("w", &problem.w, AMXGEMM_NK);
    assert_fails(amxgemm_connect(path, NULL, &(amxgemm_client *){0}), LIMIT, "Too many open files");
    assert_fails(amxgemm_alloc(service->client, 1, &(void *){0}), LIMIT, "limit of open files");
    assert_fails(amxgemm_register(service->client, &desc, &(amxgemm_weight_id){0}), LIMIT,
                 "Too many open files");
    assert_ok(amxgemm_matmul(service->client, &problem.op));
    assert_true(problem_is_solved(&problem));
    assert_idle(&service->daemon);

    while (count > 0)
        amxgemm_disconnect(crowd[--count]);
    assert_eventually(daemon_count_descriptors(&service->daemon) <= descriptors);
    amxgemm_client *latecomer = daemon_connect(&service->daemon);
    register_desc(latecomer, desc);
    assert_serves(latecomer);
    amxgemm_disconnect(latecomer);
    problem_destroy(&problem);
}

/* Asks for the status until the daemon has stopped listening. Returns how many times. */
static uint64_t flood(int socket)
{
    struct wire_message question = {.header.type = WIRE_STATUS};
    do {
        while (wire_send(socket, &question, MSG_DONTWAIT) > 0)
            require(++question.header.tag < 1000000);
        require(errno == EAGAIN);
    } while (poll(&(struct pollfd){.fd = socket, .events = POLLOUT}, 1, 100) == 1);
    return question.header.tag;
}

static void clients_that_never_read_hold_up_nobody(void **state)
{
    const struct service *service = *state;
    int mute = raw_dial(service->daemon.socket.text);
    int deaf = raw_connect(service->daemon.socket.text);
    int slow = raw_connect(service->daemon.socket.text);
    flood(deaf);
    uint64_t questions = flood(slow);
    assert_serves(service->client);
    assert_idle(&service->daemon);

    for (uint64_t tag = 0; tag < questions; tag++)
        assert_int_equal(raw_receive(slow).header.tag, tag);
    close(mute);
    close(deaf);
    close(slow);
    assert_eventually(daemon_figure(&service->daemon, "clients") == 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(jobs_finish_on_one_cpu_however_many_threads_are_asked_for),
        SERVICE_TEST(a_cpu_quota_limits_the_threads),
        SERVICE_TEST(denied_numa_calls_earn_one_warning),
        SERVICE_TEST(running_out_of_descriptors_is_an_error_that_passes),
        SERVICE_TEST(clients_that_never_read_hold_up_nobody),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
