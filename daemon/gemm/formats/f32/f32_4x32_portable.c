/* f32 on any CPU. */
#include "proto/number.h"

typedef float lane;

static inline lane multiply_add(lane sum, uint32_t a, uint32_t w)
{
    return sum + f32_from_bits(a) * f32_from_bits(w);
}

#include "daemon/gemm/tiles/portable.h"

const struct kernel f32_4x32_portable = {
    .name = "f32_4x32_portable",
    .kc = FIXED_KC(4),
    .row_cycles = 128,
    PORTABLE_TILE_FIELDS,
};
