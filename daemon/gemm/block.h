/* Computes one block of C from packed A, on one thread. */
#ifndef GEMM_BLOCK_H
#define GEMM_BLOCK_H

#include "daemon/gemm/packed_a.h"

#define BLOCK_ACCUMULATOR_BYTES ((MAX_MC + KERNEL_SPARE_ROWS) * ACCUMULATOR_ROW_BYTES)

/* A block in the hands of a thread, whose own memory it borrows. Both are 64-byte aligned. */
struct block_work {
    const struct packed_a *a;
    struct block block;
    int thread;
    char *accumulators; /* BLOCK_ACCUMULATOR_BYTES */
    char *scratch;      /* METHOD_SCRATCH_BYTES */
};

/* Multiplies over all of K, and writes C. */
void block_compute(const struct block_work *work);

/* For a block that is split over K. `parts` has plan_part_bytes for each. The first multiplies over
 * one part and keeps the result there; the second adds them all up, and writes C. */
void block_compute_part(const struct block_work *work, int64_t part, char *parts);
void block_reduce(const struct block_work *work, const char *parts);

#endif
