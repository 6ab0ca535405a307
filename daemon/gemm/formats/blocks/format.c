/* The formats of GGUF's block types, which differ only in their schemes. */
#include "daemon/gemm/formats/blocks/windows.h"
#include "daemon/gemm/formats/common/floats.h"
#include "daemon/gemm/formats/common/wide.h"

extern const struct kernel blocks_32x32_amx, digits_32x32_amx, blocks_32x32_amx_avx2,
    blocks_6x32_avx512vnni, blocks_6x32_avxvnni, blocks_4x32_avx2, blocks_4x32_portable;

#define OTHER_KERNELS                                                                              \
    &blocks_32x32_amx_avx2, &blocks_6x32_avx512vnni, &blocks_6x32_avxvnni, &blocks_4x32_avx2,      \
        &blocks_4x32_portable, NULL

static const struct kernel *const by_blocks[] = {&blocks_32x32_amx, OTHER_KERNELS};
static const struct kernel *const as_a_whole[] = {&digits_32x32_amx, OTHER_KERNELS};

static void lay_out(struct packed_weight *weight)
{
    weight->step = SUPER_ELEMENTS; /* a window, whatever the type */
}

static void multiply(struct kernel_call *call, const struct call_site *site)
{
    call->site = site;
    call->kernel->multiply(call);
}

/* Some whole blocks of one column, to values that are `stride` apart. */
static void read_column(const struct packed_weight *weight, int64_t channel, struct span elements,
                        unaligned_f32 *out, int64_t stride)
{
    const struct scheme scheme = *scheme_of(weight->format->dtype);
    const char *panel = packed_weight_panel(weight, channel / NR);
    const int64_t run = scheme.group ? scheme.group : BLOCK_ELEMENTS;
    for (int64_t first = elements.first; first < span_end(elements); first += run) {
        const struct scale_fields fields = scheme_fields(&scheme, panel, first, channel % NR);
        for (int64_t i = first; i < first + run; i++, out += stride)
            *out = scheme_value(&scheme, fields, scheme_level(&scheme, panel, i, channel % NR));
    }
}

static void read_row(const struct packed_weight *weight, int64_t channel, unaligned_f32 *out)
{
    read_column(weight, channel, (struct span){0, weight->k}, out, 1);
}

decode_function blocks_decode_avx2, blocks_decode_avx512vnni;

static void decode_portable(const struct packed_weight *weight, int64_t panel, int64_t first,
                            float values[restrict DECODED_ELEMENTS][NR])
{
    for (int64_t column = 0; column < NR; column++)
        read_column(weight, panel * NR + column, (struct span){first, DECODED_ELEMENTS},
                    (float *)values + column, NR);
}

static void decode_avx512(const struct packed_weight *weight, int64_t panel, int64_t first,
                          float values[restrict DECODED_ELEMENTS][NR])
{
    if (__builtin_cpu_supports("avx512vnni"))
        blocks_decode_avx512vnni(weight, panel, first, values);
    else
        blocks_decode_avx2(weight, panel, first, values);
}

static const struct decoder decoder = {
    .decode = {decode_portable, blocks_decode_avx2, decode_avx512}};

/* `bytes` is what `elements` of a channel take, as stored. MXFP4's blocks of zeroes have a
 * subnormal scale, which would slow the kernels down a hundredfold. */
#define DEFINE_FORMAT(name, type, elements, bytes, its_kernels)                                    \
    extern const struct format name##_format;                                                      \
    static const struct method name##_method = {                                                   \
        .format = &name##_format,                                                                  \
        .takes = floats_are_taken,                                                                 \
        .a_packer = &a_in_windows,                                                                 \
        .kernels = (its_kernels),                                                                  \
        .is_same_on_any_isa = true,                                                                \
        .flushes_subnormals = (type) == AMXGEMM_MXFP4,                                             \
        .multiply = multiply,                                                                      \
    };                                                                                             \
    static const struct method name##_wide = WIDE_METHOD(&name##_format);                          \
    const struct format name##_format = {                                                          \
        .dtype = (type),                                                                           \
        .chunk_elements = CHUNK_BYTES,                                                             \
        .panel_chunk_bytes = PANEL_CHUNK_BYTES * (bytes) / (elements),                             \
        .max_k = FORMAT_MAX_K,                                                                     \
        .k_multiple = (elements),                                                                  \
        .lay_out = lay_out,                                                                        \
        .pack = blocks_pack,                                                                       \
        .read_row = read_row,                                                                      \
        .methods = (const struct method *const[]){&name##_method, &name##_wide, NULL},             \
        .decoder = &decoder,                                                                       \
    }

DEFINE_FORMAT(q4_0, AMXGEMM_Q4_0, 32, 18, by_blocks);
DEFINE_FORMAT(q4_1, AMXGEMM_Q4_1, 32, 20, by_blocks);
DEFINE_FORMAT(q5_0, AMXGEMM_Q5_0, 32, 22, by_blocks);
DEFINE_FORMAT(q5_1, AMXGEMM_Q5_1, 32, 24, by_blocks);
DEFINE_FORMAT(q8_0, AMXGEMM_Q8_0, 32, 34, by_blocks);
DEFINE_FORMAT(q2_k, AMXGEMM_Q2_K, 256, 84, as_a_whole);
DEFINE_FORMAT(q3_k, AMXGEMM_Q3_K, 256, 110, as_a_whole);
DEFINE_FORMAT(q4_k, AMXGEMM_Q4_K, 256, 144, as_a_whole);
DEFINE_FORMAT(q5_k, AMXGEMM_Q5_K, 256, 176, as_a_whole);
DEFINE_FORMAT(q6_k, AMXGEMM_Q6_K, 256, 210, as_a_whole);
DEFINE_FORMAT(iq4_nl, AMXGEMM_IQ4_NL, 32, 18, by_blocks);
DEFINE_FORMAT(iq4_xs, AMXGEMM_IQ4_XS, 256, 138, by_blocks); /* its sub-scales are bytes */
DEFINE_FORMAT(mxfp4, AMXGEMM_MXFP4, 32, 17, by_blocks);
