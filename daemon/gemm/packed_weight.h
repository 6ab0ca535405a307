/* A weight in the one layout that serves every kernel and every M: its panels in order (see
 * layout.h), each followed by whatever its format keeps beside the values; and then any trailer. */
#ifndef GEMM_PACKED_WEIGHT_H
#define GEMM_PACKED_WEIGHT_H

#include "daemon/gemm/format.h"
#include "daemon/platform/executor.h"

/* A view: it does not own `data`. */
struct packed_weight {
    const struct format *format;
    struct scaling scaling;
    int64_t n, k;
    int64_t panels; /* over N */
    int64_t chunks; /* over K */
    int64_t panel_bytes, trailer_bytes;
    char *data; /* 64-byte aligned, and all zero before packing */

    /* For a format with scales: the elements of K that share one, and the records of them that a
     * panel has, which are none, one for all steps, or one for each. */
    int64_t step, records;

    /* For a compressed format: where in `data` its pieces start, and the last one ends. */
    const int64_t *directory;

    int64_t experts; /* 0 unless this is the first of a stack (see stack.h) */

    int parts, home; /* see spread.h: the homes that it is split among; or 0, and its only one */

    int64_t scope; /* weights of different scopes are tuned apart; 0 unless its holder sets one */
};

/* Consecutive output channels, each as scaling.h says, at any alignment. */
struct weight_strip {
    int64_t first_channel, channels;
    const char *data;
    int64_t stride_bytes;
};

/* The geometry alone; the caller supplies `data`. The format must take the scaling. */
struct packed_weight packed_weight_layout(const struct format *format, int64_t n, int64_t k,
                                          struct scaling scaling);

/* Uncompressed, the channels below `channels` lie within this many bytes of `data`. With n, it is
 * the whole size. */
int64_t packed_weight_bytes(const struct packed_weight *weight, int64_t channels);

/* Packs a strip. Strips come in order, and together cover N once. */
void packed_weight_fill(const struct packed_weight *weight, const struct weight_strip *strip,
                        struct executor executor);

/* Writes one channel as k floats, at any alignment. */
void packed_weight_read_row(const struct packed_weight *weight, int64_t channel, void *out);

/* Whether bytes from elsewhere are safe to multiply by. */
bool packed_weight_is_well_formed(const struct packed_weight *weight);

/* Of an uncompressed weight. */
static inline char *packed_weight_panel(const struct packed_weight *weight, int64_t panel)
{
    return weight->data + panel * weight->panel_bytes;
}

/* NULL, or its order, which ends the trailer. That was a client's word, so treat an entry beyond K
 * as the last. */
static inline uint32_t *packed_weight_order(const struct packed_weight *weight)
{
    const int64_t bytes = scaling_order_bytes(weight->scaling, weight->k);
    return bytes ? (uint32_t *)(packed_weight_panel(weight, weight->panels) +
                                weight->trailer_bytes - bytes)
                 : NULL;
}

/* All its panels, compressed or not. */
static inline struct byte_range packed_weight_panels(const struct packed_weight *weight)
{
    return (struct byte_range){weight->data, weight->format->is_compressed
                                                 ? (const char *)weight->directory - weight->data
                                                 : weight->panels * weight->panel_bytes};
}

/* Where a slice of a panel is kept. The last slice may have fewer than kc chunks. */
static inline struct byte_range packed_weight_slice(const struct packed_weight *weight,
                                                    int64_t panel, int64_t first_chunk, int64_t kc)
{
    const struct format *format = weight->format;
    const struct span chunks = {first_chunk, smaller(kc, weight->chunks - first_chunk)};
    if (format->is_compressed)
        return format->locate(weight, panel, chunks);
    return (struct byte_range){packed_weight_panel(weight, panel) +
                                   first_chunk * format->panel_chunk_bytes,
                               chunks.count * format->panel_chunk_bytes};
}

#endif
