/* fp8 with AVX-512F: 8 registers of sums, 2 of scales, and a few for decoding. */
#define VECTOR_BYTES 64
#define MR 4
#define DECODE fp8_decode_avx512f
#define FUSED fp8_fused_avx512f

#include "daemon/gemm/formats/fp8/vectors.h"

#include <immintrin.h>

static ALWAYS_INLINE void widen_halves(vector *to, lanes halves)
{
    *to = _mm512_cvtph_ps((__m256i)halves);
}

static ALWAYS_INLINE void multiply_add(vector *sum, float a, const vector *w)
{
    *sum = _mm512_fmadd_ps(_mm512_set1_ps(a), *w, *sum);
}
