/* Packs A for the kernel that does the work, decodes a slice, and calls that kernel on the two. */
#include "daemon/gemm/formats/common/wide.h"

#include "daemon/gemm/formats/common/convert.h"
#include "daemon/gemm/tiles/prefetcher.h"

extern const struct kernel bf16_32x32_amx, f32_12x32_avx512f, f32_6x32_avx2, f32_4x32_portable;

/* A chunk of the weight is `planes` chunks of the inner kernel's. */
struct wide_kernel {
    struct kernel kernel;
    const struct kernel *inner;
};

/* A slice is the f32 kernels' fixed kc. As bf16 it is 32 KiB, which fits any AMX core's L1. */
#define WIDE_FIELDS(element_bytes)                                                                 \
    .call_panels = 1, .kc = FIXED_KC_ELEMENTS / WIDE_CHUNK_ELEMENTS, .plane_major = true,          \
    .planes = WIDE_CHUNK_ELEMENTS * (element_bytes) / CHUNK_BYTES

static const struct wide_kernel amx = {
    {.name = "wide_32x32_amx",
     .isa = ISA_AMX,
     .features = CPU_AMX,
     .mr = 32,
     .row_unit = 16,
     .takes_strides = true,
     .row_cycles = 4,
     .decode_cycles = 400,
     WIDE_FIELDS(2)},
    &bf16_32x32_amx,
};

static const struct wide_kernel avx512f = {
    {.name = "wide_12x32_avx512f",
     .isa = ISA_AVX512,
     .features = CPU_AVX512F,
     .mr = 12,
     .row_unit = 1,
     .takes_strides = true,
     .row_cycles = 64,
     .decode_cycles = 350,
     WIDE_FIELDS(4)},
    &f32_12x32_avx512f,
};

static const struct wide_kernel avx2 = {
    {.name = "wide_6x32_avx2",
     .isa = ISA_AVX2,
     .features = CPU_AVX2,
     .mr = 6,
     .row_unit = 1,
     .takes_strides = true,
     .row_cycles = 128,
     .decode_cycles = 450,
     WIDE_FIELDS(4)},
    &f32_6x32_avx2,
};

static const struct wide_kernel portable = {
    {.name = "wide_4x32_portable",
     .isa = ISA_PORTABLE,
     .mr = 4,
     .row_unit = 1,
     .row_cycles = 512,
     .decode_cycles = 1200,
     WIDE_FIELDS(4)},
    &f32_4x32_portable,
};

const struct kernel *const wide_kernels[] = {
    &amx.kernel, &avx512f.kernel, &avx2.kernel, &portable.kernel, NULL,
};

bool wide_takes(const struct packed_weight *weight, amxgemm_dtype a_dtype)
{
    return number_is_floating(a_dtype) && weight->scaling.traits & SCALING_WIDE_A;
}

/* ---- A ---- */

static ALWAYS_INLINE void pack_a_as(const struct a_slice *slice, const amxgemm_dtype packed)
{
    const amxgemm_dtype given = slice->group->a_dtype;
    const int64_t width = CHUNK_BYTES / number_bytes(packed);
    const int64_t stride_bytes = slice->stride_bytes / (WIDE_CHUNK_ELEMENTS / width);
    const int64_t k = slice->a->weight->k;
    const int64_t end = span_end(slice->chunks) * WIDE_CHUNK_ELEMENTS;
    char *to = slice->to;
    for (int64_t at = slice->chunks.first * WIDE_CHUNK_ELEMENTS; at < end;
         at += width, to += stride_bytes) {
        const char *from = slice->source + smaller(at, k) * number_bytes(given);
        char padded[2 * CHUNK_BYTES];
        if (at + width > k)
            from = memcpy(memset(padded, 0, sizeof padded), from,
                          larger(k - at, 0) * number_bytes(given));
        if (given == packed) {
            memcpy(to, from, CHUNK_BYTES);
            continue;
        }
        float values[2 * CHUNK_WORDS];
        number_widen(values, from, given, width);
        number_narrow(to, packed, values, width);
    }
}

