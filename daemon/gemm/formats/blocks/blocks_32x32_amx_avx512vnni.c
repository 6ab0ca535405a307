/* The block types with AMX. */
#define VECTOR_BITS 512
#define VNNI ""
#define UNPACKERS blocks_unpack_avx512vnni

#include "daemon/gemm/formats/blocks/amx.h"

const struct kernel blocks_32x32_amx = {
    .name = "blocks_32x32_amx",
    .features = CPU_AMX | CPU_AVX512BW | CPU_AVX512VNNI,
    .row_cycles = 12,
    .decode_cycles = 80,
    BLOCKS_AMX_FIELDS,
};
