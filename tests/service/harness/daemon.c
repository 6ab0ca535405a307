/* Spawns and ends daemons, and reads their log, their report and their entries in /proc. */
#include "tests/service/harness/daemon.h"

#include "proto/dtype.h"
#include "tests/service/harness/child.h"
#include "tests/service/harness/patience.h"
#include "tests/service/harness/raw.h"

#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

struct daemon_setup daemon_setup_with(struct daemon_setup setup, const char *flag,
                                      const char *value)
{
    size_t count = 0;
    while (setup.flags[count])
        count++;
    require(count + 2 < COUNT(setup.flags));
    setup.flags[count] = flag;
    setup.flags[count + 1] = value;
    return setup;
}

const char *daemon_build_folder(void)
{
    const char *build = getenv("AMXGEMM_BUILD");
    return build ? build : "build";
}

static _Noreturn void execute(const struct daemon *daemon, const struct daemon_setup *setup)
{
    char program[PATH_MAX];
    snprintf(program, sizeof program, "%s/amxgemmd", daemon_build_folder());
    const char *arguments[3 + COUNT(setup->flags)] = {program, "--socket", daemon->socket.text};
    memcpy(arguments + 3, setup->flags, sizeof setup->flags);

    dup2(daemon->log, STDOUT_FILENO);
    dup2(daemon->log, STDERR_FILENO);
    for (size_t i = 0; i < COUNT(setup->environment) && setup->environment[i]; i++)
        putenv((char *)setup->environment[i]);
    unsetenv("NOTIFY_SOCKET"); /* the tests may themselves be running in a service */
    if (setup->manager)
        manager_bequeath(setup->manager);
    if (setup->before_exec)
        setup->before_exec();
    execv(program, (char **)arguments);
    fail_with("cannot run %s: %m", program);
}

struct daemon daemon_spawn(struct daemon_setup setup)
{
    struct daemon daemon = {.log = memfd_create("log", MFD_CLOEXEC), .socket = scratch_path()};
    require(daemon.log >= 0);
    if (setup.socket)
        snprintf(daemon.socket.text, sizeof daemon.socket.text, "%s", setup.socket);
    if (setup.manager)
        manager_hear(setup.manager);
    daemon.pid = child_fork();
    if (daemon.pid == 0)
        execute(&daemon, &setup);
    return daemon;
}

static bool has_ended(const struct daemon *daemon)
{
    siginfo_t event = {0};
    require(waitid(P_PID, daemon->pid, &event, WEXITED | WNOHANG | WNOWAIT) == 0);
    return event.si_pid != 0;
}

/* The log goes straight to stderr, because cmocka would cut a sanitizer's report short. */
static void assert_ends(struct daemon *daemon, int expected, const char *words)
{
    assert_eventually(has_ended(daemon));
    int status = child_wait(daemon->pid);
    const char *log = daemon_log(daemon);
    close(daemon->log);
    daemon->pid = 0;
    if (status == expected && strstr(log, words))
        return;
    fputs(log, stderr);
    fail_with("the daemon should say \"%s\" and end with %d; it said the above and ended with %d",
              words, expected, status);
}

static void await_start(const struct daemon *daemon)
{
    int64_t give_up_ms = now_ms() + PATIENCE_MS;
    for (; !strstr(daemon_log(daemon), "amxgemmd: listening on"); usleep(500)) {
        if (has_ended(daemon))
            fail_with("the daemon did not start: %s", daemon_log(daemon));
        if (now_ms() > give_up_ms)
            fail_with("the daemon hangs as it starts, having said: %s", daemon_log(daemon));
    }
}

struct daemon daemon_start(struct daemon_setup setup)
{
    struct daemon daemon = daemon_spawn(setup);
    await_start(&daemon);
    return daemon;
}

void daemon_await_end(struct daemon *daemon, const char *words)
{
    assert_ends(daemon, 0, words);
}

void daemon_stop(struct daemon *daemon)
{
    /* In this order: as the daemon exits, LeakSanitizer stops its threads, and would wait for ever
     * for one that a late SIGCONT had kept running. */
    kill(daemon->pid, SIGCONT);
    kill(daemon->pid, SIGTERM);
    daemon_await_end(daemon, "stopping on SIGTERM");
}

void daemon_kill(struct daemon *daemon)
{
    kill(daemon->pid, SIGKILL);
    assert_ends(daemon, 128 + SIGKILL, "");
}

void assert_daemon_exits(struct daemon_setup setup, int status, const char *words)
{
    struct daemon daemon = daemon_spawn(setup);
    assert_ends(&daemon, status, words);
}

amxgemm_client *daemon_connect_with(const struct daemon *daemon, amxgemm_options options)
{
    if (options.connect_timeout_ms == 0)
        options.connect_timeout_ms = PATIENCE_MS;
    amxgemm_client *client;
    assert_ok(amxgemm_connect(daemon->socket.text, &options, &client));
    return client;
}

