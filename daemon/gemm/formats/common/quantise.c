/* Lays out what lies beside the tiles, and points the kernels to it. */
#include "daemon/gemm/formats/common/quantise.h"

static int64_t windows_in(const struct packed_weight *weight)
{
    return divide_up(weight->chunks * CHUNK_BYTES, MAX_STEP);
}

static int64_t side_bytes(const struct packed_weight *weight)
{
    return scales_steps(weight) * (int64_t)sizeof(struct step_factors) +
           windows_in(weight) * (MAX_OUTLIERS * (int64_t)sizeof(struct outlier) + 1);
}

struct step_factors *quantised_factors(const struct packed_a *a, int64_t row, int64_t chunk)
{
    return (struct step_factors *)packed_a_side(a) +
           (row - a->rows.first) * scales_steps(a->weight) + chunk * CHUNK_BYTES / a->weight->step;
}

struct row_outliers quantised_outliers(const struct packed_a *a, int64_t row)
{
    const int64_t windows = windows_in(a->weight);
    struct outlier(*lists)[MAX_OUTLIERS] = (void *)quantised_factors(a, span_end(a->rows), 0);
    uint8_t *counts = (uint8_t *)(lists + a->rows.count * windows);
    const int64_t first = (row - a->rows.first) * windows;
    return (struct row_outliers){windows, counts + first, lists + first};
}

const struct quantiser *quantiser_for(const struct kernel *kernel)
{
    static const struct quantiser *const by_vectors[] = {&quantiser_portable, &quantiser_avx2,
                                                         &quantiser_avx512f};
    return by_vectors[isa_vectors(kernel->isa)];
}

static void pack_a(const struct a_slice *slice)
{
    quantiser_for(slice->a->plan->kernel)->slice(slice);
}

const struct a_packer a_in_steps = {
    .pack = pack_a,
    .chunk_cycles = QUANTISE_CHUNK_CYCLES,
    .is_in_steps = true,
    .side_bytes = side_bytes,
    .side_chunk_bytes = CHUNK_BYTES / SCALING_GROUP_UNIT * sizeof(struct step_factors),
};

void multiply_in_steps(struct kernel_call *call, const struct call_site *site)
{
    const struct packed_weight *weight = site->a->weight;
    const void *stored = scales_stored(weight, site->panel, site->chunk * CHUNK_BYTES);
    call->steps = (struct kernel_steps){
        .words = weight->step / WORD_BYTES,
        .factors = quantised_factors(site->a, site->row, site->chunk),
        .factors_per_row = scales_steps(weight),
        .records =
            scales_whole((struct scale_record *)site->scratch, weight, stored,
                         divide_up(call->chunks * CHUNK_BYTES, weight->step), call->kernel->isa),
        .upcoming = scales_stored(weight, site->next_panel, site->next_chunk * CHUNK_BYTES),
        .records_per_step = weight->records > 1,
    };
    call->kernel->multiply(call);
}
