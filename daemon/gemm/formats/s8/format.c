/* s8: a word is four levels. Each panel is followed by any records, and the last by the sum of each
 * channel's levels. Besides the wide method, it has three:
 *
 *     exact      integer A, and no groups   one integer sum over all of K; the s8 kernels
 *     quantised  floating A                 scaled after each step; the q8 kernels
 *     grouped    integer A, and groups      the same, but A less its zero point takes nine bits
 */
#include "daemon/gemm/formats/common/convert.h"
#include "daemon/gemm/formats/common/floats.h"
#include "daemon/gemm/formats/common/quantise.h"
#include "daemon/gemm/formats/common/transpose.h"
#include "daemon/gemm/formats/s8/exact.h"
#include "daemon/gemm/formats/s8/levels.h"

/* The longest K at which a sum of such products always fits 32 bits. */
#define LONGEST_K(a_magnitude, w_magnitude) (INT32_MAX / ((a_magnitude) * (w_magnitude)))

extern const struct format s8_format;

static bool is_byte(amxgemm_dtype dtype)
{
    return dtype == AMXGEMM_S8 || dtype == AMXGEMM_U8;
}

/* ---- Exact ---- */

extern const struct kernel s8_32x32_amx, s8_12x32_avx512vnni, s8_12x32_avx512bw, s8_6x32_avxvnni,
    s8_6x32_avx2, s8_4x32_portable;

static const struct kernel *const exact_kernels[] = {
    &s8_32x32_amx,
    &s8_12x32_avx512vnni,
    &s8_12x32_avx512bw,
    &s8_6x32_avxvnni,
    &s8_6x32_avx2,
    &s8_4x32_portable,
    NULL,
};

static bool takes_exactly(const struct packed_weight *weight, amxgemm_dtype a_dtype)
{
    return is_byte(a_dtype) && weight->scaling.group_size == 0;
}

/* A zero point gives A the reach of u8. If the weight has them too, finish_exact_row has room for
 * that, unless C itself is s32. */
static struct k_limit limit_k(const struct packed_weight *weight, const struct row_group *group)
{
    if (group->c_dtype == AMXGEMM_S32 && weight->scaling.traits & SCALING_HAS_ZERO_POINTS)
        return (struct k_limit){LONGEST_K(255, 255), " with zero points and c_dtype s32"};
    if (group->a_zero_point)
        return (struct k_limit){LONGEST_K(255, 128), " with a_zero_point"};
    return (struct k_limit){LONGEST_K(group->a_dtype == AMXGEMM_U8 ? 255 : 128, 128), ""};
}

static ALWAYS_INLINE void make_unsigned(uint32_t *restrict words, const char *restrict from,
                                        amxgemm_dtype dtype)
{
    uint32_t offsets = dtype == AMXGEMM_S8 ? SIGNED_A_OFFSET * 0x01010101u : 0;
    for (int i = 0; i < CHUNK_WORDS; i++)
        words[i] = ((const unaligned_u32 *)from)[i] ^ offsets;
}

/* The even elements in 16 bits each, and then the odd ones. */
static ALWAYS_INLINE uint32_t split_word(uint32_t word, int plane)
{
    return word >> 8 * plane & 0x00FF00FF;
}

static ALWAYS_INLINE void pack_a(const struct a_slice *slice)
{
    if (slice->a->plan->kernel->planes == 2)
        convert_slice(slice, make_unsigned, split_word);
    else
        convert_slice(slice, make_unsigned, NULL);
}

WITH_THE_KERNELS_VECTORS(pack_with_vectors, pack_a)

static const struct a_packer a_as_u8 = {
    .pack = pack_with_vectors, .chunk_cycles = CONVERT_CHUNK_CYCLES, .dtype = AMXGEMM_U8};

/* If all there is to do is to take out A's excess, the accumulators can start without it. */
static bool skip_finish(const struct packed_weight *weight, const struct row_group *group,
                        struct span panels, struct direct_c *direct)
{
    if (group->c_dtype != AMXGEMM_S32 || weight->records > 0)
        return false;
    const uint32_t excess = a_excess(group);
    const int32_t *sums = channel_sums(weight) + panels.first * NR;
    for (int64_t i = 0; excess != 0 && i < panels.count * NR; i++)
        ((uint32_t *)direct->room)[i] = -excess * (uint32_t)sums[i];
    direct->initial = excess != 0 ? direct->room : NULL;
    return true;
}

