/* fp8 with AVX-512. */
#define VECTOR_BITS 512
#define MR 4
#define DECODE fp8_decode_avx512bw
#define FUSED fp8_fused_avx512bw

#include "daemon/gemm/formats/fp8/decoding.h"
