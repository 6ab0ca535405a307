/* s4, which is multiplied as s8 by a quantised A, or else by the wide method. Each panel is
 * followed by its records. */
#include "daemon/gemm/formats/common/floats.h"
#include "daemon/gemm/formats/common/quantise.h"
#include "daemon/gemm/formats/common/transpose.h"
#include "daemon/gemm/formats/s4/levels.h"

extern const struct format s4_format;
extern const struct kernel q4_32x32_amx, q4_12x32_avx512vnni, q4_8x32_avx512bw, q4_6x32_avxvnni,
    q4_4x32_avx2, q4_4x32_portable;

static const struct kernel *const kernels[] = {
    &q4_32x32_amx,
    &q4_12x32_avx512vnni,
    &q4_8x32_avx512bw,
    &q4_6x32_avxvnni,
    &q4_4x32_avx2,
    &q4_4x32_portable,
    NULL,
};

static const struct method method = {
    .format = &s4_format,
    .takes = floats_are_taken,
    .a_packer = &a_in_steps,
    .kernels = kernels,
    .is_same_on_any_isa = true,
    .multiply = multiply_in_steps,
};

/* Nibbles 0 to 3 go to the low halves of the bytes, and 4 to 7 to the high. */
static uint32_t interleave_nibbles(uint32_t word)
{
    uint32_t low = word & 0xFFFF;
    uint32_t high = word >> 16;
    low = (low | low << 8) & 0x00FF00FF;
    high = (high | high << 8) & 0x00FF00FF;
    low = (low | low << 4) & 0x0F0F0F0F;
    high = (high | high << 4) & 0x0F0F0F0F;
    return (low | high << 4) ^ LEVEL_OFFSET * 0x11111111u;
}

static void interleave(char *restrict to, const uint32_t *restrict words, struct span columns)
{
    for (int64_t i = 0; i < columns.count; i++)
        ((uint32_t *)to)[columns.first + i] = interleave_nibbles(words[i]);
}

static void pack(const struct portion *portion)
{
    transpose_and_rearrange(portion, interleave);
    scales_pack(portion);
}

static void read_row(const struct packed_weight *weight, int64_t channel, unaligned_f32 *out)
{
    scales_read_row(weight, channel, out, W_BITS, level_of);
}

static void decode(const struct packed_weight *weight, int64_t panel, int64_t first,
                   float values[restrict DECODED_ELEMENTS][NR])
{
    scales_decode(weight, panel, first, values, W_BITS, level_of);
}

DEFINE_TUNED_DECODER(decoder, decode, s4, NULL);
static const struct method wide = WIDE_METHOD(&s4_format);

const struct format s4_format = {
    .dtype = AMXGEMM_S4,
    .chunk_elements = CHUNK_BYTES,
    .panel_chunk_bytes = PANEL_CHUNK_BYTES / 2,
    .max_k = FORMAT_MAX_K,
    .takes_scaling = scales_are_valid,
    .lay_out = scales_lay_out,
    .pack = pack,
    .read_row = read_row,
    .methods = (const struct method *const[]){&method, &wide, NULL},
    .decoder = &decoder,
};
