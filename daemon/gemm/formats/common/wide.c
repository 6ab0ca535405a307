/* Packs A for the kernel that does the work, decodes a slice, and calls that kernel on the two. */
#include "daemon/gemm/formats/common/wide.h"

#include "daemon/gemm/formats/common/convert.h"
#include "daemon/gemm/tiles/decoding_amx.h"

extern const struct kernel bf16_32x32_amx, f32_12x32_avx512f, f32_6x32_avx2, f32_4x32_portable;

/* A chunk of the weight is `planes` chunks of the inner kernel's. */
struct wide_kernel {
    struct kernel kernel;
    const struct kernel *inner;
};

static bool is_bare(const struct packed_weight *weight)
{
    return weight->format->decoder->channel_scales && !weight->scaling.group_size;
}

static void finish_row(const struct summed_row *row)
{
    const struct packed_weight *weight = row->a->weight;
    float *restrict sums = row->accumulators;
    for (int64_t at = 0; is_bare(weight) && at < row->columns; at += NR) {
        const float *scales =
            weight->format->decoder->channel_scales(weight, (row->first_column + at) / NR);
        for (int64_t i = 0; i < NR; i++)
            sums[at + i] *= scales[i];
    }
}

bool wide_skip_finish(const struct packed_weight *weight, const struct row_group *group,
                      struct span panels, struct direct_c *direct)
{
    (void)group, (void)panels, (void)direct;
    return !is_bare(weight);
}

/* A slice is the f32 kernels' fixed kc. As bf16 it is 32 KiB, which fits any AMX core's L1. */
#define WIDE_FIELDS(element_bytes)                                                                 \
    .finish_row = finish_row, .call_panels = 1, .kc = FIXED_KC_ELEMENTS / WIDE_CHUNK_ELEMENTS,     \
    .plane_major = true, .planes = WIDE_CHUNK_ELEMENTS * (element_bytes) / CHUNK_BYTES

static const struct wide_kernel amx = {
    {.name = "wide_32x32_amx",
     .isa = ISA_AMX,
     .features = CPU_AMX,
     .mr = 32,
     .row_unit = 16,
     .takes_strides = true,
     .row_cycles = 4,
     .decode_cycles = 500,
     WIDE_FIELDS(2)},
    &bf16_32x32_amx,
};

