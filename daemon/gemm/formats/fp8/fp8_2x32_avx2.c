/* fp8 with AVX2: 8 registers of sums, 4 of scales, and the rest for decoding. */
#define VECTOR_BYTES 32
#define MR 2
#define DECODE fp8_decode_avx2
#define FUSED fp8_fused_avx2

#include "daemon/gemm/formats/fp8/vectors.h"

#include <immintrin.h>

static ALWAYS_INLINE void widen_halves(vector *to, lanes halves)
{
    to[0] = _mm256_cvtph_ps(_mm256_castsi256_si128((__m256i)halves));
    to[1] = _mm256_cvtph_ps(_mm256_extracti128_si256((__m256i)halves, 1));
}

static ALWAYS_INLINE void multiply_add(vector *sum, float a, const vector *w)
{
    *sum = _mm256_fmadd_ps(_mm256_set1_ps(a), *w, *sum);
}
