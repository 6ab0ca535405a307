/* Decides which tensors become entries, and under what names. */
#include "client/ctl/commands/selection.h"

#include "client/ctl/commands/storing.h"

#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

#define EXPERTS "experts."

/* An entry, as the options see it. */
struct candidate {
    const struct entry *entry;
    char *stack; /* for a numbered expert, its name without the number; else NULL */
    long number;
    bool is_wanted;
};

struct candidates {
    struct candidate *items;
    size_t count;
};

static bool is_matrix(const struct candidate *candidate)
{
    return candidate->entry->kind == ENTRY_MATRIX || candidate->entry->kind == ENTRY_UNREADABLE;
}

static bool is_chosen(const struct candidate *candidate)
{
    return candidate->is_wanted && candidate->entry->kind != ENTRY_TABLE;
}

/* ---- Names ----------------------------------------------------------------------------------- */

static bool find_stack(struct candidate *candidate)
{
    const char *name = candidate->entry->name;
    for (const char *at = name; (at = strstr(at, EXPERTS));) {
        at += strlen(EXPERTS);
        char *end;
        candidate->number = strtol(at, &end, 10);
        if (!isdigit((unsigned char)*at) || *end != '.')
            continue;
        char *stack;
        if (asprintf(&stack, "%.*s%s", (int)(at - name), name, end + 1) < 0)
            return false;
        candidate->stack = stack;
        break;
    }
    return true;
}

static bool goes_by(const struct candidate *candidate, const char *glob)
{
    return fnmatch(glob, candidate->entry->tensor->name, FNM_EXTMATCH) == 0 ||
           fnmatch(glob, candidate->entry->name, FNM_EXTMATCH) == 0 ||
           (candidate->stack && fnmatch(glob, candidate->stack, FNM_EXTMATCH) == 0);
}

/* A matrix may have several names, and to leave it out by one of them is enough. */
static bool is_wanted(const struct candidate *candidate, const char *glob)
{
    char unwanted[PROBLEM_BYTES];
    if (strncmp(glob, "!(", 2) != 0 || strchr(glob, ')') != glob + strlen(glob) - 1)
        return goes_by(candidate, glob);
    snprintf(unwanted, sizeof unwanted, "@%s", glob + 1);
    return !goes_by(candidate, unwanted);
}

/* Each must match on its own: a misspelt one would otherwise leave out part of a model unseen. */
static bool apply_globs(struct candidates *candidates, const struct words *globs,
                        struct problem *problem)
{
    for (size_t i = 0; i < globs->count; i++) {
        bool matches_any = false;
        for (size_t j = 0; j < candidates->count; j++)
            if (is_wanted(&candidates->items[j], globs->items[i]))
                matches_any = candidates->items[j].is_wanted = true;
        if (!matches_any)
            return PROBLEM(problem,
                           "--only \"%s\" matches no tensor; it must match a whole name as the "
                           "file has it, without the prefix, such as \"%s\"",
                           globs->items[i],
                           candidates->items[candidates->count / 2].entry->tensor->name);
    }
    return true;
}

static bool add_name(json_t *names, const char *name, json_int_t value, struct problem *problem)
{
    return json_object_set_new_nocheck(names, name, json_integer(value)) == 0 ||
           OUT_OF_MEMORY(problem);
}

static bool list_candidates(struct candidates *candidates, struct selection *selection,
                            const struct options *options, struct problem *problem)
{
    for (size_t i = 0; i < selection->inventory.count; i++) {
        const struct entry *entry = &selection->inventory.entries[i];
        struct candidate *candidate = &candidates->items[candidates->count++];
        *candidate = (struct candidate){entry, .is_wanted = options->only.count == 0};
        if (is_matrix(candidate) && !find_stack(candidate))
            return OUT_OF_MEMORY(problem);
        if (!add_name(selection->all_names, entry->name, 0, problem) ||
            (candidate->stack && !add_name(selection->all_names, candidate->stack, 0, problem)))
            return false;
    }
    return apply_globs(candidates, &options->only, problem);
}

/* While the choice is being made, each chosen name has the place of its entry in the inventory. */
static const struct entry *namesake(const struct selection *selection, const char *name)
{
    const json_t *place = json_object_get(selection->chosen_names, name);
    return place ? &selection->inventory.entries[json_integer_value(place)] : NULL;
}

/* Shards without an index may each have a copy of some small buffer. */
static bool is_copy(const struct entry *entry, const struct entry *of)
{
    const struct tensor *a = entry->tensor;
    const struct tensor *b = of->tensor;
    return entry->kind == ENTRY_OTHER && of->kind == ENTRY_OTHER && a->rank == b->rank &&
           memcmp(a->shape, b->shape, sizeof a->shape) == 0 &&
           strcmp(a->type_name, b->type_name) == 0 && a->is_big_endian == b->is_big_endian &&
           a->is_column_major == b->is_column_major && a->data.count == b->data.count &&
           memcmp(a->data.start, b->data.start, a->data.count) == 0;
}

