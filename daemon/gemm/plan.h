/* How a job is cut up. A plan is plain data, and no choice in it changes any bit of the result.
 *
 *     mr     rows     a tile, whose accumulators fit the registers
 *     mc     rows     a block of C, whose A fits L2 for l2_kc of K
 *     nc     panels   the width of a block
 *     kc     chunks   a slice of K, which is one call of the kernel
 *     l2_kc  chunks   the slices that each panel gets before the next one's turn
 *
 * As many blocks of rows are packed at once as the workspace holds. Within each such packed A,
 * blocks are numbered column by column, so threads that run side by side share the weight's panels.
 *
 * Where an exact job has too few blocks for the threads, each is also cut into *parts* of K. */
#ifndef GEMM_PLAN_H
#define GEMM_PLAN_H

#include "daemon/gemm/format.h"

#define MAX_MC INT64_C(288)

struct plan {
    const struct method *method;
    const struct kernel *kernel;
    int64_t m, panels, chunks; /* the job's size */
    int64_t step;              /* the weight's, in elements; or 0 */

    int64_t mr;
    int64_t kc;
    int64_t l2_kc; /* a multiple of kc */
    struct prefetch_policy prefetch;

    /* Tiles, panels and slices are shared out among these as evenly as can be. */
    int64_t m_blocks, n_blocks, k_parts;
    int64_t packed_m_blocks; /* in every packed A but the last */
};

struct block {
    struct span rows, panels;
};

static inline int64_t plan_tiles(const struct plan *plan)
{
    return divide_up(plan->m, plan->mr);
}

static inline int64_t plan_slices(const struct plan *plan)
{
    return divide_up(plan->chunks, plan->kc);
}

static inline int64_t plan_blocks(const struct plan *plan)
{
    return plan->m_blocks * plan->n_blocks;
}

/* Every packed A but the last has this many blocks. */
static inline int64_t plan_packed_blocks(const struct plan *plan)
{
    return plan->packed_m_blocks * plan->n_blocks;
}

/* Whether the kernel can be given A and C themselves, which have no spare rows. */
static inline bool plan_can_use_strides(const struct plan *plan)
{
    const struct kernel *kernel = plan->kernel;
    return kernel->takes_strides && plan->m % kernel->row_unit == 0 &&
           plan->mr % kernel->row_unit == 0;
}

/* The size of the largest block. */
int64_t plan_mc(const struct plan *plan);
int64_t plan_nc(const struct plan *plan);

/* The room that each part of a block takes for its accumulators. */
int64_t plan_part_bytes(const struct plan *plan);

struct block plan_block(const struct plan *plan, int64_t index);

/* The index-th piece, if each block is cut into so many. It may have no panels. */
struct block plan_cut_block(const struct plan *plan, int64_t index, int64_t cuts);

struct span plan_packed_rows(const struct plan *plan, int64_t packed_index);
struct span plan_part_chunks(const struct plan *plan, int64_t part);

/* The rows of the block that holds a tile. */
struct span plan_rows_around(const struct plan *plan, int64_t tile);

/* Has the kernel ready every shape of tile that the plan uses, until plan_release. Returns NULL, or
 * else why it cannot. */
const char *plan_acquire(const struct plan *plan);
void plan_release(const struct plan *plan);

bool plan_equals(const struct plan *a, const struct plan *b);

#endif
