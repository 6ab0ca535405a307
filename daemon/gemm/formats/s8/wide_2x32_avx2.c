/* s8 for the wide method, with AVX2. */
#define VECTOR_BITS 256
#define MR 2
#define DECODE s8_decode_avx2
#define FUSED s8_fused_avx2

#include "daemon/gemm/formats/s8/levels.h"

#include "daemon/gemm/formats/common/level_decoding.h"
