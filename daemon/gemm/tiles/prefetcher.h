/* Prefetches the next call's part of the weight, spread evenly over the present work.
 *
 * Each of its two halves is read as one stream or as four. The hardware's prefetcher runs ahead in
 * each, though on a Xeon it follows only requests for L1.
 *
 * For each quarter of a chunk that a kernel multiplies, it prefetches a share from each half. With
 * four streams, each quarter serves one. */
#ifndef GEMM_TILES_PREFETCHER_H
#define GEMM_TILES_PREFETCHER_H

#include "daemon/gemm/tiles/tile.h"

#define QUARTERS 4

/* __builtin_prefetch's localities. */
enum prefetch_level {
    PREFETCH_TO_L2 = 2,
    PREFETCH_TO_L1 = 3
};

struct prefetcher {
    const char *at; /* in the first half, in this quarter's stream */
    int64_t to_second_half, share_bytes;
    int64_t to_next_quarter, to_next_chunk;
    bool stops_at_l2;
};

/* `chunks` is how many the kernel will go through, over all its tiles. */
static ALWAYS_INLINE struct prefetcher prefetcher_start(const struct prefetch_range *upcoming,
                                                        int64_t chunks)
{
    int64_t quarter = upcoming->half_bytes / QUARTERS;
    int64_t share = divide_up(quarter, chunks);
    struct prefetcher prefetcher = {
        .at = upcoming->first,
        .to_second_half = upcoming->to_second_half,
        .share_bytes = share,
        .to_next_quarter = share,
        .stops_at_l2 = upcoming->policy.cache == 2,
    };
    if (upcoming->policy.streams == MANY_STREAMS) {
        prefetcher.to_next_quarter = quarter;
        prefetcher.to_next_chunk = share - QUARTERS * quarter;
    }
    return prefetcher;
}

static ALWAYS_INLINE void prefetch_line(const char *address, const enum prefetch_level level)
{
    if (level == PREFETCH_TO_L1)
        __builtin_prefetch(address, 0, PREFETCH_TO_L1);
    else
        __builtin_prefetch(address, 0, PREFETCH_TO_L2);
}

/* __builtin_prefetch would need a compiler flag for this. CPUs that lack it do nothing. */
static ALWAYS_INLINE void prefetch_to_write(const char *address)
{
    __asm__ volatile("prefetchw (%0)" : : "r"(address));
}

static ALWAYS_INLINE void prefetch_quarter_to(struct prefetcher *prefetcher,
                                              const enum prefetch_level level)
{
    for (const char *line = prefetcher->at; line < prefetcher->at + prefetcher->share_bytes;
         line += LINE_BYTES) {
        prefetch_line(line, level);
        prefetch_line(line + prefetcher->to_second_half, level);
    }
    prefetcher->at += prefetcher->to_next_quarter;
}

static ALWAYS_INLINE void prefetch_quarter(struct prefetcher *prefetcher)
{
    if (prefetcher->stops_at_l2)
        prefetch_quarter_to(prefetcher, PREFETCH_TO_L2);
    else
        prefetch_quarter_to(prefetcher, PREFETCH_TO_L1);
}

static ALWAYS_INLINE void prefetch_end_chunk(struct prefetcher *prefetcher)
{
    prefetcher->at += prefetcher->to_next_chunk;
}

static ALWAYS_INLINE void prefetch_chunk_to(struct prefetcher *prefetcher,
                                            const enum prefetch_level level)
{
    for (int quarter = 0; quarter < QUARTERS; quarter++)
        prefetch_quarter_to(prefetcher, level);
    prefetch_end_chunk(prefetcher);
}

#endif
