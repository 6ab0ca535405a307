/* Rearranges each scheme's tensors into what the library takes. No value changes. */
#include "client/ctl/readers/matrix.h"

#include "proto/number.h"

#include <stdlib.h>

enum {
    NIBBLE_BITS = 4,
    NIBBLE_MASK = 0xF,
    WORD_NIBBLES = 8,
    LINE_WORDS = 16
};

/* AWQ's nibbles hold the outputs 0 2 4 6 1 3 5 7. */
static int awq_place(int64_t channel)
{
    return (int)(channel % WORD_NIBBLES / 2 + channel % 2 * (WORD_NIBBLES / 2));
}

/* Codes run from the low bits of one word into the next, which is `stride` words on. */
static int code_at(const unaligned_u32 *words, int64_t stride, int64_t index, int bits)
{
    const unaligned_u32 *word = words + index * bits / WORD_BITS * stride;
    int shift = (int)(index * bits % WORD_BITS);
    uint64_t pair = word[0] | (shift + bits > WORD_BITS ? (uint64_t)word[stride] << WORD_BITS : 0);
    return (int)(pair >> shift & ((1u << bits) - 1));
}

/* ---- Tables ---------------------------------------------------------------------------------- */

static int64_t grid_rows(const struct matrix *matrix)
{
    return (matrix->n - 1) / matrix->group_channels + 1;
}

/* Where in the table of scales a group's is. */
static int64_t place_of(const struct matrix *matrix, int64_t slice, int64_t channel, int64_t group)
{
    const int64_t rows = grid_rows(matrix);
    const int64_t row = channel / matrix->group_channels;
    bool is_by_group = matrix->scheme == SCHEME_GPTQ || matrix->scheme == SCHEME_AWQ ||
                       matrix->layout == AMXGEMM_KN;
    return slice * rows * matrix->groups +
           (is_by_group ? group * rows + row : row * matrix->groups + group);
}

int matrix_zero_at(const struct matrix *matrix, int64_t channel, int64_t group)
{
    const struct tensor *zeros = matrix->zeros;
    const int half = 1 << (matrix->bits - 1);
    if (!zeros)
        return half;
    if (zeros->dtype == AMXGEMM_S8)
        return half + (int8_t)zeros->data.start[place_of(matrix, 0, channel, group)];

    const unaligned_u32 *words = (const unaligned_u32 *)zeros->data.start;
    if (matrix->scheme == SCHEME_PACKED)
        return code_at(words + group, zeros->columns, channel / matrix->group_channels,
                       matrix->bits);
    words += group * zeros->columns;
    if (matrix->scheme == SCHEME_AWQ)
        channel += awq_place(channel) - channel % WORD_NIBBLES;
    const uint32_t mask = 2 * half - 1;
    if (WORD_BITS % matrix->bits != 0)
        return (int)((code_at(words, 1, channel, matrix->bits) + matrix->zero_shortfall) & mask);

    /* GPTQModel subtracts from whole words, so a zero point of 0 borrows from its neighbour. */
    const int64_t bit = channel * matrix->bits;
    const uint32_t ones = UINT32_MAX / mask;
    return (int)((words[bit / WORD_BITS] + ones * matrix->zero_shortfall) >> bit % WORD_BITS &
                 mask);
}

static bool read_tables(const struct matrix *matrix, int64_t slice, struct values *values,
                        struct problem *problem)
{
    const int64_t count = matrix->n * matrix->groups;
    values->group_size = matrix->groups > 1 ? matrix->group_size : 0;
    values->scales = malloc(count * sizeof *values->scales);
    values->zero_points = matrix->zeros ? malloc(count) : NULL;
    if (!values->scales || (matrix->zeros && !values->zero_points))
        return OUT_OF_MEMORY(problem);
    for (int64_t channel = 0, at = 0; channel < matrix->n; channel++) {
        for (int64_t group = 0; group < matrix->groups; group++, at++) {
            int64_t place = place_of(matrix, slice, channel, group);
            values->scales[at] = tensor_float(matrix->scales, place);
            if (matrix->zeros && matrix->scheme == SCHEME_BYTES)
                values->zero_points[at] = (int8_t)matrix->zeros->data.start[place];
            else if (matrix->zeros)
                values->zero_points[at] =
                    (int8_t)(matrix_zero_at(matrix, channel, group) - (1 << (matrix->bits - 1)));
        }
    }
    return true;
}

