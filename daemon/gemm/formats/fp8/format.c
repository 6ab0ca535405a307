/* fp8: e4m3 codes, with an f32 scale for each channel or each group. It has only the wide method.
 * The library refuses the two codes for NaN, which would count as 480 here. */
#include "daemon/gemm/formats/common/transpose.h"
#include "daemon/gemm/formats/fp8/fp8.h"

extern const struct format fp8_format;

static bool takes_scaling(struct scaling scaling, int64_t k)
{
    return scaling.group_size % SCALING_GROUP_UNIT == 0 && scaling.group_size < k &&
           scaling.traits == SCALING_HAS_SCALES;
}

static void lay_out(struct packed_weight *weight)
{
    weight->records = scaling_groups(weight->scaling, AMXGEMM_F8_E4M3, weight->k);
    weight->panel_bytes += weight->records * NR * (int64_t)sizeof(float);
}

static void separate_bytes(char *restrict to, const uint32_t *restrict words, struct span columns)
{
    for (int64_t i = 0; i < columns.count; i++)
        for (int64_t element = 0; element < WORD_BYTES; element++)
            to[element * NR + fp8_byte_of(columns.first + i)] = (char)(words[i] >> 8 * element);
}

static void pack(const struct portion *portion)
{
    const struct packed_weight *weight = portion->weight;
    transpose_and_rearrange(portion, separate_bytes);
    float *scales = fp8_scales(weight, portion->panel, 0) + portion->columns.first;
    for (int64_t i = 0; i < portion->columns.count; i++) {
        const unaligned_f32 *given =
            (const unaligned_f32 *)(portion->from + i * portion->stride_bytes + weight->k);
        for (int64_t group = 0; group < weight->records; group++)
            scales[group * NR + i] = given[group] * FP8_SCALE_FACTOR;
    }
}

static ALWAYS_INLINE float value_of(char code, float scale)
{
    return f32_from_f16((uint16_t)((int8_t)code * 128 & FP8_F16_MASK)) * scale;
}

static void decode_portable(const struct packed_weight *weight, int64_t panel, int64_t first,
                            float values[restrict DECODED_ELEMENTS][NR])
{
    const char *codes = fp8_codes(weight, panel, first);
    const float *scales = fp8_scales(weight, panel, first);
    for (int64_t element = 0; element < DECODED_ELEMENTS; element++, codes += NR) {
        for (int64_t i = 0; i < NR / 2; i++) {
            values[element][i] = value_of(codes[2 * i], scales[i]);
            values[element][NR / 2 + i] = value_of(codes[2 * i + 1], scales[NR / 2 + i]);
        }
    }
}

static void read_row(const struct packed_weight *weight, int64_t channel, unaligned_f32 *out)
{
    const int64_t panel = channel / NR;
    const char *codes = fp8_codes(weight, panel, 0) + fp8_byte_of(channel % NR);
    for (int64_t first = 0; first < weight->k; first += SCALING_GROUP_UNIT) {
        const float scale = fp8_scales(weight, panel, first)[channel % NR];
        for (int64_t i = first; i < smaller(first + SCALING_GROUP_UNIT, weight->k); i++)
            out[i] = value_of(codes[i * NR], scale);
    }
}

static const struct decoder decoder = {
    .decode = {decode_portable, fp8_decode_avx2, fp8_decode_avx512f},
    .fused = {NULL, fp8_fused_avx2, fp8_fused_avx512f},
};

static const struct method wide = WIDE_METHOD(&fp8_format);

const struct format fp8_format = {
    .dtype = AMXGEMM_F8_E4M3,
    .chunk_elements = WIDE_CHUNK_ELEMENTS,
    .panel_chunk_bytes = PANEL_CHUNK_BYTES,
    .max_k = FORMAT_MAX_K,
    .takes_scaling = takes_scaling,
    .lay_out = lay_out,
    .pack = pack,
    .read_row = read_row,
    .methods = (const struct method *const[]){&wide, NULL},
    .decoder = &decoder,
};
