/* How s8 is stored, as tiles/scaled.h needs to know: a word is four levels, as they are. */
#ifndef GEMM_FORMATS_S8_LEVELS_H
#define GEMM_FORMATS_S8_LEVELS_H

#include <stdint.h>

#define W_BITS 8
#define LEVEL_OFFSET 0
#define UNPACK_LEVELS(w, part) (w)
#define LEVEL_SHIFT(element) ((element) % 4 * 8)

/* The even or the odd levels of a vector, sign-extended to 16 bits. */
#define WIDEN_LEVELS(w, plane)                                                                     \
    ((vector)SIMD(srai_epi16)((plane) == 0 ? SIMD(slli_epi16)((integers)(w), 8) : (integers)(w), 8))

static inline int32_t level_of(uint32_t word, int element)
{
    return (int32_t)(word << (24 - LEVEL_SHIFT(element))) >> 24;
}

#endif
