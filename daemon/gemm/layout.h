/* The units in which both operands are packed.
 *
 * A *word* is four bytes of consecutive K, as it is multiplied: one f32, two bf16 or four int8. It
 * is what one vector lane takes in one instruction, so a single geometry serves every format.
 *
 * A *chunk* is 16 words: a cache line, and a row of an AMX tile. K is padded to whole chunks with
 * zeroes, and lengths of K are counted in chunks.
 *
 * A *panel* is NR output channels of a weight, stored as [word of K][channel]. In oneDNN's terms
 * that is BA16a32b for f32, BA16a32b2a for bf16 and BA16a32b4a for int8. A format may store its
 * panels narrower than they are multiplied. */
#ifndef GEMM_LAYOUT_H
#define GEMM_LAYOUT_H

#include "amxgemm.h"

#define WORD_BYTES INT64_C(4)
#define CHUNK_WORDS INT64_C(16)
#define CHUNK_BYTES (CHUNK_WORDS * WORD_BYTES)
#define NR INT64_C(32)
#define PANEL_WORD_BYTES (NR * WORD_BYTES)   /* one word of K for a whole panel */
#define PANEL_CHUNK_BYTES (NR * CHUNK_BYTES) /* one chunk of K for a whole panel */

/* Consecutive rows, panels or chunks. */
struct span {
    int64_t first, count;
};

static inline int64_t span_end(struct span span)
{
    return span.first + span.count;
}

#endif
