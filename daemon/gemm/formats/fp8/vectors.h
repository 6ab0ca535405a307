/* Defines fp8's decode_function and fused_function, named DECODE and FUSED. The second is for a few
 * rows, which are bound by reading the weight, so long as decoding it costs little.
 *
 * The including file first defines VECTOR_BYTES and MR, and afterwards the two functions that are
 * declared here. */
#include "daemon/gemm/formats/fp8/fp8.h"
#include "daemon/gemm/packed_a.h"
#include "daemon/gemm/tiles/prefetcher.h"

#define UNROLLED _Pragma("GCC unroll 16")
#define PANEL_VECTORS (PANEL_WORD_BYTES / VECTOR_BYTES)

/* Scales are a stream of their own, too thin for the hardware to follow. */
#define SCALES_AHEAD (4 * NR)

typedef float vector __attribute__((vector_size(VECTOR_BYTES), may_alias, aligned(1)));
typedef int16_t lanes __attribute__((vector_size(NR), may_alias));
typedef uint16_t unsigned_lanes __attribute__((vector_size(NR)));

/* From 16 values of f16 to half a panel of floats. */
static ALWAYS_INLINE void widen_halves(vector *to, lanes halves);

/* Fused, as in the f32 kernel. */
static ALWAYS_INLINE void multiply_add(vector *sum, float a, const vector *w);

static ALWAYS_INLINE void decode_element(vector *w, const char *codes, const vector *scales)
{
    const lanes both = *(const lanes *)codes;
    widen_halves(w, (lanes)((unsigned_lanes)both << 8) >> 1 & (int16_t)FP8_F16_MASK);
    widen_halves(w + PANEL_VECTORS / 2, both >> 1 & (int16_t)FP8_F16_MASK);
    UNROLLED
    for (int v = 0; v < PANEL_VECTORS; v++)
        w[v] *= scales[v];
}

static ALWAYS_INLINE void load_scales(vector *scales, const float *from)
{
    prefetch_line((const char *)(from + SCALES_AHEAD), PREFETCH_TO_L1);
    prefetch_line((const char *)(from + SCALES_AHEAD) + LINE_BYTES, PREFETCH_TO_L1);
    UNROLLED
    for (int v = 0; v < PANEL_VECTORS; v++)
        scales[v] = ((const vector *)from)[v];
}

void DECODE(const struct packed_weight *weight, int64_t panel, int64_t first,
            float values[restrict DECODED_ELEMENTS][NR])
{
    const char *codes = fp8_codes(weight, panel, first);
    vector scales[PANEL_VECTORS];
    load_scales(scales, fp8_scales(weight, panel, first));
    for (int64_t element = 0; element < DECODED_ELEMENTS; element++) {
        vector w[PANEL_VECTORS];
        decode_element(w, codes + element * NR, scales);
        UNROLLED
        for (int v = 0; v < PANEL_VECTORS; v++)
            ((vector *)values[element])[v] = w[v];
    }
}

static ALWAYS_INLINE void multiply_quarter(vector sums[][PANEL_VECTORS], const float *a,
                                           const char *codes, const vector *scales, const int rows)
{
    UNROLLED
    for (int element = 0; element < CHUNK_WORDS / QUARTERS; element++) {
        vector w[PANEL_VECTORS];
        decode_element(w, codes + element * NR, scales);
        UNROLLED
        for (int row = 0; row < rows; row++) {
            UNROLLED
            for (int v = 0; v < PANEL_VECTORS; v++)
                multiply_add(&sums[row][v], a[row * CHUNK_WORDS + element], &w[v]);
        }
    }
}

static ALWAYS_INLINE void multiply_rows(const struct kernel_call *call,
                                        const struct call_site *site, const int rows)
{
    const struct tile tile = tile_at(call, 0, 1);
    struct prefetcher prefetcher = prefetcher_start(&call->upcoming, call->chunks);
    vector sums[MR][PANEL_VECTORS] = {0};
    const char *codes = call->w;
    for (int64_t chunk = 0; chunk < call->chunks; chunk++) {
        const float *a = (const float *)tile.a + chunk * rows * CHUNK_WORDS;
        vector scales[PANEL_VECTORS];
        load_scales(scales, fp8_scales(site->a->weight, site->panel,
                                       site->chunk * WIDE_CHUNK_ELEMENTS + chunk * CHUNK_WORDS));
#pragma GCC unroll 1
        for (int quarter = 0; quarter < QUARTERS; quarter++) {
            prefetch_quarter(&prefetcher);
            multiply_quarter(sums, a, codes, scales, rows);
            a += CHUNK_WORDS / QUARTERS;
            codes += CHUNK_WORDS / QUARTERS * NR;
        }
        prefetch_end_chunk(&prefetcher);
    }
    UNROLLED
    for (int row = 0; row < rows; row++) {
        const vector *earlier = (const vector *)(tile.earlier + row * tile.earlier_row_bytes);
        vector *out = (vector *)(tile.out + row * tile.out_row_bytes);
        UNROLLED
        for (int v = 0; v < PANEL_VECTORS; v++)
            out[v] = call->accumulate ? (vector)(earlier[v] + sums[row][v]) : sums[row][v];
    }
}

/* Padding has no scales, so a slice with any is left to the usual way. */
bool FUSED(const struct kernel_call *call, const struct call_site *site)
{
    if (call->rows > smaller(MR, call->mr) ||
        site->chunk * WIDE_CHUNK_ELEMENTS + call->chunks * CHUNK_WORDS > site->a->weight->k)
        return false;
    assert_call(call, call->kernel->mr, 1);
    UNROLLED
    for (int rows = 1; rows <= MR; rows++)
        if (call->rows == rows)
            multiply_rows(call, site, rows);
    return true;
}
