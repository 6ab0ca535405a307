/* A window of a panel, made ready to be multiplied, in L1. */
#ifndef GEMM_FORMATS_BLOCKS_UNPACKED_H
#define GEMM_FORMATS_BLOCKS_UNPACKED_H

#include "daemon/gemm/formats/blocks/windows.h"

#define WINDOW_WORDS (SUPER_BLOCKS * BLOCK_WORDS)

/* A number for each column. */
union across {
    _Alignas(CHUNK_BYTES) float floats[NR];
    int32_t integers[NR];
};

/* For a type that is summed by blocks, just `scales` and `minima`, as floats. */
struct window_scales {
    union across scales[MAX_GROUPS];   /* or sub-scales, in their low 16 bits at least */
    union across minima[SUPER_BLOCKS]; /* or sub-minima, in pairs of 16 bits */
    union across scale, minimum;
};

/* Words of bytes, each a level plus the scheme's offset, less `bias`. After each even block come
 * `gap` words that unpacking leaves alone. */
struct unpacked {
    struct window_scales scales;
    union across words[WINDOW_WORDS * 3 / 2];
    int bias, gap;
};

static ALWAYS_INLINE int64_t unpacked_block(int64_t block, int64_t gap)
{
    return block * BLOCK_WORDS + (block + 1) / 2 * gap;
}

/* Unpacks some blocks of the window that is stored at `window`, and their scales. */
typedef void unpack_function(struct unpacked *restrict out, const char *restrict window,
                             struct span blocks);

/* By type. The AMX kernels share them with the vector ones. */
extern unpack_function *const blocks_unpack_avx2[], *const blocks_unpack_avx512vnni[];

#endif
