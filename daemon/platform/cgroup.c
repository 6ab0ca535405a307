/* Reads CPU quotas and memory limits from the cgroup file systems. */
#include "daemon/platform/cgroup.h"

#include "daemon/platform/arithmetic.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The index-th number in a file, or 0 if there is none, as when it says "max". */
static int64_t read_number(const char *directory, const char *name, int index)
{
    char path[PATH_MAX + NAME_MAX];
    snprintf(path, sizeof path, "%s/%s", directory, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    char text[64];
    char *rest = fgets(text, sizeof text, file);
    fclose(file);

    int64_t number = 0;
    for (int i = 0; rest && i <= index; i++)
        number = strtoll(rest, &rest, 10);
    return number;
}

/* Rounds down: a thread too many would have the whole pool throttled in every period. */
static void limit_cpus(struct cgroup_limits *limits, int64_t quota, int64_t period)
{
    if (quota > 0 && period > 0)
        limits->cpus = smaller(limits->cpus, larger(quota / period, 1));
}

/* Of two equal limits the ancestor's is the tighter, since it covers more processes. */
static void limit_memory(struct cgroup_limits *limits, const char *group, const char *name)
{
    int64_t bytes = read_number(group, name, 0);
    if (bytes <= 0 || bytes > limits->memory_bytes)
        return;
    limits->memory_bytes = bytes;
    snprintf(limits->memory_stat, sizeof limits->memory_stat, "%s/memory.stat", group);
}

static void read_group(struct cgroup_limits *limits, const char *group)
{
    limit_cpus(limits, read_number(group, "cpu.max", 0), read_number(group, "cpu.max", 1));
    limit_cpus(limits, read_number(group, "cpu.cfs_quota_us", 0),
               read_number(group, "cpu.cfs_period_us", 0));
    limit_memory(limits, group, "memory.max");
    limit_memory(limits, group, "memory.high"); /* past which the kernel all but stops us */
    limit_memory(limits, group, "memory.limit_in_bytes");
}

/* Walks up to the mount point, which is all that a container may see of its own group. */
static void read_hierarchy(struct cgroup_limits *limits, const char *root, const char *controllers,
                           char *group)
{
    for (;;) {
        char directory[PATH_MAX];
        snprintf(directory, sizeof directory, "%s/sys/fs/cgroup/%s%s", root, controllers, group);
        read_group(limits, directory);
        char *last_slash = strrchr(group, '/');
        if (!last_slash)
            return;
        *last_slash = '\0';
    }
}

struct cgroup_limits cgroup_read_limits(const char *root)
{
    struct cgroup_limits limits = {.cpus = INT64_MAX, .memory_bytes = INT64_MAX};
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *memberships = fopen(line, "re");
    if (!memberships)
        return limits;

    /* Each line is "number:controllers:/group". Version 2 names no controllers. */
    while (fgets(line, sizeof line, memberships)) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        char *group = strsep(&rest, "\n");
        if (group)
            read_hierarchy(&limits, root, controllers, group);
    }
    fclose(memberships);
    return limits;
}
