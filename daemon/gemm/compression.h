/* Which weights to compress, and how the store does so for any format that has a codec. */
#ifndef GEMM_COMPRESSION_H
#define GEMM_COMPRESSION_H

#include "daemon/gemm/tuning/candidates.h"

enum compression {
    COMPRESSION_OFF,
    COMPRESSION_AUTO,
    COMPRESSION_ON,
    COMPRESSION_COUNT
};

/* As --compress spells it. */
const char *compression_name(enum compression compression);

struct compression_policy {
    enum compression when; /* never AUTO where that would compress nothing */
    int64_t cache_bytes;
};

struct compression_policy compression_policy_for(enum compression asked,
                                                 const struct toolkit *toolkit);

/* `held_bytes` counts all the weights, with this one as plain. */
bool compression_applies(const struct compression_policy *policy,
                         const struct packed_weight *weight, int64_t held_bytes);

/* Packs a weight compressed, in its own memory, strip by strip. If that turns out to save too
 * little, the weight ends exactly as the plain one would. */
struct compressor {
    int64_t *offsets; /* the directory so far; NULL unless it is open */
    int64_t panels;   /* that are finished */
    int64_t bytes;    /* of `data` that are final, */
    bool is_undone;   /* unless the last strip has expanded them again */
};

/* Each function takes a weight of the plain format. */
struct codec {
    int64_t (*directory_bytes)(const struct packed_weight *weight);

    /* How much of `data` it may write in packing the channels below this one. */
    int64_t (*reach)(const struct compressor *compressor, const struct packed_weight *weight,
                     int64_t channels);

    /* As packed_weight_fill. The last strip changes the weight's format, if it saves enough. */
    void (*fill)(struct compressor *compressor, struct packed_weight *weight,
                 const struct weight_strip *strip, struct executor executor);

    /* Makes it a view of what `fill` once left in so many bytes. */
    void (*adopt)(struct packed_weight *weight, int64_t bytes);
};

/* Returns false when out of memory. Closing one that is all zeroes is harmless. */
bool compressor_open(struct compressor *compressor, const struct packed_weight *weight);
void compressor_close(struct compressor *compressor);

/* Whether compressing this weight could have left so many bytes. */
bool compression_could_give(const struct packed_weight *weight, int64_t bytes);

#endif
