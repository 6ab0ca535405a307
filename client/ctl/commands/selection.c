/* Decides which tensors become weights, and under what names. */
#include "client/ctl/commands/selection.h"

#include "client/ctl/readers/reader.h"
#include "client/ctl/terminal.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

static bool matches_any_tensor(const char *glob, const struct checkpoint *checkpoint)
{
    const struct shard *shard;
    STAILQ_FOREACH (shard, &checkpoint->shards, link)
        for (size_t i = 0; i < shard->tensors.count; i++)
            if (fnmatch(glob, shard->tensors.items[i].name, 0) == 0)
                return true;
    return false;
}

/* Each must match on its own: a misspelt one would otherwise leave out part of a model unseen. */
static bool check_globs(const struct words *globs, const struct checkpoint *checkpoint,
                        struct problem *problem)
{
    for (size_t i = 0; i < globs->count; i++)
        if (!matches_any_tensor(globs->items[i], checkpoint))
            return PROBLEM(problem,
                           "--only \"%s\" matches no tensor; it must match a whole name as the "
                           "file has it, without the prefix",
                           globs->items[i]);
    return true;
}

static bool is_wanted(const struct tensor *tensor, const struct words *globs)
{
    for (size_t i = 0; i < globs->count; i++)
        if (fnmatch(globs->items[i], tensor->name, 0) == 0)
            return true;
    return globs->count == 0;
}

static bool has_weight_type(const struct tensor *tensor)
{
    return tensor->blocks || tensor->dtype == AMXGEMM_F32 || tensor->dtype == AMXGEMM_BF16 ||
           tensor->dtype == AMXGEMM_F16 || tensor->dtype == AMXGEMM_S8;
}

static bool can_be_weight(const struct tensor *tensor, const struct shard *shard,
                          struct problem *reason)
{
    if (tensor->rank != 2)
        return PROBLEM(reason, "it is %" PRId64 "-D, not 2-D", tensor->rank);
    if (tensor->elements == 0)
        return PROBLEM(reason, "it is empty (%" PRId64 " x %" PRId64 ")", tensor->rows,
                       tensor->columns);
    if (!has_weight_type(tensor))
        return PROBLEM(reason, "its type %s cannot be stored; use %s", tensor->type_name,
                       reader_for(shard->file)->weight_types);
    return true;
}

/* Transposed blocks could only be stored by converting them, which the user has to ask for. */
static bool check_layout(const struct tensor *tensor, const struct options *options,
                         struct problem *problem)
{
    if (tensor->blocks && options->layout == AMXGEMM_KN && !options->store_as)
        return PROBLEM(problem,
                       "with --layout kn, the scales of \"%s\" (%s) would run along N; GGUF's "
                       "matrices are nk, so leave it out, or else add --store-as",
                       tensor->name, tensor->type_name);
    return true;
}

static bool choose_from(struct selection *selection, const struct shard *shard,
                        const struct options *options, struct problem *problem)
{
    for (size_t i = 0; i < shard->tensors.count; i++) {
        const struct tensor *tensor = &shard->tensors.items[i];
        if (!is_wanted(tensor, &options->only))
            continue;
        /* The last reason stays in the problem, in case nothing is chosen. */
        if (!can_be_weight(tensor, shard, problem)) {
            terminal_line(stdout, "skipped %s: %s", tensor->name, problem->text);
            problem_set(problem, "\"%s\" is skipped because %s", tensor->name, problem->text);
            selection->skipped++;
            continue;
        }
        if (!check_layout(tensor, options, problem))
            return false;
        char *name;
        if (asprintf(&name, "%s%s", options->prefix, tensor->name) < 0)
            return OUT_OF_MEMORY(problem);
        selection->choices[selection->count++] =
            (struct choice){.tensor = tensor, .shard = shard, .name = name};
        selection->bytes += (int64_t)tensor->data.count;
    }
    return true;
}

static bool check_names_differ(const struct selection *selection, struct problem *problem)
{
    json_t *paths = json_object();
    bool differ = true;
    for (size_t i = 0; differ && i < selection->count; i++) {
        const struct choice *choice = &selection->choices[i];
        const char *path = choice->shard->path;
        const char *earlier = json_string_value(json_object_get(paths, choice->name));
        if (earlier)
            differ = PROBLEM(problem, "both %s and %s hold tensor \"%s\"; load one of the files",
                             earlier, path, choice->tensor->name);
        else if (json_object_set_new_nocheck(paths, choice->name, json_string_nocheck(path)) != 0)
            differ = OUT_OF_MEMORY(problem);
    }
    json_decref(paths);
    return differ;
}

bool selection_make(struct selection *selection, const struct checkpoint *checkpoint,
                    const struct options *options, struct problem *problem)
{
    const char *path = options->operands.items[0];
    size_t tensors = 0;
    const struct shard *shard;
    STAILQ_FOREACH (shard, &checkpoint->shards, link)
        tensors += shard->tensors.count;
    if (tensors == 0)
        return PROBLEM(problem, "%s: nothing to load: it holds no tensors", path);
    if (!check_globs(&options->only, checkpoint, problem))
        return PROBLEM_IN(problem, path);

    *selection = (struct selection){.choices = calloc(tensors, sizeof *selection->choices)};
    if (!selection->choices)
        return OUT_OF_MEMORY(problem);
    STAILQ_FOREACH (shard, &checkpoint->shards, link)
        if (!choose_from(selection, shard, options, problem))
            return false;
    if (selection->count == 0)
        return PROBLEM(problem, "%s: nothing to load: %s%s", path,
                       selection->skipped > 1 ? "no tensor can be a weight; for example, " : "",
                       problem->text);
    return check_names_differ(selection, problem);
}

void selection_destroy(struct selection *selection)
{
    for (size_t i = 0; i < selection->count; i++)
        free(selection->choices[i].name);
    free(selection->choices);
}
