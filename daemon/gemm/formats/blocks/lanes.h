/* What the block types' kernels do with vectors, of which each lane is a column of a panel. Before
 * including this file, a kernel defines VECTOR_BITS, and VNNI as the prefix that the assembler
 * needs for those instructions, if it has them. */
#ifndef GEMM_FORMATS_BLOCKS_LANES_H
#define GEMM_FORMATS_BLOCKS_LANES_H

#include "daemon/gemm/formats/blocks/unpacked.h"
#include "daemon/gemm/tiles/trickle.h"

typedef int32_t lane;

#include "daemon/gemm/tiles/simd.h"

typedef float floats __attribute__((vector_size(sizeof(vector)), may_alias));
typedef int32_t stored_vector __attribute__((vector_size(sizeof(vector)), may_alias));
typedef uint32_t unsigned_vector __attribute__((vector_size(sizeof(vector))));

#define UNROLLED _Pragma("GCC unroll 16")
#define LANES (VECTOR_BITS / 32)
#define PANEL_VECTORS ((int)(NR / LANES))

/* An operand of an instruction. With AVX-VNNI, only the first 16 registers can be encoded. */
#if VECTOR_BITS == 512
#define REGISTER(value) "v"(value)
#else
#define REGISTER(value) "x"(value)
#endif

/* The vectors of a row of 32-bit numbers. */
#define INTEGERS(row) ((stored_vector *)(row))
#define FLOATS(row) ((floats *)(row))

/* An instruction of two vectors. */
#define APPLY(operation, x, y) ((vector)SIMD(operation)((integers)(x), (integers)(y)))

static ALWAYS_INLINE vector repeat(int32_t value)
{
    return value - (vector){0};
}

static ALWAYS_INLINE vector repeat_word(const void *address)
{
    return repeat((int32_t) * (const unaligned_u32 *)address);
}

static ALWAYS_INLINE floats to_floats(vector values)
{
    return __builtin_convertvector(values, floats);
}

static ALWAYS_INLINE vector shift_left(vector values, int bits)
{
    return (vector)((unsigned_vector)values << bits);
}

/* Of each lane's low 16 bits. */
static ALWAYS_INLINE vector extend_sign(vector values)
{
    return shift_left(values, 16) >> 16;
}

/* Adds the products of signed 16-bit pairs. */
static ALWAYS_INLINE vector add_pair_products(vector sums, vector x, vector y)
{
#ifdef VNNI
    __asm__(VNNI "vpdpwssd %2, %1, %0" : "+" REGISTER(sums) : REGISTER(x), REGISTER(y));
    return sums;
#else
    return sums + APPLY(madd_epi16, x, y);
#endif
}

/* ---- From products to outputs ---- */

/* Each takes the v-th vector of a panel, and a row of A. */

/* For the registers to hold over several rows. */
struct whole_scales {
    floats scale, minimum;
    vector sub_minima[MAX_GROUPS / 2];
};

static ALWAYS_INLINE struct whole_scales whole_scales_at(const struct window_scales *w, int v,
                                                         const int minima_pairs)
{
    struct whole_scales scales;
    scales.scale = FLOATS(&w->scale)[v];
    scales.minimum = minima_pairs ? FLOATS(&w->minimum)[v] : (floats){0};
    UNROLLED
    for (int i = 0; i < minima_pairs; i++)
        scales.sub_minima[i] = INTEGERS(w->minima + i)[v];
    return scales;
}

static ALWAYS_INLINE floats total_as_a_whole(vector products, const struct whole_scales *w,
                                             const struct a_window *a, const int minima_pairs)
{
    const floats total = to_floats(products) * w->scale;
    if (minima_pairs == 0)
        return total;
    vector minima = APPLY(madd_epi16, repeat_word(a->sums), w->sub_minima[0]);
    UNROLLED
    for (int64_t i = 1; i < minima_pairs; i++)
        minima = add_pair_products(minima, repeat_word(a->sums + 2 * i), w->sub_minima[i]);
    return SIMD(fnmadd_ps)(to_floats(minima), w->minimum, total);
}

static ALWAYS_INLINE int scheme_minima_pairs(const struct scheme *scheme)
{
    return scheme->has_minima ? scheme_groups(scheme) / 2 : 0;
}

/* Calls an inline function with those pairs as a constant, after the other arguments. */
#define WITH_MINIMA_PAIRS(scheme, function, ...)                                                   \
    (scheme_minima_pairs(scheme) == 0   ? function(__VA_ARGS__, 0)                                 \
     : scheme_minima_pairs(scheme) == 4 ? function(__VA_ARGS__, 4)                                 \
                                        : function(__VA_ARGS__, 8))

static ALWAYS_INLINE void add_total(char *out, int v, floats total, float a_scale)
{
    FLOATS(out)[v] = SIMD(fmadd_ps)(total, SIMD(set1_ps)(a_scale), FLOATS(out)[v]);
}

/* ---- Values, as scheme_value rounds them ---- */

struct factors {
    floats scale, minimum;
};

