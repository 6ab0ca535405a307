/* The socket's file: who may use it, and the daemon's care for its path. */
#include "tests/service/harness/users.h"

#include <fcntl.h>
#include <linux/securebits.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum {
    OVERFLOW_USER = 65534
};

static void assert_new_clients_are_served(const struct daemon *daemon)
{
    amxgemm_client *client = daemon_connect(daemon);
    assert_serves(client);
    amxgemm_disconnect(client);
}

static void the_socket_is_removed_on_sigterm(void **state)
{
    struct service *service = *state;
    daemon_stop(&service->daemon);
    assert_int_equal(access(service->daemon.socket.text, F_OK), -1);
}

static void a_dead_daemons_socket_is_taken_over(void **state)
{
    struct service *service = *state;
    struct path path = service->daemon.socket;
    daemon_kill(&service->daemon);
    assert_int_equal(access(path.text, F_OK), 0);
    service_restart(service, (struct daemon_setup){.socket = path.text});
    assert_serves(service->client);
}

static void a_live_daemons_socket_is_left_alone(void **state)
{
    const struct service *service = *state;
    assert_daemon_exits((struct daemon_setup){.socket = service->daemon.socket.text}, 1,
                        "another daemon is listening");
    assert_new_clients_are_served(&service->daemon);
}

static void a_successors_socket_is_left_alone(void **state)
{
    struct service *service = *state;
    const char *path = service->daemon.socket.text;
    require(unlink(path) == 0);
    struct daemon successor = daemon_start((struct daemon_setup){.socket = path});
    daemon_stop(&service->daemon);
    assert_int_equal(access(path, F_OK), 0);
    assert_new_clients_are_served(&successor);
    daemon_stop(&successor);
}

static void a_file_that_is_no_socket_is_left_alone(void **state)
{
    (void)state;
    struct path path = scratch_path();
    close(creat(path.text, 0600));
    assert_daemon_exits((struct daemon_setup){.socket = path.text}, 1, "is not a socket");
    struct stat file;
    assert_true(stat(path.text, &file) == 0 && S_ISREG(file.st_mode));

    char beneath[sizeof path.text + 8];
    snprintf(beneath, sizeof beneath, "%s/socket", path.text);
    assert_daemon_exits((struct daemon_setup){.socket = beneath}, 1, "Not a directory");
}

static void open_umask(void)
{
    umask(0);
}

static void closed_umask(void)
{
    umask(077);
}

static struct stat examine(const char *path)
{
    struct stat file;
    require(lstat(path, &file) == 0);
    return file;
}

static void the_mode_is_as_asked_or_else_by_the_umask(void **state)
{
    char group[16];
    snprintf(group, sizeof group, "%u", getegid());
    const struct {
        struct daemon_setup setup;
        mode_t mode;
    } cases[] = {
        {{.before_exec = closed_umask}, 0700},
        {{.flags = {"--socket-mode", "0666"}, .before_exec = closed_umask}, 0666},
        {{.flags = {"--socket-mode", "600"}, .before_exec = open_umask}, 0600},
        {{.flags = {"--socket-group", group}, .before_exec = open_umask}, 0660},
        {{.flags = {"--socket-mode", "620", "--socket-group", group}}, 0620},
    };
    struct service *service = *state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        service_restart(service, cases[i].setup);
        assert_int_equal(examine(service->daemon.socket.text).st_mode, S_IFSOCK | cases[i].mode);
        assert_serves(service->client);
    }
}

static amxgemm_status connect_as(uid_t user, const struct daemon *daemon)
{
    pid_t child = child_fork();
    if (child == 0) {
        child_become(user);
        amxgemm_client *client;
        _exit(amxgemm_connect(daemon->socket.text, NULL, &client));
    }
    return child_wait(child);
}

static void only_the_group_may_connect(void **state)
{
    struct service *service = *state;
    open_to_all_users(service);
    service_restart(service, (struct daemon_setup){.flags = {"--socket-group", "60001"}});
    assert_int_equal(connect_as(ALICE, &service->daemon), AMXGEMM_OK);
    assert_int_equal(connect_as(BOB, &service->daemon), AMXGEMM_ERR_DENIED);

    service_restart(service, (struct daemon_setup){.flags = {"--socket-group", "root"}});
    assert_int_equal(connect_as(ALICE, &service->daemon), AMXGEMM_ERR_DENIED);
}

