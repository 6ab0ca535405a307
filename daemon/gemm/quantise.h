/* Turns A into the signed integers and factors that a scaled kernel takes. */
#ifndef GEMM_QUANTISE_H
#define GEMM_QUANTISE_H

#include "daemon/gemm/kernel.h"
#include "daemon/gemm/row_group.h"
#include "proto/scaling.h"

#define MAX_OUTLIERS INT64_C(32) /* in a stretch */

/* A stretch of one row: MAX_STEP elements of K, or what is left of them. */
struct quantised {
    int16_t values[MAX_STEP];
    struct step_factors factors[MAX_STEP / SCALING_GROUP_UNIT];
    int64_t outlier_count;
    struct outlier outliers[MAX_OUTLIERS]; /* in order, counted from the stretch's first element */
};

/* Takes up to MAX_STEP elements, and pads them with zeroes to whole chunks and steps. Integers
 * only lose their zero point, after which they need two planes. It reads each element once, so a
 * client that changes A meanwhile cannot make the values and the outliers disagree. */
void quantise_stretch(struct quantised *out, const char *a, const struct row_group *group,
                      int64_t elements, int64_t step);

/* Writes a chunk of values as the planes that kernel.h describes. */
void quantise_store_chunk(char *restrict to, const int16_t *restrict values, int64_t planes);

#endif
