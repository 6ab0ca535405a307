/* Rounds the floats of a format that has no quicker way to bf16. */
#define VECTOR_BITS 512

#include "daemon/gemm/formats/common/wide.h"
#include "daemon/gemm/tiles/floats.h"

typedef uint16_t halves __attribute__((vector_size(sizeof(vector))));

void round_decoded_avx512vbmi(char *restrict chunk, const float *restrict values)
{
    const halves interleaving = {0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                                 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    __m512i *out = (__m512i *)chunk;
    for (int64_t word = 0; word < CHUNK_WORDS; word++, values += 2 * NR) {
        for (int64_t i = 0; i < NR; i += LANES) {
            const __m512i both = (__m512i)_mm512_cvtne2ps_pbh(_mm512_load_ps(values + NR + i),
                                                              _mm512_load_ps(values + i));
            *out++ = _mm512_permutexvar_epi16((__m512i)interleaving, both);
        }
    }
}
