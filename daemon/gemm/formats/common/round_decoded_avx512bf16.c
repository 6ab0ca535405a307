/* Rounding decoded values, with the instruction for it that comes with every AMX core. */
#define ROUND_DECODED round_decoded_avx512bf16
#include "daemon/gemm/formats/common/round_decoded.h"

#include <immintrin.h>

static ALWAYS_INLINE void round_two(halves *rounded, const float *low, const float *high)
{
    *rounded = (halves)_mm512_cvtne2ps_pbh(_mm512_load_ps(high), _mm512_load_ps(low));
}