static ALWAYS_INLINE struct factors
factors_at(const struct scheme *scheme, const struct window_scales *w, int v, uint32_t element)
{
    const uint32_t group = element / (scheme->group == LEAST_GROUP ? LEAST_GROUP : BLOCK_ELEMENTS);
    if (!scheme_is_summed_whole(scheme))
        return (struct factors){FLOATS(w->scales + group)[v],
                                scheme->has_minima ? FLOATS(w->minima + group)[v] : -(floats){0}};
    struct factors factors = {FLOATS(&w->scale)[v] *
                                  to_floats(extend_sign(INTEGERS(w->scales + group)[v])),
                              -(floats){0}}; /* adding -0 changes nothing */
    if (scheme->has_minima)
        factors.minimum = -(FLOATS(&w->minimum)[v] *
                            to_floats(INTEGERS(w->minima + group / 2)[v] >> group % 2 * 16 & 0xFF));
    return factors;
}

/* Of an unpacked word. */
static ALWAYS_INLINE vector signed_levels(const struct scheme *scheme, const struct unpacked *w,
                                          vector word)
{
    return APPLY(sub_epi8, word, SIMD(set1_epi8)((char)(scheme->offset - w->bias)));
}

static ALWAYS_INLINE floats value_of(struct factors factors, vector levels, uint32_t byte)
{
    return factors.scale * to_floats(shift_left(levels, (int)(24 - 8 * byte)) >> 24) +
           factors.minimum;
}

/* ---- The loop over windows ---- */

/* One window of a call. */
struct window_work {
    const struct scheme *scheme;
    const char *stored;
    int64_t blocks;
    struct a_windows a;
    int64_t rows;
    char *accumulators;
};

static ALWAYS_INLINE struct window_work window_work_at(const struct kernel_call *call,
                                                       int64_t chunk)
{
    const struct call_site *site = call->site;
    const struct format *format = site->a->weight->format;
    return (struct window_work){
        .scheme = scheme_of(format->dtype),
        .stored = call->w + chunk * format->panel_chunk_bytes,
        .blocks = 2 * smaller(call->chunks - chunk, WINDOW_CHUNKS),
        .a = a_windows_at(site->a, site->row, site->chunk + chunk),
        .rows = call->rows,
        .accumulators = call->accumulators,
    };
}

static ALWAYS_INLINE void begin_accumulators(const struct kernel_call *call)
{
    for (int64_t row = 0; !call->accumulate && row < call->rows; row++)
        memset(call->accumulators + row * ACCUMULATOR_ROW_BYTES, 0, PANEL_WORD_BYTES);
}

/* Those of a plain type. */
static ALWAYS_INLINE void add_minima(const struct window_work *work, const struct window_scales *w)
{
    if (work->scheme->group || !work->scheme->has_minima)
        return;
    for (int64_t row = 0; row < work->rows; row++) {
        const struct a_window *a = work->a.rows + row;
        for (int64_t block = 0; block < work->blocks; block++) {
            const float sum = a->scales[block / 2] * (float)a->sums[block];
            UNROLLED
            for (int v = 0; v < PANEL_VECTORS; v++)
                add_total(work->accumulators + row * ACCUMULATOR_ROW_BYTES, v,
                          FLOATS(w->minima + block)[v], sum);
        }
    }
}

static ALWAYS_INLINE void add_outlier(char *out, const struct scheme *scheme,
                                      const struct unpacked *w, struct outlier outlier)
{
    const uint32_t element = (uint32_t)outlier.element;
    const union across *word = w->words + unpacked_block(element / BLOCK_ELEMENTS, w->gap) +
                               element % BLOCK_ELEMENTS / WORD_BYTES;
    floats *sums = FLOATS(out);
    UNROLLED
    for (int v = 0; v < PANEL_VECTORS; v++)
        sums[v] += outlier.value * value_of(factors_at(scheme, &w->scales, v, element),
                                            signed_levels(scheme, w, INTEGERS(word)[v]),
                                            element % WORD_BYTES);
}

_Static_assert(KERNEL_SPARE_ROWS * sizeof(struct a_window) <= PACKED_A_SPARE_BYTES,
               "kernels read 16 rows' windows or counts, wherever A ends");

/* A bit for each of up to 16 rows, from this one. Few rows have any. */
static ALWAYS_INLINE uint32_t rows_with_outliers(const struct window_work *work, int64_t first)
{
    const __m128i counts = _mm_loadu_si128((const __m128i_u *)(work->a.outlier_counts + first));
    const uint32_t rows = _mm_movemask_epi8(_mm_cmpgt_epi8(counts, _mm_setzero_si128()));
    return rows & ((1u << smaller(work->rows - first, 16)) - 1);
}

static void add_outliers(const struct window_work *work, const struct unpacked *w)
{
    for (int64_t first = 0; first < work->rows; first += 16) {
        for (uint32_t rows = rows_with_outliers(work, first); rows; rows &= rows - 1) {
            const int64_t row = first + __builtin_ctz(rows);
            for (int i = 0; i < work->a.outlier_counts[row]; i++)
                add_outlier(work->accumulators + row * ACCUMULATOR_ROW_BYTES, work->scheme, w,
                            work->a.outliers[row][i]);
        }
    }
}

#endif
