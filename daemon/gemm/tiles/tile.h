/* What all kernels have in common: checking a call, and finding its tiles. */
#ifndef GEMM_TILES_TILE_H
#define GEMM_TILES_TILE_H

#include "daemon/gemm/kernel.h"
#include "daemon/platform/arithmetic.h"
#include "daemon/platform/cpu.h"

#include <assert.h>

enum {
    LINE_BYTES = 64
};

/* Where the rows of one tile of a call are. */
struct tile {
    int64_t first_row, rows;
    const char *a;
    int64_t a_row_bytes, a_chunk_bytes; /* from one to the next */
    const char *earlier;                /* what it accumulates onto */
    int64_t earlier_row_bytes;
    char *out;
    int64_t out_row_bytes;
};

static ALWAYS_INLINE bool is_line_aligned(const void *address)
{
    return (uintptr_t)address % LINE_BYTES == 0;
}

/* What every kernel needs of a call. The limits are those of the kernel that asks. */
static ALWAYS_INLINE void assert_call(const struct kernel_call *call, const int64_t mr,
                                      const int64_t panels)
{
    assert(call->rows >= 1 && call->mr >= 1 && call->mr <= mr);
    assert(call->panels >= 1 && call->panels <= panels);
    assert(call->chunks >= 1 && call->chunks <= MAX_KC);
    assert(is_line_aligned(call->w) && is_line_aligned(call->accumulators));
    assert(call->a_stride_bytes || is_line_aligned(call->a));
}

static ALWAYS_INLINE bool call_has_strides(const struct kernel_call *call)
{
    return call->a_stride_bytes || call->c || call->initial;
}

static ALWAYS_INLINE int64_t call_tiles(const struct kernel_call *call)
{
    return divide_up(call->rows, call->mr);
}

static ALWAYS_INLINE struct tile tile_at(const struct kernel_call *call, int64_t first_row,
                                         const int planes)
{
    const int64_t rows = smaller(call->mr, call->rows - first_row);
    const int64_t packed_bytes = planes * CHUNK_BYTES;
    const int64_t in_place = planes == 1 ? call->a_stride_bytes : 0;
    const int64_t out_row_bytes = call->c ? call->c_stride_bytes : ACCUMULATOR_ROW_BYTES;
    return (struct tile){
        .first_row = first_row,
        .rows = rows,
        .a = call->a + first_row * (in_place ? in_place : call->chunks * packed_bytes),
        .a_row_bytes = in_place ? in_place : packed_bytes,
        .a_chunk_bytes = in_place ? CHUNK_BYTES : rows * packed_bytes,
        .earlier =
            call->initial ? call->initial : call->accumulators + first_row * ACCUMULATOR_ROW_BYTES,
        .earlier_row_bytes = call->initial ? 0 : ACCUMULATOR_ROW_BYTES,
        .out = (call->c ? call->c : call->accumulators) + first_row * out_row_bytes,
        .out_row_bytes = out_row_bytes,
    };
}

/* For making one call as several: takes the start of what it prefetches, and its first tile. */

static inline struct prefetch_range take_share(struct prefetch_range *upcoming, int64_t half_bytes)
{
    struct prefetch_range share = *upcoming;
    share.half_bytes = half_bytes;
    upcoming->first += half_bytes;
    upcoming->half_bytes -= half_bytes;
    return share;
}

static inline void skip_tile(struct kernel_call *call)
{
    const struct tile second = tile_at(call, call->mr, (int)call->kernel->planes);
    call->rows -= call->mr;
    call->a = second.a;
    call->accumulators += call->mr * ACCUMULATOR_ROW_BYTES;
    call->c = call->c ? second.out : NULL;
}

#endif
