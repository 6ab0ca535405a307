/* Generates BRGeMM ukernels. Each chunk of K is one element of the batch, so they read A in our own
 * kernels' layout, through a table of offsets. */
#include "daemon/gemm/onednn/generator.h"

#ifdef DNNL_EXPERIMENTAL_UKERNEL

#include "proto/number.h"

#include <oneapi/dnnl/dnnl_ukernel.h>
#include <stdlib.h>

const struct generator generator = {.name = "brgemm", .row_major = false, .can_resume = true};

struct generated {
    dnnl_brgemm_t brgemm;
};

static bool generate(dnnl_brgemm_t *brgemm, amxgemm_dtype dtype, struct tile_shape shape)
{
    struct generator_types types = generator_types(dtype);
    int64_t chunk_elements = CHUNK_BYTES / number_bytes(dtype);
    size_t scratch_bytes;
    return dnnl_brgemm_create(brgemm, shape.rows, NR, chunk_elements, shape.chunks, chunk_elements,
                              NR, ACCUMULATOR_ROW_BYTES / WORD_BYTES, types.a, types.w,
                              types.sums) == dnnl_success &&
           dnnl_brgemm_set_add_C(*brgemm, shape.accumulate) == dnnl_success &&
           dnnl_brgemm_finalize(*brgemm) == dnnl_success &&
           dnnl_brgemm_get_scratchpad_size(*brgemm, &scratch_bytes) == dnnl_success &&
           scratch_bytes <= GENERATOR_SCRATCH_BYTES &&
           dnnl_brgemm_generate(*brgemm) == dnnl_success;
}

struct generated *generated_create(amxgemm_dtype dtype, struct tile_shape shape, int threads,
                                   const char **refusal)
{
    (void)threads;
    struct generated *generated = calloc(1, sizeof *generated);
    if (generated && generate(&generated->brgemm, dtype, shape))
        return generated;
    generated_destroy(generated);
    *refusal = "oneDNN has no BRGeMM for this type on this instruction set";
    return NULL;
}

void generated_destroy(struct generated *generated)
{
    if (generated && generated->brgemm)
        dnnl_brgemm_destroy(generated->brgemm);
    free(generated);
}

void generated_multiply(struct generated *generated, const struct kernel_call *tile, char *scratch)
{
    dnnl_dim_t offsets[MAX_KC][2];
    for (int64_t chunk = 0; chunk < tile->chunks; chunk++) {
        offsets[chunk][0] = chunk * tile->rows * CHUNK_BYTES;
        offsets[chunk][1] = chunk * PANEL_CHUNK_BYTES;
    }
    dnnl_brgemm_set_hw_context(generated->brgemm); /* loads its tile configuration if need be */
    dnnl_brgemm_execute(generated->brgemm, tile->a, tile->w, offsets[0], tile->accumulators,
                        scratch);
}

#endif
