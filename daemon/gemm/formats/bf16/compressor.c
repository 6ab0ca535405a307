/* Packs a bf16 weight as parcels. Each strip is packed plainly behind the parcels so far; and each
 * panel, once it is whole, is compressed there and closed up. */
#include "daemon/gemm/formats/bf16/bf16.h"

/* A weight that would save no more than one part in this many is not worth decoding. */
#define LEAST_SAVING 16

struct batch {
    const struct packed_weight *plain;
    int64_t *sizes; /* by parcel */
};

static int64_t directory_bytes(const struct packed_weight *weight)
{
    return (weight->panels * bf16_panel_parcels(weight) + 1) * (int64_t)sizeof(int64_t);
}

static void adopt(struct packed_weight *weight, int64_t bytes)
{
    weight->format = &bf16_compressed_format;
    weight->directory = (const int64_t *)(weight->data + bytes - directory_bytes(weight));
}

static bool saves_enough(const struct packed_weight *weight, int64_t bytes)
{
    int64_t plain_bytes = packed_weight_bytes(weight, weight->n);
    return plain_bytes - bytes > plain_bytes / LEAST_SAVING;
}

static int64_t reach_of(const struct compressor *compressor, const struct packed_weight *weight,
                        int64_t channels)
{
    int64_t panels = divide_up(channels, NR) - compressor->panels;
    int64_t reach = compressor->bytes + panels * weight->panel_bytes;
    if (channels < weight->n)
        return reach;
    reach += directory_bytes(weight);
    return saves_enough(weight, reach) ? reach
                                       : larger(reach, packed_weight_bytes(weight, weight->n));
}

static int64_t first_chunk_of(const struct packed_weight *weight, int64_t parcel)
{
    return parcel % bf16_panel_parcels(weight) * PARCEL_CHUNKS;
}

static char *plain_parcel(const struct packed_weight *plain, int64_t parcel)
{
    return packed_weight_panel(plain, parcel / bf16_panel_parcels(plain)) +
           first_chunk_of(plain, parcel) * PANEL_CHUNK_BYTES;
}

static void compress_parcel(void *context, int64_t parcel, int thread)
{
    (void)thread;
    const struct batch *batch = context;
    int64_t chunks = batch->plain->chunks - first_chunk_of(batch->plain, parcel);
    batch->sizes[parcel] = parcel_compress(plain_parcel(batch->plain, parcel),
                                           smaller(chunks, PARCEL_CHUNKS) * PANEL_CHUNK_BYTES);
}

/* The directory has each parcel's size, until its end is known. */
static void settle_panels(struct compressor *compressor, const struct packed_weight *plain,
                          int64_t panels, char *data, struct executor executor)
{
    const int64_t parcels = panels * bf16_panel_parcels(plain);
    int64_t *ends = compressor->offsets + compressor->panels * bf16_panel_parcels(plain) + 1;
    executor.for_each(executor.self, 0, parcels, compress_parcel, &(struct batch){plain, ends});
    for (int64_t parcel = 0; parcel < parcels; parcel++) {
        memmove(data + compressor->bytes, plain_parcel(plain, parcel), ends[parcel]);
        ends[parcel] = compressor->bytes += ends[parcel];
    }
    compressor->panels += panels;
}

/* From the end, since parcels move up, and only as far back as any has shrunk. */
static void undo(struct compressor *compressor, const struct packed_weight *weight)
{
    struct packed_weight compressed = *weight;
    compressed.directory = compressor->offsets;
    const int64_t parcels = bf16_panel_parcels(weight);
    for (int64_t i = weight->panels * parcels; i-- > 0;) {
        struct parcel parcel = bf16_parcel(&compressed, i / parcels, first_chunk_of(weight, i));
        if (parcel_is_plain(parcel) && parcel.data == plain_parcel(weight, i))
            break;
        _Alignas(CHUNK_BYTES) char plain[PARCEL_MAX_BYTES];
        expand_portable(plain, parcel);
        memcpy(plain_parcel(weight, i), plain, parcel.plain_bytes);
        compressor->is_undone = true;
    }
    compressor->bytes = packed_weight_bytes(weight, weight->n);
}

static void finish(struct compressor *compressor, struct packed_weight *weight)
{
    if (!saves_enough(weight, compressor->bytes + directory_bytes(weight))) {
        undo(compressor, weight);
        return;
    }
    memcpy(weight->data + compressor->bytes, compressor->offsets, directory_bytes(weight));
    compressor->bytes += directory_bytes(weight);
    adopt(weight, compressor->bytes);
}

static void fill(struct compressor *compressor, struct packed_weight *weight,
                 const struct weight_strip *strip, struct executor executor)
{
    /* To the packer, the unfinished panels are the first of a smaller weight. */
    const int64_t finished = compressor->panels * NR;
    struct packed_weight rest =
        packed_weight_layout(weight->format, weight->n - finished, weight->k, weight->scaling);
    struct weight_strip shifted = *strip;
    rest.data = weight->data + compressor->bytes;
    shifted.first_channel -= finished;
    packed_weight_fill(&rest, &shifted, executor);

    const int64_t end = shifted.first_channel + shifted.channels;
    const int64_t begun = divide_up(end, NR);
    const int64_t whole = end == rest.n ? begun : end / NR;
    settle_panels(compressor, &rest, whole, weight->data, executor);

    /* A panel that has only begun follows, and the packer expects zeroes after it. */
    char *next = weight->data + compressor->bytes;
    int64_t begun_bytes = (begun - whole) * rest.panel_bytes;
    memmove(next, packed_weight_panel(&rest, whole), begun_bytes);
    memset(next + begun_bytes, 0, packed_weight_panel(&rest, whole) - next);

    if (end == rest.n)
        finish(compressor, weight);
}

const struct codec bf16_codec = {directory_bytes, reach_of, fill, adopt};
