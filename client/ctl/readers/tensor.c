/* Builds shapes and lists of tensors, and reads single elements. */
#include "client/ctl/readers/tensor.h"

#include "proto/number.h"

#include <inttypes.h>
#include <math.h>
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
    if (tensor->rank < AMXGEMM_MAX_RANK)
        tensor->shape[tensor->rank] = length;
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

/* ---- Elements -------------------------------------------------------------------------------- */

bool tensor_is_i64(const struct tensor *tensor)
{
    return strcmp(tensor->type_name, "I64") == 0;
}

bool tensor_is_e8m0(const struct tensor *tensor)
{
    return tensor->dtype == AMXGEMM_U8 || strcmp(tensor->type_name, "F8_E8M0") == 0;
}

float tensor_float(const struct tensor *tensor, int64_t index)
{
    if (!number_is_floating(tensor->dtype)) {
        const uint8_t exponent = tensor->data.start[index];
        return exponent == UINT8_MAX ? NAN : ldexpf(1, exponent - INT8_MAX);
    }
    float value;
    number_widen(&value, tensor->data.start + index * number_bytes(tensor->dtype), tensor->dtype,
                 1);
    return value;
}

int64_t tensor_integer(const struct tensor *tensor, int64_t index)
{
    size_t size = tensor->dtype == AMXGEMM_S32 ? sizeof(int32_t) : sizeof(int64_t);
    uint64_t number = bytes_number(bytes_after(tensor->data, index * size), size);
    return tensor->dtype == AMXGEMM_S32 ? (int32_t)number : (int64_t)number;
}
