/* Divides and maps the scratch memory, and finds room for leases. */
#include "daemon/gemm/workspace.h"

#include "daemon/gemm/block.h"

#define THREAD_BYTES (BLOCK_ACCUMULATOR_BYTES + METHOD_SCRATCH_BYTES)

/* A ninth is for the parts of a job that is split over K. */
#define PARTS_SHARE 9

#define LONGEST_ROW_BYTES (FORMAT_MAX_K * WORD_BYTES)

_Static_assert(LONGEST_ROW_BYTES + WORKSPACE_LEAST_BYTES / PARTS_SHARE <= WORKSPACE_LEAST_BYTES,
               "any job fits the least workspace");

/* Where there is room, two of the largest jobs can take turns without packing again. */
struct workspace_limits workspace_limits(int64_t ceiling_bytes)
{
    int64_t bytes = ceiling_bytes
                        ? clamp(ceiling_bytes, WORKSPACE_LEAST_BYTES, WORKSPACE_MOST_BYTES)
                        : WORKSPACE_MOST_BYTES;
    int64_t parts_bytes = round_down(bytes / PARTS_SHARE, PAGE_BYTES);
    int64_t other_bytes = (PARTS_SHARE - 1) * parts_bytes;
    return (struct workspace_limits){
        .shared_bytes = parts_bytes + other_bytes,
        .packed_a_bytes = larger(other_bytes / 2, LONGEST_ROW_BYTES),
        .parts_bytes = parts_bytes,
    };
}

/* A huge page is on the node of the first thread to touch it, so each home starts a new one.
 * Returns the size of it all. `offsets` may be NULL. */
static int64_t lay_out_threads(int threads, const int *home_of, int64_t *offsets)
{
    int64_t bytes = 0;
    for (int home = 0; home < PLACEMENT_MAX_NODES; home++) {
        for (int thread = 0; thread < threads; thread++) {
            if ((home_of ? home_of[thread] : 0) != home)
                continue;
            if (offsets)
                offsets[thread] = bytes;
            bytes += THREAD_BYTES;
        }
        bytes = round_up(bytes, HUGE_PAGE_BYTES);
    }
    return bytes;
}

int64_t workspace_mapped_bytes(struct workspace_limits limits, int threads, const int *home_of)
{
    return round_up(limits.shared_bytes + PACKED_A_SPARE_BYTES, PAGE_BYTES) +
           lay_out_threads(threads, home_of, NULL);
}

bool workspace_open(struct workspace *workspace, struct workspace_limits limits, int threads,
                    const int *home_of)
{
    workspace->limits = limits;
    return mapping_open_private(&workspace->shared, limits.shared_bytes + PACKED_A_SPARE_BYTES) &&
           mapping_open_private(&workspace->threads,
                                lay_out_threads(threads, home_of, workspace->thread_offsets));
}

void workspace_close(struct workspace *workspace)
{
    mapping_close(&workspace->shared);
    mapping_close(&workspace->threads);
}

char *workspace_accumulators(const struct workspace *workspace, int thread)
{
    return workspace->threads.base + workspace->thread_offsets[thread];
}

char *workspace_scratch(const struct workspace *workspace, int thread)
{
    return workspace_accumulators(workspace, thread) + BLOCK_ACCUMULATOR_BYTES;
}

bool workspace_lease(struct workspace *workspace, struct lease *lease, int64_t bytes)
{
    char *start = workspace->shared.base;
    struct lease *below = NULL;
    for (struct lease *above = LIST_FIRST(&workspace->leases); above && above->data - start < bytes;
         above = LIST_NEXT(above, link)) {
        below = above;
        start = below->data + below->bytes;
    }
    if (start - workspace->shared.base + bytes > workspace->limits.shared_bytes)
        return false;

    *lease = (struct lease){.data = start, .bytes = bytes};
    if (below)
        LIST_INSERT_AFTER(below, lease, link);
    else
        LIST_INSERT_HEAD(&workspace->leases, lease, link);
    return true;
}

void workspace_share(struct lease *lease, struct lease *held)
{
    *lease = (struct lease){.data = held->data, .bytes = held->bytes};
    LIST_INSERT_AFTER(held, lease, link);
}

void workspace_release(struct lease *lease)
{
    if (lease->data)
        LIST_REMOVE(lease, link);
    lease->data = NULL;
}

void workspace_evict(struct workspace *workspace)
{
    for (struct lease *lease = LIST_FIRST(&workspace->leases), *next; lease; lease = next) {
        next = LIST_NEXT(lease, link);
        if (!lease->is_pinned)
            workspace_release(lease);
    }
}
