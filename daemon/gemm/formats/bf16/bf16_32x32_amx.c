/* bf16 with AMX. */
#define TILE_INSTRUCTION "tdpbf16ps"
#include "daemon/gemm/tiles/amx.h"

const struct kernel bf16_32x32_amx = {
    .name = "bf16_32x32_amx",
    AMX_TILE_FIELDS,
};