static void be_traced(void)
{
    open_umask();
    require(ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0);
}

/* Looks at both of the socket's names around each of the daemon's system calls. */
static void no_moment_has_other_access(void **state)
{
    open_to_all_users(*state);
    struct daemon daemon = daemon_spawn(
        (struct daemon_setup){.flags = {"--socket-group", "60001"}, .before_exec = be_traced});
    char draft[sizeof daemon.socket.text + 1];
    snprintf(draft, sizeof draft, "%s~", daemon.socket.text);

    int drafts = 0;
    for (int status;;) {
        require(waitpid(daemon.pid, &status, 0) == daemon.pid && WIFSTOPPED(status));
        struct stat file;
        if (lstat(daemon.socket.text, &file) == 0) {
            assert_true(file.st_mode == (S_IFSOCK | 0660) && file.st_gid == ALICE);
            break;
        }
        if (lstat(draft, &file) == 0) {
            assert_int_equal(file.st_mode & (file.st_gid == ALICE ? 007 : 077), 0);
            drafts++;
        }
        require(ptrace(PTRACE_SYSCALL, daemon.pid, NULL, NULL) == 0);
    }
    assert_true(drafts > 0);

    /* Killed here, it leaves both names, and the next daemon clears them. */
    daemon_kill(&daemon);
    daemon = daemon_start(
        (struct daemon_setup){.flags = {"--socket-mode", "600"}, .socket = daemon.socket.text});
    assert_new_clients_are_served(&daemon);
    daemon_stop(&daemon);
    assert_true(access(draft, F_OK) != 0 && access(daemon.socket.text, F_OK) != 0);
}

/* Root without its capabilities can still reach the build folder. */
static void drop_privileges(void)
{
    require(prctl(PR_SET_SECUREBITS, SECBIT_NOROOT) == 0);
}

static void a_group_of_others_is_refused_and_leaves_no_file(void **state)
{
    open_to_all_users(*state);
    struct path path = scratch_path();
    assert_daemon_exits((struct daemon_setup){.flags = {"--socket-group", "60001"},
                                              .socket = path.text,
                                              .before_exec = drop_privileges},
                        1, "to group 60001: Operation not permitted");
    char draft[sizeof path.text + 1];
    snprintf(draft, sizeof draft, "%s~", path.text);
    assert_true(access(draft, F_OK) != 0 && access(path.text, F_OK) != 0);
}

static void another_users_socket_is_left_alone(void **state)
{
    const struct service *service = *state;
    const char *path = service->daemon.socket.text;
    open_to_all_users(service);
    require(chown(path, ALICE, ALICE) == 0 && chmod(path, 0660) == 0);
    assert_daemon_exits((struct daemon_setup){.socket = path, .before_exec = drop_privileges}, 1,
                        "is a socket of user 60001");
    assert_new_clients_are_served(&service->daemon);
}

static void map_only_root(void)
{
    require(unshare(CLONE_NEWUSER) == 0);
    int map = open("/proc/self/uid_map", O_WRONLY | O_CLOEXEC);
    require(write(map, "0 0 1", 5) == 5);
}

static void users_whom_its_namespace_cannot_tell_apart_are_refused(void **state)
{
    struct service *service = *state;
    open_to_all_users(service);
    assert_int_equal(connect_as(OVERFLOW_USER, &service->daemon), AMXGEMM_OK);

    service_restart(service, (struct daemon_setup){.flags = {"--socket-mode", "666"},
                                                   .before_exec = map_only_root});
    assert_serves(service->client);
    assert_int_equal(connect_as(ALICE, &service->daemon), AMXGEMM_ERR_DENIED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(the_socket_is_removed_on_sigterm),
        SERVICE_TEST(a_dead_daemons_socket_is_taken_over),
        SERVICE_TEST(a_live_daemons_socket_is_left_alone),
        SERVICE_TEST(a_successors_socket_is_left_alone),
        SERVICE_TEST(a_file_that_is_no_socket_is_left_alone),
        SERVICE_TEST(another_users_socket_is_left_alone),
        SERVICE_TEST(the_mode_is_as_asked_or_else_by_the_umask),
        SERVICE_TEST(only_the_group_may_connect),
        SERVICE_TEST(no_moment_has_other_access),
        SERVICE_TEST(a_group_of_others_is_refused_and_leaves_no_file),
        SERVICE_TEST(users_whom_its_namespace_cannot_tell_apart_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
