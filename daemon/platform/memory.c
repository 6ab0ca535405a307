/* Reads the sizes and the usage of the NUMA node and the cgroup. */
#include "daemon/platform/memory.h"

#include "daemon/platform/arithmetic.h"
#include "daemon/platform/cgroup.h"
#include "daemon/platform/topology.h"

#include <fcntl.h>
#include <limits.h>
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
    const char *active_anonymous, *inactive_anonymous, *unevictable; /* the kernel's lists */
    const char *slab, *page_tables;
    int64_t unit;
    bool can_swap; /* a cgroup may be denied the machine's swap */
};

static const struct usage_format meminfo = {"AnonPages:",
                                            "Shmem:",
                                            "Active(anon):",
                                            "Inactive(anon):",
                                            "Unevictable:",
                                            "SUnreclaim:",
                                            "PageTables:",
                                            KIB,
                                            true};
static const struct usage_format cgroup_v1 = {"\ntotal_rss ",
                                              "\ntotal_shmem ",
                                              "\ntotal_active_anon ",
                                              "\ntotal_inactive_anon ",
                                              "\ntotal_unevictable ",
                                              NULL,
                                              NULL,
                                              1,
                                              false};
static const struct usage_format cgroup_v2 = {"\nanon ",
                                              "\nshmem ",
                                              "\nactive_anon ",
                                              "\ninactive_anon ",
                                              "\nunevictable ",
                                              "\nslab_unreclaimable ",
                                              "\npagetables ",
                                              1,
                                              false};

static const int64_t pool_page_bytes[MEMORY_POOLS] = {2 * MIB, 1024 * MIB};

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
    const char *found = key ? strstr(report->text, key) : NULL;
    return found ? strtoll(found + strlen(key), NULL, 10) : 0;
}

static int64_t total(const struct memory_reports *reports, const char *key)
{
    int64_t sum = 0;
    for (int i = 0; i < reports->count; i++) {
        struct report report;
        read_report(&report, reports->files[i]);
        sum += figure(&report, key);
    }
    return sum;
}

static void add_report(struct memory_reports *reports, const char *folder, const char *name)
{
    char path[PATH_MAX + NAME_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    reports->files[reports->count] = open(path, O_RDONLY | O_CLOEXEC);
    reports->count += reports->files[reports->count] >= 0;
}

static struct memory_reports open_node_reports(const char *root, const struct id_set *nodes,
                                               const char *machine_folder, const char *name)
{
    struct memory_reports reports = {0};
    char folder[PATH_MAX];
    if (!nodes) {
        snprintf(folder, sizeof folder, "%s/%s", root, machine_folder);
        add_report(&reports, folder, name);
        return reports;
    }
    EACH_ID (node, nodes) {
        snprintf(folder, sizeof folder, "%s/sys/devices/system/node/node%d", root, node);
        if (reports.count < PLACEMENT_MAX_NODES) /* a cpuset may allow more, which go uncounted */
            add_report(&reports, folder, name);
    }
    return reports;
}

static void open_pools(struct memory *memory, const char *root, const struct id_set *nodes)
{
    for (int i = 0; i < MEMORY_POOLS; i++) {
        char name[64];
        snprintf(name, sizeof name, "hugepages/hugepages-%dkB/nr_hugepages",
                 (int)(pool_page_bytes[i] / KIB));
        memory->pools[i] = open_node_reports(root, nodes, "sys/kernel/mm", name);
    }
}

static int64_t measure_pools(const struct memory *memory)
{
    int64_t bytes = 0;
    for (int i = 0; i < MEMORY_POOLS; i++)
        bytes += total(&memory->pools[i], "\n") * pool_page_bytes[i];
    return bytes;
}

static struct memory_bound open_nodes(const char *root, const struct id_set *nodes)
{
    struct memory_bound bound = {
        .name = !nodes                    ? "the machine's memory"
                : id_set_count(nodes) > 1 ? "the nodes' memory"
                                          : "the node's memory",
        .usage = open_node_reports(root, nodes, "proc", "meminfo"),
        .format = &meminfo,
    };
    bound.bytes = total(&bound.usage, "MemTotal:") * KIB;
    if (bound.bytes == 0)
        bound.bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return bound;
}

static struct memory_bound open_cgroup(const char *root)
{
    struct cgroup_limits limits = cgroup_read_limits(root);
    struct memory_bound bound = {"the cgroup's limit", UNBOUNDED, .format = &cgroup_v2};
    if (limits.memory_bytes >= UNBOUNDED)
        return bound;
    bound.bytes = limits.memory_bytes;
    bound.usage.files[0] = open(limits.memory_stat, O_RDONLY | O_CLOEXEC);
    bound.usage.count = bound.usage.files[0] >= 0;
    struct report report;
    read_report(&report, bound.usage.files[0]);
    if (strstr(report.text, cgroup_v1.anonymous))
        bound.format = &cgroup_v1;
    return bound;
}

void memory_open(struct memory *memory, const char *root, const struct id_set *nodes)
{
    const struct id_set online = topology_nodes(root);
    const struct id_set allowed = topology_memory_nodes(root);
    if (!nodes && id_set_count(&allowed) < id_set_count(&online))
        nodes = &allowed;
    *memory = (struct memory){
        .node = open_nodes(root, nodes),
        .cgroup = open_cgroup(root),
        .address_space = {"what ulimit -v leaves", .bytes = UNBOUNDED},
    };
    add_report(&memory->status, root, "proc/self/status");
    open_pools(memory, root, nodes);
    memory->first_pool_bytes = measure_pools(memory);
    memory->node.bytes -= memory->first_pool_bytes;
    memory_bound_by_addresses(memory);
}

void memory_close(struct memory *memory)
{
    const struct memory_reports *all[] = {&memory->node.usage, &memory->cgroup.usage,
                                          &memory->status, &memory->pools[0], &memory->pools[1]};
    for (size_t i = 0; i < sizeof all / sizeof(struct memory_reports *); i++)
        for (int j = 0; j < all[i]->count; j++)
            close(all[i]->files[j]);
}

void memory_bound_by_addresses(struct memory *memory)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur < UNBOUNDED)
        memory->address_space.bytes =
            (int64_t)limit.rlim_cur - total(&memory->status, "\nVmSize:") * KIB;
}

