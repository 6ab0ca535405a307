/* fp8: e4m3 codes, with an f32 scale for each channel or each group. It has only the wide method.
 * The library refuses the two codes for NaN, which would count as 480 here. */
#include "daemon/gemm/formats/common/transpose.h"
#include "daemon/gemm/formats/fp8/fp8.h"

#define EIGHT_ONES 1, 1, 1, 1, 1, 1, 1, 1

extern const struct format fp8_format;

_Alignas(LINE_BYTES) const float fp8_ones[NR] = {EIGHT_ONES, EIGHT_ONES, EIGHT_ONES, EIGHT_ONES};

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

static void separate_pairs(char *restrict to, const uint32_t *restrict words, struct span columns)
{
    uint16_t *pairs = (uint16_t *)to + columns.first;
    for (int64_t i = 0; i < columns.count; i++) {
        pairs[i] = (uint16_t)words[i];
        pairs[NR + i] = (uint16_t)(words[i] >> 16);
    }
}

static void pack(const struct portion *portion)
{
    const struct packed_weight *weight = portion->weight;
    transpose_and_rearrange(portion, separate_pairs);
    float *scales = fp8_scales(weight, portion->panel, 0) + portion->columns.first;
    for (int64_t i = 0; i < portion->columns.count; i++) {
        const unaligned_f32 *given =
            (const unaligned_f32 *)(portion->from + i * portion->stride_bytes + weight->k);
        for (int64_t group = 0; group < weight->records; group++)
            scales[group * NR + i] = given[group] * FP8_SCALE_FACTOR;
    }
}

static ALWAYS_INLINE float value_of(const char *codes, int64_t element, int64_t column, float scale)
{
    const int8_t code = (int8_t)codes[element / 2 * FP8_PAIR_BYTES + 2 * column + element % 2];
    return f32_from_f16((uint16_t)(code * FP8_F16_FACTOR & FP8_F16_MASK)) * scale;
}

static void decode(const struct packed_weight *weight, int64_t panel, int64_t first,
                   float values[restrict DECODED_ELEMENTS][NR])
{
    const char *codes = packed_weight_panel(weight, panel) + first * NR;
    const float *scales = fp8_factors(weight, panel, first);
    for (int64_t element = 0; element < DECODED_ELEMENTS; element += 2, codes += FP8_PAIR_BYTES) {
        for (int64_t i = 0; i < NR; i++) {
            values[element][i] = value_of(codes, 0, i, scales[i]);
            values[element + 1][i] = value_of(codes, 1, i, scales[i]);
        }
    }
}

static void read_row(const struct packed_weight *weight, int64_t channel, unaligned_f32 *out)
{
    const char *codes = packed_weight_panel(weight, channel / NR);
    for (int64_t first = 0; first < weight->k; first += SCALING_GROUP_UNIT) {
        const float scale = fp8_scales(weight, channel / NR, first)[channel % NR];
        for (int64_t i = first; i < smaller(first + SCALING_GROUP_UNIT, weight->k); i++)
            out[i] = value_of(codes, i, channel % NR, scale);
    }
}

static const float *channel_scales(const struct packed_weight *weight, int64_t panel)
{
    return fp8_scales(weight, panel, 0);
}

DEFINE_TUNED_DECODER(decoder, decode, fp8, channel_scales);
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
