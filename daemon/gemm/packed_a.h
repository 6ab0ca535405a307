/* Some rows of A, packed once for all threads in the order in which the kernels read them:
 *
 *     [block of rows][slice][tile], and each tile as its kernel wants it
 *
 * and then whatever the method keeps beside the tiles. After packing, nothing depends on A's type,
 * strides or alignment, or on which group a row came from.
 *
 * A narrow job has too little arithmetic to repay a copy, and reads A where it is, if it can. */
#ifndef GEMM_PACKED_A_H
#define GEMM_PACKED_A_H

#include "daemon/gemm/packed_weight.h"
#include "daemon/gemm/plan.h"

/* Kernels may read this far beyond it. */
#define PACKED_A_SPARE_BYTES (KERNEL_SPARE_ROWS * MAX_KC * CHUNK_BYTES)

struct packed_a {
    const struct plan *plan;
    const struct packed_weight *weight;
    const struct row_group *groups; /* the whole job's */
    struct span rows;
    char *data; /* packed_a_bytes, 64-byte aligned; or NULL, for A in place */
};

bool packed_a_stays_in_place(const struct packed_a *a);

/* Whether what is packed for one of these weights, by some plan, serves the other too. */
bool packed_a_suits_both(const struct packed_weight *a, const struct packed_weight *b);

int64_t packed_a_row_bytes(const struct method *method, const struct kernel *kernel,
                           const struct packed_weight *weight);
int64_t packed_a_bytes(const struct packed_a *a);

/* Filling `data` is so many tasks, which may run at the same time. */
int64_t packed_a_tasks(const struct packed_a *a);
void packed_a_fill(const struct packed_a *a, int64_t task);

/* Or else one for each tile. */
void packed_a_fill_tile(const struct packed_a *a, int64_t tile);

/* An estimate, for one call of packed_a_fill. */
double packed_a_task_cycles(const struct packed_a *a);

/* The first tile of a block with these rows, for the slice that starts at `chunk`. */
static inline char *packed_a_slice(const struct packed_a *a, struct span block_rows, int64_t chunk)
{
    int64_t chunks_before =
        (block_rows.first - a->rows.first) * a->plan->chunks + block_rows.count * chunk;
    return a->data + chunks_before * a->plan->kernel->planes * CHUNK_BYTES;
}

/* The packer's side_bytes for each row. */
static inline char *packed_a_side(const struct packed_a *a)
{
    return a->data + a->rows.count * a->plan->chunks * a->plan->kernel->planes * CHUNK_BYTES;
}

#endif
