/* The engine's scratch memory: some for each thread, and some that jobs lease for packed A.
 *
 * A lease gets the lowest room that fits, so that small jobs reuse the same cached lines. A job
 * that pauses keeps its lease until the room is needed. One thread at a time may lease and release.
 */
#ifndef GEMM_WORKSPACE_H
#define GEMM_WORKSPACE_H

#include "daemon/platform/mapping.h"
#include "daemon/platform/placement.h"

#include <sys/queue.h>

/* The memory that jobs share. The least holds one packed row of the longest K, which is 16 MiB. */
#define WORKSPACE_LEAST_BYTES (18 * MIB)
#define WORKSPACE_MOST_BYTES (144 * MIB)

/* What every plan must respect, so that any job fits an empty workspace. */
struct workspace_limits {
    int64_t shared_bytes;
    int64_t packed_a_bytes, parts_bytes; /* of one job */
};

/* It starts as zeroes, and stays where it is while it has data. */
struct lease {
    char *data; /* 64-byte aligned; NULL once it is released or evicted */
    int64_t bytes;
    bool is_pinned; /* its owner sets this while any thread may be using the data */
    LIST_ENTRY(lease) link;
};

struct workspace {
    struct workspace_limits limits;
    struct mapping shared;
    struct mapping threads;    /* for each, its accumulators and then its scratch */
    LIST_HEAD(, lease) leases; /* by rising address */
    int64_t thread_offsets[POOL_MAX_THREADS];
};

/* For a ceiling, which is brought within the two sizes above. 0 means the most. */
struct workspace_limits workspace_limits(int64_t ceiling_bytes);

/* All that an open workspace maps. `home_of` has each thread's home, or is NULL if there is one. */
int64_t workspace_mapped_bytes(struct workspace_limits limits, int threads, const int *home_of);

/* Starts from zeroes. Close it even if this fails. */
bool workspace_open(struct workspace *workspace, struct workspace_limits limits, int threads,
                    const int *home_of);
void workspace_close(struct workspace *workspace);

char *workspace_accumulators(const struct workspace *workspace, int thread);
char *workspace_scratch(const struct workspace *workspace, int thread);

/* `bytes` is a multiple of 64. Returns false if there is no room. */
bool workspace_lease(struct workspace *workspace, struct lease *lease, int64_t bytes);

/* Gives a second lease the same memory, which stays in use until both are released. */
void workspace_share(struct lease *lease, struct lease *held);

/* Harmless for a lease that has no data. */
void workspace_release(struct lease *lease);

/* Releases every lease that is not pinned. */
void workspace_evict(struct workspace *workspace);

#endif
