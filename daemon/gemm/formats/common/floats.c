/* Packs A as f32. */
#include "daemon/gemm/formats/common/floats.h"

#include "daemon/gemm/formats/common/convert.h"

bool floats_are_taken(const struct packed_weight *weight, amxgemm_dtype a_dtype)
{
    return number_is_floating(a_dtype) && !(weight->scaling.traits & SCALING_WIDE_A);
}

bool floats_are_taken_wide(const struct packed_weight *weight, amxgemm_dtype a_dtype)
{
    return number_is_floating(a_dtype) && weight->scaling.traits & SCALING_WIDE_A;
}

static ALWAYS_INLINE void widen(uint32_t *restrict words, const char *restrict from,
                                amxgemm_dtype dtype)
{
    convert_floats((char *)words, AMXGEMM_F32, from, dtype);
}

static ALWAYS_INLINE void pack_a(const struct a_slice *slice)
{
    convert_slice(slice, widen, NULL);
}

WITH_THE_KERNELS_VECTORS(pack_with_vectors, pack_a)

const struct a_packer a_as_f32 = {
    .pack = pack_with_vectors, .chunk_cycles = CONVERT_CHUNK_CYCLES, .dtype = AMXGEMM_F32};
