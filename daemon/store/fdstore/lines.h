/* Which lines of a table are free, so that it grows only when none is. */
#ifndef STORE_LINES_H
#define STORE_LINES_H

#include "daemon/platform/arithmetic.h"
#include "daemon/platform/containers.h"

enum {
    NO_LINE = -1
};

struct lines {
    int64_t count; /* of all, free or not */
    int64_t *free;
    size_t free_count, capacity;
};

static inline int64_t lines_take(struct lines *lines)
{
    return lines->free_count > 0 ? lines->free[--lines->free_count] : lines->count++;
}

/* Without memory, the line is only not used again. */
static inline void lines_give_back(struct lines *lines, int64_t index)
{
    int64_t *grown = array_make_room(lines->free, lines->free_count, &lines->capacity,
                                     sizeof *grown, &(struct failure){0});
    if (!grown)
        return;
    lines->free = grown;
    lines->free[lines->free_count++] = index;
}

#endif
