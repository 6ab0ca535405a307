/* Finds each element's bits by its index. */
#include "tests/support/blocks.h"

#include <math.h>

static const struct geometry {
    int elements, bytes;
    int scales_at, scales; /* of f16 */
} geometries[] = {
    [AMXGEMM_Q4_0] = {32, 18, 0, 1},     [AMXGEMM_Q4_1] = {32, 20, 0, 2},
    [AMXGEMM_Q5_0] = {32, 22, 0, 1},     [AMXGEMM_Q5_1] = {32, 24, 0, 2},
    [AMXGEMM_Q8_0] = {32, 34, 0, 1},     [AMXGEMM_Q2_K] = {256, 84, 80, 2},
    [AMXGEMM_Q3_K] = {256, 110, 108, 1}, [AMXGEMM_Q4_K] = {256, 144, 0, 2},
    [AMXGEMM_Q5_K] = {256, 176, 0, 2},   [AMXGEMM_Q6_K] = {256, 210, 208, 1},
    [AMXGEMM_IQ4_NL] = {32, 18, 0, 1},   [AMXGEMM_IQ4_XS] = {256, 136, 0, 1},
    [AMXGEMM_MXFP4] = {32, 17, 0, 0},
};

int64_t block_elements(amxgemm_dtype dtype)
{
    return geometries[dtype].elements;
}

int64_t block_bytes(amxgemm_dtype dtype)
{
    return geometries[dtype].bytes;
}

static struct matrix scales_of(const char *block, amxgemm_dtype dtype)
{
    return matrix_view((char *)block + geometries[dtype].scales_at, AMXGEMM_F16, 1,
                       geometries[dtype].scales, 0);
}

/* Some of the scales are subnormal, as they are in real files. */
static void make_scales(const struct matrix *blocks, struct random *random, amxgemm_dtype dtype)
{
    for (size_t at = 0; at < matrix_bytes(blocks); at += block_bytes(dtype)) {
        struct matrix scales = scales_of(blocks->data + at, dtype);
        for (int i = 0; i < scales.columns; i++)
            matrix_set(&scales, 0, i, (erand48(random->state) - 0.5) / 512);
        if (dtype == AMXGEMM_MXFP4)
            blocks->data[at] = (char)random_between(random, 118, 122);
    }
}

struct matrix blocks_filled(struct random *random, amxgemm_dtype dtype, int64_t n, int64_t k,
                            uint8_t byte)
{
    struct matrix blocks =
        matrix_create(AMXGEMM_U8, n, k / block_elements(dtype) * block_bytes(dtype), 0, 0);
    memset(blocks.data, byte, matrix_bytes(&blocks));
    make_scales(&blocks, random, dtype);
    return blocks;
}

struct matrix blocks_random(struct random *random, amxgemm_dtype dtype, int64_t n, int64_t k)
{
    struct matrix blocks = blocks_filled(random, dtype, n, k, 0);
    matrix_randomise(&blocks, random);
    make_scales(&blocks, random, dtype);
    return blocks;
}

static int bits_of(uint8_t byte, int first, int count)
{
    return byte >> first & ((1 << count) - 1);
}

static int nibble(const uint8_t *sixteen, int i)
{
    return bits_of(sixteen[i % 16], i / 16 * 4, 4);
}

static int five_bits(const uint8_t *twenty, int i)
{
    return nibble(twenty + 4, i) + 16 * bits_of(twenty[i / 8], i % 8, 1);
}

static int two_bits(const uint8_t *sixty_four, int i)
{
    return bits_of(sixty_four[i / 128 * 32 + i % 32], i % 128 / 32 * 2, 2);
}

/* Of Q4_K and Q5_K: `which` is 0 for a group's scale, and 1 for its minimum. */
static float six_bits(const uint8_t *twelve, int group, int which)
{
    if (group < 4)
        return (float)bits_of(twelve[4 * which + group], 0, 6);
    return (float)(bits_of(twelve[4 + group], 4 * which, 4) +
                   16 * bits_of(twelve[4 * which + group - 4], 6, 2));
}

