/* s4 on any CPU. */
#include "daemon/gemm/formats/s4/levels.h"
#include "daemon/gemm/tiles/scaled_portable.h"

const struct kernel q4_4x32_portable = {
    .name = "q4_4x32_portable",
    SCALED_PORTABLE_TILE_FIELDS,
};
