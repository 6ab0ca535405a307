/* Groups hardware threads into cores, as sysfs describes them. */
#include "daemon/platform/topology.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

/* libnuma's parser is no use here: it rejects CPUs that this machine lacks, and prints. */
static bool parse_cpu(const char **text, long *cpu)
{
    if (!isdigit((unsigned char)**text))
        return false;
    char *end;
    *cpu = strtol(*text, &end, 10);
    *text = end;
    return *cpu < CPU_SETSIZE;
}

bool topology_parse_cpus(const char *list, cpu_set_t *cpus)
{
    CPU_ZERO(cpus);
    for (;; list++) {
        long first;
        if (!parse_cpu(&list, &first))
            return false;
        long last = first;
        if (*list == '-') {
            list++;
            if (!parse_cpu(&list, &last) || last < first)
                return false;
        }
        for (long cpu = first; cpu <= last; cpu++)
            CPU_SET(cpu, cpus);
        if (*list != ',')
            return *list == '\0' || *list == '\n';
    }
}

/* A CPU that sysfs does not describe is a core of its own. */
static cpu_set_t read_siblings(const char *root, int cpu)
{
    char text[PATH_MAX];
    snprintf(text, sizeof text, "%s/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
             root, cpu);
    cpu_set_t siblings;
    FILE *file = fopen(text, "re");
    if (!file || !fgets(text, sizeof text, file) || !topology_parse_cpus(text, &siblings))
        CPU_ZERO(&siblings);
    if (file)
        fclose(file);
    CPU_SET(cpu, &siblings);
    return siblings;
}

int topology_find_cores(const char *root, const cpu_set_t *cpus, cpu_set_t *cores)
{
    int count = 0;
    cpu_set_t remaining = *cpus;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &remaining))
            continue;
        cpu_set_t core = read_siblings(root, cpu);
        CPU_AND(&core, &core, &remaining);
        CPU_XOR(&remaining, &remaining, &core);
        if (cores)
            cores[count] = core;
        count++;
    }
    return count;
}

bool topology_node_is_memory_only(const char *root, int node)
{
    char text[PATH_MAX];
    snprintf(text, sizeof text, "%s/sys/devices/system/node/node%d/cpulist", root, node);
    FILE *file = fopen(text, "re");
    if (!file)
        return false;
    bool is_empty = !isdigit(fgetc(file));
    fclose(file);
    return is_empty;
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
