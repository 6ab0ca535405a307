/* Chooses among a folder's files as transformers, diffusers and sentence-transformers do. */
#include "client/ctl/readers/gather.h"
#include "client/ctl/readers/modules.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#define READABLE "*.@(safetensors|gguf|npy)"
#define PICKLES "!(training_args|optimizer|scheduler|scaler|rng_state*).@(bin|pt|pth|ckpt|npz)"

/* Exports, training's snapshots, and the same weights for another program. */
#define COPIES "@(onnx*|openvino*|coreml|tflite|metal|original|checkpoint-*|global_step*|runs)"

/* The names of other saves of a model, and of what training leaves. */
#define OTHER_SAVES "@(?(adapter_|?(diffusion_)pytorch_)model[-._]*|consolidated*|optimizer*)"

enum {
    NAMED_IN_A_NOTE = 3
};

bool component_begin(struct checkpoint *checkpoint, const char *subfolder, struct problem *problem)
{
    const size_t bytes = strlen(subfolder) + 1;
    struct component *component = calloc(1, sizeof *component + bytes);
    if (!component)
        return OUT_OF_MEMORY(problem);
    memcpy(component->subfolder, subfolder, bytes);
    STAILQ_INSERT_TAIL(&checkpoint->components, component, link);
    checkpoint->current = component;
    return true;
}

static bool has_weights(const struct checkpoint *checkpoint)
{
    const struct shard *shard;
    STAILQ_FOREACH (shard, &checkpoint->shards, link)
        if (shard->component == checkpoint->current)
            return true;
    return false;
}

/* ---- One folder's weights -------------------------------------------------------------------- */

/* The frameworks' names, in the order in which they look for them: transformers for a single file
 * first, and diffusers for an index. A variant goes between the two halves. */
static const struct save {
    const char *stem, *ending;
    bool is_pickle;
} saves[] = {
    {"model", "safetensors", false},
    {"model.safetensors.index", "json", false},
    {"diffusion_pytorch_model.safetensors.index", "json", false},
    {"diffusion_pytorch_model.safetensors", "index.json", false},
    {"diffusion_pytorch_model", "safetensors", false},
    {"pytorch_model", "bin", true},
    {"pytorch_model.bin.index", "json", true},
    {"diffusion_pytorch_model", "bin", true},
    {0},
};

/* Without a config, no framework would read the folder, and a pickle is the last resort. */
static bool find_save(char name[PATH_MAX], const char *folder, const char *variant, bool has_config)
{
    for (const struct save *save = saves; save->stem; save++) {
        snprintf(name, PATH_MAX, "%s.%s%s%s", save->stem, variant ? variant : "",
                 variant ? "." : "", save->ending);
        if ((has_config || !save->is_pickle) && path_exists_in(folder, name))
            return true;
    }
    return false;
}

static bool is_index(const char *name)
{
    return fnmatch("*.json", name, 0) == 0;
}

static bool add_named(struct checkpoint *checkpoint, const char *folder, const char *name,
                      struct problem *problem)
{
    char path[PATH_MAX];
    return path_join(path, folder, name, problem) &&
           (is_index(name) ? shards_add_index : shards_add_file)(checkpoint, path, problem);
}

/* Adds the files of the first glob that has any. The list ends with NULL. */
static bool add_first_kind(struct checkpoint *checkpoint, const char *folder,
                           const char *const *globs, struct problem *problem)
{
    for (; *globs && !has_weights(checkpoint); globs++)
        if (!shards_add_matching(checkpoint, folder, *globs, problem))
            return false;
    return true;
}

/* transformers applies a PEFT adapter that lies beside the model. */
static bool add_adapter(struct checkpoint *checkpoint, const char *folder, struct problem *problem)
{
    const char *name = path_exists_in(folder, "adapter_model.safetensors")
                           ? "adapter_model.safetensors"
                           : "adapter_model.bin";
    if (!path_exists_in(folder, "adapter_config.json") || !path_exists_in(folder, name))
        return true;
    struct problem note;
    problem_set(&note, "%s: %s", folder,
                has_weights(checkpoint)
                    ? "the adapter's matrices are loaded beside the model's, and not merged"
                    : "this is only an adapter; adapter_config.json names its base model");
    json_array_append_new(checkpoint->notes, json_string_nocheck(note.text));
    return add_named(checkpoint, folder, name, problem);
}

static bool add_weights(struct checkpoint *checkpoint, const char *folder, const char *variant,
                        struct problem *problem)
{
    static const char *const unindexed[] = {"?(diffusion_pytorch_)model" NUMBERED_ENDING,
                                            "consolidated*.safetensors", NULL};
    /* Pickles and the last kind do not load, but their content explains best what the folder is. */
    static const char *const others[] = {"*.safetensors", "*.gguf", PICKLES, "*.npy", "*.h5", NULL};

    const bool has_config = path_exists_in(folder, "config.json");
    const char *stated = checkpoint->current->config.weights_file;
    char name[PATH_MAX];
    if (stated[0] && !path_stays_in_folder(stated))
        return PROBLEM(problem, "%s: config.json's weights, \"%s\", are outside the folder", folder,
                       stated);
    if (stated[0])
        snprintf(name, sizeof name, "%s", stated);
    else if (variant && find_save(name, folder, variant, true))
        checkpoint->has_variant = true;
    else if (!find_save(name, folder, NULL, has_config))
        name[0] = '\0';

