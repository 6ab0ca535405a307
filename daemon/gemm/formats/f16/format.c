/* f16, which is multiplied as f32 and gives that format's bits. A panel has two bytes for each
 * word, and the kernels widen them as they load. */
#include "daemon/gemm/formats/common/floats.h"
#include "daemon/gemm/formats/common/transpose.h"

extern const struct format f16_format;
extern const struct kernel f16_12x32_avx512f, f16_6x32_avx2, f16_4x32_portable;

static const struct kernel *const kernels[] = {
    &f16_12x32_avx512f,
    &f16_6x32_avx2,
    &f16_4x32_portable,
    NULL,
};

static const struct method method = {
    .format = &f16_format,
    .takes = floats_are_taken,
    .a_packer = &a_as_f32,
    .kernels = kernels,
};

/* Four bytes of a channel are two words. */
static void separate_halves(char *restrict to, const uint32_t *restrict words, struct span columns)
{
    uint16_t *halves = (uint16_t *)to + columns.first;
    for (int64_t i = 0; i < columns.count; i++) {
        halves[i] = (uint16_t)words[i];
        halves[NR + i] = (uint16_t)(words[i] >> 16);
    }
}

static void pack(const struct portion *portion)
{
    transpose_and_rearrange(portion, separate_halves);
}

static void read_row(const struct packed_weight *weight, int64_t channel, unaligned_f32 *out)
{
    const uint16_t *column =
        (const uint16_t *)packed_weight_panel(weight, channel / NR) + channel % NR;
    for (int64_t i = 0; i < weight->k; i++)
        out[i] = f32_from_f16(column[i * NR]);
}

const struct format f16_format = {
    .dtype = AMXGEMM_F16,
    .chunk_elements = CHUNK_WORDS,
    .panel_chunk_bytes = PANEL_CHUNK_BYTES / 2,
    .max_k = FORMAT_MAX_K,
    .pack = pack,
    .read_row = read_row,
    .methods = (const struct method *const[]){&method, NULL},
};
