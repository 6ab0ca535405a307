/* How an integer weight's values stand for real numbers, as the library and the daemon agree. */
#ifndef PROTO_SCALING_H
#define PROTO_SCALING_H

#include "proto/number.h"

enum {
    SCALING_GROUP_UNIT = 32,
    SCALING_HAS_SCALES = 1,
    SCALING_HAS_ZERO_POINTS = 2,

    SCALING_WIDE_A = 4, /* a floating A is not quantised to 8 bits; or for bf16, not rounded */

    /* For a weight in groups. Its elements of K may be stored in an *order* of their own: k
     * uint32_t that follow each strip, and give the column of A that each element meets. */
    SCALING_REORDERED = 8,

    /* For a weight in groups, all of whose scales are such numbers. They still travel as f32. */
    SCALING_F16_SCALES = 16,
    SCALING_BF16_SCALES = 32,
    SCALING_SHORT_SCALES = SCALING_F16_SCALES | SCALING_BF16_SCALES,

    SCALING_SHORT_STEPS = 64, /* A is quantised at most 128 elements at a time, not 256 */

    /* Only in an offer, which may have one of these in place of SCALING_WIDE_A. With none of the
     * three it gets 8 bits, but like SCALING_ANY_A it matches the same content at 16. */
    SCALING_NARROW_A = 0x100,
    SCALING_ANY_A = 0x200 /* the daemon chooses */
};

/* All zeroes for a weight that is just its values. It is part of the protocol. */
struct scaling {
    uint32_t group_size; /* 0, or less than k */
    uint32_t traits;
};

/* As amxgemm_weight_info has it. */
static inline int scaling_activation_bits(struct scaling scaling, amxgemm_dtype dtype)
{
    const bool is_wide = scaling.traits & SCALING_WIDE_A;
    if (number_is_floating(dtype))
        return is_wide ? 32 : 0;
    return is_wide ? 16 : 8;
}

/* How many scales, and as many zero points, travel with each channel. */
static inline int64_t scaling_groups(struct scaling scaling, amxgemm_dtype dtype, int64_t k)
{
    if (scaling.group_size)
        return (k - 1) / scaling.group_size + 1;
    return scaling.traits & (SCALING_HAS_SCALES | SCALING_HAS_ZERO_POINTS) || dtype == AMXGEMM_S4;
}

/* In a strip, a channel is its values, then its scales, and then its zero points. */
static inline int64_t scaling_channel_bytes(struct scaling scaling, amxgemm_dtype dtype, int64_t k)
{
    int64_t group_bytes = sizeof(float) + sizeof(int8_t);
    return number_row_bytes(dtype, k) + scaling_groups(scaling, dtype, k) * group_bytes;
}

static inline int64_t scaling_order_bytes(struct scaling scaling, int64_t k)
{
    return scaling.traits & SCALING_REORDERED ? k * (int64_t)sizeof(uint32_t) : 0;
}

#endif
