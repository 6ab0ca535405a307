/* A for the block types, quantised to 8 bits, and the arithmetic that all their kernels follow.
 *
 * The kernels take a *window* of 256 elements at a time, through every row of a block of C. So A
 * has no tiles, and is kept as [window][row]: the windows, their outliers, and how many those are.
 *
 * Products of levels are summed exactly. With `a` for a scale of A, a window adds to an output
 *
 *     by blocks    for each block, fma(products * scale, a, sum);
 *                  then for each block, fma(minimum, a * the sum of A's levels, sum)
 *     as a whole   fma(fma(-minima, minimum, products * scale), a, sum), where the products and
 *                  A's levels have been multiplied by their sub-scales and sub-minima in integers
 *
 * and then each of its outliers times the weight's value, in the order of K. */
#ifndef GEMM_FORMATS_BLOCKS_WINDOWS_H
#define GEMM_FORMATS_BLOCKS_WINDOWS_H

#include "daemon/gemm/formats/blocks/panel.h"
#include "daemon/gemm/formats/common/quantise.h"

#define WINDOW_CHUNKS (SUPER_ELEMENTS / CHUNK_BYTES)

/* A kernel multiplies unsigned weights, a *run* of 16 or 32 elements at a time. It starts each sum
 * from the excess that this will bring, negated. Without VNNI that is a pair of 16-bit sums, which
 * may wrap on the way but end in range; and 8-bit weights are taken as two digits of 4 bits. */
struct a_window {
    int8_t levels[SUPER_ELEMENTS];
    float scales[SUPER_BLOCKS]; /* of each block, or just one */
    int16_t sums[MAX_GROUPS];   /* of each group's levels, or each block's */
    uint32_t starts[MAX_GROUPS];
};

static ALWAYS_INLINE bool scheme_is_summed_whole(const struct scheme *scheme)
{
    return scheme->group && !scheme->table;
}

/* A 16-bit sum holds 16 products of levels up to 16, or 8 of levels up to 32. */
static ALWAYS_INLINE int scheme_run(const struct scheme *scheme)
{
    return scheme_is_summed_whole(scheme) && (scheme->group == 16 || scheme->bits.high) ? 16 : 32;
}

static ALWAYS_INLINE bool scheme_has_two_digits(const struct scheme *scheme)
{
    return scheme->offset == 128;
}

/* For that range, Q5_1 is multiplied with levels this much lower, and a minimum to match. */
static ALWAYS_INLINE int scheme_centre(const struct scheme *scheme)
{
    return !scheme->group && scheme->has_minima && scheme->bits.high ? 16 : 0;
}

/* Some rows of one window. */
struct a_windows {
    struct a_window *rows;
    struct outlier (*outliers)[MAX_OUTLIERS]; /* counted from the window's first element */
    uint8_t *outlier_counts;
};

static inline int64_t windows_in_weight(const struct packed_weight *weight)
{
    return divide_up(weight->chunks, WINDOW_CHUNKS);
}

/* From a row of the job onwards, for the window that starts at `chunk`. */
static inline struct a_windows a_windows_at(const struct packed_a *a, int64_t row, int64_t chunk)
{
    const int64_t all = a->rows.count * windows_in_weight(a->weight);
    const int64_t first = chunk / WINDOW_CHUNKS * a->rows.count + row - a->rows.first;
    struct a_window *rows = (struct a_window *)packed_a_side(a);
    struct outlier(*outliers)[MAX_OUTLIERS] = (void *)(rows + all);
    return (struct a_windows){rows + first, outliers + first, (uint8_t *)(outliers + all) + first};
}

extern const struct a_packer a_in_windows;

#endif
