/* How s4 is stored, as tiles/scaled.h needs to know. Four bytes have two words of int8: the first
 * in their low nibbles and the second in the high, each level plus 8. */
#ifndef GEMM_FORMATS_S4_LEVELS_H
#define GEMM_FORMATS_S4_LEVELS_H

#include <stdint.h>

#define W_BITS 4
#define LEVEL_OFFSET 8
#define UNPACK_LEVELS(w, part) ((w) >> 4 * (part)&0x0F0F0F0F)
#define LEVEL_SHIFT(element) ((element) % 4 * 8 + ((element)&4))

static inline int32_t level_of(uint32_t word, int element)
{
    return (int32_t)(word >> LEVEL_SHIFT(element) & 15) - LEVEL_OFFSET;
}

#endif
