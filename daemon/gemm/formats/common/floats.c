/* Packs A as f32. */
#include "daemon/gemm/formats/common/floats.h"

#include "daemon/gemm/formats/common/convert.h"

bool floats_are_taken(const struct packed_weight *weight, amxgemm_dtype a_dtype)
{
    return number_is_floating(a_dtype) && !(weight->scaling.traits & SCALING_WIDE_A);
}

static ALWAYS_INLINE void widen(uint32_t *restrict words, const char *restrict from,
                                amxgemm_dtype dtype)
{
    const unaligned_u16 *halves = (const unaligned_u16 *)from;
    if (dtype == AMXGEMM_F32) {
        memcpy(words, from, CHUNK_BYTES);
        return;
    }
#pragma GCC unroll 1 /* once unrolled, f16's branches are no longer vectorised */
    for (int i = 0; i < CHUNK_WORDS; i++)
        words[i] =
            f32_to_bits(dtype == AMXGEMM_F16 ? f32_from_f16(halves[i]) : f32_from_bf16(halves[i]));
}

static void pack_a(const struct a_slice *slice)
{
    convert_slice(slice, widen, NULL);
}

const struct a_packer a_as_f32 = {
    .pack = pack_a, .chunk_cycles = CONVERT_CHUNK_CYCLES, .dtype = AMXGEMM_F32};
