/* Packing the values of a weight, which for every format starts as a transposition of words. */
#ifndef GEMM_FORMATS_COMMON_TRANSPOSE_H
#define GEMM_FORMATS_COMMON_TRANSPOSE_H

#include "daemon/gemm/packed_weight.h"

/* For a format whose panels have the channels' bytes as they are. */
void transpose_portion(const struct portion *portion);

/* For one that then rearranges them. This gets the same four bytes of each of some columns, and
 * `to` is the PANEL_WORD_BYTES that those of all NR columns take. */
typedef void rearrange_function(char *restrict to, const uint32_t *restrict words,
                                struct span columns);
void transpose_and_rearrange(const struct portion *portion, rearrange_function *rearrange);

#endif
