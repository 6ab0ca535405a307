/* Finds a checkpoint's files, and checks that they add up to a whole model. */
#include "client/ctl/readers/checkpoint.h"

#include "client/ctl/readers/mapped_file.h"
#include "client/ctl/readers/reader.h"
#include "client/ctl/readers/safetensors.h"

#include <dirent.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define INDEX_NAME "model.safetensors.index.json"
#define FIVE_DIGITS "[0-9][0-9][0-9][0-9][0-9]"
#define NUMBERED_PATTERN "*-" FIVE_DIGITS "-of-" FIVE_DIGITS ".safetensors"
#define NUMBERED_EXAMPLE "00001-of-00002.safetensors"
#define PART_ENDING "-%05" PRIu64 "-of-%05" PRIu64 ".gguf"

static bool join(char path[PATH_MAX], const char *folder, const char *name, struct problem *problem)
{
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    if (snprintf(path, PATH_MAX, "%s%s%s", folder, slash, name) >= PATH_MAX)
        return PROBLEM(problem, "%s: the path of \"%s\" is too long", folder, name);
    return true;
}

/* ---- Single files --------------------------------------------------------------------------- */

static char *copy_stem(const char *path)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    const char *dot = strrchr(name, '.');
    return dot && dot != name ? strndup(name, dot - name) : strdup(name);
}

static bool read_shard(struct shard *shard, struct problem *problem)
{
    if (!mapped_file_open(&shard->file, shard->path, problem) ||
        !reader_parse(shard->file, &shard->tensors, problem))
        return PROBLEM_IN(problem, shard->path);
    mapped_file_release(shard->file);

    for (size_t i = 0; i < shard->tensors.count; i++) {
        struct tensor *tensor = &shard->tensors.items[i];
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
    STAILQ_INSERT_TAIL(&checkpoint->shards, shard, link);
    return read_shard(shard, problem) ? shard : NULL;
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

/* Any part of a split model brings the others with it, and those are not added again. */
static bool add_file(struct checkpoint *checkpoint, const char *path, struct problem *problem)
{
    const struct shard *shard;
    STAILQ_FOREACH (shard, &checkpoint->shards, link)
        if (strcmp(shard->path, path) == 0)
            return true;
    shard = add_shard(checkpoint, path, problem);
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
        if (!join(path, folder, shard_name, problem))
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
static bool add_index(struct checkpoint *checkpoint, const char *path, struct problem *problem)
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

/* Hidden files are left out, such as the ._model.safetensors that macOS adds to a copy. */
static int is_safetensors(const struct dirent *entry)
{
    return fnmatch("*.safetensors", entry->d_name, FNM_PERIOD) == 0;
}

static int is_gguf(const struct dirent *entry)
{
    return fnmatch("*.gguf", entry->d_name, FNM_PERIOD) == 0;
}

static int is_other_checkpoint(const struct dirent *entry)
{
    return fnmatch("*.@(bin|pt|pth|ckpt|npz|h5)", entry->d_name, FNM_PERIOD | FNM_EXTMATCH) == 0;
}

/* Without an index, only a name like model-00001-of-00002.safetensors tells of other shards. */
static bool check_siblings(const char *path, struct problem *problem)
{
    if (fnmatch(NUMBERED_PATTERN, path, 0) != 0)
        return true;
    int stem_bytes = (int)(strlen(path) - strlen(NUMBERED_EXAMPLE));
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

static bool add_matching(struct checkpoint *checkpoint, const char *folder,
                         int (*matches)(const struct dirent *), struct problem *problem)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, matches, versionsort);
    if (count < 0)
        return PROBLEM(problem, "%s: %m", folder);
    bool added = true;
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX];
        added = added && join(path, folder, entries[i]->d_name, problem) &&
                check_siblings(path, problem) && add_file(checkpoint, path, problem);
        free(entries[i]);
    }
    free(entries);
    return added;
}

static bool add_folder(struct checkpoint *checkpoint, const char *folder, struct problem *problem)
{
    char index[PATH_MAX];
    if (!join(index, folder, INDEX_NAME, problem))
        return false;
    if (lstat(index, &(struct stat){0}) == 0)
        return add_index(checkpoint, index, problem);

    if (!add_matching(checkpoint, folder, is_safetensors, problem))
        return false;
    if (STAILQ_EMPTY(&checkpoint->shards) && !add_matching(checkpoint, folder, is_gguf, problem))
        return false;
    /* These are unlikely to load, but their content explains best what the folder is. */
    if (STAILQ_EMPTY(&checkpoint->shards) &&
        !add_matching(checkpoint, folder, is_other_checkpoint, problem))
        return false;
    if (STAILQ_EMPTY(&checkpoint->shards))
        return PROBLEM(problem,
                       "%s: the folder has no .safetensors or .gguf file and no " INDEX_NAME
                       "; give the folder that does, or a file",
                       folder);
    return true;
}

/* ---- Checkpoints ---------------------------------------------------------------------------- */

static bool add_path(struct checkpoint *checkpoint, const char *path, struct problem *problem)
{
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return add_folder(checkpoint, path, problem);

    struct bytes file;
    if (!mapped_file_open(&file, path, problem))
        return PROBLEM_IN(problem, path);
    bool is_index = !reader_for(file) && shard_index_recognises(file);
    mapped_file_close(file);
    checkpoint->is_partial =
        fnmatch("*[0-9]-of-[0-9]*.safetensors", path, 0) == 0 && !strstr(path, "-of-00001.");
    return is_index ? add_index(checkpoint, path, problem) : add_file(checkpoint, path, problem);
}

bool checkpoint_open(struct checkpoint *checkpoint, const char *path, struct problem *problem)
{
    *checkpoint = (struct checkpoint){.shards = STAILQ_HEAD_INITIALIZER(checkpoint->shards)};
    if (!add_path(checkpoint, path, problem))
        return false;
    const struct shard *first = STAILQ_FIRST(&checkpoint->shards);
    if (reader_for(first->file) == &safetensors_reader) {
        char copy[PATH_MAX];
        snprintf(copy, sizeof copy, "%s", first->path);
        checkpoint->config = config_read(dirname(copy));
    }
    return true;
}

void checkpoint_close(struct checkpoint *checkpoint)
{
    for (struct shard *shard = STAILQ_FIRST(&checkpoint->shards), *next; shard; shard = next) {
        next = STAILQ_NEXT(shard, link);
        tensor_list_destroy(&shard->tensors);
        mapped_file_close(shard->file);
        free(shard);
    }
}
