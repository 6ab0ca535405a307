/* bf16 on any CPU. */
#include "proto/number.h"

typedef float lane;

static inline lane multiply_add(lane sum, uint32_t a, uint32_t w)
{
    sum += f32_from_bits(a & 0xFFFF0000) * f32_from_bits(w & 0xFFFF0000);
    return sum + f32_from_bits(a << 16) * f32_from_bits(w << 16);
}

#include "daemon/gemm/tiles/portable.h"

const struct kernel bf16_4x32_portable = {
    .name = "bf16_4x32_portable",
    .kc = FIXED_KC(2),
    .row_cycles = 384,
    PORTABLE_TILE_FIELDS,
};
