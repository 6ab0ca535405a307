/* Tells what a load's paths are, and whether they are a whole model. */
#include "client/ctl/readers/gather.h"
#include "client/ctl/readers/mapped_file.h"
#include "client/ctl/readers/reader.h"
#include "client/ctl/readers/safetensors.h"

#include <fnmatch.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define HUB_WORD "[[:alnum:]_]*([[:alnum:]_.-])"

bool checkpoint_file_is_generic(const char *name)
{
    return fnmatch("@(?(?(diffusion_)pytorch_)model|consolidated)?([-.]*).@(safetensors|bin)?(.*)",
                   name, FNM_EXTMATCH) == 0;
}

static bool looks_like_hub_name(const char *path)
{
    return access(path, F_OK) != 0 &&
           fnmatch("?(" HUB_WORD "/)" HUB_WORD, path, FNM_EXTMATCH) == 0 &&
           fnmatch("*.@(safetensors|gguf|np[yz]|json|bin|pt|pth|ckpt)", path, FNM_EXTMATCH) != 0;
}

static const struct reader *first_reader(const struct checkpoint *checkpoint)
{
    return reader_for(STAILQ_FIRST(&checkpoint->shards)->file);
}

/* The folder's config says how to read any .safetensors file in it. But it describes only the
 * model's own weights, and so only those take its documents. */
static bool look_beside(struct checkpoint *checkpoint, const char *path, bool is_index,
                        struct problem *problem)
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    const char *folder = dirname(copy);
    const char *slash = strrchr(path, '/');
    checkpoint->current->config = config_read(folder);

    if (fnmatch("*[0-9]-of-[0-9]*.@(safetensors|bin)", path, FNM_EXTMATCH) == 0 &&
        !strstr(path, "-of-00001."))
        checkpoint->extent = EXTENT_SHARD;
    else if (!is_index && !(checkpoint_file_is_generic(slash ? slash + 1 : path) &&
                            path_exists_in(folder, "config.json")))
        checkpoint->extent = EXTENT_FILE;
    return checkpoint->extent != EXTENT_WHOLE || documents_add_folder(checkpoint, folder, problem);
}

static bool add_lone_file(struct checkpoint *checkpoint, const char *path, struct problem *problem)
{
    struct bytes file;
    if (!mapped_file_open(&file, path, problem)) {
        checkpoint->needs_python = looks_like_hub_name(path);
        return PROBLEM(problem, "%s: %s%s", path, problem->text,
                       checkpoint->needs_python ? ", but it may be a model on the Hugging Face Hub"
                                                : "");
    }
    const bool is_index = !reader_for(file) && shard_index_recognises(file);
    mapped_file_close(file);
    if (!(is_index ? shards_add_index : shards_add_file)(checkpoint, path, problem))
        return false;
    if (STAILQ_FIRST(&checkpoint->shards)->has_arrays) {
        checkpoint->extent = EXTENT_FILE;
        return true;
    }
    return first_reader(checkpoint) != &safetensors_reader ||
           look_beside(checkpoint, path, is_index, problem);
}

static bool add_arrays(struct checkpoint *checkpoint, const char *const *paths, size_t count,
                       struct problem *problem)
{
    checkpoint->extent = EXTENT_ARRAYS;
    for (size_t i = 0; i < count; i++)
        if (!shards_add_file(checkpoint, paths[i], problem))
            return false;
    const struct shard *shard;
    STAILQ_FOREACH (shard, &checkpoint->shards, link)
        if (!shard->has_arrays)
            return PROBLEM(problem,
                           "%s: only .npy files can be given together; for a model of several "
                           "files, give its folder",
                           shard->path);
    return true;
}

static bool add_paths(struct checkpoint *checkpoint, const char *const *paths, size_t count,
                      const char *variant, struct problem *problem)
{
    if (count == 1 && path_is_folder(paths[0]))
        return folder_add(checkpoint, paths[0], variant, problem);
    return component_begin(checkpoint, "", problem) &&
           (count == 1 ? add_lone_file(checkpoint, paths[0], problem)
                       : add_arrays(checkpoint, paths, count, problem)) &&
           (!variant || PROBLEM(problem,
                                "%s: --variant chooses among a folder's files, but this "
                                "is a file",
                                paths[0]));
}

bool checkpoint_open(struct checkpoint *checkpoint, const char *const *paths, size_t count,
                     const char *variant, struct problem *problem)
{
    *checkpoint = (struct checkpoint){
        .components = STAILQ_HEAD_INITIALIZER(checkpoint->components),
        .shards = STAILQ_HEAD_INITIALIZER(checkpoint->shards),
        .documents = STAILQ_HEAD_INITIALIZER(checkpoint->documents),
        .notes = json_array(),
    };
    return (checkpoint->notes || OUT_OF_MEMORY(problem)) &&
           add_paths(checkpoint, paths, count, variant, problem) &&
           documents_add_gguf(checkpoint, problem);
}

void checkpoint_close(struct checkpoint *checkpoint)
{
    for (struct shard *shard = STAILQ_FIRST(&checkpoint->shards), *next; shard; shard = next) {
        next = STAILQ_NEXT(shard, link);
        tensor_list_destroy(&shard->tensors);
        mapped_file_close(shard->file);
        free(shard);
    }
    for (struct document *item = STAILQ_FIRST(&checkpoint->documents), *next; item; item = next) {
        next = STAILQ_NEXT(item, link);
        if (!item->text)
            mapped_file_close(item->content);
        free(item->text);
        free(item);
    }
    for (struct component *item = STAILQ_FIRST(&checkpoint->components), *next; item; item = next) {
        next = STAILQ_NEXT(item, link);
        free(item);
    }
    json_decref(checkpoint->notes);
}
