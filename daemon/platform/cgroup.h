/* The limits that control groups, version 1 or 2, put on this process. */
#ifndef PLATFORM_CGROUP_H
#define PLATFORM_CGROUP_H

#include <limits.h>
#include <stdint.h>

/* The tightest among the process's groups and their ancestors; INT64_MAX where there is none. */
struct cgroup_limits {
    int64_t cpus; /* the quota in whole CPUs, at least 1 */
    int64_t memory_bytes;
    char memory_stat[PATH_MAX + NAME_MAX]; /* the path of the report of the group with that limit */
};

/* `root` is put before /proc and /sys: "" for the running system. */
struct cgroup_limits cgroup_read_limits(const char *root);

#endif
