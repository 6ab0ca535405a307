/* Turns quantised blocks into what the library takes, without changing a value. */
#include "client/ctl/readers/blocks.h"

#include "proto/number.h"

enum {
    NIBBLE_BITS = 4,
    NIBBLE_MASK = 0xf,
    Q4_0_OFFSET = 8
};

const struct block_format block_q8_0 = {AMXGEMM_S8, BLOCK_Q8_0_BYTES};
const struct block_format block_q4_0 = {AMXGEMM_S4, BLOCK_Q4_0_BYTES};

static float scale_of(struct bytes block)
{
    return f32_from_f16(bytes_number(block, BLOCK_SCALE_BYTES));
}

/* Q4_0 adds 8 to each integer, and has the first half of them in the low nibbles. */
static void read_integers(const struct block_format *format, struct bytes block,
                          int8_t integers[BLOCK_ELEMENTS])
{
    const uint8_t *from = (const uint8_t *)block.start + BLOCK_SCALE_BYTES;
    if (format->dtype == AMXGEMM_S8) {
        memcpy(integers, from, BLOCK_ELEMENTS);
        return;
    }
    for (int i = 0; i < BLOCK_ELEMENTS / 2; i++) {
        integers[i] = (from[i] & NIBBLE_MASK) - Q4_0_OFFSET;
        integers[i + BLOCK_ELEMENTS / 2] = (from[i] >> NIBBLE_BITS) - Q4_0_OFFSET;
    }
}

/* S4 is in two's complement, and has the even elements in the low nibbles. */
static void write_integers(amxgemm_dtype dtype, const int8_t integers[BLOCK_ELEMENTS], char *to)
{
    if (dtype == AMXGEMM_S8) {
        memcpy(to, integers, BLOCK_ELEMENTS);
        return;
    }
    for (int i = 0; i < BLOCK_ELEMENTS; i += 2)
        *to++ = (integers[i] & NIBBLE_MASK) | (integers[i + 1] & NIBBLE_MASK) << NIBBLE_BITS;
}

void blocks_separate(const struct block_format *format, struct bytes blocks, char *integers,
                     float *scales)
{
    for (; blocks.count > 0; blocks = bytes_after(blocks, format->bytes)) {
        int8_t wide[BLOCK_ELEMENTS];
        read_integers(format, blocks, wide);
        write_integers(format->dtype, wide, integers);
        integers += format->bytes - BLOCK_SCALE_BYTES;
        *scales++ = scale_of(blocks);
    }
}

void blocks_expand(const struct block_format *format, struct bytes blocks, float *values)
{
    for (; blocks.count > 0; blocks = bytes_after(blocks, format->bytes)) {
        int8_t integers[BLOCK_ELEMENTS];
        read_integers(format, blocks, integers);
        float scale = scale_of(blocks);
        for (int i = 0; i < BLOCK_ELEMENTS; i++)
            *values++ = (float)integers[i] * scale;
    }
}
