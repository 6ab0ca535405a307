/* Vectors of VECTOR_BITS of floats, for the code that decodes a weight for the wide method. */
#ifndef GEMM_TILES_FLOATS_H
#define GEMM_TILES_FLOATS_H

typedef float lane;

#include "daemon/gemm/tiles/prefetcher.h"
#include "daemon/gemm/tiles/simd.h"

#define UNROLLED _Pragma("GCC unroll 16")
#define LANES ((int64_t)VECTOR_BITS / 32)
#define PANEL_VECTORS ((int)(NR / LANES))

typedef uint32_t words __attribute__((vector_size(sizeof(vector)), may_alias));

/* Scales are a stream of their own, too thin for the hardware to follow. */
static ALWAYS_INLINE void prefetch_scales(const void *record, int64_t record_bytes)
{
    const char *later = (const char *)record + 8 * record_bytes;
    UNROLLED
    for (int64_t line = 0; line < 3; line++)
        prefetch_line(later + line * LINE_BYTES, PREFETCH_TO_L1);
}

#endif