static void pack_a(const struct a_slice *slice)
{
    if (slice->a->plan->kernel->isa == ISA_AMX)
        pack_a_as(slice, AMXGEMM_BF16);
    else
        pack_a_as(slice, AMXGEMM_F32);
}

const struct a_packer a_for_wide = {.pack = pack_a, .chunk_cycles = 3 * CONVERT_CHUNK_CYCLES};

/* ---- The weight ---- */

void round_decoded_portable(uint32_t *restrict words, const float *restrict values)
{
    for (int64_t word = 0; word < CHUNK_WORDS; word++, words += NR, values += 2 * NR)
        for (int64_t i = 0; i < NR; i++)
            words[i] = bf16_from_f32(values[i]) | (uint32_t)bf16_from_f32(values[NR + i]) << 16;
}

/* Beyond k, the values must be zeroes: A's own would make a NaN of an infinity. */
static void decode_padded(decode_function *decode, const struct call_site *site, int64_t first,
                          float values[][NR])
{
    const struct packed_weight *weight = site->a->weight;
    const int64_t count = larger(weight->k - first, 0);
    if (count > 0)
        decode(weight, site->panel, first, values);
    if (count < DECODED_ELEMENTS)
        memset(values[count], 0, (DECODED_ELEMENTS - count) * sizeof values[0]);
}

static void decode_slice(const struct kernel_call *call, const struct call_site *site,
                         const struct prefetch_range *upcoming)
{
    const enum isa isa = call->kernel->isa;
    decode_function *decode = site->a->weight->format->decoder->decode[isa_vectors(isa)];
    round_function *round_decoded =
        __builtin_cpu_supports("avx512bf16") ? round_decoded_avx512bf16 : round_decoded_portable;
    const int64_t steps = call->chunks * WIDE_CHUNK_ELEMENTS / DECODED_ELEMENTS;
    struct prefetcher prefetcher = prefetcher_start(upcoming, steps);
    _Alignas(LINE_BYTES) float values[DECODED_ELEMENTS][NR];
    for (int64_t step = 0; step < steps; step++) {
        const int64_t first = site->chunk * WIDE_CHUNK_ELEMENTS + step * DECODED_ELEMENTS;
        prefetch_chunk_to(&prefetcher, PREFETCH_TO_L2);
        if (isa == ISA_AMX) {
            decode_padded(decode, site, first, values);
            round_decoded((uint32_t *)(site->scratch + step * PANEL_CHUNK_BYTES), (float *)values);
        } else {
            decode_padded(decode, site, first, (void *)(site->scratch + step * sizeof values));
        }
    }
}

/* The next slice is prefetched during whichever takes longer, decoding or multiplying. */
void wide_multiply(struct kernel_call *call, const struct call_site *site)
{
    const struct kernel *kernel = call->kernel;
    struct kernel_call inner = *call;
    inner.kernel = ((const struct wide_kernel *)kernel)->inner;
    inner.chunks *= kernel->planes;
    fused_function *const *fused = site->a->weight->format->decoder->fused;
    if (kernel->isa != ISA_AMX && fused[kernel->isa] && fused[kernel->isa](&inner, site))
        return;

    const struct prefetch_range nothing = {.first = call->w};
    const bool decoding_is_longer = kernel->decode_cycles > call->rows * kernel->row_cycles;
    decode_slice(call, site, decoding_is_longer ? &call->upcoming : &nothing);
    inner.upcoming = decoding_is_longer ? nothing : call->upcoming;
    inner.w = site->scratch;
    inner.kernel->multiply(&inner);
}

void wide_read_row(const struct packed_weight *weight, int64_t channel, unaligned_f32 *out)
{
    _Alignas(LINE_BYTES) float values[DECODED_ELEMENTS][NR];
    for (int64_t first = 0; first < weight->k; first += DECODED_ELEMENTS) {
        weight->format->decoder->decode[ISA_PORTABLE](weight, channel / NR, first, values);
        for (int64_t i = 0; i < smaller(DECODED_ELEMENTS, weight->k - first); i++)
            out[first + i] = values[i][channel % NR];
    }
}
