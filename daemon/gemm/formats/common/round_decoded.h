/* Defines the round_function named ROUND_DECODED, with vectors of 512 bits. The including file
 * defines round_two(rounded, low, high), which is VCVTNE2PS2BF16 on 16 floats at each address. */
#include "daemon/gemm/formats/common/wide.h"

typedef uint16_t halves __attribute__((vector_size(CHUNK_BYTES), may_alias));

static ALWAYS_INLINE void round_two(halves *rounded, const float *low, const float *high);

void ROUND_DECODED(uint32_t *restrict words, const float *restrict values)
{
    for (int64_t word = 0; word < CHUNK_WORDS; word++, words += NR, values += 2 * NR) {
        for (int64_t i = 0; i < NR; i += NR / 2) {
            halves both;
            round_two(&both, values + i, values + NR + i);
            *(halves *)(words + i) = __builtin_shufflevector(
                both, both, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23, 8, 24, 9, 25,
                10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
        }
    }
}
