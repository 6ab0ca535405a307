/* Maps the scratch memory, and keeps the stack of bands. */
#include "daemon/gemm/workspace.h"

#include "daemon/gemm/block.h"
#include "daemon/gemm/compression/feed.h"

#define THREAD_BYTES (BLOCK_SUMS_BYTES + FEED_SCRATCH_BYTES)

/* One part in nine is for the sums of jobs that are split over K. */
#define PARTS_SHARE 9

/* Where there is room, two of the largest jobs can take turns without packing again. */
struct workspace_limits workspace_limits(int64_t ceiling_bytes)
{
    int64_t bytes = ceiling_bytes
                        ? clamp(ceiling_bytes, WORKSPACE_LEAST_BYTES, WORKSPACE_MOST_BYTES)
                        : WORKSPACE_MOST_BYTES;
    int64_t parts_bytes = round_down(bytes / PARTS_SHARE, PAGE_BYTES);
    int64_t stack_bytes = (PARTS_SHARE - 1) * parts_bytes;
    int64_t longest_row_bytes = WORKSPACE_LEAST_BYTES / PARTS_SHARE * (PARTS_SHARE - 1);
    return (struct workspace_limits){stack_bytes, larger(stack_bytes / 2, longest_row_bytes),
                                     parts_bytes};
}

static int64_t threads_bytes(int threads)
{
    return round_up(threads * THREAD_BYTES, HUGE_PAGE_BYTES);
}

int64_t workspace_mapped_bytes(struct workspace_limits limits, int threads)
{
    return round_up(limits.stack_bytes + BAND_SPARE_BYTES, PAGE_BYTES) + limits.parts_bytes +
           threads_bytes(threads);
}

bool workspace_open(struct workspace *workspace, struct workspace_limits limits, int threads)
{
    workspace->limits = limits;
    workspace->era = 1;
    return mapping_open_private(&workspace->bands, limits.stack_bytes + BAND_SPARE_BYTES) &&
           mapping_open_private(&workspace->parts, limits.parts_bytes) &&
           mapping_open_private(&workspace->sums, threads_bytes(threads));
}

void workspace_close(struct workspace *workspace)
{
    mapping_close(&workspace->bands);
    mapping_close(&workspace->parts);
    mapping_close(&workspace->sums);
}

char *workspace_sums(const struct workspace *workspace, int thread)
{
    return workspace->sums.base + thread * THREAD_BYTES;
}

char *workspace_feed_scratch(const struct workspace *workspace, int thread)
{
    return workspace_sums(workspace, thread) + BLOCK_SUMS_BYTES;
}

char *workspace_push(struct workspace *workspace, int64_t bytes)
{
    if (workspace->top + bytes > workspace->limits.stack_bytes)
        return NULL;
    workspace->top += bytes;
    return workspace->bands.base + workspace->top - bytes;
}

void workspace_pop_unclaimed(struct workspace *workspace)
{
    workspace->top = workspace->claimed_top;
}

void workspace_clear(struct workspace *workspace)
{
    workspace->top = workspace->claimed_top = workspace->claims = 0;
    workspace->era++;
}

void workspace_claim(struct workspace *workspace, uint64_t *claim)
{
    workspace->claims += !workspace_honours(workspace, *claim);
    workspace->claimed_top = workspace->top;
    *claim = workspace->era;
}

void workspace_release(struct workspace *workspace, uint64_t *claim)
{
    if (workspace_honours(workspace, *claim) && --workspace->claims == 0)
        workspace->claimed_top = 0;
    *claim = 0;
}
