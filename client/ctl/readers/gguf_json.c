/* Turns each of GGUF's values into JSON's nearest. */
#include "client/ctl/readers/gguf_json.h"

#include "client/ctl/readers/gguf_metadata.h"
#include "proto/number.h"

#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>

enum {
    PAIR_COUNT_OFFSET = 16, /* after the magic string, the version and the count of tensors */
    MAX_DEPTH = 64          /* JSON's readers recurse, and llama.cpp nests no arrays at all */
};

static json_t *text_value(struct bytes text)
{
    json_t *string = json_stringn(text.start, text.count);
    if (string)
        return string;
    json_t *numbers = json_array();
    for (size_t i = 0; i < text.count; i++) {
        if (json_array_append_new(numbers, json_integer((uint8_t)text.start[i])) != 0) {
            json_decref(numbers);
            return NULL;
        }
    }
    return json_pack("{s:o}", "bytes", numbers);
}

static json_t *real_value(uint64_t bits, size_t bytes)
{
    double wide;
    memcpy(&wide, &bits, sizeof wide);
    const double value = bytes == sizeof wide ? wide : (double)f32_from_bits((uint32_t)bits);
    if (isfinite(value))
        return json_real(value);
    return json_string(isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity");
}

static json_t *scalar_value(const struct gguf_value_type *type, uint64_t bits)
{
    const size_t spare_bits = (sizeof bits - type->bytes) * CHAR_BIT;
    if (type->kind == GGUF_REAL)
        return real_value(bits, type->bytes);
    if (type->kind == GGUF_BOOL)
        return json_boolean(bits);
    if (type->kind == GGUF_SIGNED)
        return json_integer((int64_t)(bits << spare_bits) >> spare_bits);
    return bits <= INT64_MAX ? json_integer((int64_t)bits) : json_sprintf("%" PRIu64, bits);
}

/* An array that is still being filled. */
struct level {
    json_t *array;
    const struct gguf_value_type *type;
    uint64_t awaited;
};

/* For an array, gives an empty one, and its level. Returns NULL on failure. */
static json_t *take_one(struct gguf_cursor *cursor, const struct gguf_value_type *type,
                        struct level *level, struct problem *problem)
{
    struct bytes text;
    uint64_t bits;
    json_t *value;
    if (type->kind == GGUF_ARRAY) {
        if (!gguf_cursor_take_type(cursor, &level->type, problem) ||
            !gguf_cursor_take_number(cursor, sizeof level->awaited, &level->awaited, problem))
            return NULL;
        value = level->array = json_array();
    } else if (type->kind == GGUF_STRING) {
        if (!gguf_cursor_take_string(cursor, &text, problem))
            return NULL;
        value = text_value(text);
    } else {
        if (!gguf_cursor_take_number(cursor, type->bytes, &bits, problem))
            return NULL;
        value = scalar_value(type, bits);
    }
    if (!value)
        (void)OUT_OF_MEMORY(problem);
    return value;
}

/* Appends one value to `holder`. */
static bool take_value(struct gguf_cursor *cursor, json_t *holder, struct problem *problem)
{
    struct level levels[MAX_DEPTH + 1] = {{.array = holder, .awaited = 1}};
    if (!gguf_cursor_take_type(cursor, &levels[0].type, problem))
        return false;
    for (int depth = 0; depth >= 0;) {
        struct level *level = &levels[depth];
        if (level->awaited == 0) {
            depth--;
            continue;
        }
        level->awaited--;
        const bool is_array = level->type->kind == GGUF_ARRAY;
        const bool is_too_deep = is_array && depth == MAX_DEPTH;
        if (is_too_deep && !gguf_cursor_skip_array(cursor, problem))
            return false;
        json_t *value =
            is_too_deep ? json_null() : take_one(cursor, level->type, level + 1, problem);
        if (!value)
            return false;
        if (json_array_append_new(level->array, value) != 0)
            return OUT_OF_MEMORY(problem);
        depth += is_array && !is_too_deep;
    }
    return true;
}

/* The format asks for ASCII keys. In one that is not even UTF-8, each other byte becomes "?". */
static bool set_key(json_t *object, char *key, json_t *value)
{
    if (json_object_set(object, key, value) == 0)
        return true;
    for (char *at = key; *at; at++)
        if ((unsigned char)*at > SCHAR_MAX)
            *at = '?';
    return json_object_set(object, key, value) == 0;
}

static bool take_pair(struct gguf_cursor *cursor, json_t *object, struct problem *problem)
{
    struct bytes name;
    if (!gguf_cursor_take_string(cursor, &name, problem))
        return false;
    char *key = strndup(name.start, name.count);
    json_t *holder = json_array();
    bool taken = ((key && holder) || OUT_OF_MEMORY(problem)) &&
                 (take_value(cursor, holder, problem) ||
                  PROBLEM(problem, "metadata \"%.100s\": %s", key, problem->text)) &&
                 (set_key(object, key, json_array_get(holder, 0)) || OUT_OF_MEMORY(problem));
    free(key);
    json_decref(holder);
    return taken;
}

char *gguf_json(struct bytes file, struct problem *problem)
{
    struct gguf_cursor cursor = {file, 0};
    struct bytes skipped;
    uint64_t count = 0;
    json_t *object = json_object();
    bool taken = gguf_cursor_take_items(&cursor, PAIR_COUNT_OFFSET, 1, &skipped, problem) &&
                 gguf_cursor_take_number(&cursor, sizeof count, &count, problem);
    for (uint64_t i = 0; taken && i < count; i++)
        taken = take_pair(&cursor, object, problem);
    char *text = taken ? json_dumps(object, JSON_COMPACT) : NULL;
    if (taken && !text)
        (void)OUT_OF_MEMORY(problem);
    json_decref(object);
    return text;
}
