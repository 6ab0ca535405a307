/* Sets the fixture up, and takes it down whatever became of the test. */
#include "tests/service/harness/service.h"

#include <glob.h>

enum {
    WATCHDOG_SECONDS = 4 * PATIENCE_MS / 1000
};

static void stop(struct service *service)
{
    amxgemm_disconnect(service->client);
    service->client = NULL;
    if (service->daemon.pid)
        daemon_stop(&service->daemon);
}

void service_restart(struct service *service, struct daemon_setup setup)
{
    stop(service);
    service->daemon = daemon_start(setup);
    service->client = daemon_connect(&service->daemon);
}

void service_revive(struct service *service, int signal)
{
    if (service->daemon.pid)
        (signal == SIGKILL ? daemon_kill : daemon_stop)(&service->daemon);
    service->daemon = daemon_start(service->setup);
}

void service_fix_socket(struct service *service)
{
    static struct path socket;
    socket = service->daemon.socket;
    service->setup.socket = socket.text;
}

/* Runs again before each test and at exit, since a failed set-up or tear-down skips it. */
static void clean_up(void)
{
    child_kill_all();
    scratch_remove();
}

static int set_up(void **state, bool managed)
{
    static struct service service;
    static bool hooked;
    if (!hooked)
        hooked = atexit(clean_up) == 0;
    clean_up();
    alarm(WATCHDOG_SECONDS);
    scratch_create();

    static const struct daemon_setup plain;
    const struct daemon_setup *given = *state;
    service = (struct service){
        .setup = daemon_setup_with(*(given ? given : &plain), "--threads", "2"),
        .random = random_seeded(1),
    };
    if (managed) {
        static struct path socket;
        socket = scratch_path();
        service.setup.socket = socket.text;
        service.setup.manager = manager_create(socket.text);
        require(service.setup.manager);
    }
    service_restart(&service, service.setup);
    *state = &service;
    return 0;
}

int service_set_up(void **state)
{
    return set_up(state, false);
}

int service_set_up_managed(void **state)
{
    return set_up(state, true);
}

int service_tear_down(void **state)
{
    struct service *service = *state;
    stop(service);
    manager_destroy(service->setup.manager);
    clean_up();
    alarm(0);
    return 0;
}

int service_count_descriptors(const struct service *service)
{
    amxgemm_weight_info info = amxgemm_weight_info_init();
    assert_int_equal(amxgemm_lookup(service->client, "a round trip", &info), AMXGEMM_ERR_NOT_FOUND);
    return daemon_count_descriptors(&service->daemon);
}

struct stat measure_backing(void)
{
    glob_t descriptors;
    require(glob("/proc/self/fd/*", 0, NULL, &descriptors) == 0);
    struct stat file = {0};
    for (size_t i = 0; i < descriptors.gl_pathc; i++) {
        char target[64] = {0};
        if (readlink(descriptors.gl_pathv[i], target, sizeof target - 1) > 0 &&
            strstr(target, "memfd:amxgemm-block"))
            require(stat(descriptors.gl_pathv[i], &file) == 0);
    }
    globfree(&descriptors);
    return file;
}

static struct problem small_problem(amxgemm_client *client, struct random *random)
{
    return problem_create(client, random, f32_types, small_shape);
}

struct problem service_small_problem(struct service *service)
{
    return small_problem(service->client, &service->random);
}

struct problem service_named_problem(struct service *service, const char *name, struct types types,
                                     struct shape shape)
{
    struct problem problem = problem_create(service->client, &service->random, types, shape);
    assert_ok(amxgemm_unregister(service->client, problem.op.weight));
    problem.op.weight = register_matrix(service->client, name, &problem.w);
    return problem;
}

void assert_solves(amxgemm_client *client, const struct problem *problem)
{
    memcpy(problem->c.data, problem->old_c.data, matrix_bytes(&problem->c));
    assert_ok(amxgemm_matmul(client, &problem->op));
    assert_true(problem_is_solved(problem));
}

void assert_serves(amxgemm_client *client)
{
    struct random random = random_seeded(2);
    struct problem problem = small_problem(client, &random);
    assert_solves(client, &problem);
    assert_ok(amxgemm_unregister(client, problem.op.weight));
    problem_destroy(&problem);
}
