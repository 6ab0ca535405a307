/* Scaled s8 with AMX. */
#include "daemon/gemm/formats/s8/levels.h"
#include "daemon/gemm/tiles/scaled_amx.h"

const struct kernel q8_32x32_amx = {
    .name = "q8_32x32_amx",
    SCALED_AMX_TILE_FIELDS,
};
