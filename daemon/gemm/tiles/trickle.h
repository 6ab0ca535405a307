/* Prefetching for the AMX kernels, whose steps are so short that most have no line to ask for.
 *
 * A core has about 16 misses in flight, and tile loads from L2 need most of them. So each line is
 * asked for once, at an even pace, and no nearer than L2. */
#ifndef GEMM_TILES_TRICKLE_H
#define GEMM_TILES_TRICKLE_H

#include "daemon/gemm/tiles/prefetcher.h"

#define TRICKLE_STREAMS 4

/* Four streams that move together: the two halves of each of two ranges. */
struct trickle {
    const char *line;
    int64_t stream_bytes, to_second_range;
    int64_t credit, line_price; /* as in drawing a slope: each step earns stream_bytes */
};

/* The whole range will have been asked for after so many steps. */
static ALWAYS_INLINE struct trickle trickle_start(const struct prefetch_range *range, int64_t steps)
{
    return (struct trickle){
        .line = range->first,
        .stream_bytes = range->half_bytes / 2,
        .to_second_range = range->to_second_half,
        .line_price = steps * LINE_BYTES,
    };
}

static ALWAYS_INLINE void trickle_step(struct trickle *trickle)
{
    for (trickle->credit += trickle->stream_bytes; trickle->credit > 0;
         trickle->credit -= trickle->line_price, trickle->line += LINE_BYTES) {
        const char *first = trickle->line, *second = first + trickle->to_second_range;
        prefetch_line(first, PREFETCH_TO_L2);
        prefetch_line(second, PREFETCH_TO_L2);
        prefetch_line(first + trickle->stream_bytes, PREFETCH_TO_L2);
        prefetch_line(second + trickle->stream_bytes, PREFETCH_TO_L2);
    }
}

struct trickles {
    struct trickle w, a;
};

static ALWAYS_INLINE struct trickles trickles_start(const struct kernel_call *call, int64_t steps)
{
    return (struct trickles){trickle_start(&call->upcoming, steps),
                             trickle_start(&call->upcoming_a, steps)};
}

#endif
