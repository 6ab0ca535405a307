/* Reads and writes .npy: a magic string, a version, a header's length, the header and one array.
 *
 * The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } */
#include "client/ctl/readers/npy.h"

#include "client/ctl/readers/reader.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>

#define MAGIC "\x93NUMPY"

enum {
    VERSION_OFFSET = sizeof MAGIC - 1,
    LENGTH_OFFSET = VERSION_OFFSET + 2,
    NEWEST_VERSION = 3,
    WORD_BYTES = 24,
    WRITTEN_ALIGNMENT = 64
};

static const struct type {
    const char *code, *name;
    const char *entry_type; /* as safetensors spells it; NULL if it has no such type */
    int bytes;
    amxgemm_dtype dtype;
} types[] = {
    {"f8", "float64", "F64", 8, AMXGEMM_F32},
    {"f4", "float32", "F32", 4, AMXGEMM_F32},
    {"f2", "float16", "F16", 2, AMXGEMM_F16},
    {"i1", "int8", "I8", 1, AMXGEMM_S8},
    {"u1", "uint8", "U8", 1, AMXGEMM_U8},
    {"i4", "int32", "I32", 4, AMXGEMM_S32},
    {"i2", "int16", "I16", 2, 0},
    {"i8", "int64", "I64", 8, 0},
    {"u2", "uint16", "U16", 2, 0},
    {"u4", "uint32", "U32", 4, 0},
    {"u8", "uint64", "U64", 8, 0},
    {"b1", "bool", "BOOL", 1, 0},
    {"c8", "complex64", "C64", 8, 0},
    {"c16", "complex128", NULL, 16, 0},
    {"O", "object (a pickle)", NULL, 0, 0},
    {0},
};

/* ---- Reading --------------------------------------------------------------------------------- */

struct header {
    struct bytes rest; /* not parsed yet */
    struct tensor *tensor;
    bool has_type, has_order, has_shape;
};

static bool recognises(struct bytes file)
{
    return bytes_start_with(file, MAGIC);
}

/* Consumes the token if it comes next. */
static bool take(struct header *header, const char *token)
{
    header->rest = bytes_trim_start(header->rest);
    bool found = bytes_start_with(header->rest, token);
    if (found)
        header->rest = bytes_after(header->rest, strlen(token));
    return found;
}

static bool take_string(struct header *header, char word[WORD_BYTES])
{
    if (!take(header, "'") && !take(header, "\""))
        return false;
    const char *start = header->rest.start;
    const char *end = memchr(start, start[-1], header->rest.count);
    if (!end || end - start >= WORD_BYTES)
        return false;
    snprintf(word, WORD_BYTES, "%.*s", (int)(end - start), start);
    header->rest = bytes_after(header->rest, end - start + 1);
    return true;
}

static bool take_number(struct header *header, int64_t *number)
{
    struct bytes *rest = &header->rest;
    *rest = bytes_trim_start(*rest);
    const char *start = rest->start;
    *number = 0;
    for (; rest->count > 0 && isdigit((unsigned char)*rest->start); *rest = bytes_after(*rest, 1))
        if (__builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, *rest->start - '0', number))
            return false;
    bool found = rest->start != start;
    take(header, "L"); /* as Python 2 wrote it */
    return found;
}

/* After an item: a comma, or else the closing bracket, which is left for the caller's loop. */
static bool take_separator(struct header *header, const char *bracket)
{
    return take(header, ",") || bytes_start_with(header->rest, bracket);
}

static bool malformed(const struct header *header, struct problem *problem)
{
    int shown = header->rest.count < WORD_BYTES ? (int)header->rest.count : WORD_BYTES;
    return PROBLEM(problem, "the .npy header is malformed at \"%.*s\"", shown, header->rest.start);
}

static bool take_type(struct header *header, struct problem *problem)
{
    char description[WORD_BYTES];
    if (take(header, "["))
        return PROBLEM(problem, "this is a structured array; save one of its fields instead");
    if (!take_string(header, description))
        return malformed(header, problem);

    const char *code = description + strspn(description, "<>|=");
    const struct type *type = types;
    while (type->code && strcmp(type->code, code) != 0)
        type++;
    struct tensor *tensor = header->tensor;
    snprintf(tensor->type_name, sizeof tensor->type_name, "%s",
             type->name ? type->name : description);
    tensor->dtype = type->dtype;
    tensor->is_f64 = strcmp(code, "f8") == 0;
    tensor->is_big_endian = description[0] == '>' && type->bytes > 1;
    tensor->element_bytes = type->bytes;
    if (type->code && strchr("iub", code[0]) && type->dtype != AMXGEMM_S8)
        tensor->integers = code[0] == 'i' ? INTEGERS_SIGNED : INTEGERS_UNSIGNED;
    header->has_type = true;
    return true;
}

