/* tiles/decoding.h for integer levels, after a format's levels.h. */
#include "daemon/gemm/formats/common/scale_vectors.h"

#define WORD_LEVELS (32 / W_BITS)

struct factors {
    vector scales[PANEL_VECTORS], excesses[PANEL_VECTORS];
};

static ALWAYS_INLINE struct factors load_factors(const struct packed_weight *weight, int64_t panel,
                                                 int64_t first)
{
    const void *stored = scales_stored(weight, panel, first);
    prefetch_scales(stored, scales_record_bytes(weight));
    struct factors factors;
    UNROLLED
    for (int v = 0; v < PANEL_VECTORS; v++) {
        factors.scales[v] = load_scales(weight, stored, v);
        factors.excesses[v] = load_excesses(weight, stored, v, W_BITS);
    }
    return factors;
}

static ALWAYS_INLINE vector decode_vector(const char *w, const int element, const int v,
                                          const struct factors *factors)
{
    const words stored = ((const words *)(w + element / WORD_LEVELS * PANEL_WORD_BYTES))[v];
    const words level = stored >> LEVEL_SHIFT(element) & ((1 << W_BITS) - 1);
    const uint32_t to_unsigned = (1 << W_BITS) / 2 - LEVEL_OFFSET;
    return ((vector)(level ^ (f32_to_bits(UNITS_ONLY) | to_unsigned)) - factors->excesses[v]) *
           factors->scales[v];
}

#include "daemon/gemm/tiles/decoding.h"