static bool claim_name(struct selection *selection, const char *name, const struct entry *entry,
                       struct problem *problem)
{
    const struct entry *earlier = namesake(selection, name);
    if (earlier && earlier->shard == entry->shard)
        return PROBLEM(problem, "%s: two of its matrices would be named \"%s\"", entry->shard->path,
                       name);
    if (earlier)
        return PROBLEM(
            problem, "both %s and %s hold tensor \"%s\"; load one of the files, or give --variant",
            earlier->shard->path, entry->shard->path, name);
    return add_name(selection->chosen_names, name, entry - selection->inventory.entries, problem);
}

static bool claim_names(struct selection *selection, struct candidates *candidates,
                        struct problem *problem)
{
    for (size_t i = 0; i < candidates->count; i++) {
        struct candidate *candidate = &candidates->items[i];
        const struct entry *entry = candidate->entry;
        const struct entry *earlier = namesake(selection, entry->name);
        if (earlier && is_copy(entry, earlier))
            candidate->is_wanted = false;
        if (is_chosen(candidate) && !claim_name(selection, entry->name, entry, problem))
            return false;
    }
    return true;
}

static bool claim_documents(struct selection *selection, struct problem *problem)
{
    const struct document *document;
    STAILQ_FOREACH (document, &selection->checkpoint->documents, link) {
        if (json_object_get(selection->chosen_names, document->name))
            return PROBLEM(problem, "both a tensor and a file are named \"%s\"", document->name);
        if (!add_name(selection->chosen_names, document->name, 0, problem))
            return false;
    }
    return true;
}

/* ---- What can be held ------------------------------------------------------------------------ */

static bool check_can_be_held(const struct entry *entry, const struct options *options,
                              struct problem *problem)
{
    if (entry->kind == ENTRY_UNREADABLE)
        return PROBLEM(problem, "%s", entry->reason);
    return entry->kind == ENTRY_OTHER || storing_check(&entry->matrix, options, problem);
}

/* Backwards, so that the problem ends up with the first. */
static bool check_all_can_be_held(const struct candidates *candidates,
                                  const struct options *options, struct problem *problem)
{
    size_t failures = 0;
    for (size_t i = candidates->count; i-- > 0;) {
        const struct entry *entry = candidates->items[i].entry;
        if (!is_chosen(&candidates->items[i]) || check_can_be_held(entry, options, problem))
            continue;
        problem_set(problem, "cannot load \"%s%s\" (%s): %s", entry->shard->component->subfolder,
                    entry->tensor->name, entry->tensor->type_name, problem->text);
        failures++;
    }
    if (failures > 1)
        problem_set(problem, "%s. %zu more cannot be loaded either", problem->text, failures - 1);
    return failures == 0 ||
           PROBLEM(problem, "%s. Nothing was loaded; --only can leave tensors out", problem->text);
}

/* ---- Choosing -------------------------------------------------------------------------------- */

/* Numbered experts come last, each stack's together and in their order. */
static int compare_candidates(const void *left, const void *right)
{
    const struct candidate *a = left;
    const struct candidate *b = right;
    int order = strcmp(a->stack ? a->stack : "", b->stack ? b->stack : "");
    if (order == 0 && a->stack)
        order = (a->number > b->number) - (a->number < b->number);
    return order ? order : (a->entry > b->entry) - (a->entry < b->entry);
}

/* How many from `first` on are of its stack. */
static int64_t count_experts(const struct candidate *first, const struct candidate *end)
{
    const struct candidate *expert = first;
    while (first->stack && expert < end && strcmp(expert->stack, first->stack) == 0)
        expert++;
    return expert - first;
}

static bool are_alike(const struct matrix *a, const struct matrix *b)
{
    return a->n == b->n && a->k == b->k && a->slices == b->slices &&
           a->codes->dtype == b->codes->dtype && a->bits == b->bits &&
           a->group_size == b->group_size && !a->zeros == !b->zeros;
}

/* A router gives experts by their numbers, so none may be missing. */
static bool check_stack(const struct candidate *experts, int64_t count, struct problem *problem)
{
    for (int64_t i = 0; i < count; i++) {
        const struct entry *entry = experts[i].entry;
        if (experts[i].number != i)
            return PROBLEM(problem, "expert %" PRId64 " is missing", i);
        if (!experts[i].is_wanted)
            return PROBLEM(problem, "--only leaves out \"%s\"", entry->name);
        if (entry->matrix.slices > 0)
            return PROBLEM(problem, "\"%s\" is a stack itself", entry->name);
        if (!are_alike(&entry->matrix, &experts[0].entry->matrix))
            return PROBLEM(problem, "\"%s\" differs from \"%s\" in shape or type", entry->name,
                           experts[0].entry->name);
    }
    return true;
}

