/* Reads GGUF: a magic string, a version, two counts, the metadata, an entry for each tensor, and
 * then the tensors, each padded to the file's alignment. */
#include "client/ctl/readers/gguf_metadata.h"
#include "client/ctl/readers/reader.h"
#include "client/ctl/readers/tensor.h"

#include <byteswap.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

/* ---- The tensors' types ---------------------------------------------------------------------- */

struct gguf_type {
    const char *name;                /* NULL if unknown */
    int block_elements, block_bytes; /* 0 if unknown */
    amxgemm_dtype dtype;             /* 0 if it cannot be loaded */
};

/* Those that cannot be loaded are here to be named, and so that a file which is cut off inside one
 * is noticed. */
static const struct gguf_type types[] = {
    [0] = {"F32", 1, 4, .dtype = AMXGEMM_F32},
    [1] = {"F16", 1, 2, .dtype = AMXGEMM_F16},
    [2] = {"Q4_0", 32, 18, .dtype = AMXGEMM_Q4_0},
    [3] = {"Q4_1", 32, 20, .dtype = AMXGEMM_Q4_1},
    [6] = {"Q5_0", 32, 22, .dtype = AMXGEMM_Q5_0},
    [7] = {"Q5_1", 32, 24, .dtype = AMXGEMM_Q5_1},
    [8] = {"Q8_0", 32, 34, .dtype = AMXGEMM_Q8_0},
    [9] = {.name = "Q8_1"}, /* writers disagree on its size */
    [10] = {"Q2_K", 256, 84, .dtype = AMXGEMM_Q2_K},
    [11] = {"Q3_K", 256, 110, .dtype = AMXGEMM_Q3_K},
    [12] = {"Q4_K", 256, 144, .dtype = AMXGEMM_Q4_K},
    [13] = {"Q5_K", 256, 176, .dtype = AMXGEMM_Q5_K},
    [14] = {"Q6_K", 256, 210, .dtype = AMXGEMM_Q6_K},
    [15] = {"Q8_K", 256, .block_bytes = 292},
    [16] = {"IQ2_XXS", 256, .block_bytes = 66},
    [17] = {"IQ2_XS", 256, .block_bytes = 74},
    [18] = {"IQ3_XXS", 256, .block_bytes = 98},
    [19] = {"IQ1_S", 256, .block_bytes = 50},
    [20] = {"IQ4_NL", 32, 18, .dtype = AMXGEMM_IQ4_NL},
    [21] = {"IQ3_S", 256, .block_bytes = 110},
    [22] = {"IQ2_S", 256, .block_bytes = 82},
    [23] = {"IQ4_XS", 256, 136, .dtype = AMXGEMM_IQ4_XS},
    [24] = {"I8", 1, .block_bytes = 1},
    [25] = {"I16", 1, .block_bytes = 2},
    [26] = {"I32", 1, .block_bytes = 4},
    [27] = {"I64", 1, .block_bytes = 8},
    [28] = {"F64", 1, .block_bytes = 8},
    [29] = {"IQ1_M", 256, .block_bytes = 56},
    [30] = {"BF16", 1, 2, .dtype = AMXGEMM_BF16},
    [31] = {.name = "Q4_0_4_4"}, /* these three are withdrawn, but still published */
    [32] = {.name = "Q4_0_4_8"},
    [33] = {.name = "Q4_0_8_8"},
    [34] = {"TQ1_0", 256, .block_bytes = 54},
    [35] = {"TQ2_0", 256, .block_bytes = 66},
    [39] = {"MXFP4", 32, 17, .dtype = AMXGEMM_MXFP4},
    [40] = {"NVFP4", 64, .block_bytes = 36},
    [41] = {"Q1_0", 128, .block_bytes = 18},
};

static struct gguf_type gguf_type_of(uint64_t code)
{
    return code < sizeof types / sizeof *types ? types[code] : (struct gguf_type){0};
}

/* ---- The header ------------------------------------------------------------------------------ */

#define MAGIC "GGUF"

/* Far beyond any file, and low enough that adding a size to it cannot overflow. */
#define MAX_OFFSET (UINT64_C(1) << 60)

enum {
    OLDEST_VERSION = 2, /* 1 had 32-bit lengths; 3 only adds big-endian files */
    NEWEST_VERSION = 3,
    LEAST_ENTRY_BYTES = 24 /* with no name and no dimensions */
};

