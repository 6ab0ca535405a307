/* Reads the sizes and the usage of the NUMA node and the cgroup. */
#include "daemon/platform/memory.h"

#include "daemon/platform/arithmetic.h"
#include "daemon/platform/cgroup.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#define UNBOUNDED (INT64_MAX / 2)

/* The keys before a report's figures. */
struct usage_format {
    const char *anonymous, *shared;
    int64_t unit;
    bool can_swap; /* a cgroup may be denied the machine's swap */
};

static const struct usage_format meminfo = {"AnonPages:", "Shmem:", KIB, true};
static const struct usage_format cgroup_v1 = {"\ntotal_rss ", "\ntotal_shmem ", 1, false};
static const struct usage_format cgroup_v2 = {"\nanon ", "\nshmem ", 1, false};

/* It starts with a newline, so that a key can ask for the start of any line. */
struct report {
    char text[8192];
};

static void read_report(struct report *report, int descriptor)
{
    report->text[0] = '\n';
    ssize_t bytes = pread(descriptor, report->text + 1, sizeof report->text - 2, 0);
    report->text[1 + larger(bytes, 0)] = '\0';
}

static int64_t figure(const struct report *report, const char *key)
{
    const char *found = strstr(report->text, key);
    return found ? strtoll(found + strlen(key), NULL, 10) : 0;
}

static struct memory_bound open_node(int node)
{
    char path[64] = "/proc/meminfo";
    if (node != MEMORY_ALL_NODES)
        snprintf(path, sizeof path, "/sys/devices/system/node/node%d/meminfo", node);
    struct memory_bound bound = {
        .name = node == MEMORY_ALL_NODES ? "the machine's memory" : "the node's memory",
        .report = open(path, O_RDONLY | O_CLOEXEC),
        .format = &meminfo,
    };
    struct report report;
    read_report(&report, bound.report);
    bound.bytes = figure(&report, "MemTotal:") * KIB;
    if (bound.bytes == 0)
        bound.bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return bound;
}

static struct memory_bound open_cgroup(void)
{
    struct cgroup_limits limits = cgroup_read_limits("");
    struct memory_bound bound = {"the cgroup's limit", UNBOUNDED, -1, &cgroup_v2};
    if (limits.memory_bytes >= UNBOUNDED)
        return bound;
    bound.bytes = limits.memory_bytes;
    bound.report = open(limits.memory_stat, O_RDONLY | O_CLOEXEC);
    struct report report;
    read_report(&report, bound.report);
    if (strstr(report.text, cgroup_v1.anonymous))
        bound.format = &cgroup_v1;
    return bound;
}

void memory_open(struct memory *memory, int node)
{
    *memory = (struct memory){
        .node = open_node(node),
        .cgroup = open_cgroup(),
        .address_space = {"what ulimit -v leaves", UNBOUNDED, .report = -1},
        .own_report = open("/proc/self/status", O_RDONLY | O_CLOEXEC),
    };
    memory_bound_by_addresses(memory);
}

void memory_close(struct memory *memory)
{
    const int reports[] = {memory->node.report, memory->cgroup.report, memory->own_report};
    for (size_t i = 0; i < sizeof reports / sizeof *reports; i++)
        if (reports[i] >= 0)
            close(reports[i]);
}

static int64_t own_figure(const struct memory *memory, const char *key)
{
    struct report report;
    read_report(&report, memory->own_report);
    return figure(&report, key) * KIB;
}

void memory_bound_by_addresses(struct memory *memory)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur < UNBOUNDED)
        memory->address_space.bytes = (int64_t)limit.rlim_cur - own_figure(memory, "\nVmSize:");
}

const struct memory_bound *memory_tightest(const struct memory *memory)
{
    const struct memory_bound *bound =
        memory->cgroup.bytes < memory->node.bytes ? &memory->cgroup : &memory->node;
    return memory->address_space.bytes < bound->bytes ? &memory->address_space : bound;
}

static int64_t left_by_others(const struct memory_bound *bound, int64_t own_anonymous_bytes,
                              int64_t own_shared_bytes)
{
    if (bound->report < 0)
        return bound->bytes;
    const struct usage_format *format = bound->format;
    struct report report;
    read_report(&report, bound->report);
    int64_t taken =
        larger(figure(&report, format->anonymous) * format->unit - own_anonymous_bytes, 0) +
        larger(figure(&report, format->shared) * format->unit - own_shared_bytes, 0);

    struct sysinfo machine;
    if (format->can_swap && sysinfo(&machine) == 0)
        taken = larger(taken - (int64_t)machine.freeswap * machine.mem_unit, 0);
    return bound->bytes - taken;
}

int64_t memory_measure(const struct memory *memory, int64_t own_shared_bytes)
{
    int64_t own_anonymous_bytes = own_figure(memory, "\nRssAnon:");
    int64_t on_node = left_by_others(&memory->node, own_anonymous_bytes, own_shared_bytes);
    int64_t in_cgroup = left_by_others(&memory->cgroup, own_anonymous_bytes, own_shared_bytes);
    return smaller(smaller(on_node, in_cgroup), memory->address_space.bytes);
}
