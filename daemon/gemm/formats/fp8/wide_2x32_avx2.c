/* fp8 with AVX2. */
#define VECTOR_BITS 256
#define MR 2
#define DECODE fp8_decode_avx2
#define FUSED fp8_fused_avx2

#include "daemon/gemm/formats/fp8/decoding.h"
