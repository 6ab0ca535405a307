/* s4 with AMX. */
#include "daemon/gemm/formats/s4/levels.h"
#include "daemon/gemm/tiles/scaled_amx.h"

const struct kernel q4_32x32_amx = {
    .name = "q4_32x32_amx",
    SCALED_AMX_TILE_FIELDS,
};