    if (!(name[0] ? add_named(checkpoint, folder, name, problem)
                  : add_first_kind(checkpoint, folder, unindexed, problem)))
        return false;
    /* With no config or index to say what the model is, files of other names are its parts. */
    if (has_weights(checkpoint) && !has_config && !is_index(name) &&
        !shards_add_matching(checkpoint, folder, "!(" OTHER_SAVES "|!(*.safetensors))", problem))
        return false;
    return add_adapter(checkpoint, folder, problem) &&
           add_first_kind(checkpoint, folder, others, problem);
}

/* ---- What is passed over --------------------------------------------------------------------- */

static bool holds_weights(const char *folder)
{
    json_t *names = path_list(folder, "@(" READABLE "|" PICKLES ")", &(struct problem){""});
    const bool has_any = json_array_size(names) > 0;
    json_decref(names);
    return has_any;
}

/* Whether a module lies in the sub-folder `name` of `parent`, or below it. */
static bool leads_to_module(json_t *modules, const char *parent, const char *name)
{
    char start[2 * PATH_MAX];
    const size_t bytes = snprintf(start, sizeof start, "%s%s/", parent, name);
    const char *subfolder;
    const json_t *need;
    json_object_foreach (modules, subfolder, need)
        if (strncmp(subfolder, start, bytes) == 0)
            return true;
    return false;
}

/* Lists the files and sub-folders that hold weights, and are not the model's. */
static bool list_unused(const struct checkpoint *checkpoint, const char *folder, json_t *modules,
                        struct problem *list, struct problem *problem)
{
    json_t *names = path_list(folder, "!(" COPIES ")", problem);
    size_t index, count = 0;
    const json_t *item;
    list->text[0] = '\0';
    json_array_foreach (names, index, item) {
        const char *name = json_string_value(item);
        char path[PATH_MAX];
        if (!path_join(path, folder, name, problem))
            continue;
        const bool is_folder = path_is_folder(path);
        const bool is_unused =
            is_folder
                ? !leads_to_module(modules, checkpoint->current->subfolder, name) &&
                      holds_weights(path)
                : fnmatch(READABLE, name, FNM_EXTMATCH) == 0 && !shards_include(checkpoint, path);
        if (is_unused && count++ < NAMED_IN_A_NOTE)
            problem_set(list, "%s%s%s%s", list->text, count > 1 ? ", " : "", name,
                        is_folder ? "/" : "");
    }
    if (count > NAMED_IN_A_NOTE)
        problem_set(list, "%s and %zu more", list->text, count - NAMED_IN_A_NOTE);
    const bool is_listed = names != NULL;
    json_decref(names);
    return is_listed;
}

/* ---- Folders --------------------------------------------------------------------------------- */

struct walk {
    struct checkpoint *checkpoint;
    const char *root, *variant;
    json_t *modules;
};

/* A pipeline's own folder has only copies of its components' weights. */
static bool add_component(const struct walk *walk, const char *subfolder, struct problem *problem)
{
    struct checkpoint *checkpoint = walk->checkpoint;
    const json_t *module = json_object_get(walk->modules, subfolder);
    const bool is_plain = json_object_size(walk->modules) == 0;
    const json_int_t need = is_plain ? MODULE_NEEDS_WEIGHTS : json_integer_value(module);
    char folder[PATH_MAX];
    if (!path_join(folder, walk->root, subfolder, problem))
        return false;
    if (!path_is_folder(folder))
        return need == MODULE_NEEDS_NOTHING ||
               PROBLEM(problem,
                       "%s: this folder of the model is missing; download it, or load the others "
                       "one by one",
                       folder);

    struct problem unused;
    if (!component_begin(checkpoint, subfolder, problem))
        return false;
    checkpoint->current->config = config_read(folder);
    if (((is_plain || module) && !add_weights(checkpoint, folder, walk->variant, problem)) ||
        !documents_add_folder(checkpoint, folder, problem) ||
        !list_unused(checkpoint, folder, walk->modules, &unused, problem))
        return false;
    if (need == MODULE_NEEDS_WEIGHTS && !has_weights(checkpoint))
        return PROBLEM(problem, "%s: the folder has no .safetensors, .gguf or .npy file; %s%s",
                       folder, unused.text[0] ? "there are weights in " : "give one that does",
                       unused.text);
    if (unused.text[0]) {
        problem_set(&unused, "%s: not part of the model, and so not loaded: %s", folder,
                    unused.text);
        json_array_append_new(checkpoint->notes, json_string_nocheck(unused.text));
    }
    return true;
}

/* As in diffusers, a component that lacks the variant has its plain weights loaded. */
bool folder_add(struct checkpoint *checkpoint, const char *folder, const char *variant,
                struct problem *problem)
{
    const struct walk walk = {checkpoint, folder, variant, modules_read(folder, problem)};
    bool added = walk.modules && add_component(&walk, "", problem);
    const char *subfolder;
    const json_t *need;
    json_object_foreach (walk.modules, subfolder, need)
        added = added && (!subfolder[0] || add_component(&walk, subfolder, problem));
    json_decref(walk.modules);
    if (added && variant && !checkpoint->has_variant)
        return PROBLEM(problem, "%s: it has no variant \"%s\", such as model.%s.safetensors",
                       folder, variant, variant);
    return added;
}
