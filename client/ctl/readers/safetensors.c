/* Reads .safetensors: the header's length, a JSON header, and then the tensors back to back. A
 * model in several such files has an index. */
#include "client/ctl/readers/safetensors.h"

#include "client/ctl/readers/gather.h"
#include "client/ctl/readers/reader.h"

#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <stdio.h>

/* ---- One file -------------------------------------------------------------------------------- */

enum {
    LENGTH_BYTES = 8,
    MAX_HEADER_BYTES = 100 * 1000 * 1000 /* the format's own limit */
};

static const struct type {
    const char *name;
    int bits;
    amxgemm_dtype dtype;
} types[] = {
    {"F64", 64, AMXGEMM_F32},
    {"F32", 32, AMXGEMM_F32},
    {"BF16", 16, AMXGEMM_BF16},
    {"F16", 16, AMXGEMM_F16},
    {"I8", 8, AMXGEMM_S8},
    {"U8", 8, AMXGEMM_U8},
    {"I32", 32, AMXGEMM_S32},
    {"I16", 16, 0},
    {"I64", 64, 0},
    {"U16", 16, 0},
    {"U32", 32, 0},
    {"U64", 64, 0},
    {"BOOL", 8, 0},
    {"F8_E4M3", 8, AMXGEMM_F8_E4M3},
    {"F8_E5M2", 8, 0},
    {"F8_E8M0", 8, 0},
    {0},
};

/* The format has no magic number, but no text or archive has four zero bytes before a brace. */
static bool recognises(struct bytes file)
{
    return file.count > LENGTH_BYTES && bytes_number(file, LENGTH_BYTES) <= UINT32_MAX &&
           bytes_start_with(bytes_trim_start(bytes_after(file, LENGTH_BYTES)), "{");
}

static bool take_shape(struct tensor *tensor, const json_t *shape, struct problem *problem)
{
    if (!json_is_array(shape))
        return PROBLEM(problem, "the shape is not a list");
    size_t index;
    const json_t *length;
    json_array_foreach (shape, index, length) {
        if (!json_is_integer(length))
            return PROBLEM(problem, "dimension %zu of the shape is not a whole number", index);
        if (!tensor_add_dimension(tensor, json_integer_value(length), problem))
            return false;
    }
    return true;
}

/* The format keeps gaining types, and a new one must not keep the rest of a file from loading. */
static bool take_type(struct tensor *tensor, const char *name, struct problem *problem)
{
    snprintf(tensor->type_name, sizeof tensor->type_name, "%s", name);
    const struct type *type = types;
    while (type->name && strcmp(type->name, name) != 0)
        type++;
    if (!type->name)
        return true;

    tensor->dtype = type->dtype;
    tensor->is_f64 = strcmp(name, "F64") == 0;
    tensor->element_bytes = type->bits / CHAR_BIT;
    uint64_t needed = tensor->elements * type->bits / CHAR_BIT;
    if (needed != tensor->data.count)
        return PROBLEM(problem,
                       "%" PRId64 " values of %s take %" PRIu64 " bytes, but data_offsets span %zu",
                       tensor->elements, name, needed, tensor->data.count);
    return true;
}

/* Where the tensors end according to the header, so that a cut-off file is told its full size. */
static uint64_t claimed_end(json_t *header)
{
    json_int_t furthest = 0;
    const char *name;
    json_t *entry;
    json_object_foreach (header, name, entry) {
        const json_t *offsets = json_object_get(entry, "data_offsets");
        json_int_t end = json_integer_value(json_array_get(offsets, 1));
        furthest = end > furthest ? end : furthest;
    }
    return furthest;
}

static bool take_entry(struct tensor *tensor, json_t *entry, struct bytes data,
                       struct problem *problem)
{
    const char *type;
    json_t *shape;
    json_int_t begin, end;
    json_error_t error;
    if (json_unpack_ex(entry, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape", &shape,
                       "data_offsets", &begin, &end) != 0)
        return PROBLEM(problem, "it needs a dtype, a shape and two data_offsets: %s", error.text);
    if (begin < 0 || begin > end || (uint64_t)end > data.count)
        return PROBLEM(problem, "data_offsets [%lld, %lld] are not a range in the file", begin,
                       end);
    tensor->data = (struct bytes){data.start + begin, end - begin};
    return take_shape(tensor, shape, problem) && take_type(tensor, type, problem);
}

