/* Adds files of tensors to a checkpoint, and checks that those of one model are all there. */
#include "client/ctl/readers/converter.h"
#include "client/ctl/readers/gather.h"
#include "client/ctl/readers/mapped_file.h"
#include "client/ctl/readers/reader.h"
#include "client/ctl/readers/safetensors.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define NUMBERS "00001-of-00002"
#define PART_ENDING "-%05" PRIu64 "-of-%05" PRIu64 ".gguf"

/* ---- Single files --------------------------------------------------------------------------- */

static char *copy_stem(const char *path)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    const char *dot = strrchr(name, '.');
    return dot && dot != name ? strndup(name, dot - name) : strdup(name);
}

static bool map_shard(struct shard *shard, struct problem *problem)
{
    if (!mapped_file_open(&shard->file, shard->path, problem))
        return false;
    shard->has_arrays = reader_finds_arrays(shard->file);
    if (!reader_leaves_to_python(shard->file) || !converter_is_set())
        return true;
    mapped_file_close(shard->file);
    shard->file = (struct bytes){0};
    return converter_open(&shard->file, shard->path, problem);
}

/* In a checkpoint, integers are codes or indexes. In an .npz they are values, as in an .npy. */
static void take_integers_as_values(struct tensor *tensor)
{
    if (tensor->dtype != AMXGEMM_S8 &&
        fnmatch("@([IU][0-9]*|BOOL)", tensor->type_name, FNM_EXTMATCH) == 0)
        tensor->integers = tensor->type_name[0] == 'I' ? INTEGERS_SIGNED : INTEGERS_UNSIGNED;
}

static bool read_shard(struct shard *shard, struct problem *problem)
{
    if (!map_shard(shard, problem) || !reader_parse(shard->file, &shard->tensors, problem))
        return PROBLEM_IN(problem, shard->path);
    mapped_file_release(shard->file);

    for (size_t i = 0; i < shard->tensors.count; i++) {
        struct tensor *tensor = &shard->tensors.items[i];
        if (shard->has_arrays)
            take_integers_as_values(tensor);
        if (!tensor->name)
            tensor->name = copy_stem(shard->path);
        if (!tensor->name)
            return OUT_OF_MEMORY(problem);
    }
    return true;
}

/* Returns NULL on failure. */
static struct shard *add_shard(struct checkpoint *checkpoint, const char *path,
                               struct problem *problem)
{
    size_t path_bytes = strlen(path) + 1;
    struct shard *shard = calloc(1, sizeof *shard + path_bytes);
    if (!shard) {
        (void)OUT_OF_MEMORY(problem);
        return NULL;
    }
    memcpy(shard->path, path, path_bytes);
    shard->component = checkpoint->current;
    STAILQ_INSERT_TAIL(&checkpoint->shards, shard, link);
    if (read_shard(shard, problem))
        return shard;
    checkpoint->needs_python = shard->file.start && reader_leaves_to_python(shard->file);
    return NULL;
}

bool shards_include(const struct checkpoint *checkpoint, const char *path)
{
    const struct shard *shard;
    STAILQ_FOREACH (shard, &checkpoint->shards, link)
        if (strcmp(shard->path, path) == 0)
            return true;
    return false;
}

/* ---- Split models --------------------------------------------------------------------------- */

/* The files do not name one another. Their names differ only in the number at the end. */
static bool path_of_part(char path[PATH_MAX], const struct shard *known, uint64_t index,
                         struct problem *problem)
{
    const struct split *split = &known->tensors.split;
    char ending[NAME_MAX];
    int stem_bytes = (int)strlen(known->path) -
                     snprintf(ending, sizeof ending, PART_ENDING, split->index + 1, split->files);
    if (stem_bytes < 0 || strcmp(known->path + stem_bytes, ending) != 0)
        return PROBLEM(problem,
                       "%s: this is part %" PRIu64 " of %" PRIu64
                       ", so its name must end in \"%s\" for the others to be found",
                       known->path, split->index + 1, split->files, ending);
    snprintf(path, PATH_MAX, "%.*s" PART_ENDING, stem_bytes, known->path, index + 1, split->files);
    return true;
}

/* Returns NULL on failure. */
static const struct shard *add_part(struct checkpoint *checkpoint, const struct shard *known,
                                    uint64_t index, struct problem *problem)
{
    char path[PATH_MAX];
    if (!path_of_part(path, known, index, problem))
        return NULL;
    if (access(path, F_OK) != 0) {
        problem_set(problem, "%s: this part of the model is missing: %m", path);
        return NULL;
    }
    const struct shard *part = add_shard(checkpoint, path, problem);
    struct split expected = known->tensors.split;
    expected.index = index;
    if (part && memcmp(&part->tensors.split, &expected, sizeof expected) != 0) {
        problem_set(problem,
                    "%s: its header does not make it part %" PRIu64
                    " of the same model as %s; download all the parts from the same revision",
                    path, index + 1, known->path);
        return NULL;
    }
    return part;
}

