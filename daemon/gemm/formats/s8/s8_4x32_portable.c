/* u8 x s8 on any CPU. */
#include "daemon/gemm/formats/s8/exact.h"

typedef uint32_t lane;

static inline lane multiply_add(lane sum, uint32_t a, uint32_t w)
{
    for (int shift = 0; shift < 32; shift += 8)
        sum += (int16_t)((uint8_t)(a >> shift) * (int8_t)(w >> shift));
    return sum;
}

#include "daemon/gemm/tiles/portable.h"

const struct kernel s8_4x32_portable = {
    .name = "s8_4x32_portable",
    .row_cycles = 1024,
    PORTABLE_TILE_FIELDS,
    EXACT_FIELDS,
};