/* The file could change after it was checked, so the copy is checked too. */
static bool read_group_index(const struct matrix *matrix, struct values *values,
                             struct problem *problem)
{
    values->group_index = malloc(matrix->k * sizeof *values->group_index);
    if (!values->group_index)
        return OUT_OF_MEMORY(problem);
    for (int64_t i = 0; i < matrix->k; i++) {
        const int64_t group = tensor_integer(matrix->group_index, i);
        if (group < 0 || group >= matrix->groups)
            return PROBLEM(problem, "the file changed while it was being read");
        values->group_index[i] = (int32_t)group;
    }
    return true;
}

/* ---- Codes in words -------------------------------------------------------------------------- */

/* The gathering functions write up to LINE_WORDS channels from `first`, each as a row of `words`
 * words. Taking so many at once uses the whole of each cache line of the file. */
static void gather_columns(const struct matrix *matrix, int64_t first, int64_t count,
                           uint32_t *rows, int64_t words)
{
    const unaligned_u32 *from = (const unaligned_u32 *)matrix->codes->data.start + first;
    for (int64_t word = 0; word < words; word++, from += matrix->n)
        for (int64_t j = 0; j < count; j++)
            rows[j * words + word] = from[j];
}

static void gather_awq(const struct matrix *matrix, int64_t first, int64_t count, uint32_t *rows,
                       int64_t words)
{
    const int64_t stride = matrix->codes->columns;
    const unaligned_u32 *from = (const unaligned_u32 *)matrix->codes->data.start;
    for (int64_t word = 0; word < words; word++) {
        for (int64_t j = 0; j < count; j += WORD_NIBBLES) {
            uint32_t by_place[WORD_NIBBLES] = {0};
            for (int64_t i = 0; i < WORD_NIBBLES && word * WORD_NIBBLES + i < matrix->k; i++) {
                uint32_t eight =
                    from[(word * WORD_NIBBLES + i) * stride + (first + j) / WORD_NIBBLES];
                for (int place = 0; place < WORD_NIBBLES; place++)
                    by_place[place] |= (eight >> place * NIBBLE_BITS & NIBBLE_MASK)
                                       << i * NIBBLE_BITS;
            }
            for (int64_t i = 0; i < WORD_NIBBLES; i++)
                rows[(j + i) * words + word] = by_place[awq_place(i)];
        }
    }
}

/* A code counts up from 0, and the library's integers from minus half the range. */
static void write_channel(const struct matrix *matrix, const struct values *values,
                          const uint32_t *row, uint8_t *out)
{
    const int bits = matrix->bits;
    const int64_t row_bytes = number_row_bytes(values->dtype, matrix->k);
    if (bits == NIBBLE_BITS || bits == 2 * NIBBLE_BITS) {
        const uint8_t top_bits = bits == NIBBLE_BITS ? 0x88 : 0x80;
        for (int64_t i = 0; i < row_bytes; i++)
            out[i] = ((const uint8_t *)row)[i] ^ top_bits;
        return;
    }
    memset(out, 0, row_bytes);
    for (int64_t i = 0; i < matrix->k; i++) {
        int level = code_at(row, 1, i, bits) - (1 << (bits - 1));
        if (values->dtype == AMXGEMM_S8)
            out[i] = (uint8_t)level;
        else
            out[i / 2] |= (level & NIBBLE_MASK) << i % 2 * NIBBLE_BITS;
    }
}

