/* Each limit here is where the measured gain ends, on the processor that the style is named for. */
#include "daemon/gemm/prefetch.h"

#include "daemon/gemm/tiles/trickle.h"

/* A kernel that does little but read in order is followed by the hardware's prefetcher, and asking
 * as well only slows it. This is the most rows for which that holds. */
static int64_t unaided_rows(enum read_style style, const struct kernel *kernel, bool is_compressed)
{
    switch (style) {
    case READ_FEW_STREAMS:
        if (is_compressed || kernel->isa != ISA_AVX512 || kernel->planes > 1)
            return 0;
        return smaller(kernel->in_order_rows, 2);
    case READ_THROUGH_L2:
        if (is_compressed)
            return kernel->multiply_compressed ? 1 : 0;
        return kernel->in_order_rows;
    default:
        return 0;
    }
}

/* Taller blocks are bound by arithmetic, and do better with the weight in L1. The fewer bytes it
 * has, the sooner that is. */
static int64_t l2_rows(enum read_style style, const struct format *format)
{
    if (style != READ_THROUGH_L2)
        return 0;
    return format->is_compressed ? 8 : 12 * format->panel_chunk_bytes / PANEL_CHUNK_BYTES;
}

struct prefetch_policy prefetch_choose(enum read_style style, const struct format *format,
                                       const struct kernel *kernel, int64_t rows)
{
    bool is_generated = kernel->acquire != NULL;
    bool can_prefetch = kernel->isa != ISA_PORTABLE && !is_generated;
    if (!can_prefetch || rows <= unaided_rows(style, kernel, format->is_compressed))
        return (struct prefetch_policy){0};
    if (kernel->isa == ISA_AMX) /* which has one way; see trickle.h */
        return (struct prefetch_policy){.streams = TRICKLE_STREAMS, .cache = 2};
    return (struct prefetch_policy){
        .streams = style == READ_MANY_STREAMS ? MANY_STREAMS : FEW_STREAMS,
        .cache = rows <= l2_rows(style, format) ? 2 : 1,
    };
}
