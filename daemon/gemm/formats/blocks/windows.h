/* A for the block types, quantised to 8 bits, and the arithmetic that all their kernels follow.
 *
 * The kernels take a *window* of 256 elements at a time, through every row of a block of C. So A
 * has no tiles, and is kept as [window][row]: the windows, their outliers, and how many those are.
 *
 * Products of levels are summed exactly, and added to an output in one of two ways:
 *
 *     by blocks    A has a scale `a` for each chunk, which is two blocks. For each chunk,
 *                      fma(fma(second products, second scale, first products * first scale), a,
 * out) and then for each block, fma(a * the sum of A's levels, minimum, out) as a whole   A has one
 * scale, and the products and A's levels are multiplied by their sub-scales and sub-minima in
 * integers: fma(fma(-minima, minimum, products * scale), a, out)
 *
 * Then come the window's outliers, each times the weight's value, in the order of K. */
#ifndef GEMM_FORMATS_BLOCKS_WINDOWS_H
#define GEMM_FORMATS_BLOCKS_WINDOWS_H

#include "daemon/gemm/formats/blocks/panel.h"
#include "daemon/gemm/formats/common/quantise.h"

#define WINDOW_CHUNKS (SUPER_ELEMENTS / CHUNK_BYTES)
#define LEAST_GROUP (SUPER_ELEMENTS / MAX_GROUPS)

/* Vector kernels multiply levels plus the scheme's offset, which are unsigned. They start each
 * group's sum from the excess that this will bring, negated. Without VNNI that is a pair of 16-bit
 * sums, of the first two elements of each word and of the last two. */
struct a_window {
    _Alignas(CHUNK_BYTES) int8_t levels[SUPER_ELEMENTS];
    uint32_t starts[MAX_GROUPS]; /* by the group's first element / LEAST_GROUP */
    int16_t sums[MAX_GROUPS];    /* of each group's levels */
    float scales[WINDOW_CHUNKS]; /* or just one */
};

static ALWAYS_INLINE bool scheme_is_summed_whole(const struct scheme *scheme)
{
    return scheme->group && !scheme->table;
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
