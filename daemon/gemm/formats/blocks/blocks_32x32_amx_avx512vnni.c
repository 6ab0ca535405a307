/* The block types with AMX. */
#define VECTOR_BITS 512
#define VNNI ""
#define UNPACKERS blocks_unpack_avx512vnni

#include "daemon/gemm/formats/blocks/amx.h"

#define FEATURES (CPU_AMX | CPU_AVX512BW | CPU_AVX512VNNI)

const struct kernel blocks_32x32_amx = {
    .name = "blocks_32x32_amx",
    .features = FEATURES,
    .row_cycles = 12,
    BLOCKS_AMX_FIELDS,
};

/* The same code, at the costs of the types that are summed whole. */
const struct kernel digits_32x32_amx = {
    .name = "digits_32x32_amx",
    .features = FEATURES,
    .row_cycles = 8,
    .decode_cycles = 200,
    BLOCKS_AMX_FIELDS,
};
