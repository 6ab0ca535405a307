/* Keeps every read of a GGUF header within the file. */
#include "client/ctl/readers/gguf_cursor.h"

#include <inttypes.h>

/* The header does not give its own size, so a wrong length looks just like a missing end. */
bool gguf_cursor_check_room(const struct gguf_cursor *cursor, uint64_t count, size_t size,
                            struct problem *problem)
{
    if (count > (cursor->file.count - cursor->offset) / size)
        return PROBLEM(problem,
                       "the file is cut off, or its header is damaged: it has %zu bytes, and needs "
                       "%" PRIu64 " x %zu more from offset %zu; download or copy it again",
                       cursor->file.count, count, size, cursor->offset);
    return true;
}

bool gguf_cursor_take_items(struct gguf_cursor *cursor, uint64_t count, size_t size,
                            struct bytes *items, struct problem *problem)
{
    if (!gguf_cursor_check_room(cursor, count, size, problem))
        return false;
    *items = (struct bytes){cursor->file.start + cursor->offset, count * size};
    cursor->offset += items->count;
    return true;
}

bool gguf_cursor_take_number(struct gguf_cursor *cursor, size_t size, uint64_t *number,
                             struct problem *problem)
{
    struct bytes field;
    if (!gguf_cursor_take_items(cursor, 1, size, &field, problem))
        return false;
    *number = bytes_number(field, size);
    return true;
}

bool gguf_cursor_take_string(struct gguf_cursor *cursor, struct bytes *string,
                             struct problem *problem)
{
    uint64_t length;
    return gguf_cursor_take_number(cursor, sizeof length, &length, problem) &&
           gguf_cursor_take_items(cursor, length, 1, string, problem);
}
