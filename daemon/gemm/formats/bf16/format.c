/* bf16: a word is two elements. Subnormals count as zero on every CPU, because that is what the
 * bf16 instructions do.
 *
 * With SCALING_WIDE_A, it stands for an f32 weight of the same values, subnormals included, and
 * gives that format's bits from half the bytes. The kernels that widen add a word's upper half
 * first, so such a weight has each word's elements the other way round. */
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

const struct kernel *const bf16_widening_kernels[] = {
    &bf16_12x32_avx512f,
    &bf16_6x32_avx2,
    &bf16_4x32_portable,
    NULL,
};

/* ---- Packing A ---- */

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

/* The even elements in one plane, and the odd in the next. */
static ALWAYS_INLINE void widen_chunk(uint32_t *restrict planes, const char *restrict from,
                                      amxgemm_dtype dtype)
{
    uint32_t elements[BF16_CHUNK_ELEMENTS] = {0};
    for (int64_t first = 0; first < BF16_CHUNK_ELEMENTS; first += CHUNK_WORDS)
        convert_floats((char *)&elements[first], AMXGEMM_F32, from + first * number_bytes(dtype),
                       dtype);
    for (int64_t i = 0; i < CHUNK_WORDS; i++) {
        planes[i] = elements[2 * i];
        planes[CHUNK_WORDS + i] = elements[2 * i + 1];
    }
}

static ALWAYS_INLINE void pack_wide_a(const struct a_slice *slice)
{
    convert_slice(slice, widen_chunk, NULL);
}

WITH_THE_KERNELS_VECTORS(pack_wide_with_vectors, pack_wide_a)

const struct a_packer a_as_f32_planes = {.pack = pack_wide_with_vectors,
                                         .chunk_cycles = 2 * CONVERT_CHUNK_CYCLES};

/* ---- The weight ---- */

static const struct method method = {
    .format = &bf16_format,
    .takes = floats_are_taken,
    .a_packer = &a_as_bf16,
    .kernels = bf16_kernels,
    .flushes_subnormals = true,
    .onednn_dtype = AMXGEMM_BF16,
};

static const struct method wide_method = {
    .format = &bf16_format,
    .takes = floats_are_taken_wide,
    .a_packer = &a_as_f32_planes,
    .kernels = bf16_widening_kernels,
};

static bool has_swapped_pairs(const struct packed_weight *weight)
{
    return weight->scaling.traits & SCALING_WIDE_A;
}

static void swap_pairs(char *restrict to, const uint32_t *restrict words, struct span columns)
{
    uint32_t *swapped = (uint32_t *)to + columns.first;
    for (int64_t i = 0; i < columns.count; i++)
        swapped[i] = words[i] << 16 | words[i] >> 16;
}

static void pack(const struct portion *portion)
{
    if (has_swapped_pairs(portion->weight))
        transpose_and_rearrange(portion, swap_pairs);
    else
        transpose_portion(portion);
}

void bf16_read_column(const struct packed_weight *weight, const char *chunks, int64_t column,
                      int64_t count, unaligned_f32 *out)
{
    const uint16_t *pairs = (const uint16_t *)chunks + 2 * column;
    const int64_t swap = has_swapped_pairs(weight);
    for (int64_t i = 0; i < count; i++)
        out[i] = f32_from_bf16(pairs[i / 2 * 2 * NR + (i + swap) % 2]);
}

static void read_row(const struct packed_weight *weight, int64_t channel, unaligned_f32 *out)
{
    bf16_read_column(weight, packed_weight_panel(weight, channel / NR), channel % NR, weight->k,
                     out);
}

const struct format bf16_format = {
    .dtype = AMXGEMM_BF16,
    .chunk_elements = BF16_CHUNK_ELEMENTS,
    .panel_chunk_bytes = PANEL_CHUNK_BYTES,
    .max_k = FORMAT_MAX_K,
    .pack = pack,
    .read_row = read_row,
    .methods = (const struct method *const[]){&method, &wide_method, NULL},
    .codec = &bf16_codec,
};
