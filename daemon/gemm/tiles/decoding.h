/* Defines a format's decode_function and fused_function, named DECODE and FUSED. The second is for
 * up to MR rows, which are bound by reading the weight so long as it need not pass through L1.
 *
 * Before including this file, a format includes floats.h, and defines those three and
 *
 *     W_BITS                                 of a stored element
 *     struct factors                         what decoding DECODED_ELEMENTS needs, in registers
 *     load_factors(weight, panel, first)     which returns them
 *     decode_vector(w, element, v, factors)  the v-th vector of an element of K, counted from `w`
 *     BARE_FACTORS                           if it has bare weights: constants, which fold away
 *
 * decode_vector gets constants for `element`, which is below RUN_ELEMENTS, and for v. */
#include "daemon/gemm/formats/common/wide.h"
#include "daemon/gemm/packed_a.h"

#define RUN_ELEMENTS 8
#define RUN_BYTES (RUN_ELEMENTS * NR * W_BITS / 8)

#ifdef BARE_FACTORS
#define IS_BARE(weight) (!(weight)->scaling.group_size)
#else
#define IS_BARE(weight) false
#define BARE_FACTORS ((struct factors){0})
#endif

void DECODE(const struct packed_weight *weight, int64_t panel, int64_t first,
            float values[restrict DECODED_ELEMENTS][NR])
{
    const char *w = packed_weight_panel(weight, panel) + first / RUN_ELEMENTS * RUN_BYTES;
    const struct factors factors = load_factors(weight, panel, first);
#pragma GCC unroll 1
    for (int64_t at = 0; at < DECODED_ELEMENTS; at += RUN_ELEMENTS, w += RUN_BYTES) {
        UNROLLED
        for (int element = 0; element < RUN_ELEMENTS; element++) {
            UNROLLED
            for (int v = 0; v < PANEL_VECTORS; v++)
                SIMD(store_ps)
            (values[at + element] + v * LANES, decode_vector(w, element, v, &factors));
        }
    }
}

/* The empty statement keeps GCC from decoding the whole run first, and running out of registers. */
static ALWAYS_INLINE void multiply_run(vector sums[][PANEL_VECTORS], const float *a, const char *w,
                                       const struct factors *factors, const int rows)
{
    UNROLLED
    for (int element = 0; element < RUN_ELEMENTS; element++) {
        UNROLLED
        for (int v = 0; v < PANEL_VECTORS; v++) {
            const vector values = decode_vector(w, element, v, factors);
            UNROLLED
            for (int row = 0; row < rows; row++) {
                vector sum = SIMD(fmadd_ps)(SIMD(set1_ps)(a[row * CHUNK_WORDS + element]), values,
                                            sums[row][v]);
                __asm__ volatile("" : "+v"(sum));
                sums[row][v] = sum;
            }
        }
    }
}

/* The call's chunks are those of f32: two runs each, and two of them for each set of factors. */
static ALWAYS_INLINE void multiply_rows(const struct kernel_call *call,
                                        const struct call_site *site, const int rows,
                                        const bool is_bare)
{
    const struct tile tile = tile_at(call, 0, 1);
    const int64_t elements = call->chunks * CHUNK_WORDS;
    struct prefetcher prefetcher = prefetcher_start(&call->upcoming, elements / DECODED_ELEMENTS);
    vector sums[MR][PANEL_VECTORS] = {0};
    const char *w = call->w;
    for (int64_t first = 0; first < elements; first += DECODED_ELEMENTS) {
        const struct factors factors =
            is_bare ? BARE_FACTORS
                    : load_factors(site->a->weight, site->panel,
                                   site->chunk * WIDE_CHUNK_ELEMENTS + first);
        const float *a = (const float *)tile.a + first * rows;
#pragma GCC unroll 1
        for (int64_t run = 0; run < QUARTERS; run++, w += RUN_BYTES) {
            prefetch_quarter(&prefetcher);
            multiply_run(sums, a + run / 2 * rows * CHUNK_WORDS + run % 2 * RUN_ELEMENTS, w,
                         &factors, rows);
        }
        prefetch_end_chunk(&prefetcher);
    }
    UNROLLED
    for (int row = 0; row < rows; row++) {
        const float *earlier = (const float *)(tile.earlier + row * tile.earlier_row_bytes);
        char *out = tile.out + row * tile.out_row_bytes;
        UNROLLED
        for (int v = 0; v < PANEL_VECTORS; v++) {
            if (call->accumulate)
                sums[row][v] = SIMD(loadu_ps)(earlier + v * LANES) + sums[row][v];
            const vector sum = sums[row][v];
            memcpy(out + v * sizeof sum, &sum, sizeof sum);
        }
    }
}

/* Padding must be decoded as zeroes, so a slice with any is left to the usual way. */
bool FUSED(const struct kernel_call *call, const struct call_site *site)
{
    if (call->rows > smaller(MR, call->mr) ||
        site->chunk * WIDE_CHUNK_ELEMENTS + call->chunks * CHUNK_WORDS > site->a->weight->k)
        return false;
    assert_call(call, call->kernel->mr, 1);
    UNROLLED
    for (int rows = 1; rows <= MR; rows++) {
        if (call->rows == rows && IS_BARE(site->a->weight))
            multiply_rows(call, site, rows, true);
        else if (call->rows == rows)
            multiply_rows(call, site, rows, false);
    }
    return true;
}
