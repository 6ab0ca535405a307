/* bf16 on any CPU, widened to f32. */
#include "proto/number.h"

typedef float lane;

#define PLANES 2

static inline uint32_t unpack(uint32_t w, int plane)
{
    return plane == 0 ? w & 0xFFFF0000 : w << 16;
}

static inline lane multiply_add(lane sum, uint32_t a, uint32_t w)
{
    return sum + f32_from_bits(a) * f32_from_bits(w);
}

#include "daemon/gemm/tiles/portable.h"

const struct kernel bf16_4x32_portable = {
    .name = "bf16_4x32_portable",
    .kc = FIXED_KC(2),
    .row_cycles = 384,
    PORTABLE_TILE_FIELDS,
};
