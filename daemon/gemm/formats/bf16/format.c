/* bf16: a word is two elements. Subnormals count as zero on every CPU, because that is what the
 * bf16 instructions do. */
#include "daemon/gemm/formats/bf16/bf16.h"
#include "daemon/gemm/formats/common/convert.h"
#include "daemon/gemm/formats/common/floats.h"
#include "daemon/gemm/formats/common/transpose.h"

extern const struct kernel bf16_32x32_amx, bf16_12x32_avx512bf16, bf16_12x32_avx512f,
    bf16_6x32_avx2, bf16_4x32_portable;

const struct kernel *const bf16_kernels[] = {
    &bf16_32x32_amx, &bf16_12x32_avx512bf16, &bf16_12x32_avx512f,
    &bf16_6x32_avx2, &bf16_4x32_portable,    NULL,
};

static ALWAYS_INLINE void round_chunk(uint32_t *restrict words, const char *restrict from,
                                      amxgemm_dtype dtype)
{
    convert_floats((char *)words, AMXGEMM_BF16, from, dtype);
}

/* The odd element as f32, and then the even one: the order in which VDPBF16PS adds them. */
static ALWAYS_INLINE uint32_t split_word(uint32_t word, int plane)
{
    return plane == 0 ? word & 0xFFFF0000 : word << 16;
}

static ALWAYS_INLINE void pack_a(const struct a_slice *slice)
{
    if (slice->a->plan->kernel->planes == 2)
        convert_slice(slice, round_chunk, split_word);
    else
        convert_slice(slice, round_chunk, NULL);
}

WITH_THE_KERNELS_VECTORS(pack_with_vectors, pack_a)

const struct a_packer a_as_bf16 = {
    .pack = pack_with_vectors, .chunk_cycles = CONVERT_CHUNK_CYCLES, .dtype = AMXGEMM_BF16};

static const struct method method = {
    .format = &bf16_format,
    .takes = floats_are_taken,
    .a_packer = &a_as_bf16,
    .kernels = bf16_kernels,
    .flushes_subnormals = true,
    .onednn_dtype = AMXGEMM_BF16,
};

void bf16_read_column(const char *chunks, int64_t column, int64_t count, unaligned_f32 *out)
{
    const uint16_t *pairs = (const uint16_t *)chunks + 2 * column;
    for (int64_t i = 0; i < count; i++)
        out[i] = f32_from_bf16(pairs[i / 2 * 2 * NR + i % 2]);
}

static void read_row(const struct packed_weight *weight, int64_t channel, unaligned_f32 *out)
{
    bf16_read_column(packed_weight_panel(weight, channel / NR), channel % NR, weight->k, out);
}

const struct format bf16_format = {
    .dtype = AMXGEMM_BF16,
    .chunk_elements = BF16_CHUNK_ELEMENTS,
    .panel_chunk_bytes = PANEL_CHUNK_BYTES,
    .max_k = FORMAT_MAX_K,
    .pack = transpose_portion,
    .read_row = read_row,
    .methods = (const struct method *const[]){&method, NULL},
    .codec = &bf16_codec,
};
