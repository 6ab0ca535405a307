/* Reads the lists in which sysfs describes nodes and cores. */
#include "daemon/platform/topology.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The list after `key` at the start of a line. Returns false if there is no such line. */
__attribute__((format(printf, 3, 4))) static bool read_list(struct id_set *set, const char *key,
                                                            const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);

    *set = (struct id_set){0};
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    char *line = NULL;
    bool is_found = false;
    for (size_t size = 0; !is_found && getline(&line, &size, file) > 0;)
        is_found = strncmp(line, key, strlen(key)) == 0;
    if (is_found)
        id_set_parse(line + strlen(key), set);
    free(line);
    fclose(file);
    return is_found;
}

struct id_set topology_nodes(const char *root)
{
    struct id_set nodes;
    return read_list(&nodes, "", "%s/sys/devices/system/node/online", root) ? nodes : id_set_of(0);
}

struct id_set topology_memory_nodes(const char *root)
{
    struct id_set nodes;
    struct id_set allowed;
    if (!read_list(&nodes, "", "%s/sys/devices/system/node/has_memory", root))
        return topology_nodes(root);
    return read_list(&allowed, "Mems_allowed_list:\t", "%s/proc/self/status", root)
               ? id_set_take(&nodes, &allowed)
               : nodes;
}

static bool read_node_cpus(const char *root, int node, struct id_set *cpus)
{
    return read_list(cpus, "", "%s/sys/devices/system/node/node%d/cpulist", root, node);
}

struct id_set topology_node_cpus(const char *root, int node)
{
    struct id_set cpus;
    if (!read_node_cpus(root, node, &cpus) && node == 0)
        memset(&cpus, 0xFF, sizeof cpus);
    return cpus;
}

bool topology_node_is_memory_only(const char *root, int node)
{
    struct id_set cpus;
    return read_node_cpus(root, node, &cpus) && id_set_count(&cpus) == 0;
}

/* A CPU that sysfs does not describe is a core of its own. */
struct id_set topology_take_core(const char *root, struct id_set *cpus)
{
    const int cpu = id_set_next(cpus, 0);
    struct id_set siblings;
    read_list(&siblings, "", "%s/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", root,
              cpu);
    id_set_add(&siblings, cpu);
    return id_set_take(cpus, &siblings);
}

int topology_count_cores(const char *root, struct id_set cpus)
{
    int count = 0;
    for (; id_set_count(&cpus) > 0; count++)
        topology_take_core(root, &cpus);
    return count;
}

int64_t topology_l3_bytes(const char *root)
{
    char text[PATH_MAX];
    snprintf(text, sizeof text, "%s/sys/devices/system/cpu/cpu0/cache/index3/size", root);
    FILE *file = fopen(text, "re");
    int64_t kib = file && fgets(text, sizeof text, file) ? strtol(text, NULL, 10) : 0;
    if (file)
        fclose(file);
    return kib * 1024;
}