const struct memory_bound *memory_tightest(const struct memory *memory)
{
    const struct memory_bound *bound =
        memory->cgroup.bytes < memory->node.bytes ? &memory->cgroup : &memory->node;
    return memory->address_space.bytes < bound->bytes ? &memory->address_space : bound;
}

/* Of this process's memory, the bytes that the reports count. */
struct own_use {
    int64_t anonymous, shared, page_tables;
};

/* No report has a figure for them. But anonymous and shared pages are on the anonymous lists or the
 * unevictable one, and whatever else is there belongs to a file. */
static int64_t locked_file_bytes(const struct report *report, const struct usage_format *format)
{
    int64_t unevictable = figure(report, format->unevictable);
    int64_t listed = figure(report, format->active_anonymous) +
                     figure(report, format->inactive_anonymous) + unevictable;
    int64_t rest = listed - figure(report, format->anonymous) - figure(report, format->shared);
    return clamp(rest, 0, unevictable) * format->unit;
}

static int64_t left_by_others(const struct memory_bound *bound, struct own_use own)
{
    if (bound->usage.count == 0)
        return bound->bytes;
    const struct usage_format *format = bound->format;
    int64_t anonymous = -own.anonymous;
    int64_t shared = -own.shared;
    int64_t page_tables = -own.page_tables;
    int64_t pinned = 0;
    for (int i = 0; i < bound->usage.count; i++) {
        struct report report;
        read_report(&report, bound->usage.files[i]);
        anonymous += figure(&report, format->anonymous) * format->unit;
        shared += figure(&report, format->shared) * format->unit;
        page_tables += figure(&report, format->page_tables) * format->unit;
        pinned += locked_file_bytes(&report, format) + figure(&report, format->slab) * format->unit;
    }
    int64_t swappable = larger(anonymous, 0) + larger(shared, 0);
    pinned += larger(page_tables, 0);

    struct sysinfo machine;
    if (format->can_swap && sysinfo(&machine) == 0)
        swappable = larger(swappable - (int64_t)machine.freeswap * machine.mem_unit, 0);
    return bound->bytes - swappable - pinned;
}

int64_t memory_measure(const struct memory *memory, int64_t own_shared_bytes)
{
    struct report status;
    read_report(&status, memory->status.files[0]);
    struct own_use own = {figure(&status, "\nRssAnon:") * KIB, own_shared_bytes,
                          figure(&status, "\nVmPTE:") * KIB};
    int64_t pool_growth = larger(measure_pools(memory) - memory->first_pool_bytes, 0);
    int64_t on_node = left_by_others(&memory->node, own) - pool_growth;
    int64_t in_cgroup = left_by_others(&memory->cgroup, own);
    return smaller(smaller(on_node, in_cgroup), memory->address_space.bytes);
}

int64_t memory_available_on_nodes(const struct memory *memory)
{
    const struct memory_reports *usage = &memory->node.usage;
    if (usage->count == 0)
        return memory->node.bytes;
    const int64_t file_cache = total(usage, "Active(file):") + total(usage, "Inactive(file):");
    return (total(usage, "MemFree:") + file_cache) * KIB;
}
