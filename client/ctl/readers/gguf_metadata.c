/* Keeps every read of a GGUF header within the file. Steps over its metadata, whatever that holds,
 * and keeps the few numbers that a load needs. */
#include "client/ctl/readers/gguf_metadata.h"

#include <inttypes.h>

/* ---- Fields ---------------------------------------------------------------------------------- */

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

/* ---- Keys and values ------------------------------------------------------------------------- */

enum {
    DEFAULT_ALIGNMENT = 32,
    SHOWN_KEY_BYTES = 100
};

/* In the order of their codes. */
static const struct gguf_value_type value_types[] = {
    {"uint8", GGUF_UNSIGNED, 1}, {"int8", GGUF_SIGNED, 1},     {"uint16", GGUF_UNSIGNED, 2},
    {"int16", GGUF_SIGNED, 2},   {"uint32", GGUF_UNSIGNED, 4}, {"int32", GGUF_SIGNED, 4},
    {"float32", GGUF_REAL, 4},   {"bool", GGUF_BOOL, 1},       {"string", GGUF_STRING, 8},
    {"array", GGUF_ARRAY, 12},   {"uint64", GGUF_UNSIGNED, 8}, {"int64", GGUF_SIGNED, 8},
    {"float64", GGUF_REAL, 8},
};

bool gguf_cursor_take_type(struct gguf_cursor *cursor, const struct gguf_value_type **type,
                           struct problem *problem)
{
    uint64_t code;
    if (!gguf_cursor_take_number(cursor, sizeof(uint32_t), &code, problem))
        return false;
    if (code >= sizeof value_types / sizeof *value_types)
        return PROBLEM(problem, "%" PRIu64 " is not a type of value; the header is damaged", code);
    *type = &value_types[code];
    return true;
}

/* For any type but an array. */
static bool skip_plain(struct gguf_cursor *cursor, const struct gguf_value_type *type,
                       uint64_t count, struct problem *problem)
{
    struct bytes skipped;
    if (type->kind != GGUF_STRING)
        return gguf_cursor_take_items(cursor, count, type->bytes, &skipped, problem);
    for (uint64_t i = 0; i < count; i++)
        if (!gguf_cursor_take_string(cursor, &skipped, problem))
            return false;
    return true;
}

/* Arrays nest to any depth. But each gives its own type and length, and holds either nothing but
 * arrays or none, so a count of those still to come does the work of a stack. */
bool gguf_cursor_skip_array(struct gguf_cursor *cursor, struct problem *problem)
{
    for (uint64_t awaited = 1; awaited > 0; awaited--) {
        const struct gguf_value_type *type;
        uint64_t length;
        if (!gguf_cursor_take_type(cursor, &type, problem) ||
            !gguf_cursor_take_number(cursor, sizeof length, &length, problem) ||
            !gguf_cursor_check_room(cursor, length, type->bytes, problem))
            return false;
        if (type->kind == GGUF_ARRAY) {
            awaited += length;
            if (!gguf_cursor_check_room(cursor, awaited - 1, type->bytes, problem))
                return false;
        } else if (!skip_plain(cursor, type, length, problem)) {
            return false;
        }
    }
    return true;
}

/* NULL for a key that is of no use here. */
static uint64_t *field_for(struct gguf_metadata *metadata, struct bytes key)
{
    if (bytes_equal(key, "general.alignment"))
        return &metadata->alignment;
    if (bytes_equal(key, "split.no"))
        return &metadata->split.index;
    if (bytes_equal(key, "split.count"))
        return &metadata->split.files;
    if (bytes_equal(key, "split.tensors.count"))
        return &metadata->split.tensors;
    return NULL;
}

static bool take_value(struct gguf_cursor *cursor, uint64_t *field, struct problem *problem)
{
    const struct gguf_value_type *type;
    if (!gguf_cursor_take_type(cursor, &type, problem))
        return false;
    if (!field)
        return type->kind == GGUF_ARRAY ? gguf_cursor_skip_array(cursor, problem)
                                        : skip_plain(cursor, type, 1, problem);
    if (type->kind != GGUF_UNSIGNED && type->kind != GGUF_SIGNED)
        return PROBLEM(problem, "it has type %s, but must be a whole number", type->name);
    return gguf_cursor_take_number(cursor, type->bytes, field, problem);
}

/* The specification asks for a multiple of 8, and the format's own writer for a power of two. */
static bool is_alignment(uint64_t bytes)
{
    return bytes > 0 && bytes <= UINT32_MAX && (bytes % 8 == 0 || 8 % bytes == 0);
}

static bool check(const struct gguf_metadata *metadata, struct problem *problem)
{
    const struct split *split = &metadata->split;
    if (!is_alignment(metadata->alignment))
        return PROBLEM(problem,
                       "general.alignment is %" PRIu64
                       ", but must be a power of two or a multiple of 8, from 1 to 2^32 - 1",
                       metadata->alignment);
    if (split->files > 1 && split->index >= split->files)
        return PROBLEM(problem, "split.no is %" PRIu64 ", but must be below split.count, %" PRIu64,
                       split->index, split->files);
    return true;
}

bool gguf_metadata_take(struct gguf_cursor *cursor, uint64_t count, struct gguf_metadata *metadata,
                        struct problem *problem)
{
    *metadata = (struct gguf_metadata){.alignment = DEFAULT_ALIGNMENT};
    for (uint64_t i = 0; i < count; i++) {
        struct bytes key;
        if (!gguf_cursor_take_string(cursor, &key, problem))
            return false;
        if (!take_value(cursor, field_for(metadata, key), problem))
            return PROBLEM(problem, "metadata \"%.*s\": %s",
                           key.count < SHOWN_KEY_BYTES ? (int)key.count : SHOWN_KEY_BYTES,
                           key.start, problem->text);
    }
    return check(metadata, problem);
}
