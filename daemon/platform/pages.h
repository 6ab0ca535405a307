/* Which NUMA nodes pages come from, and moving those that are elsewhere. A page keeps its address
 * and its bytes when it moves, so any thread may be reading it.
 *
 * No policy stays on a mapping. That would take a kernel mapping for each node's part of each
 * expert, and on a memfd would outlast the daemon. */
#ifndef PLATFORM_PAGES_H
#define PLATFORM_PAGES_H

#include "daemon/platform/id_set.h"

#include <stdint.h>

/* Has this thread's new pages come from these nodes alone. Returns 0 or an errno. */
int pages_bind_thread(const struct id_set *nodes);

/* Instead from this node, or if that is full from any. */
void pages_prefer(int node);

/* For whole pages that are present. Returns about how many of the bytes are still elsewhere. */
int64_t pages_move(char *start, int64_t bytes, int node);

#endif
