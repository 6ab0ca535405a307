/* The block types with AMX, where a hypervisor or an emulator offers it without AVX-512. */
#define VECTOR_BITS 256
#define UNPACKERS blocks_unpack_avx2

#include "daemon/gemm/formats/blocks/amx.h"

const struct kernel blocks_32x32_amx_avx2 = {
    .name = "blocks_32x32_amx_avx2",
    .features = CPU_AMX | CPU_AVX2,
    .row_cycles = 18,
    .decode_cycles = 100,
    BLOCKS_AMX_FIELDS,
};
