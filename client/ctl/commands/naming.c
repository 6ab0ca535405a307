/* Makes up a model's name where the user gave none.
 *
 * Different models may come from folders of one name, or be loaded under one prefix. So a name that
 * is taken counts as this checkpoint's only if the two have a weight's name in common. */
#include "client/ctl/commands/naming.h"

#include "client/ctl/terminal.h"

#include <fnmatch.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/stat.h>

#define HUB_FOLDER "/models--"
#define HUB_SNAPSHOTS "/snapshots/"
#define FIRST_PART "-00001-of-00002"

enum {
    STEM_BYTES = WIRE_MAX_NAME_BYTES - sizeof "-2147483647"
};

/* ---- Names from paths ------------------------------------------------------------------------ */

/* The Hub's cache keeps ORG/NAME in models--ORG--NAME/snapshots/COMMIT. */
static bool name_after_snapshot(char name[STEM_BYTES], const char *real_path)
{
    const char *start = strstr(real_path, HUB_FOLDER);
    const char *end = start ? strchrnul(start + 1, '/') : NULL;
    if (!end || strncmp(end, HUB_SNAPSHOTS, strlen(HUB_SNAPSHOTS)) != 0)
        return false;
    start += strlen(HUB_FOLDER);
    const char *dashes = memmem(start, end - start, "--", 2);
    const char *model = dashes ? dashes + 2 : start;
    snprintf(name, STEM_BYTES, "%.*s%s%.*s%s", dashes ? (int)(dashes - start) : 0, start,
             dashes ? "/" : "", (int)(end - model), model,
             strchrnul(end + strlen(HUB_SNAPSHOTS), '/'));
    return true;
}

/* A link such as "current" keeps its own name, which lasts when it is turned to another version. */
static void name_after_folder(char name[STEM_BYTES], char *folder)
{
    char real_path[PATH_MAX];
    const bool is_resolved = realpath(folder, real_path) != NULL;
    const char *own = basename(folder); /* cuts off final slashes, which lstat would follow */
    struct stat status;
    const bool is_link = lstat(folder, &status) == 0 && S_ISLNK(status.st_mode);
    if (is_resolved && !is_link && name_after_snapshot(name, real_path))
        return;
    if (is_resolved && fnmatch(".?(.)", own, FNM_EXTMATCH) == 0)
        own = basename(real_path);
    snprintf(name, STEM_BYTES, "%s", own[0] == '/' ? "model" : own);
}

static void name_after_file(char name[STEM_BYTES], const char *file)
{
    const char *dot = strrchr(file, '.');
    size_t bytes = dot && dot != file ? (size_t)(dot - file) : strlen(file);
    if (fnmatch("?*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].@(gguf|safetensors|bin)",
                file, FNM_EXTMATCH) == 0)
        bytes -= strlen(FIRST_PART);
    snprintf(name, STEM_BYTES, "%.*s", (int)bytes, file);
}

static void name_after_path(char name[STEM_BYTES], const struct words *paths)
{
    char path[PATH_MAX];
    struct stat status;
    snprintf(path, sizeof path, "%s", paths->items[0]);
    const char *slash = strrchr(path, '/');
    const char *file = slash ? slash + 1 : path;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        name_after_folder(name, path);
    else if (paths->count > 1 || checkpoint_file_is_generic(file))
        name_after_folder(name, dirname(path));
    else
        name_after_file(name, file);
}

/* Returns whether the name is the prefix's. A path need not be UTF-8, but a name must. */
static bool make_up(char name[STEM_BYTES], const struct options *options)
{
    size_t prefix_bytes = strlen(options->prefix);
    while (prefix_bytes > 0 && options->prefix[prefix_bytes - 1] == '/')
        prefix_bytes--;
    if (prefix_bytes > 0)
        snprintf(name, STEM_BYTES, "%.*s", (int)prefix_bytes, options->prefix);
    else
        name_after_path(name, &options->operands);

    for (char *at = name; *at; at += terminal_safe_bytes(at))
        if (terminal_safe_bytes(at) == 0)
            *at = '_';
    return prefix_bytes > 0;
}

/* ---- The model that has a name --------------------------------------------------------------- */

struct holder {
    const char *name;
    const struct options *options;
    uint64_t version; /* 0 if there is none */
    bool is_in_scope; /* else it is public, and a private load would hide it */
    bool has_prefix;