/* For `count` numbered experts, or with 0 for the one entry. */
static bool choose(struct selection *selection, const struct candidate *first, int64_t count,
                   const struct entry **entries, struct problem *problem)
{
    struct choice choice = {entries, .experts = count ? count : first->entry->matrix.slices};
    for (int64_t i = 0; i < (count ? count : 1); i++) {
        entries[i] = first[i].entry;
        choice.file_bytes += (int64_t)entries[i]->tensor->data.count;
    }
    choice.name = strdup(count ? first->stack : first->entry->name);
    if (!choice.name)
        return OUT_OF_MEMORY(problem);
    selection->choices[selection->count++] = choice;
    selection->weights += choice_is_weight(&choice);
    selection->file_bytes += choice.file_bytes;
    return true;
}

static int compare_choices(const void *left, const void *right)
{
    const struct entry *a = ((const struct choice *)left)->entries[0];
    const struct entry *b = ((const struct choice *)right)->entries[0];
    return (a > b) - (a < b);
}

static bool choose_stack(struct selection *selection, const struct candidate *experts,
                         int64_t count, const struct entry **entries, struct problem *problem)
{
    bool is_any_wanted = false;
    for (int64_t i = 0; i < count; i++)
        is_any_wanted |= experts[i].is_wanted;
    if (!is_any_wanted)
        return true;
    if (!check_stack(experts, count, problem))
        return PROBLEM(problem, "cannot make the stack \"%s\": %s", experts->stack, problem->text);
    for (int64_t i = 0; i < count; i++)
        json_object_del(selection->chosen_names, experts[i].entry->name);
    return claim_name(selection, experts->stack, experts->entry, problem) &&
           choose(selection, experts, count, entries, problem);
}

static bool choose_all(struct selection *selection, struct candidates *candidates,
                       const struct options *options, struct problem *problem)
{
    struct candidate *items = candidates->items;
    qsort(items, candidates->count, sizeof *items, compare_candidates);
    for (size_t i = 0; i < candidates->count;) {
        const struct entry **entries = selection->entries + i;
        const int64_t count =
            options->stack_experts ? count_experts(&items[i], items + candidates->count) : 0;
        if (count > 0 && !choose_stack(selection, &items[i], count, entries, problem))
            return false;
        if (count == 0 && is_chosen(&items[i])) {
            selection->loose_experts += items[i].stack != NULL;
            if (!choose(selection, &items[i], 0, entries, problem))
                return false;
        }
        i += count ? count : 1;
    }
    qsort(selection->choices, selection->count, sizeof *selection->choices, compare_choices);
    return true;
}

static bool select_from(struct selection *selection, struct candidates *candidates,
                        const struct options *options, struct problem *problem)
{
    const char *path = options->operands.items[0];
    if (!list_candidates(candidates, selection, options, problem))
        return PROBLEM_IN(problem, path);
    if (!claim_names(selection, candidates, problem))
        return false;
    if (!check_all_can_be_held(candidates, options, problem))
        return options->operands.count == 1 && PROBLEM_IN(problem, path);
    return choose_all(selection, candidates, options, problem) &&
           claim_documents(selection, problem) &&
           (selection->count > 0 ||
            PROBLEM(problem, "%s: nothing to load: --only matches nothing but tables of scales",
                    path));
}

bool selection_make(struct selection *selection, const struct checkpoint *checkpoint,
                    const struct options *options, struct problem *problem)
{
    selection->checkpoint = checkpoint;
    if (options->stack_experts && checkpoint->extent == EXTENT_SHARD)
        return PROBLEM(problem,
                       "%s: one shard of several may lack some experts; for --stack-experts, give "
                       "the model's folder",
                       options->operands.items[0]);
    if (!inventory_read(&selection->inventory, checkpoint,
                        options->has_layout ? &options->layout : NULL, problem))
        return false;
    const size_t count = selection->inventory.count;
    if (count == 0)
        return PROBLEM(problem, "%s: nothing to load: it holds no tensors",
                       options->operands.items[0]);

    selection->choices = calloc(count, sizeof *selection->choices);
    selection->entries = calloc(count, sizeof(struct entry *));
    selection->chosen_names = json_object();
    selection->all_names = json_object();
    struct candidates candidates = {.items = calloc(count, sizeof *candidates.items)};
    bool is_made = selection->choices && selection->entries && candidates.items
                       ? select_from(selection, &candidates, options, problem)
                       : OUT_OF_MEMORY(problem);
    for (size_t i = 0; i < candidates.count; i++)
        free(candidates.items[i].stack);
    free(candidates.items);
    return is_made;
}

void selection_destroy(struct selection *selection)
{
    for (size_t i = 0; i < selection->count; i++)
        free(selection->choices[i].name);
    free(selection->choices);
    free(selection->entries);
    json_decref(selection->chosen_names);
    json_decref(selection->all_names);
    inventory_destroy(&selection->inventory);
}