static float value_at(const uint8_t *b, amxgemm_dtype dtype, float d, float m, int i)
{
    static const float iq4[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                1,    13,   25,  38,  53,  69,  89,  113};
    static const float fp4[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    int q, s;
    switch (dtype) {
    case AMXGEMM_Q4_0:
        return d * (float)(nibble(b + 2, i) - 8);
    case AMXGEMM_Q4_1:
        return d * (float)nibble(b + 4, i) + m;
    case AMXGEMM_Q5_0:
        return d * (float)(five_bits(b + 2, i) - 16);
    case AMXGEMM_Q5_1:
        return d * (float)five_bits(b + 4, i) + m;
    case AMXGEMM_Q8_0:
        return d * (float)(int8_t)b[2 + i];
    case AMXGEMM_Q2_K:
        return d * (float)bits_of(b[i / 16], 0, 4) * (float)two_bits(b + 16, i) -
               m * (float)bits_of(b[i / 16], 4, 4);
    case AMXGEMM_Q3_K:
        q = two_bits(b + 32, i) + 4 * bits_of(b[i % 32], i / 32, 1);
        s = bits_of(b[96 + i / 16 % 8], i / 128 * 4, 4) +
            16 * bits_of(b[104 + i / 16 % 4], i / 64 * 2, 2);
        return d * (float)(s - 32) * (float)(q - 4);
    case AMXGEMM_Q4_K:
        q = bits_of(b[16 + i / 64 * 32 + i % 32], i / 32 % 2 * 4, 4);
        return d * six_bits(b + 4, i / 32, 0) * (float)q - m * six_bits(b + 4, i / 32, 1);
    case AMXGEMM_Q5_K:
        q = bits_of(b[48 + i / 64 * 32 + i % 32], i / 32 % 2 * 4, 4) +
            16 * bits_of(b[16 + i % 32], i / 32, 1);
        return d * six_bits(b + 4, i / 32, 0) * (float)q - m * six_bits(b + 4, i / 32, 1);
    case AMXGEMM_Q6_K:
        q = bits_of(b[i / 128 * 64 + i % 64], i / 64 % 2 * 4, 4) + 16 * two_bits(b + 128, i);
        return d * (float)(int8_t)b[192 + i / 16] * (float)(q - 32);
    case AMXGEMM_IQ4_NL:
        return d * iq4[nibble(b + 2, i)];
    case AMXGEMM_IQ4_XS:
        s = bits_of(b[4 + i / 64], i / 32 % 2 * 4, 4) +
            16 * bits_of(b[2 + i / 128], i / 32 % 4 * 2, 2);
        return d * (float)(s - 32) * iq4[nibble(&b[8 + (i - i % 32) / 2], i % 32)];
    default:
        return ldexpf(1, b[0] - 128) * fp4[nibble(b + 1, i)];
    }
}

struct matrix blocks_values(const struct matrix *blocks, amxgemm_dtype dtype)
{
    const int64_t k = blocks->columns / block_bytes(dtype) * block_elements(dtype);
    struct matrix values = matrix_create(AMXGEMM_F32, blocks->rows, k, 0, 0);
    float *out = (float *)values.data;
    for (size_t at = 0; at < matrix_bytes(blocks); at += block_bytes(dtype)) {
        const struct matrix scales = scales_of(blocks->data + at, dtype);
        const float d = scales.columns > 0 ? (float)matrix_get(&scales, 0, 0) : 0;
        const float m = scales.columns > 1 ? (float)matrix_get(&scales, 0, 1) : 0;
        for (int i = 0; i < block_elements(dtype); i++)
            *out++ = value_at((const uint8_t *)blocks->data + at, dtype, d, m, i);
    }
    return values;
}
