/* How a job is cut up. A plan is plain data, and no choice in it changes any bit of the result.
 *
 * Rows go into *tiles*, which fit the registers; tiles into *blocks*, whose A fits L2 for one
 * *super-block* of K; and blocks into *bands*, whose whole packed A fits the engine's workspace.
 * A block is also a few panels wide, and is the unit that a thread claims. Blocks are numbered
 * band by band, then by column, so threads that run side by side share the weight's panels.
 *
 * Where an integer job has too few blocks to fill the pool, each is also cut into *parts* of K. */
#ifndef GEMM_PLAN_H
#define GEMM_PLAN_H

#include "daemon/gemm/kernel.h"
#include "daemon/platform/arithmetic.h"

#define PLAN_MAX_BLOCK_ROWS INT64_C(288)

struct plan {
    const struct kernel *kernel;
    int64_t m, panels, chunks; /* the job's size */

    int64_t tile_rows;
    int64_t segment_chunks;
    int64_t super_block_chunks; /* a multiple of segment_chunks */
    struct fetching fetching;

    /* Tiles, panels and segments are shared out among these as evenly as can be. */
    int64_t row_blocks, column_blocks, k_parts;
    int64_t band_row_blocks; /* in every band but the last */
};

struct span {
    int64_t first, count;
};

struct block {
    struct span rows, panels;
};

static inline int64_t span_end(struct span span)
{
    return span.first + span.count;
}

static inline int64_t plan_tiles(const struct plan *plan)
{
    return divide_up(plan->m, plan->tile_rows);
}

static inline int64_t plan_segments(const struct plan *plan)
{
    return divide_up(plan->chunks, plan->segment_chunks);
}

static inline int64_t plan_blocks(const struct plan *plan)
{
    return plan->row_blocks * plan->column_blocks;
}

/* Every band but the last has this many blocks. */
static inline int64_t plan_band_blocks(const struct plan *plan)
{
    return plan->band_row_blocks * plan->column_blocks;
}

/* Whether the kernel can be given A and C themselves, which have no spare rows. */
static inline bool plan_can_use_strides(const struct plan *plan)
{
    const struct kernel *kernel = plan->kernel;
    return kernel->takes_strides && plan->m % kernel->row_unit == 0 &&
           plan->tile_rows % kernel->row_unit == 0;
}

/* The size of the largest block. */
int64_t plan_block_rows(const struct plan *plan);
int64_t plan_block_panels(const struct plan *plan);

/* The room that each part of a block takes for its sums. */
int64_t plan_part_bytes(const struct plan *plan);

struct block plan_block(const struct plan *plan, int64_t index);
struct span plan_band_rows(const struct plan *plan, int64_t band);
struct span plan_part_chunks(const struct plan *plan, int64_t part);

/* The rows of the block that holds a tile. */
struct span plan_rows_around(const struct plan *plan, int64_t tile);

/* Has the kernel ready every shape of tile that the plan uses, until plan_release. Returns NULL, or
 * else why it cannot. */
const char *plan_acquire(const struct plan *plan);
void plan_release(const struct plan *plan);

bool plan_equals(const struct plan *a, const struct plan *b);

#endif
