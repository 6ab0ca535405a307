/* A weight in the one layout that serves every kernel and every M: its panels in order (see
 * layout.h), each followed by its records if it is scaled; and then for s8, each channel's sum.
 * A compressed bf16 weight has each panel as parcels, which widen to that layout. */
#ifndef GEMM_PACKED_WEIGHT_H
#define GEMM_PACKED_WEIGHT_H

#include "daemon/gemm/compression/parcel.h"
#include "daemon/platform/arithmetic.h"
#include "daemon/platform/pool.h"
#include "proto/scaling.h"

/* A view: it does not own `data`. */
struct packed_weight {
    amxgemm_dtype dtype;

    /* How it is to be multiplied, which for s8 depends on A. Floats take a scaled kernel. Integers
     * get one exact sum; or with groups, a scaled kernel that has room for A less its zero point.
     */
    bool in_steps, has_wide_a;
    struct scaling scaling;
    int64_t n, k;
    int64_t panels;  /* over N */
    int64_t chunks;  /* over K */
    int64_t step;    /* elements of K */
    int64_t records; /* of a panel: none, one for all steps, or one for each */
    int64_t panel_bytes;
    char *data; /* 64-byte aligned, and all zero before packing */

    /* NULL unless it is compressed: where in `data` each parcel starts, and the last one ends. */
    const int64_t *directory;

    int64_t scope; /* weights of different scopes are tuned apart; 0 unless its holder sets one */
};

/* Consecutive output channels, each as scaling.h says, at any alignment. */
struct weight_strip {
    int64_t first_channel, channels;
    const char *data;
    int64_t stride_bytes;
};

bool packed_weight_can_store(amxgemm_dtype dtype);

/* The geometry alone; the caller supplies `data`. */
struct packed_weight packed_weight_layout(amxgemm_dtype dtype, int64_t n, int64_t k);
struct packed_weight packed_weight_layout_scaled(amxgemm_dtype dtype, int64_t n, int64_t k,
                                                 struct scaling scaling);

/* Plain, the channels below `channels` lie within this many bytes of `data`. With n, it is the
 * whole size. */
int64_t packed_weight_bytes(const struct packed_weight *weight, int64_t channels);

/* Packs a strip, as the pool's leader. Strips come in order, and together cover N once. */
void packed_weight_fill(const struct packed_weight *weight, const struct weight_strip *strip,
                        struct pool *pool);

/* Writes one channel as k floats, at any alignment. */
void packed_weight_read_row(const struct packed_weight *weight, int64_t channel, void *out);

/* The record that holds for an element of K. Without any, it is one that changes nothing. */
const struct scale_record *packed_weight_record(const struct packed_weight *weight, int64_t panel,
                                                int64_t element);

/* Where some chunks of a panel are kept. Compressed, they start and end with parcels. */
struct parcel packed_weight_stretch(const struct packed_weight *weight, int64_t panel,
                                    int64_t first_chunk, int64_t chunks);

/* Whether a directory from elsewhere, and its parcels, are safe to follow. */
bool packed_weight_is_well_formed(const struct packed_weight *weight);

static inline int64_t packed_weight_panel_parcels(const struct packed_weight *weight)
{
    return divide_up(weight->chunks, PARCEL_CHUNKS);
}

static inline int64_t packed_weight_directory_bytes(const struct packed_weight *weight)
{
    return (weight->panels * packed_weight_panel_parcels(weight) + 1) * (int64_t)sizeof(int64_t);
}

/* For a compressed weight, which ends with it. */
static inline void packed_weight_find_directory(struct packed_weight *weight, int64_t bytes)
{
    weight->directory =
        (const int64_t *)(weight->data + bytes - packed_weight_directory_bytes(weight));
}

/* Of a plain weight. */
static inline char *packed_weight_panel(const struct packed_weight *weight, int64_t panel)
{
    return weight->data + panel * weight->panel_bytes;
}

/* Over K, padding included. */
static inline int64_t packed_weight_steps(const struct packed_weight *weight)
{
    return (weight->chunks * CHUNK_BYTES - 1) / weight->step + 1;
}

static inline int32_t *packed_weight_sums(const struct packed_weight *weight)
{
    return (int32_t *)packed_weight_panel(weight, weight->panels);
}

/* The view for floating A. The one that the layout gives is for integers. */
static inline struct packed_weight packed_weight_for_floats(struct packed_weight weight)
{
    weight.in_steps = !number_is_floating(weight.dtype);
    weight.has_wide_a = false;
    return weight;
}

#endif
