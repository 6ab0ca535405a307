/* A caller's weight, read as N x K whichever way it is laid out. */
#ifndef LIB_SOURCE_H
#define LIB_SOURCE_H

#include "proto/scaling.h"

struct source {
    const char *data;
    int64_t n, k;
    int64_t row_bytes, stride_bytes; /* the former of a dense channel */
    amxgemm_dtype dtype, store_as;
    amxgemm_layout layout;

    int64_t group_size, groups;  /* k and 1 if it has none */
    const unaligned_f32 *scales; /* as given */
    const int8_t *zero_points;
    const unaligned_u32 *group_index;
    struct scaling stored;
};

/* Copies whole output channels, one after another, without gaps. */
void source_copy_channels(const struct source *source, int64_t first, int64_t count, char *out);

static inline bool source_is_dense(const struct source *source)
{
    return source->layout == AMXGEMM_NK && source->stride_bytes == source->row_bytes;
}

static inline int64_t source_group_of(const struct source *source, int64_t column)
{
    return source->group_index ? source->group_index[column] : column / source->group_size;
}

/* Among columns that are in the order of their groups. */
static inline int64_t source_group_end(const struct source *source, int64_t group)
{
    return group + 1 < source->groups ? (group + 1) * source->group_size : source->k;
}

/* Whether the channels, as they are copied, are all that the daemon needs. */
static inline bool source_is_plain(const struct source *source)
{
    return source->dtype == source->store_as &&
           scaling_groups(source->stored, source->store_as, source->k) == 0;
}

/* For a weight that is stored with scales: whether it needs new ones. s4 fits s8 as it is. */
static inline bool source_is_requantised(const struct source *source)
{
    return source->dtype != source->store_as &&
           !(source->dtype == AMXGEMM_S4 && source->store_as == AMXGEMM_S8);
}

#endif