static bool take_entries(json_t *header, struct bytes data, struct tensor_list *tensors,
                         struct problem *problem)
{
    const char *name;
    json_t *entry;
    json_object_foreach (header, name, entry) {
        struct tensor *tensor = tensor_list_add(tensors, name);
        if (!tensor)
            return OUT_OF_MEMORY(problem);
        if (!take_entry(tensor, entry, data, problem))
            return PROBLEM(problem, "tensor \"%s\": %s", name, problem->text);
    }
    return true;
}

/* The format forbids gaps and overlaps. */
static bool sort_and_check_places(struct tensor_list *tensors, struct bytes data,
                                  struct problem *problem)
{
    tensor_list_sort(tensors);
    const char *expected = data.start;
    for (size_t i = 0; i < tensors->count; i++) {
        const struct tensor *tensor = &tensors->items[i];
        if (tensor->data.start != expected)
            return PROBLEM(problem, "tensor \"%s\" starts at offset %td, not %td, which makes %s",
                           tensor->name, tensor->data.start - data.start, expected - data.start,
                           tensor->data.start < expected ? "an overlap" : "a gap");
        expected += tensor->data.count;
    }
    return true;
}

static bool parse(struct bytes file, struct tensor_list *tensors, struct problem *problem)
{
    uint64_t header_bytes = bytes_number(file, LENGTH_BYTES);
    uint64_t data_offset = LENGTH_BYTES + header_bytes;
    if (header_bytes > MAX_HEADER_BYTES)
        return PROBLEM(problem, "the header claims %" PRIu64 " bytes; the format's limit is %d",
                       header_bytes, MAX_HEADER_BYTES);
    if (!reader_check_reaches(file, data_offset, problem))
        return false;

    json_error_t error;
    json_t *header = json_loadb(file.start + LENGTH_BYTES, header_bytes,
                                JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    if (!header)
        return PROBLEM(problem, "the header is not valid JSON: %s", error.text);
    json_object_del(header, "__metadata__");

    struct bytes data = bytes_after(file, data_offset);
    uint64_t end = data_offset + claimed_end(header);
    bool parsed =
        reader_check_reaches(file, end, problem) && take_entries(header, data, tensors, problem) &&
        sort_and_check_places(tensors, data, problem) && reader_check_ends_at(file, end, problem);
    json_decref(header);
    return parsed;
}

const struct reader safetensors_reader = {recognises, parse, "F32, F16, BF16, I8 or F8_E4M3"};

/* ---- The index ------------------------------------------------------------------------------- */

bool shard_index_recognises(struct bytes file)
{
    return bytes_start_with(bytes_trim_start(file), "{");
}

static bool check_weight_map(json_t *weight_map, struct problem *problem)
{
    if (json_object_size(weight_map) == 0)
        return PROBLEM(problem, "this JSON has no tensors in a \"weight_map\", so it is no shard "
                                "index; give the model's folder or a .safetensors file");
    const char *name;
    json_t *shard;
    json_object_foreach (weight_map, name, shard) {
        if (json_string_length(shard) == 0)
            return PROBLEM(problem, "the shard of tensor \"%s\" is not a file name", name);
        if (!path_stays_in_folder(json_string_value(shard)))
            return PROBLEM(problem, "shard \"%s\" is outside the index's folder",
                           json_string_value(shard));
    }
    return true;
}

bool shard_index_parse(struct bytes file, json_t **weight_map, struct problem *problem)
{
    const char *diagnosis = shard_index_recognises(file) ? NULL : reader_diagnose(file);
    if (diagnosis)
        return PROBLEM(problem, "%s", diagnosis);

    struct bytes text = bytes_trim_start(file);
    json_error_t error;
    json_t *index = json_loadb(text.start, text.count, JSON_REJECT_DUPLICATES, &error);
    if (!index && json_error_code(&error) == json_error_premature_end_of_input)
        return PROBLEM(problem, "the index is cut off at line %d; download or copy it again",
                       error.line);
    if (!index)
        return PROBLEM(problem, "the index is not valid JSON: line %d: %s", error.line, error.text);

    json_t *found = json_object_get(index, "weight_map");
    bool valid = check_weight_map(found, problem);
    if (valid)
        *weight_map = json_incref(found);
    json_decref(index);
    return valid;
}
