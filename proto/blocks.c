/* Knows where ggml keeps each bit of its blocks. */
#include "proto/blocks.h"

/* ggml fills a run of bytes from the bottom: first the low bits of them all, then the next. This
 * adds `runs` such runs to the codes, from their bit `at` upwards. */
static inline void take_runs(uint8_t *restrict codes, const uint8_t *restrict from, const int runs,
                             const int bytes, const int bits, const int at)
{
    for (int run = 0; run < runs; run++, from += bytes)
        for (int shift = 0; shift < 8; shift += bits, codes += bytes)
            for (int i = 0; i < bytes; i++)
                codes[i] |= (from[i] >> shift & ((1 << bits) - 1)) << at;
}

static void take_nibbles(uint8_t *codes, const uint8_t *from)
{
    take_runs(codes, from, 1, BLOCK_ELEMENTS / 2, 4, 0);
}

static void take_fifth_bits(uint8_t *codes, const uint8_t *from)
{
    for (int i = 0; i < BLOCK_ELEMENTS; i += 4) {
        uint32_t four = from[i / 8] >> i % 8 & 15;
        *(unaligned_u32 *)(codes + i) |= (four * 0x00204081 & 0x01010101) << 4;
    }
}

static void take_signed(uint8_t *restrict codes, const uint8_t *restrict from, int count)
{
    for (int i = 0; i < count; i++)
        codes[i] = from[i] ^ 0x80;
}

/* The 12 bytes of Q4_K and Q5_K. */
static void take_six_bit_subs(uint8_t *subs, const uint8_t *from)
{
    for (int i = 0; i < 4; i++) {
        subs[i] = from[i] & 63;
        subs[4 + i] = (from[8 + i] & 15) | from[i] >> 6 << 4;
        subs[8 + i] = from[4 + i] & 63;
        subs[12 + i] = from[8 + i] >> 4 | from[4 + i] >> 6 << 4;
    }
}

static void take_plain(struct block_parts *parts, amxgemm_dtype dtype, const uint8_t *block)
{
    const struct scheme *scheme = scheme_of(dtype);
    const uint8_t *codes = block + (scheme->has_exponents ? 1 : scheme->has_minima ? 4 : 2);
    parts->scales = block;
    memset(parts->codes, 0, BLOCK_ELEMENTS);
    if (dtype == AMXGEMM_Q8_0) {
        take_signed(parts->codes, codes, BLOCK_ELEMENTS);
    } else if (scheme->bits.high) {
        take_nibbles(parts->codes, codes + BLOCK_ELEMENTS / 8);
        take_fifth_bits(parts->codes, codes);
    } else {
        take_nibbles(parts->codes, codes);
    }
}

static void take_super(struct block_parts *parts, amxgemm_dtype dtype, const uint8_t *block)
{
    *parts = (struct block_parts){.scales = block + block_scales_offset(dtype)};
    switch (dtype) {
    case AMXGEMM_Q2_K:
        take_runs(parts->subs, block, 1, 16, 4, 0);
        take_runs(parts->codes, block + 16, 2, 32, 2, 0);
        break;
    case AMXGEMM_Q3_K:
        take_runs(parts->codes, block, 1, 32, 1, 2);
        take_runs(parts->codes, block + 32, 2, 32, 2, 0);
        take_runs(parts->subs, block + 96, 1, 8, 4, 0);
        take_runs(parts->subs, block + 104, 1, 4, 2, 4);
        break;
    case AMXGEMM_Q4_K:
        take_six_bit_subs(parts->subs, block + 4);
        take_runs(parts->codes, block + 16, 4, 32, 4, 0);
        break;
    case AMXGEMM_Q5_K:
        take_six_bit_subs(parts->subs, block + 4);
        take_runs(parts->codes, block + 16, 1, 32, 1, 4);
        take_runs(parts->codes, block + 48, 4, 32, 4, 0);
        break;
    case AMXGEMM_Q6_K:
        take_runs(parts->codes, block, 2, 64, 4, 0);
        take_runs(parts->codes, block + 128, 2, 32, 2, 4);
        take_signed(parts->subs, block + 192, 16);
        break;
    default: /* IQ4_XS */
        take_runs(parts->subs, block + 2, 2, 1, 2, 4);
        take_runs(parts->subs, block + 4, 4, 1, 4, 0);
        take_runs(parts->codes, block + 8, 8, 16, 4, 0);
    }
}

void block_take_apart(struct block_parts *parts, amxgemm_dtype dtype, const uint8_t *block)
{
    (scheme_of(dtype)->group ? take_super : take_plain)(parts, dtype, block);
}

/* ggml reads the exponent 255 as a number, but the format's standard as NaN. */
int64_t blocks_find_bad_scale(const char *from, amxgemm_dtype dtype, int64_t count)
{
    const struct scheme *scheme = scheme_of(dtype);
    const struct number_block size = number_block(dtype);
    const uint8_t *scales = (const uint8_t *)from + block_scales_offset(dtype);
    for (int64_t at = 0; at < count; at += size.elements, scales += size.bytes) {
        const unaligned_u16 *halves = (const unaligned_u16 *)scales;
        if (scheme->has_exponents
                ? *scales == UINT8_MAX
                : !(~halves[0] & 0x7C00) || !(~halves[scheme->has_minima] & 0x7C00))
            return at;
    }
    return count;
}

static struct scale_fields fields_of(const struct scheme *scheme, const struct block_parts *parts,
                                     int group)
{
    if (scheme->has_exponents)
        return (struct scale_fields){.scale = f32_from_exponent(*parts->scales)};
    const unaligned_u16 *halves = (const unaligned_u16 *)parts->scales;
    struct scale_fields fields = {.scale = f32_from_f16(halves[0]),
                                  .minimum = scheme->has_minima ? f32_from_f16(halves[1]) : 0};
    if (scheme->group) {
        fields.sub_scale = parts->subs[group] - scheme->sub_offset;
        fields.sub_minimum = parts->subs[scheme_groups(scheme) + group];
    }
    return fields;
}

void blocks_widen(float *restrict to, const char *restrict from, amxgemm_dtype dtype, int64_t count)
{
    const struct scheme scheme = *scheme_of(dtype);
    const struct number_block size = number_block(dtype);
    const int run = scheme.group ? scheme.group : BLOCK_ELEMENTS;
    for (; count > 0; count -= size.elements, from += size.bytes, to += size.elements) {
        struct block_parts parts;
        block_take_apart(&parts, dtype, (const uint8_t *)from);
        for (int first = 0; first < size.elements; first += run) {
            const struct scale_fields fields = fields_of(&scheme, &parts, first / run);
            for (int i = first; i < first + run; i++)
                to[i] = scheme_value(&scheme, fields, scheme_level_of(&scheme, parts.codes[i]));
        }
    }
}