    /* Its entries, beside those of the load. */
    bool is_readable;
    size_t entries, common_entries, weights;
    bool has_common_weight; /* with the checkpoint, whatever --only leaves out */
};

static int visit(const amxgemm_model_info *model, void *context)
{
    struct holder *holder = context;
    const bool is_public = (model->flags & AMXGEMM_PUBLIC) != 0;
    if (strcmp(model->name, holder->name) != 0 || (holder->options->is_public && !is_public))
        return 0;
    holder->version = model->version;
    holder->is_in_scope = is_public == holder->options->is_public;
    holder->has_prefix = strcmp(model->prefix, holder->options->prefix) == 0;
    return holder->is_in_scope;
}

static bool find_holder(struct holder *holder, amxgemm_client *client,
                        const struct selection *selection, struct problem *problem)
{
    amxgemm_model *model;
    if (!succeeded(amxgemm_model_list(client, visit, holder), problem))
        return false;
    holder->is_readable =
        holder->version &&
        amxgemm_model_open(client, holder->name, holder->version, &model) == AMXGEMM_OK;
    if (!holder->is_readable)
        return true;
    amxgemm_entry entry = amxgemm_entry_init();
    for (; amxgemm_model_entry(model, (int64_t)holder->entries, &entry) == AMXGEMM_OK;
         holder->entries++) {
        holder->common_entries += json_object_get(selection->chosen_names, entry.name) != NULL;
        if (entry.kind != AMXGEMM_ENTRY_WEIGHT)
            continue;
        holder->weights++;
        holder->has_common_weight |= json_object_get(selection->all_names, entry.name) != NULL;
    }
    amxgemm_model_close(model);
    return true;
}

/* One that cannot be opened is damaged, and loading it again is the cure. */
static bool is_same_model(const struct holder *holder, const struct selection *selection,
                          bool is_named_by_prefix)
{
    const struct checkpoint *checkpoint = selection->checkpoint;
    const bool is_one_of_many = checkpoint->extent != EXTENT_WHOLE &&
                                (is_named_by_prefix || checkpoint->extent != EXTENT_FILE);
    return holder->has_prefix &&
           (!holder->is_readable || holder->has_common_weight || is_one_of_many ||
            (holder->weights == 0 && holder->common_entries > 0));
}

/* A whole checkpoint may complete a model of which a part was loaded, or be all there in one that
 * has been extended since. Neither mixes two versions, as the entries in common must be equal. */
static uint32_t flags_for(const struct holder *holder, const struct selection *selection,
                          bool is_part)
{
    const struct options *options = holder->options;
    const bool is_nested = holder->is_readable && holder->is_in_scope &&
                           (holder->common_entries == holder->entries ||
                            holder->common_entries == json_object_size(selection->chosen_names));
    return (options->is_public ? AMXGEMM_PUBLIC : 0) | (options->replace ? AMXGEMM_REPLACE : 0) |
           (is_part || (is_nested && !options->replace) ? AMXGEMM_EXTEND : 0);
}

bool destination_choose(struct destination *destination, amxgemm_client *client,
                        const struct selection *selection, const struct options *options,
                        struct problem *problem)
{
    char stem[STEM_BYTES];
    const bool is_named_by_prefix = make_up(stem, options);
    snprintf(destination->first_choice, sizeof destination->first_choice, "%s",
             options->name ? options->name : stem);
    struct holder holder;
    do {
        if (++destination->number == 1 || options->name)
            memcpy(destination->name, destination->first_choice, sizeof destination->name);
        else
            snprintf(destination->name, sizeof destination->name, "%s-%d", stem,
                     destination->number);
        holder = (struct holder){.name = destination->name, .options = options};
        if (!find_holder(&holder, client, selection, problem))
            return false;
    } while (!options->name && holder.version &&
             !is_same_model(&holder, selection, is_named_by_prefix));
    destination->is_whole =
        selection->checkpoint->extent == EXTENT_WHOLE && options->only.count == 0;
    destination->flags = flags_for(&holder, selection, !destination->is_whole);
    destination->is_damaged = holder.version && !holder.is_readable;
    destination->version = holder.is_in_scope ? holder.version : 0;
    return true;
}
