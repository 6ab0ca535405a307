/* The memory that this process can have, and how much of it other programs have taken. */
#ifndef PLATFORM_MEMORY_H
#define PLATFORM_MEMORY_H

#include "daemon/platform/placement.h"

#include <stdint.h>

/* Open files of the kernel's, whose figures add up: one, or one for each node. */
struct memory_reports {
    int count;
    int files[PLACEMENT_MAX_NODES];
};

/* One bound on the process's memory. */
struct memory_bound {
    const char *name; /* for messages, such as "the cgroup's limit" */
    int64_t bytes;

    struct memory_reports usage; /* what is in use under the bound, if the kernel says */
    const struct usage_format *format;
};

enum {
    MEMORY_POOLS = 2 /* of reserved huge pages, one for each size that x86-64 has */
};

/* Its files stay open, so it can measure when clients have taken every descriptor. */
struct memory {
    struct memory_bound node, cgroup, address_space;
    struct memory_reports status, pools[MEMORY_POOLS];
    int64_t first_pool_bytes; /* which the node's bound leaves out */
};

/* `root` is put before /proc and /sys: "" for the running system. `nodes` is NULL for all that
 * the cpuset allows. */
void memory_open(struct memory *memory, const char *root, const struct id_set *nodes);
void memory_close(struct memory *memory);

/* Takes what is left of RLIMIT_AS as a bound. Call it again once the stacks and the workspace
 * are mapped. */
void memory_bound_by_addresses(struct memory *memory);

const struct memory_bound *memory_tightest(const struct memory *memory);

/* What other programs and the kernel leave of the memory just now. What can be reclaimed, such as
 * the file cache, does not count. The caller knows `own_shared_bytes` of the shared memory to be
 * its own. Any thread may call. */
int64_t memory_measure(const struct memory *memory, int64_t own_shared_bytes);

/* The nodes' free memory and file cache just now, whatever the other bounds. Any thread may call.
 */
int64_t memory_available_on_nodes(const struct memory *memory);

#endif
