/* The formats of GGUF's block types, which differ only in their schemes. */
#include "daemon/gemm/formats/blocks/windows.h"
#include "daemon/gemm/formats/common/floats.h"

extern const struct kernel blocks_4x32_portable;

static const struct kernel *const kernels[] = {&blocks_4x32_portable, NULL};

static void multiply(struct kernel_call *call, const struct call_site *site)
{
    call->site = site;
    call->kernel->multiply(call);
}

static void read_row(const struct packed_weight *weight, int64_t channel, unaligned_f32 *out)
{
    const struct scheme scheme = *scheme_of(weight->format->dtype);
    const char *panel = packed_weight_panel(weight, channel / NR);
    const int64_t run = scheme.group ? scheme.group : BLOCK_ELEMENTS;
    for (int64_t first = 0; first < weight->k; first += run) {
        const struct scale_fields fields = scheme_fields(&scheme, panel, first, channel % NR);
        for (int64_t i = first; i < first + run; i++)
            out[i] = scheme_value(&scheme, fields, scheme_level(&scheme, panel, i, channel % NR));
    }
}

/* `bytes` is what `elements` of a channel take, as stored. */
#define DEFINE_FORMAT(name, type, elements, bytes)                                                 \
    extern const struct format name##_format;                                                      \
    static const struct method name##_method = {                                                   \
        .format = &name##_format,                                                                  \
        .takes = floats_are_taken,                                                                 \
        .a_packer = &a_in_windows,                                                                 \
        .kernels = kernels,                                                                        \
        .is_same_on_any_isa = true,                                                                \
        .multiply = multiply,                                                                      \
    };                                                                                             \
    const struct format name##_format = {                                                          \
        .dtype = (type),                                                                           \
        .chunk_elements = CHUNK_BYTES,                                                             \
        .panel_chunk_bytes = PANEL_CHUNK_BYTES * (bytes) / (elements),                             \
        .max_k = FORMAT_MAX_K,                                                                     \
        .k_multiple = (elements),                                                                  \
        .pack = blocks_pack,                                                                       \
        .read_row = read_row,                                                                      \
        .methods = (const struct method *const[]){&name##_method, NULL},                           \
    }

DEFINE_FORMAT(q4_0, AMXGEMM_Q4_0, 32, 18);
DEFINE_FORMAT(q4_1, AMXGEMM_Q4_1, 32, 20);
DEFINE_FORMAT(q5_0, AMXGEMM_Q5_0, 32, 22);
DEFINE_FORMAT(q5_1, AMXGEMM_Q5_1, 32, 24);
DEFINE_FORMAT(q8_0, AMXGEMM_Q8_0, 32, 34);
DEFINE_FORMAT(q2_k, AMXGEMM_Q2_K, 256, 84);
DEFINE_FORMAT(q3_k, AMXGEMM_Q3_K, 256, 110);
DEFINE_FORMAT(q4_k, AMXGEMM_Q4_K, 256, 144);
DEFINE_FORMAT(q5_k, AMXGEMM_Q5_K, 256, 176);
DEFINE_FORMAT(q6_k, AMXGEMM_Q6_K, 256, 210);
DEFINE_FORMAT(iq4_nl, AMXGEMM_IQ4_NL, 32, 18);
DEFINE_FORMAT(iq4_xs, AMXGEMM_IQ4_XS, 256, 138); /* 2 more than ggml's: sub-scales are bytes */
DEFINE_FORMAT(mxfp4, AMXGEMM_MXFP4, 32, 17);
