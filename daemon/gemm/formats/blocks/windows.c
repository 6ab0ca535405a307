/* Packs A in windows. */
#include "daemon/gemm/formats/blocks/windows.h"

#include "daemon/platform/cpu.h"

#include <assert.h>

_Static_assert(SUPER_ELEMENTS == MAX_STEP, "outliers are found in the same windows");

static int64_t side_bytes(const struct packed_weight *weight)
{
    return windows_in_weight(weight) *
           (int64_t)(sizeof(struct a_window) + MAX_OUTLIERS * sizeof(struct outlier) + 1);
}

/* Of the first two elements of each word, and of the last two. */
struct pair {
    int32_t first, second;
};

static ALWAYS_INLINE struct pair sum_pairs(const int16_t *levels, const int count)
{
    typedef int16_t two_words __attribute__((vector_size(16), aligned(2), may_alias));
    two_words sums = {0};
    for (int i = 0; i < count; i += 8)
        sums += *(const two_words *)(levels + i);
    return (struct pair){sums[0] + sums[1] + sums[4] + sums[5],
                         sums[2] + sums[3] + sums[6] + sums[7]};
}

static uint32_t start_of(struct pair sums, const struct scheme *scheme, bool has_vnni)
{
    int32_t excess = scheme->offset + scheme_centre(scheme);
    if (has_vnni)
        return (uint32_t)(-excess * (sums.first + sums.second));
    excess /= scheme_has_two_digits(scheme) ? 16 : 1; /* it goes with the high digit */
    return (uint16_t)(-excess * sums.first) | (uint32_t)(-excess * sums.second) << 16;
}

static void store_window(struct a_window *restrict to, const struct window *restrict window,
                         int64_t elements, const struct scheme *scheme, bool has_vnni)
{
    for (int64_t i = 0; i < elements; i++)
        to->levels[i] = (int8_t)window->values[i];
    for (int64_t i = 0; i < (scheme_is_summed_whole(scheme) ? 1 : elements / BLOCK_ELEMENTS); i++)
        to->scales[i] = window->factors[i].scale;

    const int run = scheme_run(scheme);
    memset(to->sums, 0, sizeof to->sums);
    for (int64_t i = 0, at = 0; at < elements; i++, at += run) {
        struct pair sums =
            run == 16 ? sum_pairs(window->values + at, 16) : sum_pairs(window->values + at, 32);
        int16_t *sum = &to->sums[scheme->group == 16 ? i : at / BLOCK_ELEMENTS];
        *sum = (int16_t)(*sum + sums.first + sums.second);
        to->starts[i] = start_of(sums, scheme, has_vnni);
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
            scheme_is_summed_whole(scheme) ? SUPER_ELEMENTS : BLOCK_ELEMENTS);

        const struct a_windows to = a_windows_at(slice->a, slice->row, chunk);
        store_window(to.rows, &window, smaller(end - chunk, WINDOW_CHUNKS) * CHUNK_BYTES, scheme,
                     kernel->features & (CPU_AVX512VNNI));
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
