/* Builds shapes and lists of tensors, and unpacks quantised blocks without changing a value. */
#include "client/ctl/readers/tensor.h"

#include "proto/number.h"

#include <inttypes.h>
#include <stdlib.h>

/* ---- Shapes and lists ------------------------------------------------------------------------ */

/* Far beyond any file, and low enough that a size in bits cannot overflow. */
#define MAX_ELEMENTS (INT64_C(1) << 54)

bool tensor_add_dimension(struct tensor *tensor, int64_t length, struct problem *problem)
{
    if (length < 0)
        return PROBLEM(problem, "the shape has the negative dimension %" PRId64, length);
    if (length > 0 && tensor->elements > MAX_ELEMENTS / length)
        return PROBLEM(problem, "the dimension %" PRId64 " makes the shape too large", length);
    tensor->rank++;
    tensor->elements *= length;
    tensor->rows = tensor->columns;
    tensor->columns = length;
    return true;
}

struct tensor *tensor_list_add(struct tensor_list *list, const char *name)
{
    if (list->count == list->capacity) {
        size_t capacity = 2 * list->capacity + 1;
        struct tensor *items = reallocarray(list->items, capacity, sizeof *items);
        if (!items)
            return NULL;
        list->items = items;
        list->capacity = capacity;
    }
    char *copy = name ? strdup(name) : NULL;
    if (name && !copy)
        return NULL;
    struct tensor *tensor = &list->items[list->count++];
    *tensor = (struct tensor){.name = copy, .elements = 1, .rows = 1, .columns = 1};
    return tensor;
}

static int compare_places(const void *left, const void *right)
{
    const struct bytes *a = &((const struct tensor *)left)->data;
    const struct bytes *b = &((const struct tensor *)right)->data;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (a->count > b->count) - (a->count < b->count);
}

void tensor_list_sort(struct tensor_list *list)
{
    if (list->count > 0)
        qsort(list->items, list->count, sizeof *list->items, compare_places);
}

void tensor_list_destroy(struct tensor_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i].name);
    free(list->items);
    *list = (struct tensor_list){0};
}

/* ---- Quantised blocks ------------------------------------------------------------------------ */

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
