/* Packs A for the scaled kernels: as signed integers in the tiles, and beside the tiles
 *
 *     the factors, [row][step];  the outliers, [row][window];  and how many, [row][window]
 *
 * A *window* is MAX_STEP elements of a row, or what is left of them. */
#ifndef GEMM_FORMATS_COMMON_QUANTISE_H
#define GEMM_FORMATS_COMMON_QUANTISE_H

#include "daemon/gemm/formats/common/scales.h"
#include "daemon/gemm/packed_a.h"

#define MAX_OUTLIERS INT64_C(32) /* in a window */

/* An estimate, for floats. Unlike conversion, it is bound by arithmetic. */
#define QUANTISE_CHUNK_CYCLES 80

/* Of one step of one row of A: its scale, and the sum of its integers. */
struct step_factors {
    float scale, sum;
};

/* An element of A that was too large to be quantised with its neighbours. */
struct outlier {
    float value;
    int32_t element; /* of K */
};

/* Each window has room for the most outliers. The counts lie apart, so that few lines are read. */
struct row_outliers {
    int64_t windows;
    uint8_t *counts;
    struct outlier (*lists)[MAX_OUTLIERS]; /* each in the order of K */
};

/* Floats are quantised. Integers only lose their zero point, after which they need two planes. */
extern const struct a_packer a_in_steps;

/* A method's `multiply`: gives the call its steps, and makes it. */
void multiply_in_steps(struct kernel_call *call, const struct call_site *site);

struct window {
    int16_t values[MAX_STEP];
    struct step_factors factors[MAX_STEP / SCALING_GROUP_UNIT];
    int64_t outlier_count;
    struct outlier outliers[MAX_OUTLIERS]; /* counted from the window's first element */
};

/* The same code and the same bits, in each width of vector. */
struct quantiser {
    void (*slice)(const struct a_slice *slice); /* the `pack` of a_in_steps */
    void (*window)(struct window *out, const char *a, const struct row_group *group,
                   int64_t elements, int64_t step);
};

extern const struct quantiser quantiser_portable, quantiser_avx2, quantiser_avx512f;
const struct quantiser *quantiser_for(const struct kernel *kernel);

/* Of a row of the job; the first, for the step that starts at `chunk`. */
struct step_factors *quantised_factors(const struct packed_a *a, int64_t row, int64_t chunk);
struct row_outliers quantised_outliers(const struct packed_a *a, int64_t row);

#endif