static bool add_other_parts(struct checkpoint *checkpoint, const struct shard *known,
                            struct problem *problem)
{
    const struct split *split = &known->tensors.split;
    uint64_t tensors = 0;
    for (uint64_t index = 0; index < split->files; index++) {
        const struct shard *part =
            index == split->index ? known : add_part(checkpoint, known, index, problem);
        if (!part)
            return false;
        tensors += part->tensors.count;
    }
    if (split->tensors > 0 && tensors != split->tensors)
        return PROBLEM(problem,
                       "%s: the model should have %" PRIu64 " tensors, but its parts hold %" PRIu64
                       "; download them all from the same revision",
                       known->path, split->tensors, tensors);
    return true;
}

bool shards_add_file(struct checkpoint *checkpoint, const char *path, struct problem *problem)
{
    if (shards_include(checkpoint, path))
        return true;
    const struct shard *shard = add_shard(checkpoint, path, problem);
    return shard &&
           (shard->tensors.split.files <= 1 || add_other_parts(checkpoint, shard, problem));
}

/* ---- Indexes -------------------------------------------------------------------------------- */

/* Removes a shard's tensors from `awaited`, and discards stale copies of other shards' tensors. */
static void mark_found(struct tensor_list *tensors, const char *shard_name,
                       const json_t *weight_map, json_t *awaited)
{
    size_t kept = 0;
    for (size_t i = 0; i < tensors->count; i++) {
        struct tensor tensor = tensors->items[i];
        const char *home = json_string_value(json_object_get(weight_map, tensor.name));
        if (home && strcmp(home, shard_name) != 0) {
            free(tensor.name);
        } else {
            json_object_del(awaited, tensor.name);
            tensors->items[kept++] = tensor;
        }
    }
    tensors->count = kept;
}

/* Each round opens the shard of the first tensor still awaited, and settles all of that shard's. */
static bool add_indexed_shards(struct checkpoint *checkpoint, const char *folder,
                               const json_t *weight_map, json_t *awaited, struct problem *problem)
{
    for (void *first; (first = json_object_iter(awaited));) {
        const char *shard_name = json_string_value(json_object_iter_value(first));
        char path[PATH_MAX];
        if (!path_join(path, folder, shard_name, problem))
            return false;
        if (access(path, F_OK) != 0)
            return PROBLEM(problem, "%s: the index names this shard, but it is missing: %m", path);
        struct shard *shard = add_shard(checkpoint, path, problem);
        if (!shard)
            return false;
        mark_found(&shard->tensors, shard_name, weight_map, awaited);

        const char *name;
        json_t *home;
        json_object_foreach (awaited, name, home)
            if (strcmp(json_string_value(home), shard_name) == 0)
                return PROBLEM(problem,
                               "%s: the index promises tensor \"%s\", but this shard lacks it; "
                               "download both from the same revision",
                               path, name);
    }
    return true;
}

/* Shards lie beside the index as it was named, not beside what a cache's symlink points to. */
bool shards_add_index(struct checkpoint *checkpoint, const char *path, struct problem *problem)
{
    struct bytes file = {0};
    json_t *weight_map;
    bool parsed =
        mapped_file_open(&file, path, problem) && shard_index_parse(file, &weight_map, problem);
    mapped_file_close(file);
    if (!parsed)
        return PROBLEM_IN(problem, path);

    char *copy = strdup(path);
    json_t *awaited = json_copy(weight_map);
    bool added = copy && awaited
                     ? add_indexed_shards(checkpoint, dirname(copy), weight_map, awaited, problem)
                     : OUT_OF_MEMORY(problem);
    free(copy);
    json_decref(awaited);
    json_decref(weight_map);
    return added;
}

/* ---- Folders -------------------------------------------------------------------------------- */

/* Without an index, only a name like model-00001-of-00002.safetensors tells of other shards. */
static bool check_siblings(const char *path, struct problem *problem)
{
    if (fnmatch("*" NUMBERED ".@(safetensors|bin)", path, FNM_EXTMATCH) != 0)
        return true;
    int stem_bytes = (int)(strrchr(path, '.') - path - strlen(NUMBERS));
    const char *ending = strchr(path + stem_bytes, '-');
    long count = strtol(ending + strlen("-of-"), NULL, 10);

    /* Some models count from 0, and of those, some stop one short of the count. */
    char sibling[PATH_MAX];
    snprintf(sibling, sizeof sibling, "%.*s%05d%s", stem_bytes, path, 0, ending);
    long last = access(sibling, F_OK) == 0 ? count - 1 : count;
    for (long number = 1; number <= last; number++) {
        snprintf(sibling, sizeof sibling, "%.*s%05ld%s", stem_bytes, path, number, ending);
        if (access(sibling, F_OK) != 0)
            return PROBLEM(problem, "%s: this shard is missing: %m", sibling);
    }
    return true;
}

bool shards_add_matching(struct checkpoint *checkpoint, const char *folder, const char *glob,
                         struct problem *problem)
{
    json_t *names = path_list(folder, glob, problem);
    bool added = names != NULL;
    for (size_t i = 0; added && i < json_array_size(names); i++) {
        char path[PATH_MAX];
        added = path_join(path, folder, json_string_value(json_array_get(names, i)), problem) &&
                check_siblings(path, problem) && shards_add_file(checkpoint, path, problem);
    }
    json_decref(names);
    return added;
}
