/* GGUF's block types for tests, element by element. None of it shares code with the product. */
#ifndef SUPPORT_BLOCKS_H
#define SUPPORT_BLOCKS_H

#include "tests/support/matrix.h"

#define EACH_BLOCK_TYPE(dtype)                                                                     \
    for (amxgemm_dtype dtype = AMXGEMM_Q4_0; (dtype) <= AMXGEMM_MXFP4; (dtype)++)

int64_t block_elements(amxgemm_dtype dtype);
int64_t block_bytes(amxgemm_dtype dtype);

/* n dense rows of k elements, as u8. All bits are random, but for those that keep scales modest. */
struct matrix blocks_random(struct random *random, amxgemm_dtype dtype, int64_t n, int64_t k);

/* Likewise, with every byte but the scales' as given. */
struct matrix blocks_filled(struct random *random, amxgemm_dtype dtype, int64_t n, int64_t k,
                            uint8_t byte);

/* Their values, as f32. */
struct matrix blocks_values(const struct matrix *blocks, amxgemm_dtype dtype);

#endif
