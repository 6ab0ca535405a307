/* The block types of GGUF, as the library and the daemon agree. A *scheme* is all that tells one
 * type from another, once its blocks are taken apart.
 *
 * Each element has a *code* of 2 to 8 bits, which stands for a signed *level*. Its value is
 *
 *     scale * level + minimum
 *
 * In the plain types, each *block* of 32 elements has a scale, and perhaps a minimum. In the others
 * 256 elements do, which each *group* of 16 or 32 multiplies by small integers, its *sub-scale* and
 * *sub-minimum*; and the minimum is subtracted. */
#ifndef PROTO_BLOCKS_H
#define PROTO_BLOCKS_H

#include "proto/number.h"

enum {
    BLOCK_ELEMENTS = 32,
    SUPER_ELEMENTS = 256,
    SUPER_BLOCKS = 8,
    MAX_GROUPS = 16
};

/* The two parts of a code: 2, 4 or 8 bits, and 0, 1 or 2. */
struct code_bits {
    int low, high;
};

struct scheme {
    struct code_bits bits;
    const int8_t *table; /* NULL, or the level of each of 16 codes */
    int offset;          /* a level plus this is unsigned; without a table, it is the code */
    bool has_minima;
    bool has_exponents; /* a scale is a byte e, for 2^(e - 128) */

    int group; /* elements; 0 for a plain type */
    struct code_bits sub_bits;
    int sub_offset; /* a sub-scale plus this is its code */
};

/* The table is here so that, for a constant type, all that follows folds to constants. */
static inline const struct scheme *scheme_of(amxgemm_dtype dtype)
{
    static const int8_t iq4[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                   1,    13,   25,  38,  53,  69,  89,  113};
    static const int8_t fp4[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    static const struct scheme schemes[] = {
        [AMXGEMM_Q4_0] = {{4, 0}, .offset = 8},
        [AMXGEMM_Q4_1] = {{4, 0}, .has_minima = true},
        [AMXGEMM_Q5_0] = {{4, 1}, .offset = 16},
        [AMXGEMM_Q5_1] = {{4, 1}, .has_minima = true},
        [AMXGEMM_Q8_0] = {{8, 0}, .offset = 128},
        [AMXGEMM_Q2_K] = {{2, 0}, .has_minima = true, .group = 16, .sub_bits = {4, 0}},
        [AMXGEMM_Q3_K] = {{2, 1}, .offset = 4, .group = 16, .sub_bits = {4, 2}, .sub_offset = 32},
        [AMXGEMM_Q4_K] = {{4, 0}, .has_minima = true, .group = 32, .sub_bits = {4, 2}},
        [AMXGEMM_Q5_K] = {{4, 1}, .has_minima = true, .group = 32, .sub_bits = {4, 2}},
        [AMXGEMM_Q6_K] = {{4, 2}, .offset = 32, .group = 16, .sub_bits = {8, 0}, .sub_offset = 128},
        [AMXGEMM_IQ4_NL] = {{4, 0}, .offset = 128, .table = iq4},
        [AMXGEMM_IQ4_XS] = {{4, 0}, iq4, 128, .group = 32, .sub_bits = {8, 0}, .sub_offset = 32},
        [AMXGEMM_MXFP4] = {{4, 0}, .offset = 12, .table = fp4, .has_exponents = true},
    };
    return &schemes[dtype];
}

static inline int scheme_groups(const struct scheme *scheme)
{
    return scheme->group == 16 ? MAX_GROUPS : scheme->group ? SUPER_BLOCKS : 0;
}

static inline int32_t scheme_level_of(const struct scheme *scheme, int32_t code)
{
    return scheme->table ? scheme->table[code] : code - scheme->offset;
}

static inline float f32_from_exponent(uint8_t e)
{
    return f32_from_bits(e < 2 ? (e + 1u) << 21 : (e - 1u) << 23);
}

/* What scales a block or a group. */
struct scale_fields {
    float scale, minimum;
    int32_t sub_scale, sub_minimum;
};

/* Rounded as ggml rounds it. */
static inline float scheme_value(const struct scheme *scheme, struct scale_fields fields,
                                 int32_t level)
{
    float scale = scheme->group ? fields.scale * (float)fields.sub_scale : fields.scale;
    float value = scale * (float)level;
    if (!scheme->has_minima)
        return value;
    return scheme->group ? value - fields.minimum * (float)fields.sub_minimum
                         : value + fields.minimum;
}

/* Where one of ggml's blocks has its scale, and then any minimum. */
static inline int64_t block_scales_offset(amxgemm_dtype dtype)
{
    return dtype == AMXGEMM_Q2_K   ? 80
           : dtype == AMXGEMM_Q3_K ? 108
           : dtype == AMXGEMM_Q6_K ? 208
                                   : 0;
}

/* One of ggml's blocks, with a byte for each code. */
struct block_parts {
    const uint8_t *scales;        /* in the block */
    uint8_t subs[2 * MAX_GROUPS]; /* the codes of the sub-scales, and then of any sub-minima */
    uint8_t codes[SUPER_ELEMENTS];
};

/* Any bytes are a valid block, at any alignment. */
void block_take_apart(struct block_parts *parts, amxgemm_dtype dtype, const uint8_t *block);

/* Of whole blocks: the first element whose scale or minimum is not finite, or else `count`. */
int64_t blocks_find_bad_scale(const char *from, amxgemm_dtype dtype, int64_t count);

/* Gives the values of whole blocks, bit for bit as ggml does. */
void blocks_widen(float *restrict to, const char *restrict from, amxgemm_dtype dtype,
                  int64_t count);

#endif
