/* Forks, reads /proc, and counts system calls with a perf counter on each thread. */
#include "bench/harness/process.h"

#include "bench/harness/die.h"
#include "bench/harness/histogram.h"

#include <glob.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

pid_t process_fork(void)
{
    fflush(NULL);
    pid_t process = fork();
    if (process < 0)
        die("cannot fork: %m");
    if (process == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return process;
}

void process_execute(const char *build, const char *const *arguments)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", build, arguments[0]);
    execv(path, (char *const *)arguments);
    die("cannot run %s: %m", path);
}

void process_move_to(const struct id_set *cpus)
{
    if (!id_set_set_affinity(cpus))
        die("cannot set the affinity mask: %m");
}

void process_end(pid_t process, int signal)
{
    kill(process, signal);
    waitpid(process, NULL, 0);
}

static FILE *open_proc(pid_t process, const char *name, const char *mode)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "/proc/%d/%s", process, name);
    FILE *file = fopen(path, mode);
    if (!file)
        die("cannot open %s: %m", path);
    return file;
}

int64_t process_memory(pid_t process, const char *file, const char *field)
{
    FILE *lines = open_proc(process, file, "re");
    size_t length = strlen(field);
    for (char line[256]; fgets(line, sizeof line, lines);) {
        if (strncmp(line, field, length) == 0 && line[length] == ':') {
            fclose(lines);
            return strtoll(line + length + 1, NULL, 10) * 1024;
        }
    }
    die("/proc/%d/%s has no %s", process, file, field);
}

int64_t process_pss(pid_t process)
{
    return process_memory(process, "smaps_rollup", "Pss");
}

int64_t process_cpu_ns(pid_t process)
{
    clockid_t clock;
    struct timespec used;
    if (clock_getcpuclockid(process, &clock) != 0 || clock_gettime(clock, &used) != 0)
        die("cannot read the CPU clock of process %d", process);
    return used.tv_sec * SECOND_NS + used.tv_nsec;
}

void process_reset_peak(pid_t process)
{
    FILE *control = open_proc(process, "clear_refs", "we");
    fputs("5", control);
    fclose(control);
}

static int open_counter(pid_t thread)
{
    FILE *file = fopen("/sys/kernel/tracing/events/raw_syscalls/sys_enter/id", "re");
    if (!file)
        return -1;
    char id[32];
    bool is_known = fgets(id, sizeof id, file) != NULL;
    fclose(file);
    if (!is_known)
        return -1;
    struct perf_event_attr event = {
        .type = PERF_TYPE_TRACEPOINT, .size = sizeof event, .config = strtoul(id, NULL, 10)};
    return (int)syscall(SYS_perf_event_open, &event, thread, -1, -1, PERF_FLAG_FD_CLOEXEC);
}

/* Returns -1 for a counter that did not open. */
static int64_t close_counter(int counter)
{
    int64_t count;
    bool was_read = read(counter, &count, sizeof count) == sizeof count;
    close(counter);
    return was_read ? count : -1;
}

/* Our own counter opens last and is read first, so all that it adds is that one read. */
int64_t syscalls_during(pid_t other, void (*call)(void *context), void *context, int calls)
{
    char pattern[64];
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*", other);
    glob_t threads;
    if (glob(pattern, 0, NULL, &threads) != 0)
        return -1;
    int counters[threads.gl_pathc];
    for (size_t i = 0; i < threads.gl_pathc; i++)
        counters[i] = open_counter((pid_t)strtol(strrchr(threads.gl_pathv[i], '/') + 1, NULL, 10));
    int own = open_counter(0);

    for (int i = 0; i < calls; i++)
        call(context);

    int64_t total = close_counter(own) - 1;
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        int64_t count = close_counter(counters[i]);
        total = total < 0 || count < 0 ? -1 : total + count;
    }
    globfree(&threads);
    return total;
}
