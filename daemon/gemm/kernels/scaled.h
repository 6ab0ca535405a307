/* What the scaled kernels have in common. They go through K in *beats* of 32 elements, the shortest
 * step. Before including this file, a kernel defines
 *
 *     BITS       of the weight, 8 or 4
 *     W_OFFSET   what has been added to the weight's values when it multiplies them */
#ifndef GEMM_KERNELS_SCALED_H
#define GEMM_KERNELS_SCALED_H

#include "daemon/gemm/kernels/common.h"

#define BEAT_WORDS (CHUNK_WORDS / 2)
#define BEAT_BYTES (BEAT_WORDS * PANEL_WORD_BYTES * BITS / 8) /* of a panel */
#define LOW_NIBBLES 0x0F0F0F0F

/* Whatever the offset, the products and their correction are integers under 2^24, and so exact. */
#define ADD_STEP(total, products, zero_point, w_scale, factors)                                    \
    ((total) +                                                                                     \
     ((products) - ((zero_point) + W_OFFSET) * (factors).sum) * ((w_scale) * (factors).scale))

static ALWAYS_INLINE struct step_factors factors_of(const struct kernel_call *call, int64_t row,
                                                    int64_t step)
{
    return call->steps.factors[row * call->steps.factors_per_row + step];
}

/* Also asks for the upcoming segment's. */
static ALWAYS_INLINE const struct scale_record *take_record(const struct kernel_call *call,
                                                            int64_t step)
{
    int64_t index = step * call->steps.records_per_step;
    for (size_t at = 0; at < sizeof(struct scale_record); at += LINE_BYTES)
        __builtin_prefetch((const char *)(call->steps.upcoming + index) + at);
    return call->steps.records + index;
}

static ALWAYS_INLINE void begin_sums(const struct kernel_call *call, int64_t first_row,
                                     int64_t rows)
{
    for (int64_t row = first_row; !call->accumulate && row < first_row + rows; row++)
        memset(call->sums + row * SUMS_STRIDE_BYTES, 0, PANEL_WORD_BYTES);
}

/* For some rows whose products are in memory. */
static ALWAYS_INLINE void add_step(const struct kernel_call *call, int64_t step, int64_t first_row,
                                   int64_t rows, const int32_t *restrict products)
{
    const struct scale_record *record = take_record(call, step);
    float scales[PANEL_COLUMNS];
    float zero_points[PANEL_COLUMNS];
    for (int i = 0; i < PANEL_COLUMNS; i++) {
        scales[i] = record->scales[i];
        zero_points[i] = record->zero_points[i];
    }
    for (int64_t row = first_row; row < first_row + rows; row++, products += PANEL_COLUMNS) {
        float *sums = (float *)(call->sums + row * SUMS_STRIDE_BYTES);
        const struct step_factors factors = factors_of(call, row, step);
        for (int i = 0; i < PANEL_COLUMNS; i++)
            sums[i] = ADD_STEP(sums[i], (float)products[i], zero_points[i], scales[i], factors);
    }
}

/* Of a word of the weight as stored. */
static ALWAYS_INLINE int32_t element_of(uint32_t word, int element)
{
    if (BITS == 8)
        return (int32_t)(word << (24 - element % 4 * 8)) >> 24;
    return (int32_t)(word >> (element % 4 * 8 + (element & 4)) & 15) - NIBBLE_OFFSET;
}

static ALWAYS_INLINE void add_outlier(const struct outlier_call *call)
{
    const struct outlier outlier = call->outlier;
    const char *w = call->w + outlier.element / (32 / BITS) * PANEL_WORD_BYTES;
    for (int64_t panel = 0; panel < call->panels; panel++, w += call->panel_stride_bytes) {
        const struct scale_record *record =
            (const void *)((const char *)call->record + panel * call->record_stride_bytes);
        float *restrict sums = call->sums + panel * PANEL_COLUMNS;
        for (int i = 0; i < PANEL_COLUMNS; i++) {
            int32_t level =
                element_of(((const uint32_t *)w)[i], outlier.element) - record->zero_points[i];
            sums[i] += outlier.value * ((float)level * record->scales[i]);
        }
    }
}

/* The fields of struct kernel that follow from this file. */
#define SCALED_FIELDS                                                                              \
    .dtype = BITS == 8 ? AMXGEMM_S8 : AMXGEMM_S4, .is_scaled = true, .unbroken = true

#endif
