/* u8 x s8 with AMX. */
#define TILE_INSTRUCTION "tdpbusd"

#include "daemon/gemm/formats/s8/exact.h"
#include "daemon/gemm/tiles/amx.h"

WITH_WIDEST_VECTORS(finish_row, finish_exact_row, struct summed_row)

const struct kernel s8_32x32_amx = {
    .name = "s8_32x32_amx",
    .finish_row = finish_row,
    AMX_TILE_FIELDS,
};
