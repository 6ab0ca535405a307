/* What libc leaves to its callers: growing an array, and finding or adding in a tsearch tree. */
#ifndef PLATFORM_CONTAINERS_H
#define PLATFORM_CONTAINERS_H

#include "daemon/platform/failure.h"

#include <search.h>
#include <stdlib.h>

/* Returns the array, perhaps moved, with room for an item after its `count`. Without memory it
 * returns NULL, and the array is as it was. */
static inline void *array_make_room(void *items, size_t count, size_t *capacity, size_t item_bytes,
                                    struct failure *failure)
{
    if (count < *capacity)
        return items;
    size_t doubled = 2 * *capacity + 16;
    void *grown = reallocarray(items, doubled, item_bytes);
    if (grown)
        *capacity = doubled;
    else
        failure_from_errno(failure, "allocate memory");
    return grown;
}

typedef int tree_order(const void *left, const void *right);

/* NULL if no item equals the key. */
static inline void *tree_find(void *const *tree, const void *key, tree_order *compare)
{
    void **found = tfind(key, tree, compare);
    return found ? *found : NULL;
}

/* Takes over an item from the heap that equals none in the tree. On failure it is freed. */
static inline bool tree_add(void **tree, void *item, tree_order *compare, struct failure *failure)
{
    if (tsearch(item, tree, compare))
        return true;
    failure_from_errno(failure, "allocate memory");
    free(item);
    return false;
}

#endif
