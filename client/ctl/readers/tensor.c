/* Builds shapes and lists of tensors. */
#include "client/ctl/readers/tensor.h"

#include <inttypes.h>
#include <stdlib.h>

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