amxgemm_client *daemon_connect_by(const struct daemon *daemon, amxgemm_transport transport)
{
    amxgemm_options options = amxgemm_options_init();
    options.transport = transport;
    return daemon_connect_with(daemon, options);
}

amxgemm_client *daemon_connect(const struct daemon *daemon)
{
    return daemon_connect_with(daemon, amxgemm_options_init());
}

/* It dials a link that is then removed. A service manager's socket would take its next call, and it
 * would wait half a second for an answer, whatever its timeout. */
amxgemm_client *daemon_connect_once(const struct daemon *daemon)
{
    const struct daemon by_link = {.socket = scratch_path()};
    require(symlink(daemon->socket.text, by_link.socket.text) == 0);
    amxgemm_options options = amxgemm_options_init();
    options.connect_timeout_ms = 1;
    amxgemm_client *client = daemon_connect_with(&by_link, options);
    require(unlink(by_link.socket.text) == 0);
    return client;
}

const char *daemon_log(const struct daemon *daemon)
{
    static char text[64 * 1024];
    ssize_t bytes = pread(daemon->log, text, sizeof text - 1, 0);
    require(bytes >= 0);
    text[bytes] = '\0';
    return text;
}

json_t *daemon_report(const struct daemon *daemon, enum wire_type type)
{
    uint64_t cursor = 0;
    struct wire_message message = RAW_MESSAGE(type, &cursor);
    if (type == WIRE_STATUS || type == WIRE_METRICS)
        message = (struct wire_message){.header.type = type};
    int socket = raw_connect(daemon->socket.text);
    json_t *report = json_loads(raw_call_ok(socket, message).text, 0, NULL);
    close(socket);
    require(report);
    return report;
}

json_t *daemon_status(const struct daemon *daemon)
{
    return daemon_report(daemon, WIRE_STATUS);
}

int64_t daemon_figure(const struct daemon *daemon, const char *name)
{
    json_t *status = daemon_status(daemon);
    const json_t *field = json_object_get(status, name);
    require(json_is_integer(field) || json_is_boolean(field));
    int64_t figure = json_is_true(field) ? 1 : json_integer_value(field);
    json_decref(status);
    return figure;
}

static int64_t number_of(const json_t *object, const char *name)
{
    return json_integer_value(json_object_get(object, name));
}

json_t *daemon_plan(const struct daemon *daemon, amxgemm_dtype dtype, int64_t m, int64_t k,
                    int64_t n)
{
    int socket = raw_connect(daemon->socket.text);
    json_t *found = NULL;
    uint64_t cursor = 0;
    do {
        json_t *page =
            json_loads(raw_call_ok(socket, RAW_MESSAGE(WIRE_PLANS, &cursor)).text, 0, NULL);
        require(page);
        size_t index;
        json_t *kind;
        json_array_foreach (json_object_get(page, "plans"), index, kind)
            if (strcmp(json_string_value(json_object_get(kind, "dtype")), dtype_name(dtype)) == 0 &&
                number_of(kind, "k") == k && number_of(kind, "n") == n &&
                number_of(kind, "m_from") <= m && m <= number_of(kind, "m_to"))
                found = json_incref(kind);
        cursor = number_of(page, "next");
        json_decref(page);
    } while (cursor != 0);
    close(socket);
    require(found);
    return found;
}

int64_t daemon_measure(const struct daemon *daemon, const char *field)
{
    char line[256];
    snprintf(line, sizeof line, "/proc/%d/smaps_rollup", daemon->pid);
    FILE *file = fopen(line, "re");
    require(file);
    int64_t kib = -1;
    while (fgets(line, sizeof line, file))
        if (strncmp(line, field, strlen(field)) == 0)
            kib = strtoll(strchr(line, ':') + 1, NULL, 10);
    fclose(file);
    require(kib >= 0);
    return kib * 1024;
}

int daemon_count_descriptors(const struct daemon *daemon)
{
    char pattern[64];
    snprintf(pattern, sizeof pattern, "/proc/%d/fd/*", daemon->pid);
    glob_t descriptors;
    require(glob(pattern, 0, NULL, &descriptors) == 0);
    int count = (int)descriptors.gl_pathc;
    globfree(&descriptors);
    return count;
}

int daemon_count_mappings(const struct daemon *daemon)
{
    char line[PATH_MAX];
    snprintf(line, sizeof line, "/proc/%d/maps", daemon->pid);
    FILE *maps = fopen(line, "re");
    require(maps);
    int count = 0;
    while (fgets(line, sizeof line, maps))
        count += strstr(line, "/memfd:") != NULL;
    fclose(maps);
    return count;
}