static const struct wide_kernel avx512bw = {
    {.name = "wide_12x32_avx512bw",
     .isa = ISA_AVX512,
     .features = CPU_AVX512F | CPU_AVX512BW,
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
    &amx.kernel, &avx512bw.kernel, &avx2.kernel, &portable.kernel, NULL,
};

/* ---- A ---- */

static ALWAYS_INLINE void pack_a_as(const struct a_slice *slice, const amxgemm_dtype packed)
{
    const amxgemm_dtype given = slice->group->a_dtype;
    const int64_t width = CHUNK_BYTES / number_bytes(packed);
    const int64_t stride_bytes = slice->stride_bytes / (WIDE_CHUNK_ELEMENTS / width);
    const int64_t first = slice->chunks.first * WIDE_CHUNK_ELEMENTS;
    const int64_t padded = slice->chunks.count * WIDE_CHUNK_ELEMENTS;
    const int64_t count = smaller(padded, slice->a->weight->k - first);
    char room[FIXED_KC_ELEMENTS * sizeof(float)];
    assert(padded <= FIXED_KC_ELEMENTS);
    const char *from = a_elements(slice, (struct span){first, count}, room);
    if (count < padded) {
        from = memmove(room, from, count * number_bytes(given));
        memset(room + count * number_bytes(given), 0, (padded - count) * number_bytes(given));
    }

    char *to = slice->to;
    for (int64_t at = 0; at < padded; at += width, to += stride_bytes)
        convert_floats(to, packed, from + at * number_bytes(given), given);
}

static ALWAYS_INLINE void pack_a(const struct a_slice *slice)
{
    if (slice->a->plan->kernel->isa == ISA_AMX)
        pack_a_as(slice, AMXGEMM_BF16);
    else
        pack_a_as(slice, AMXGEMM_F32);
}

WITH_THE_KERNELS_VECTORS(pack_with_vectors, pack_a)

const struct a_packer a_for_wide = {.pack = pack_with_vectors,
                                    .chunk_cycles = 3 * CONVERT_CHUNK_CYCLES};

/* ---- With vectors ---- */

/* Beyond k, the values must be zeroes: A's own would make a NaN of an infinity. */
static void decode_padded(const struct call_site *site, enum isa isa, int64_t first,
                          float values[][NR])
{
    const struct packed_weight *weight = site->a->weight;
    const int64_t count = larger(weight->k - first, 0);
    if (count > 0)
        weight->format->decoder->decode[isa](weight, site->panel, first, values);
    if (count < DECODED_ELEMENTS)
        memset(values[count], 0, (DECODED_ELEMENTS - count) * sizeof values[0]);
}

/* The next slice is prefetched during whichever takes longer, decoding or multiplying. */
static void multiply_with_vectors(const struct kernel *kernel, struct kernel_call *inner,
                                  const struct call_site *site)
{
    fused_function *fused = site->a->weight->format->decoder->fused[kernel->isa];
    if (fused && fused(inner, site))
        return;

    const struct prefetch_range nothing = {.first = inner->w};
    const bool decoding_is_longer = kernel->decode_cycles > inner->rows * kernel->row_cycles;
    const int64_t elements = inner->chunks * CHUNK_WORDS;
    struct prefetcher prefetcher = prefetcher_start(
        decoding_is_longer ? &inner->upcoming : &nothing, elements / DECODED_ELEMENTS);
    float(*values)[NR] = (void *)site->scratch;
    for (int64_t at = 0; at < elements; at += DECODED_ELEMENTS) {
        prefetch_chunk_to(&prefetcher, PREFETCH_TO_L2);
        decode_padded(site, kernel->isa, site->chunk * WIDE_CHUNK_ELEMENTS + at, values + at);
    }
    inner->upcoming = decoding_is_longer ? nothing : inner->upcoming;
    inner->w = site->scratch;
    inner->kernel->multiply(inner);
}

/* ---- With AMX ---- */

struct slice_rounding {
    struct rounding rounding;
    const struct call_site *site;
};

/* A hypervisor or an emulator may offer AMX without the vectors that go with it. */
static void round_chunk(void *context, int64_t index, char *chunk)
{
    struct slice_rounding *slice = context;
    const struct packed_weight *weight = slice->rounding.weight;
    const int64_t first = slice->site->chunk * WIDE_CHUNK_ELEMENTS + index * DECODED_ELEMENTS;
    const bool has_vectors =
        __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512bf16");
    if (has_vectors && weight->format->decoder->round && first + DECODED_ELEMENTS <= weight->k) {
        weight->format->decoder->round(&slice->rounding, first, chunk);
        return;
    }
    alignas(LINE_BYTES) float values[DECODED_ELEMENTS][NR];
    decode_padded(slice->site, has_vectors ? ISA_AVX512 : ISA_PORTABLE, first, values);
    if (has_vectors) {
        round_decoded_avx512vbmi(chunk, (const float *)values);
        return;
    }
    for (int64_t element = 0; element < DECODED_ELEMENTS; element++)
        for (int64_t i = 0; i < NR; i++)
            ((uint16_t *)chunk)[(element / 2 * NR + i) * 2 + element % 2] =
                bf16_from_f32(values[element][i]);
}

/* The first tile is multiplied while the slice is decoded, which takes about as long as two more.
 */
static void multiply_with_amx(struct kernel_call *inner, const struct call_site *site)
{
    assert_call(inner, MR, 1);
    struct slice_rounding slice = {{.weight = site->a->weight, .panel = site->panel}, site};
    const int64_t others = call_tiles(inner) - 1;
    struct kernel_call first = *inner;
    first.upcoming = take_share(&inner->upcoming, inner->upcoming.half_bytes * 3 / (3 + others));
    multiply_decoding(&first, others > 0 ? site->scratch : NULL, round_chunk, &slice);
    if (others == 0)
        return;
    skip_tile(inner);
    inner->w = site->scratch;
    inner->kernel->multiply(inner);
}

void wide_multiply(struct kernel_call *call, const struct call_site *site)
{
    const struct kernel *kernel = call->kernel;
    struct kernel_call inner = *call;
    inner.kernel = ((const struct wide_kernel *)kernel)->inner;
    inner.chunks *= kernel->planes;
    if (kernel->isa == ISA_AMX)
        multiply_with_amx(&inner, site);
    else
        multiply_with_vectors(kernel, &inner, site);
}
