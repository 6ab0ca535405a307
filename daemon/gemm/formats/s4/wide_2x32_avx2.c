/* s4 for the wide method, with AVX2. */
#define VECTOR_BITS 256
#define MR 2
#define DECODE s4_decode_avx2
#define FUSED s4_fused_avx2

#include "daemon/gemm/formats/s4/levels.h"

#include "daemon/gemm/formats/common/level_decoding.h"
