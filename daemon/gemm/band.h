/* A band of A, packed once for all threads in the order in which the kernels read it:
 *
 *     [block of rows][segment][tile], and each tile as its kernel wants it
 *
 * Packing converts A to what the kernel multiplies, and pads K with zeroes. For a scaled kernel,
 * the factors of each row's steps follow the tiles, and then its outliers. After packing, nothing
 * depends on A's strides or alignment, or on which group a row came from.
 *
 * A narrow job has too little arithmetic to repay a copy, and reads A where it is, if it can. */
#ifndef GEMM_BAND_H
#define GEMM_BAND_H

#include "daemon/gemm/packed_weight.h"
#include "daemon/gemm/plan.h"
#include "daemon/gemm/quantise.h"

/* For an unscaled kernel, packing adds this to a signed A, and the epilogue takes it out again. */
#define SIGNED_A_OFFSET 128

/* Kernels may read this far beyond a band. */
#define BAND_SPARE_BYTES (KERNEL_SPARE_ROWS * KERNEL_MAX_SEGMENT_CHUNKS * CHUNK_BYTES)

struct band {
    const struct plan *plan;
    const struct packed_weight *weight;
    const struct row_group *groups; /* the whole job's */
    struct span rows;
    char *data; /* band_bytes, 64-byte aligned; or NULL, for A in place */
};

bool band_stays_in_place(const struct band *band);

int64_t band_row_bytes(const struct kernel *kernel, const struct packed_weight *weight);
int64_t band_bytes(const struct band *band);

/* Fills band->data, as the pool's leader. */
void band_pack(const struct band *band, struct pool *pool);

/* The first tile of a block with these rows, for the segment that starts at `chunk`. */
char *band_segment(const struct band *band, struct span block_rows, int64_t chunk);

/* Of a row of the job, for the step that starts at `chunk`. */
struct step_factors *band_factors(const struct band *band, int64_t row, int64_t chunk);

/* Each stretch has room for the most outliers. The counts lie apart, so that few lines are read. */
struct row_outliers {
    int64_t stretches;
    uint8_t *counts;
    struct outlier (*lists)[MAX_OUTLIERS];
};

struct row_outliers band_outliers(const struct band *band, int64_t row);

#endif