static const struct method exact = {
    .format = &s8_format,
    .takes = takes_exactly,
    .a_packer = &a_as_u8,
    .kernels = exact_kernels,
    .is_exact = true,
    .is_same_on_any_isa = true,
    .onednn_dtype = AMXGEMM_S8,
    .limit_k = limit_k,
    .skip_finish = skip_finish,
};

/* ---- In steps ---- */

extern const struct kernel q8_32x32_amx, q8_12x32_avx512vnni, q8_12x32_avx512bw, q8_6x32_avxvnni,
    q8_6x32_avx2, q8_4x32_portable;

static const struct kernel *const quantised_kernels[] = {
    &q8_32x32_amx,
    &q8_12x32_avx512vnni,
    &q8_12x32_avx512bw,
    &q8_6x32_avxvnni,
    &q8_6x32_avx2,
    &q8_4x32_portable,
    NULL,
};

/* Those with two planes. */
static const struct kernel *const grouped_kernels[] = {
    &q8_12x32_avx512bw,
    &q8_6x32_avx2,
    &q8_4x32_portable,
    NULL,
};

static bool takes_in_groups(const struct packed_weight *weight, amxgemm_dtype a_dtype)
{
    return is_byte(a_dtype) && weight->scaling.group_size > 0;
}

static const struct method quantised = {
    .format = &s8_format,
    .takes = floats_are_taken,
    .a_packer = &a_in_steps,
    .kernels = quantised_kernels,
    .is_same_on_any_isa = true,
    .multiply = multiply_in_steps,
};

static const struct method grouped = {
    .format = &s8_format,
    .takes = takes_in_groups,
    .a_packer = &a_in_steps,
    .kernels = grouped_kernels,
    .is_same_on_any_isa = true,
    .multiply = multiply_in_steps,
};

/* ---- Storage ---- */

static void lay_out(struct packed_weight *weight)
{
    scales_lay_out(weight);
    weight->trailer_bytes += weight->panels * NR * (int64_t)sizeof(int32_t);
}

/* Sums the packed copy rather than the source, which a client could change under us. */
static void sum_panel(const struct packed_weight *weight, int64_t panel)
{
    const int16_t *pairs = (const int16_t *)packed_weight_panel(weight, panel);
    int32_t sums[NR] = {0};
    for (int64_t chunk = 0; chunk < weight->chunks; chunk++) {
        int16_t partial[2 * NR] = {0}; /* 16 bits hold one chunk, and vectorise well */
        for (int word = 0; word < CHUNK_WORDS; word++, pairs += 2 * NR)
            for (int i = 0; i < 2 * NR; i++)
                partial[i] = (int16_t)(partial[i] + (int8_t)pairs[i] + (pairs[i] >> 8));
        for (int64_t column = 0; column < NR; column++)
            sums[column] += partial[2 * column] + partial[2 * column + 1];
    }
    memcpy(channel_sums(weight) + panel * NR, sums, sizeof sums);
}

static void pack(const struct portion *portion)
{
    transpose_portion(portion);
    scales_pack(portion);
    if (portion->is_last)
        sum_panel(portion->weight, portion->panel);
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

DEFINE_TUNED_DECODER(decoder, decode, s8, NULL);
static const struct method wide = WIDE_METHOD(&s8_format);

const struct format s8_format = {
    .dtype = AMXGEMM_S8,
    .chunk_elements = CHUNK_BYTES,
    .panel_chunk_bytes = PANEL_CHUNK_BYTES,
    .max_k = LONGEST_K(128, 128),
    .takes_scaling = scales_are_valid,
    .lay_out = lay_out,
    .pack = pack,
    .read_row = read_row,
    .methods = (const struct method *const[]){&exact, &quantised, &grouped, &wide, NULL},
    .decoder = &decoder,
};