/* Where an entry puts its tensor, counting from the first. */
struct place {
    uint64_t offset, bytes;
    bool is_sized; /* else bytes is 0, and the tensor may reach as far as the next */
    size_t index;  /* in the list */
};

struct header {
    struct gguf_cursor cursor;
    struct gguf_metadata metadata;
    struct tensor_list *tensors;
    struct place *places; /* as many as the tensors */
};

static bool recognises(struct bytes file)
{
    return bytes_start_with(file, MAGIC);
}

static bool is_supported(uint32_t version)
{
    return version >= OLDEST_VERSION && version <= NEWEST_VERSION;
}

/* Only the version tells the byte order. Writers of big-endian files disagree on whether to swap
 * the scales inside blocks, so reading one would be a guess. */
static bool take_version(struct gguf_cursor *cursor, struct problem *problem)
{
    uint64_t version;
    if (!gguf_cursor_take_number(cursor, sizeof(uint32_t), &version, problem))
        return false;
    if (is_supported(bswap_32(version)))
        return PROBLEM(problem, "this GGUF file is big-endian; use the model's little-endian one");
    if (!is_supported(version))
        return PROBLEM(problem, "GGUF version %" PRIu64 " is not supported; %d and %d are", version,
                       OLDEST_VERSION, NEWEST_VERSION);
    return true;
}

/* The file gives the dimensions from the innermost outwards. */
static bool take_shape(struct gguf_cursor *cursor, struct tensor *tensor, struct problem *problem)
{
    uint64_t rank;
    struct bytes lengths;
    if (!gguf_cursor_take_number(cursor, sizeof(uint32_t), &rank, problem) ||
        !gguf_cursor_take_items(cursor, rank, sizeof(int64_t), &lengths, problem))
        return false;
    while (rank-- > 0) {
        struct bytes length = bytes_after(lengths, rank * sizeof(int64_t));
        if (!tensor_add_dimension(tensor, (int64_t)bytes_number(length, sizeof(int64_t)), problem))
            return false;
    }
    return true;
}

/* The format keeps gaining types, and a new one must not keep the rest of a file from loading. */
static bool take_type(struct gguf_cursor *cursor, struct tensor *tensor, struct place *place,
                      struct problem *problem)
{
    uint64_t code;
    if (!gguf_cursor_take_number(cursor, sizeof(uint32_t), &code, problem))
        return false;
    struct gguf_type type = gguf_type_of(code);
    if (type.name)
        snprintf(tensor->type_name, sizeof tensor->type_name, "%s", type.name);
    else
        snprintf(tensor->type_name, sizeof tensor->type_name, "number %" PRIu64, code);
    tensor->dtype = type.dtype;

    place->is_sized = type.block_elements > 0;
    if (!place->is_sized)
        return true;
    if (tensor->columns % type.block_elements != 0)
        return PROBLEM(problem, "its rows have %" PRId64 " values, but %s comes in blocks of %d",
                       tensor->columns, type.name, type.block_elements);
    place->bytes = tensor->elements / type.block_elements * type.block_bytes;
    return true;
}

static bool take_offset(struct header *header, struct place *place, struct problem *problem)
{
    if (!gguf_cursor_take_number(&header->cursor, sizeof place->offset, &place->offset, problem))
        return false;
    if (place->offset > MAX_OFFSET)
        return PROBLEM(problem, "its offset %" PRIu64 " is beyond any file; the header is damaged",
                       place->offset);
    if (place->offset % header->metadata.alignment != 0)
        return PROBLEM(problem,
                       "its offset %" PRIu64 " is not a multiple of the alignment, %" PRIu64,
                       place->offset, header->metadata.alignment);
    return true;
}

/* `names` is the set of those so far. Jansson refuses a key that is not UTF-8. */
static bool take_name(struct gguf_cursor *cursor, struct tensor *tensor, json_t *names,
                      struct problem *problem)
{
    struct bytes name;
    if (!gguf_cursor_take_string(cursor, &name, problem))
        return false;
    tensor->name = strndup(name.start, name.count);
    if (!tensor->name)
        return OUT_OF_MEMORY(problem);
    if (strlen(tensor->name) < name.count)
        return PROBLEM(problem, "a tensor's name has a zero byte in it; the header is damaged");
    if (json_object_get(names, tensor->name))
        return PROBLEM(problem, "two tensors are named \"%s\"", tensor->name);
    if (json_object_set_new(names, tensor->name, json_null()) != 0)
        return PROBLEM(problem, "the tensor name \"%s\" is not UTF-8", tensor->name);
    return true;
}

