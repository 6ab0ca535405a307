/* The block types in plain C, as windows.h puts it. */
#include "daemon/gemm/formats/blocks/windows.h"
#include "daemon/gemm/tiles/tile.h"

#include <math.h>

#define MR 4

/* A window of one column. */
struct column {
    int64_t elements;
    int8_t levels[SUPER_ELEMENTS];
    struct scale_fields fields[SUPER_ELEMENTS / LEAST_GROUP];
};

static int32_t sum_products(const struct column *w, const struct a_window *a, int64_t first,
                            int64_t count)
{
    int32_t sum = 0;
    for (int64_t i = first; i < first + count; i++)
        sum += w->levels[i] * a->levels[i];
    return sum;
}

static float add_as_a_whole(float sum, const struct scheme *scheme, const struct column *w,
                            const struct a_window *a)
{
    int32_t products = 0;
    int32_t minima = 0;
    for (int64_t group = 0, at = 0; at < SUPER_ELEMENTS; group++, at += scheme->group) {
        products += w->fields[at / LEAST_GROUP].sub_scale * sum_products(w, a, at, scheme->group);
        minima += w->fields[at / LEAST_GROUP].sub_minimum * a->sums[group];
    }
    float total = (float)products * w->fields->scale;
    if (scheme->has_minima)
        total = fmaf(-(float)minima, w->fields->minimum, total);
    return fmaf(total, a->scales[0], sum);
}

static float add_by_blocks(float sum, const struct scheme *scheme, const struct column *w,
                           const struct a_window *a)
{
    for (int64_t first = 0; first < w->elements; first += CHUNK_BYTES) {
        float total = -0.0f;
        for (int64_t at = first; at < first + CHUNK_BYTES; at += BLOCK_ELEMENTS) {
            const struct scale_fields *fields = &w->fields[at / LEAST_GROUP];
            float scale = scheme->group ? fields->scale * (float)fields->sub_scale : fields->scale;
            total = fmaf((float)sum_products(w, a, at, BLOCK_ELEMENTS), scale, total);
        }
        sum = fmaf(total, a->scales[first / CHUNK_BYTES], sum);
    }
    for (int64_t block = 0; scheme->has_minima && block < w->elements / BLOCK_ELEMENTS; block++)
        sum = fmaf(a->scales[block / 2] * (float)a->sums[block],
                   w->fields[block * BLOCK_ELEMENTS / LEAST_GROUP].minimum, sum);
    return sum;
}

static void multiply_column(const struct kernel_call *call, int64_t chunk, int64_t column)
{
    const struct call_site *site = call->site;
    const struct scheme *scheme = scheme_of(site->a->weight->format->dtype);
    const struct a_windows a = a_windows_at(site->a, site->row, site->chunk + chunk);
    const int64_t first = chunk * CHUNK_BYTES;
    struct column w = {.elements = smaller(call->chunks - chunk, WINDOW_CHUNKS) * CHUNK_BYTES};
    for (int64_t i = 0; i < w.elements; i++)
        w.levels[i] = (int8_t)scheme_level(scheme, call->w, first + i, column);
    for (int64_t i = 0; i < w.elements; i += LEAST_GROUP)
        w.fields[i / LEAST_GROUP] = scheme_fields(scheme, call->w, first + i, column);

    for (int64_t row = 0; row < call->rows; row++) {
        float *out = (float *)(call->accumulators + row * ACCUMULATOR_ROW_BYTES) + column;
        float sum = (scheme_is_summed_whole(scheme) ? add_as_a_whole : add_by_blocks)(
            call->accumulate || chunk > 0 ? *out : 0, scheme, &w, &a.rows[row]);
        for (int i = 0; i < a.outlier_counts[row]; i++) {
            const struct outlier outlier = a.outliers[row][i];
            sum += outlier.value * scheme_value(scheme, w.fields[outlier.element / LEAST_GROUP],
                                                w.levels[outlier.element]);
        }
        *out = sum;
    }
}

static void multiply(const struct kernel_call *call)
{
    assert_call(call, MR, 1);
    for (int64_t chunk = 0; chunk < call->chunks; chunk += WINDOW_CHUNKS)
        for (int64_t column = 0; column < NR; column++)
            multiply_column(call, chunk, column);
}

const struct kernel blocks_4x32_portable = {
    .name = "blocks_4x32_portable",
    .multiply = multiply,
    .isa = ISA_PORTABLE,
    .mr = MR,
    .row_unit = 1,
    .call_panels = 1,
    .kc = 16,
    .any_kc = true,
    .row_cycles = 1024,
};
