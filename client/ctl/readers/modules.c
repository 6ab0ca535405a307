/* Reads model_index.json, modules.json, and the configs of the modules that hold others. */
#include "client/ctl/readers/modules.h"

#include "client/ctl/readers/gather.h"

#include <fnmatch.h>
#include <stdio.h>

#define PIPELINE "model_index.json"
#define SEQUENCE "modules.json"

static bool is_of_class(const char *type, const char *classes)
{
    const char *dot = strrchr(type, '.');
    return fnmatch(classes, dot ? dot + 1 : type, FNM_EXTMATCH) == 0;
}

/* Spells a path one way, so that a folder which is named twice is read once. */
static bool spell_subfolder(char subfolder[PATH_MAX], const char *parent, const char *path,
                            struct problem *problem)
{
    if (!path_stays_in_folder(path))
        return PROBLEM(problem, "\"%s\" is outside the model's folder", path);
    if (strlen(parent) + strlen(path) + sizeof "/" > PATH_MAX)
        return PROBLEM(problem, "the path \"%.100s\" is too long", path);
    char *end = stpcpy(subfolder, parent);
    for (size_t bytes; *path; path += bytes + (path[bytes] == '/')) {
        bytes = strcspn(path, "/");
        if (bytes > 1 || (bytes == 1 && *path != '.'))
            end = stpcpy(mempcpy(end, path, bytes), "/");
    }
    return true;
}

static bool set_need(json_t *modules, const char *subfolder, enum module_need need,
                     struct problem *problem)
{
    return json_object_set_new_nocheck(modules, subfolder, json_integer(need)) == 0 ||
           OUT_OF_MEMORY(problem);
}

/* ---- diffusers ------------------------------------------------------------------------------- */

/* A component is a library and a class, or two nulls if the pipeline goes without it. Of the
 * components, only models have a config.json. */
static bool take_pipeline(json_t *modules, const char *folder, json_t *index,
                          struct problem *problem)
{
    if (!json_is_object(index))
        return PROBLEM(problem, "it is not an object of components");
    const char *name;
    const json_t *value;
    json_object_foreach (index, name, value) {
        if (name[0] == '_' || json_array_size(value) != 2 ||
            !json_is_string(json_array_get(value, 0)) || !json_is_string(json_array_get(value, 1)))
            continue;
        char subfolder[PATH_MAX], path[PATH_MAX];
        if (!spell_subfolder(subfolder, "", name, problem) ||
            !path_join(path, folder, subfolder, problem) ||
            !set_need(modules, subfolder,
                      path_exists_in(path, "config.json") ? MODULE_NEEDS_WEIGHTS
                                                          : MODULE_NEEDS_FOLDER,
                      problem))
            return false;
    }
    return true;
}

/* ---- sentence-transformers ------------------------------------------------------------------- */

static enum module_need need_of(const char *type)
{
    if (is_of_class(type, "@(Normalize|Dropout|Pooling|SpladePooling)"))
        return MODULE_NEEDS_NOTHING;
    return is_of_class(
               type,
               "@(*Transformer|Dense|CLIPModel|*Embedding?(s)|*AutoEncoder|LayerNorm|LSTM|CNN)")
               ? MODULE_NEEDS_WEIGHTS
               : MODULE_NEEDS_FOLDER;
}

/* A router keeps the modules of its routes in folders of its own. */
static bool take_routes(json_t *modules, const char *folder, const char *router,
                        struct problem *problem)
{
    char path[PATH_MAX], subfolder[PATH_MAX];
    if (!path_join(path, folder, router, problem))
        return false;
    const char *name =
        path_exists_in(path, "router_config.json") ? "router_config.json" : "config.json";
    json_t *config = config_read_json(path, name, problem);
    if (!config)
        return PROBLEM(problem, "%s%s: %s", router, name, problem->text);
    bool taken = true;
    const char *route;
    const json_t *type;
    json_object_foreach (json_object_get(config, "types"), route, type)
        taken = taken && spell_subfolder(subfolder, router, route, problem) &&
                set_need(modules, subfolder,
                         need_of(json_is_string(type) ? json_string_value(type) : ""), problem);
    json_decref(config);
    return taken;
}

static bool take_sequence(json_t *modules, const char *folder, json_t *sequence,
                          struct problem *problem)
{
    if (!json_is_array(sequence))
        return PROBLEM(problem, "it is not a list of modules");
    size_t index;
    json_t *module;
    json_array_foreach (sequence, index, module) {
        const char *path, *type = "";
        char subfolder[PATH_MAX];
        if (json_unpack(module, "{s:s, s?s}", "path", &path, "type", &type) != 0)
            return PROBLEM(problem, "module %zu needs a \"path\" and a \"type\" that are text",
                           index);
        if (!spell_subfolder(subfolder, "", path, problem) ||
            !set_need(modules, subfolder, need_of(type), problem) ||
            (is_of_class(type, "@(Router|Asym)") &&
             !take_routes(modules, folder, subfolder, problem)))
            return false;
    }
    return true;
}

json_t *modules_read(const char *folder, struct problem *problem)
{
    const bool is_pipeline = path_exists_in(folder, PIPELINE);
    json_t *modules = json_object();
    if (!modules)
        (void)OUT_OF_MEMORY(problem);
    if (!modules || (!is_pipeline && !path_exists_in(folder, SEQUENCE)))
        return modules;

    const char *name = is_pipeline ? PIPELINE : SEQUENCE;
    json_t *json = config_read_json(folder, name, problem);
    bool taken =
        json && (is_pipeline ? take_pipeline : take_sequence)(modules, folder, json, problem);
    json_decref(json);
    if (taken)
        return modules;
    json_decref(modules);
    problem_set(problem, "%s: %s: %s", folder, name, problem->text);
    return NULL;
}
