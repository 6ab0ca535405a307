/* The geometry that all formats share, and the division of a strip among its panels. */
#include "daemon/gemm/packed_weight.h"

struct filling {
    const struct packed_weight *weight;
    const struct weight_strip *strip;
};

struct packed_weight packed_weight_layout(const struct format *format, int64_t n, int64_t k,
                                          struct scaling scaling)
{
    struct packed_weight weight = {
        .format = format,
        .scaling = scaling,
        .n = n,
        .k = k,
        .panels = divide_up(n, NR),
        .chunks = divide_up(k, format->chunk_elements),
    };
    weight.panel_bytes = weight.chunks * format->panel_chunk_bytes;
    if (format->lay_out)
        format->lay_out(&weight);
    return weight;
}

int64_t packed_weight_bytes(const struct packed_weight *weight, int64_t channels)
{
    return divide_up(channels, NR) * weight->panel_bytes +
           (channels == weight->n ? weight->trailer_bytes : 0);
}

static void fill_panel(void *context, int64_t panel, int thread)
{
    (void)thread;
    const struct packed_weight *weight = ((const struct filling *)context)->weight;
    const struct weight_strip *strip = ((const struct filling *)context)->strip;
    int64_t panel_end = smaller((panel + 1) * NR, weight->n);
    int64_t first = larger(panel * NR, strip->first_channel);
    int64_t end = smaller(panel_end, strip->first_channel + strip->channels);
    weight->format->pack(&(struct portion){
        .weight = weight,
        .panel = panel,
        .columns = {first % NR, end - first},
        .is_last = end == panel_end,
        .from = strip->data + (first - strip->first_channel) * strip->stride_bytes,
        .stride_bytes = strip->stride_bytes,
    });
}

void packed_weight_fill(const struct packed_weight *weight, const struct weight_strip *strip,
                        struct executor executor)
{
    executor.for_each(executor.self, strip->first_channel / NR,
                      divide_up(strip->first_channel + strip->channels, NR), fill_panel,
                      &(struct filling){weight, strip});
}

void packed_weight_read_row(const struct packed_weight *weight, int64_t channel, void *out)
{
    weight->format->read_row(weight, channel, out);
}

bool packed_weight_is_well_formed(const struct packed_weight *weight)
{
    return !weight->format->is_compressed || weight->format->is_well_formed(weight);
}
