/* The machine's NUMA nodes and physical cores. `root` is put before /sys and /proc: "" for the
 * running system. A kernel without NUMA has one node, number 0. */
#ifndef PLATFORM_TOPOLOGY_H
#define PLATFORM_TOPOLOGY_H

#include "daemon/platform/id_set.h"

#include <stdint.h>

/* All that are online; and those with memory that this process's cpuset allows. */
struct id_set topology_nodes(const char *root);
struct id_set topology_memory_nodes(const char *root);

struct id_set topology_node_cpus(const char *root, int node);

/* Whether there is such a node, and it has no CPU. */
bool topology_node_is_memory_only(const char *root, int node);

/* Removes the first physical core from `cpus`, which are not empty, and returns its share of them.
 */
struct id_set topology_take_core(const char *root, struct id_set *cpus);
int topology_count_cores(const char *root, struct id_set cpus);

/* The L3 that one core can use, or 0. On AMD, sysconf would give the whole socket's. */
int64_t topology_l3_bytes(const char *root);

#endif