static bool take_entry(struct header *header, json_t *names, struct problem *problem)
{
    struct gguf_cursor *cursor = &header->cursor;
    struct place *place = &header->places[header->tensors->count];
    place->index = header->tensors->count;
    struct tensor *tensor = tensor_list_add(header->tensors, NULL);
    if (!tensor)
        return OUT_OF_MEMORY(problem);
    if (!take_name(cursor, tensor, names, problem))
        return false;
    if (!take_shape(cursor, tensor, problem) || !take_type(cursor, tensor, place, problem) ||
        !take_offset(header, place, problem))
        return PROBLEM(problem, "tensor \"%s\": %s", tensor->name, problem->text);
    return true;
}

static bool take_entries(struct header *header, uint64_t count, struct problem *problem)
{
    if (!gguf_cursor_check_room(&header->cursor, count, LEAST_ENTRY_BYTES, problem))
        return false;
    header->places = calloc(count > 0 ? count : 1, sizeof *header->places);
    json_t *names = json_object();
    bool taken = (header->places && names) || OUT_OF_MEMORY(problem);
    for (uint64_t i = 0; taken && i < count; i++)
        taken = take_entry(header, names, problem);
    json_decref(names);
    return taken;
}

static bool take_header(struct header *header, struct problem *problem)
{
    struct gguf_cursor *cursor = &header->cursor;
    uint64_t tensors, pairs;
    return take_version(cursor, problem) &&
           gguf_cursor_take_number(cursor, sizeof tensors, &tensors, problem) &&
           gguf_cursor_take_number(cursor, sizeof pairs, &pairs, problem) &&
           gguf_metadata_take(cursor, pairs, &header->metadata, problem) &&
           take_entries(header, tensors, problem);
}

/* ---- The data ------------------------------------------------------------------------------- */

static uint64_t padded(const struct header *header, uint64_t bytes)
{
    uint64_t alignment = header->metadata.alignment;
    return (bytes + alignment - 1) / alignment * alignment;
}

static int compare_places(const void *left, const void *right)
{
    const struct place *a = left;
    const struct place *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    if (a->bytes != b->bytes)
        return a->bytes < b->bytes ? -1 : 1;
    return a->is_sized - b->is_sized;
}

/* The format has no checksum, so a gap or an overlap is the only sign of a damaged shape or type.
 * `last` becomes the place that ends the file. */
static bool check_places(struct header *header, struct place *last, struct problem *problem)
{
    qsort(header->places, header->tensors->count, sizeof *header->places, compare_places);
    *last = (struct place){.is_sized = true};
    for (size_t i = 0; i < header->tensors->count; i++) {
        struct place place = header->places[i];
        uint64_t expected = padded(header, last->offset + last->bytes);
        if (last->is_sized && place.offset != expected)
            return PROBLEM(problem,
                           "tensor \"%s\" starts at offset %" PRIu64 ", not %" PRIu64
                           ", which makes %s; the header is damaged",
                           header->tensors->items[place.index].name, place.offset, expected,
                           place.offset < expected ? "an overlap" : "a gap");
        *last = place;
    }
    return true;
}

/* Writers differ on whether they pad the last thing in the file, be it a tensor or the header. */
static bool locate_tensors(struct header *header, struct problem *problem)
{
    struct bytes file = header->cursor.file;
    struct tensor_list *tensors = header->tensors;
    struct place last;
    if (!check_places(header, &last, problem))
        return false;
    uint64_t start = padded(header, header->cursor.offset);
    uint64_t end = tensors->count > 0 ? start + last.offset + last.bytes : header->cursor.offset;
    if (!reader_check_reaches(file, end, problem))
        return false;
    if (last.is_sized && file.count > padded(header, end))
        return reader_check_ends_at(file, padded(header, end), problem);

    for (size_t i = 0; i < tensors->count; i++) {
        struct place place = header->places[i];
        tensors->items[place.index].data =
            (struct bytes){file.start + start + place.offset, place.bytes};
    }
    tensor_list_sort(tensors);
    return true;
}

static bool parse(struct bytes file, struct tensor_list *tensors, struct problem *problem)
{
    struct header header = {.cursor = {file, strlen(MAGIC)}, .tensors = tensors};
    bool parsed = take_header(&header, problem) && locate_tensors(&header, problem);
    tensors->split = header.metadata.split;
    free(header.places);
    return parsed;
}

const struct reader gguf_reader = {
    recognises, parse,
    "F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K to Q6_K, IQ4_NL, IQ4_XS or MXFP4"};
