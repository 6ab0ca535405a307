/* What the scaled kernels have in common. They multiply signed, quantised A by the weight's integer
 * *levels*. After each step, ADD_STEP scales its exact products into f32 accumulators, so all of
 * them give the same bits. They go through K by halves of a chunk, which is the shortest step; and
 * a slice is whole steps, but for the last.
 *
 * Before including this file, a kernel includes its format's levels.h, which defines
 *
 *     W_BITS                   of a stored level, 8 or 4
 *     UNPACK_LEVELS(w, part)   one word of int8 from a stored word, or a vector of them
 *     LEVEL_OFFSET             what that has added to each level
 *     level_of(word, element)  one level of a stored word
 *
 * If it multiplies with another offset, it defines W_OFFSET as that. */
#ifndef GEMM_TILES_SCALED_H
#define GEMM_TILES_SCALED_H

#include "daemon/gemm/formats/common/quantise.h"
#include "daemon/gemm/tiles/tile.h"

#ifndef W_OFFSET
#define W_OFFSET LEVEL_OFFSET
#endif

#define HALF_WORDS (CHUNK_WORDS / 2)
#define HALF_BYTES (HALF_WORDS * PANEL_WORD_BYTES * W_BITS / 8) /* of a panel */
#define W_PARTS (8 / W_BITS)                                    /* words of int8 in a stored word */

/* Whatever the offset, the products and their correction are integers under 2^24, and so exact. */
#define ADD_STEP(total, products, zero_point, w_scale, factors)                                    \
    ((total) +                                                                                     \
     ((products) - ((zero_point) + W_OFFSET) * (factors).sum) * ((w_scale) * (factors).scale))

static ALWAYS_INLINE void assert_suits(const struct kernel_call *call)
{
    assert(!call_has_strides(call));
    assert(call->steps.words >= HALF_WORDS && call->steps.words % HALF_WORDS == 0);
    assert(call->steps.words <= MAX_STEP / WORD_BYTES && call->steps.factors &&
           call->steps.records);
}

static ALWAYS_INLINE const struct step_factors *factors_of(const struct kernel_call *call,
                                                           int64_t row, int64_t step)
{
    return (const struct step_factors *)call->steps.factors + row * call->steps.factors_per_row +
           step;
}

/* Also prefetches the upcoming slice's. */
static ALWAYS_INLINE const struct scale_record *take_record(const struct kernel_call *call,
                                                            int64_t step)
{
    int64_t index = step * call->steps.records_per_step;
    const struct scale_record *upcoming = call->steps.upcoming;
    for (size_t at = 0; at < sizeof(struct scale_record); at += LINE_BYTES)
        __builtin_prefetch((const char *)(upcoming + index) + at);
    return (const struct scale_record *)call->steps.records + index;
}

static ALWAYS_INLINE void begin_accumulators(const struct kernel_call *call, int64_t first_row,
                                             int64_t rows)
{
    for (int64_t row = first_row; !call->accumulate && row < first_row + rows; row++)
        memset(call->accumulators + row * ACCUMULATOR_ROW_BYTES, 0, PANEL_WORD_BYTES);
}

/* For some rows whose products are in memory. */
static ALWAYS_INLINE void add_step(const struct kernel_call *call, int64_t step, int64_t first_row,
                                   int64_t rows, const int32_t *restrict products)
{
    const struct scale_record *record = take_record(call, step);
    float scales[NR];
    float zero_points[NR];
    for (int i = 0; i < NR; i++) {
        scales[i] = record->scales[i];
        zero_points[i] = record->zero_points[i];
    }
    for (int64_t row = first_row; row < first_row + rows; row++, products += NR) {
        float *acc = (float *)(call->accumulators + row * ACCUMULATOR_ROW_BYTES);
        const struct step_factors factors = *factors_of(call, row, step);
        for (int i = 0; i < NR; i++)
            acc[i] = ADD_STEP(acc[i], (float)products[i], zero_points[i], scales[i], factors);
    }
}

static ALWAYS_INLINE void add_outlier(const struct summed_row *row, struct outlier outlier)
{
    const struct packed_weight *weight = row->a->weight;
    const int64_t first_panel = row->first_column / NR;
    const int64_t word_bytes = outlier.element / (WORD_BYTES * W_PARTS) * PANEL_WORD_BYTES;
    const char *w = packed_weight_panel(weight, first_panel) + word_bytes;
    const char *records = scales_stored(weight, first_panel, outlier.element);
    const int64_t record_stride_bytes = weight->records > 0 ? weight->panel_bytes : 0;
    for (int64_t panel = 0; panel * NR < row->columns; panel++, w += weight->panel_bytes) {
        struct scale_record room;
        const struct scale_record *record = scales_whole(
            &room, weight, records + panel * record_stride_bytes, 1, row->a->plan->kernel->isa);
        float *restrict acc = (float *)row->accumulators + panel * NR;
        for (int i = 0; i < NR; i++) {
            int32_t level =
                level_of(((const uint32_t *)w)[i], outlier.element) - record->zero_points[i];
            acc[i] += outlier.value * ((float)level * record->scales[i]);
        }
    }
}

/* After all the steps, and in the order of K, so that no plan changes the order of summation. */
static ALWAYS_INLINE void add_outliers(const struct summed_row *row)
{
    const struct row_outliers outliers = quantised_outliers(row->a, row->row);
    for (int64_t window = 0; window < outliers.windows; window++)
        for (int i = 0; i < outliers.counts[window]; i++)
            add_outlier(row, outliers.lists[window][i]);
}

#endif
