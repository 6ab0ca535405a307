/* Scaled s8 on any CPU. */
#include "daemon/gemm/formats/s8/levels.h"
#include "daemon/gemm/tiles/scaled_portable.h"

const struct kernel q8_4x32_portable = {
    .name = "q8_4x32_portable",
    SCALED_PORTABLE_TILE_FIELDS,
};
