/* Packs A in windows. */
#include "daemon/gemm/formats/blocks/windows.h"

#include "daemon/platform/cpu.h"

#include <assert.h>
#include <emmintrin.h>

_Static_assert(SUPER_ELEMENTS == MAX_STEP, "outliers are found in the same windows");

static int64_t side_bytes(const struct packed_weight *weight)
{
    return windows_in_weight(weight) *
           (int64_t)(sizeof(struct a_window) + MAX_OUTLIERS * sizeof(struct outlier) + 1);
}

/* Stores 16 levels. Returns four sums of pairs of them, which are a word's first and last in turn.
 */
static __m128i store_sixteen(int8_t *to, const int16_t *values)
{
    const __m128i low = _mm_loadu_si128((const __m128i_u *)values);
    const __m128i high = _mm_loadu_si128((const __m128i_u *)(values + 8));
    _mm_store_si128((__m128i *)to, _mm_packs_epi16(low, high));
    return _mm_madd_epi16(_mm_add_epi16(low, high), _mm_set1_epi16(1));
}

/* Stores a chunk of levels. Returns a pair of 16-bit sums for each 16 of them. */
static __m128i store_chunk(int8_t *to, const int16_t *values)
{
    const __m128 first =
        (__m128)_mm_packs_epi32(store_sixteen(to, values), store_sixteen(to + 16, values + 16));
    const __m128 second = (__m128)_mm_packs_epi32(store_sixteen(to + 32, values + 32),
                                                  store_sixteen(to + 48, values + 48));
    return _mm_add_epi16((__m128i)_mm_shuffle_ps(first, second, _MM_SHUFFLE(2, 0, 2, 0)),
                         (__m128i)_mm_shuffle_ps(first, second, _MM_SHUFFLE(3, 1, 3, 1)));
}

static void store_window(struct a_window *to, const struct window *window, int64_t chunks,
                         const struct scheme *scheme, bool has_vnni)
{
    const bool is_in_sixteens = scheme->group == LEAST_GROUP;
    const __m128i excess = _mm_set1_epi16((int16_t)-scheme->offset);
    for (int64_t i = 0; i < chunks; i++) {
        to->scales[i] = window->factors[scheme_is_summed_whole(scheme) ? 0 : i].scale;
        __m128i pairs = store_chunk(to->levels + i * CHUNK_BYTES, window->values + i * CHUNK_BYTES);
        if (!is_in_sixteens)
            pairs = _mm_add_epi16(pairs, _mm_shuffle_epi32(pairs, _MM_SHUFFLE(2, 3, 0, 1)));
        ((__m128i *)to->starts)[i] =
            has_vnni ? _mm_madd_epi16(pairs, excess) : _mm_mullo_epi16(pairs, excess);

        __m128i sums = _mm_madd_epi16(pairs, _mm_set1_epi16(1));
        if (!is_in_sixteens)
            sums = _mm_shuffle_epi32(sums, _MM_SHUFFLE(2, 0, 2, 0));
        _mm_storeu_si64(to->sums + i * (is_in_sixteens ? 4 : 2), _mm_packs_epi32(sums, sums));
    }
}

static void pack_a(const struct a_slice *slice)
{
    const struct packed_weight *weight = slice->a->weight;
    const struct scheme *scheme = scheme_of(weight->format->dtype);
    const struct kernel *kernel = slice->a->plan->kernel;
    const int64_t end = span_end(slice->chunks);

    assert(slice->chunks.first % WINDOW_CHUNKS == 0);
    for (int64_t chunk = slice->chunks.first; chunk < end; chunk += WINDOW_CHUNKS) {
        const int64_t first = chunk * CHUNK_BYTES;
        struct window window;
        quantiser_for(kernel)->window(
            &window, slice->source + first * number_bytes(slice->group->a_dtype), slice->group,
            smaller(weight->k - first, SUPER_ELEMENTS),
            scheme_is_summed_whole(scheme) ? SUPER_ELEMENTS : CHUNK_BYTES);

        const struct a_windows to = a_windows_at(slice->a, slice->row, chunk);
        store_window(to.rows, &window, smaller(end - chunk, WINDOW_CHUNKS), scheme,
                     kernel->features & (CPU_AVX512VNNI | CPU_AVXVNNI));
        *to.outlier_counts = (uint8_t)window.outlier_count;
        memcpy(to.outliers, window.outliers, window.outlier_count * sizeof *window.outliers);
    }
}

const struct a_packer a_in_windows = {
    .pack = pack_a,
    .chunk_cycles = QUANTISE_CHUNK_CYCLES,
    .is_in_steps = true,
    .side_bytes = side_bytes,
    .side_chunk_bytes = sizeof(struct a_window) / WINDOW_CHUNKS,
};