static bool read_words(const struct matrix *matrix, struct values *values, struct problem *problem)
{
    const int64_t words = (matrix->k * matrix->bits + WORD_BITS - 1) / WORD_BITS;
    values->dtype = matrix->bits <= NIBBLE_BITS ? AMXGEMM_S4 : AMXGEMM_S8;
    const int64_t row_bytes = number_row_bytes(values->dtype, matrix->k);
    values->data = values->copy = malloc(matrix->n * row_bytes);
    uint32_t *rows = calloc(LINE_WORDS * words, sizeof *rows);
    bool has_room = values->copy && rows;
    for (int64_t first = 0; has_room && first < matrix->n; first += LINE_WORDS) {
        int64_t count = matrix->n - first < LINE_WORDS ? matrix->n - first : LINE_WORDS;
        if (matrix->scheme == SCHEME_GPTQ)
            gather_columns(matrix, first, count, rows, words);
        else if (matrix->scheme == SCHEME_AWQ)
            gather_awq(matrix, first, count, rows, words);
        else
            memcpy(rows, matrix->codes->data.start + first * words * sizeof *rows,
                   count * words * sizeof *rows);
        for (int64_t j = 0; j < count; j++)
            write_channel(matrix, values, rows + j * words,
                          (uint8_t *)values->copy + (first + j) * row_bytes);
    }
    free(rows);
    return has_room || OUT_OF_MEMORY(problem);
}

/* ---- Matrices -------------------------------------------------------------------------------- */

/* Of a block's 32 nibbles, ggml has the first 16 in the low halves of the bytes, where gpt-oss has
 * the even ones. */
static void nibbles_to_ggml(char *to, const char *from)
{
    for (int64_t i = 0; i < MXFP4_BLOCK / 4; i++) {
        const uint8_t early = from[i];
        const uint8_t late = from[i + MXFP4_BLOCK / 4];
        to[2 * i] = (char)((early & NIBBLE_MASK) | late << NIBBLE_BITS);
        to[2 * i + 1] = (char)(early >> NIBBLE_BITS | (late & ~NIBBLE_MASK));
    }
}

static bool read_mxfp4(const struct matrix *matrix, int64_t slice, struct values *values,
                       struct problem *problem)
{
    const int64_t blocks = matrix->n * matrix->k / MXFP4_BLOCK;
    const int64_t block_bytes = number_block(AMXGEMM_MXFP4).bytes;
    values->dtype = AMXGEMM_MXFP4;
    values->data = values->copy = malloc(blocks * block_bytes);
    if (!values->copy)
        return OUT_OF_MEMORY(problem);
    for (int64_t i = 0; i < blocks; i++) {
        char *block = values->copy + i * block_bytes;
        block[0] = matrix->scales->data.start[slice * blocks + i];
        nibbles_to_ggml(block + 1,
                        matrix->codes->data.start + (slice * blocks + i) * (MXFP4_BLOCK / 2));
    }
    return true;
}

static struct tensor slice_of(const struct matrix *matrix, int64_t slice)
{
    struct tensor tensor = *matrix->codes;
    if (matrix->slices > 0) {
        tensor.elements /= matrix->slices;
        tensor.data.count /= matrix->slices;
        tensor.data.start += slice * tensor.data.count;
    }
    return tensor;
}

bool matrix_read(const struct matrix *matrix, int64_t slice, struct values *values,
                 struct problem *problem)
{
    values->n = matrix->n;
    values->k = matrix->k;
    if (matrix->scheme == SCHEME_MXFP4)
        return read_mxfp4(matrix, slice, values, problem);
    if (matrix->scheme != SCHEME_NONE && !read_tables(matrix, slice, values, problem))
        return false;
    if (matrix->bits > 0)
        return (!matrix->is_reordered || read_group_index(matrix, values, problem)) &&
               read_words(matrix, values, problem);

    /* A column-major matrix is the row-major matrix of the other layout, so it needs no copy. */
    const struct tensor tensor = slice_of(matrix, slice);
    values->layout =
        (matrix->layout == AMXGEMM_NK) != tensor.is_column_major ? AMXGEMM_NK : AMXGEMM_KN;
    return values_read(values, &tensor, problem);
}
