/* One piece of oneDNN's code for one shape of tile. brgemm.c provides this where the library has
 * the ukernel API, and primitive.c where it does not. */
#ifndef GEMM_ONEDNN_GENERATOR_H
#define GEMM_ONEDNN_GENERATOR_H

#include "daemon/gemm/kernel.h"

#include <oneapi/dnnl/dnnl.h>

#define GENERATOR_MAX_ROWS INT64_C(64)
#define GENERATOR_SCRATCH_BYTES (INT64_C(256) << 10)

struct generated;

extern const struct generator {
    const char *name;
    bool row_major;  /* how it needs A */
    bool can_resume; /* on AMX, it can continue a chain from the accumulators */
} generator;

/* Returns NULL and says why if oneDNN has no fast code for this. */
struct generated *generated_create(amxgemm_dtype dtype, struct tile_shape shape, int threads,
                                   const char **refusal);
void generated_destroy(struct generated *generated);

/* Multiplies a call of one tile, whose rows may be fewer than the shape's. `scratch` is the
 * thread's own GENERATOR_SCRATCH_BYTES. */
void generated_multiply(struct generated *generated, const struct kernel_call *tile, char *scratch);

/* The types of A, W and the sums. Integer A is unsigned, as it is packed for every exact kernel. */
struct generator_types {
    dnnl_data_type_t a, w, sums;
};

static inline struct generator_types generator_types(amxgemm_dtype dtype)
{
    if (dtype == AMXGEMM_S8)
        return (struct generator_types){dnnl_u8, dnnl_s8, dnnl_s32};
    dnnl_data_type_t input = dtype == AMXGEMM_BF16 ? dnnl_bf16 : dnnl_f32;
    return (struct generator_types){input, input, dnnl_f32};
}

#endif
