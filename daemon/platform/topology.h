/* Which CPUs share a physical core, and so where each worker thread should run. */
#ifndef PLATFORM_TOPOLOGY_H
#define PLATFORM_TOPOLOGY_H

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

/* Parses a list such as "0-3,8". Returns false if it is malformed or empty. */
bool topology_parse_cpus(const char *list, cpu_set_t *cpus);

/* Returns the number of physical cores among `cpus`. Unless `cores` is NULL, it receives each
 * core's share of `cpus`. `root` is put before /sys: "" for the running system. */
int topology_find_cores(const char *root, const cpu_set_t *cpus, cpu_set_t *cores);

/* Whether there is such a node, and it has no CPU. */
bool topology_node_is_memory_only(const char *root, int node);

/* The L3 that one core can use, or 0. On AMD, sysconf would give the whole socket's. */
int64_t topology_l3_bytes(const char *root);

#endif
