/* Child processes that never outlive the benchmark, and the memory, time and system calls that a
 * process uses. */
#ifndef BENCH_HARNESS_PROCESS_H
#define BENCH_HARNESS_PROCESS_H

#include "daemon/platform/id_set.h"

#include <sched.h>
#include <stdint.h>
#include <sys/types.h>

pid_t process_fork(void);

/* arguments[0] is the program, relative to the build folder. */
_Noreturn void process_execute(const char *build, const char *const *arguments);

/* Keeps the calling thread on these CPUs. */
void process_move_to(const struct id_set *cpus);

/* Signals a child and waits for it. */
void process_end(pid_t process, int signal);

/* A figure in kB, such as "VmHWM" of "status" or "Pss" of "smaps_rollup", as bytes. */
int64_t process_memory(pid_t process, const char *file, const char *field);

/* The proportional set size, in bytes: a shared page is divided among those that map it. */
int64_t process_pss(pid_t process);

/* The CPU time of all its threads so far, exact rather than in ticks. */
int64_t process_cpu_ns(pid_t process);

/* Sets VmHWM to the present VmRSS. */
void process_reset_peak(pid_t process);

/* Those of the calling thread and of all of another process, over some calls of a function.
 * Returns -1 if they cannot be counted. */
int64_t syscalls_during(pid_t other, void (*call)(void *context), void *context, int calls);

#endif