static bool take_order(struct header *header, struct problem *problem)
{
    header->tensor->is_column_major = take(header, "True");
    header->has_order = header->tensor->is_column_major || take(header, "False");
    return header->has_order || malformed(header, problem);
}

static bool take_shape(struct header *header, struct problem *problem)
{
    if (!take(header, "("))
        return malformed(header, problem);
    while (!take(header, ")")) {
        int64_t length;
        if (!take_number(header, &length) || !take_separator(header, ")"))
            return malformed(header, problem);
        if (!tensor_add_dimension(header->tensor, length, problem))
            return false;
    }
    header->has_shape = true;
    return true;
}

static bool take_field(struct header *header, struct problem *problem)
{
    char key[WORD_BYTES];
    if (!take_string(header, key) || !take(header, ":"))
        return malformed(header, problem);
    if (strcmp(key, "descr") == 0 && !header->has_type)
        return take_type(header, problem);
    if (strcmp(key, "fortran_order") == 0 && !header->has_order)
        return take_order(header, problem);
    if (strcmp(key, "shape") == 0 && !header->has_shape)
        return take_shape(header, problem);
    return PROBLEM(problem, "the .npy header has the unknown or repeated key \"%s\"", key);
}

static bool take_header(struct header *header, struct problem *problem)
{
    if (!take(header, "{"))
        return malformed(header, problem);
    while (!take(header, "}")) {
        if (!take_field(header, problem))
            return false;
        if (!take_separator(header, "}"))
            return malformed(header, problem);
    }
    if (!header->has_type || !header->has_order || !header->has_shape)
        return PROBLEM(problem, "the .npy header needs descr, fortran_order and shape");
    return true;
}

static bool find_header(struct bytes file, struct bytes *text, struct problem *problem)
{
    if (!reader_check_reaches(file, LENGTH_OFFSET, problem))
        return false;
    int version = (unsigned char)file.start[VERSION_OFFSET];
    if (version < 1 || version > NEWEST_VERSION)
        return PROBLEM(problem, ".npy version %d is not supported; 1 to %d are", version,
                       NEWEST_VERSION);

    size_t length_bytes = version == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
    size_t offset = LENGTH_OFFSET + length_bytes;
    if (!reader_check_reaches(file, offset, problem))
        return false;
    text->start = file.start + offset;
    text->count = bytes_number(bytes_after(file, LENGTH_OFFSET), length_bytes);
    return reader_check_reaches(file, offset + text->count, problem);
}

static bool parse(struct bytes file, struct tensor_list *tensors, struct problem *problem)
{
    struct header header = {.tensor = tensor_list_add(tensors, NULL)};
    if (!header.tensor)
        return OUT_OF_MEMORY(problem);
    if (!find_header(file, &header.rest, problem))
        return false;
    size_t data_offset = header.rest.start - file.start + header.rest.count;
    if (!take_header(&header, problem))
        return false;

    header.tensor->data = bytes_after(file, data_offset);
    uint64_t end = data_offset + header.tensor->elements * header.tensor->element_bytes;
    return header.tensor->element_bytes == 0 || reader_check_ends_at(file, end, problem);
}

const struct reader npy_reader = {recognises, parse, "float32, float16 or an integer type"};

const char *npy_entry_type(const struct tensor *tensor)
{
    const struct type *type = types;
    while (type->code && strcmp(type->name, tensor->type_name) != 0)
        type++;
    return type->entry_type;
}

/* ---- Writing --------------------------------------------------------------------------------- */

static const struct type *type_of_entry(const char *entry_type)
{
    const struct type *type = types;
    while (type->code && (!type->entry_type || strcmp(type->entry_type, entry_type) != 0))
        type++;
    return type;
}

int npy_element_bytes(const char *entry_type)
{
    return type_of_entry(entry_type)->bytes;
}

void npy_write_header(FILE *stream, const char *entry_type, const int64_t *shape, int rank)
{
    char text[AMXGEMM_MAX_RANK * WORD_BYTES + WRITTEN_ALIGNMENT];
    int used = sprintf(text, "{'descr': '<%s', 'fortran_order': False, 'shape': (",
                       type_of_entry(entry_type)->code);
    for (int i = 0; i < rank; i++)
        used += sprintf(text + used, "%s%" PRId64, i > 0 ? ", " : "", shape[i]);
    used += sprintf(text + used, "%s), }", rank == 1 ? "," : "");

    const int lead = LENGTH_OFFSET + sizeof(uint16_t);
    const int bytes = ((lead + used) / WRITTEN_ALIGNMENT + 1) * WRITTEN_ALIGNMENT - lead;
    const uint8_t version_and_length[] = {1, 0, (uint8_t)bytes, (uint8_t)(bytes >> CHAR_BIT)};
    fputs(MAGIC, stream);
    fwrite(version_and_length, sizeof version_and_length, 1, stream);
    fprintf(stream, "%-*s\n", bytes - 1, text);
}
