/* f16 on any CPU. */
#include "proto/number.h"

typedef float lane;

#define W_WORD uint16_t

static inline lane multiply_add(lane sum, uint32_t a, uint16_t w)
{
    return sum + f32_from_bits(a) * f32_from_f16(w);
}

#include "daemon/gemm/tiles/portable.h"

const struct kernel f16_4x32_portable = {
    .name = "f16_4x32_portable",
    .kc = FIXED_KC(4),
    .row_cycles = 512,
    PORTABLE_TILE_FIELDS,
};
