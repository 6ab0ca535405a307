/* f32: a word is one element. */
#include "daemon/gemm/formats/common/floats.h"
#include "daemon/gemm/formats/common/transpose.h"

extern const struct format f32_format;
extern const struct kernel f32_12x32_avx512f, f32_6x32_avx2, f32_4x32_portable;

static const struct kernel *const kernels[] = {
    &f32_12x32_avx512f,
    &f32_6x32_avx2,
    &f32_4x32_portable,
    NULL,
};

static const struct method method = {
    .format = &f32_format,
    .takes = floats_are_taken,
    .a_packer = &a_as_f32,
    .kernels = kernels,
    .onednn_dtype = AMXGEMM_F32,
};

static void read_row(const struct packed_weight *weight, int64_t channel, unaligned_f32 *out)
{
    const float *column = (const float *)packed_weight_panel(weight, channel / NR) + channel % NR;
    for (int64_t i = 0; i < weight->k; i++)
        out[i] = column[i * NR];
}

const struct format f32_format = {
    .dtype = AMXGEMM_F32,
    .chunk_elements = CHUNK_WORDS,
    .panel_chunk_bytes = PANEL_CHUNK_BYTES,
    .max_k = FORMAT_MAX_K,
    .pack = transpose_portion,
    .read_row = read_row,
    .methods = (const struct method *const[]){&method, NULL},
};
