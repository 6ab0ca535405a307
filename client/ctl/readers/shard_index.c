/* Parses and checks a shard index. */
#include "client/ctl/readers/shard_index.h"

#include "client/ctl/readers/impostor.h"

bool shard_index_recognises(struct bytes file)
{
    return bytes_start_with(bytes_trim_start(file), "{");
}

/* An index is downloaded with its model, so it does not get to name files elsewhere. */
static bool stays_in_folder(const char *path)
{
    return path[0] != '/' && strncmp(path, "../", strlen("../")) != 0 && !strstr(path, "/../");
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
        if (!stays_in_folder(json_string_value(shard)))
            return PROBLEM(problem, "shard \"%s\" is outside the index's folder",
                           json_string_value(shard));
    }
    return true;
}

bool shard_index_parse(struct bytes file, json_t **weight_map, struct problem *problem)
{
    const char *impostor = shard_index_recognises(file) ? NULL : impostor_describe(file);
    if (impostor)
        return PROBLEM(problem, "%s", impostor);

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
