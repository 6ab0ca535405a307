/* The process's resource limits, several of which would otherwise end it with a signal. */
#ifndef PLATFORM_RLIMITS_H
#define PLATFORM_RLIMITS_H

/* Call first, before any thread starts. */
void rlimits_prepare(void);

/* The kernel kills a process at its hard limit on CPU time, so this has SIGTERM come instead, early
 * enough to leave `margin_seconds` of it. Returns after how many seconds, or 0 without a limit. */
long rlimits_stop_before_cpu_limit(long margin_seconds);

/* How many of `wanted` more threads can be started, found by starting them. TBB ends the process if
 * it is refused one, whether for RLIMIT_NPROC, the cgroup's pids.max or lack of room for a stack.
 */
int rlimits_count_threads(int wanted);

#endif
