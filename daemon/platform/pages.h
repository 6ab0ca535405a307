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

/* Has them come from this node instead, or from any other, ours or not, if it has no free page. */
void pages_prefer(int node);

/* These two are for whole pages that are present. */

/* About how many of the bytes are on other nodes, from a sample. */
int64_t pages_count_misplaced_bytes(char *start, int64_t bytes, int node);

/* Moves those that are on none of these nodes, as far as there is room. Unlike pages_prefer, it
 * evicts the file cache to make room. It interrupts every CPU even if nothing moves: count first.
 */
void pages_migrate(char *start, int64_t bytes, const struct id_set *nodes);

#endif
