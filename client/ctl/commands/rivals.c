/* Finds what a load does to other models. The daemon does not say, so this looks before and after.
 * It looks only at the load's own names, so that it is not blamed for what others do meanwhile. */
#include "client/ctl/commands/rivals.h"

#include "client/ctl/query.h"
#include "client/ctl/terminal.h"

struct census {
    const struct drafting *drafting;
    const char *own_name;
    struct catalog catalog;
    json_t *counts;
    bool is_complete;
};

static enum scope scope_of(const struct drafting *drafting)
{
    return drafting->options->is_public ? SCOPE_PUBLIC : SCOPE_OWN;
}

static const char *after_prefix(const char *name, const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : NULL;
}

static bool are_equal(amxgemm_client *client, amxgemm_weight_id left, amxgemm_weight_id right)
{
    amxgemm_weight_info a = amxgemm_weight_info_init(), b = amxgemm_weight_info_init();
    return amxgemm_describe(client, left, &a) == AMXGEMM_OK &&
           amxgemm_describe(client, right, &b) == AMXGEMM_OK &&
           memcmp(a.content_hash, b.content_hash, sizeof a.content_hash) == 0 &&
           a.activation_bits == b.activation_bits;
}

/* The list gives only one of the models that share a name, and the others have its content.
 * `model` is NULL if it is damaged. */
static bool has_name(const struct census *census, const amxgemm_model_info *info,
                     const amxgemm_model *model, const char *name)
{
    const enum scope scope = scope_of(census->drafting);
    const char *within = after_prefix(name, info->prefix);
    const char *claimant = text_field(catalog_entry(&census->catalog, name, scope), "model", NULL);
    amxgemm_entry entry = amxgemm_entry_init();
    if (!within || !claimant)
        return false;
    return strcmp(claimant, info->name) == 0 ||
           (model && amxgemm_model_find(model, within, &entry) == AMXGEMM_OK &&
            are_equal(census->drafting->client, entry.weight,
                      catalog_find(&census->catalog, name, scope)));
}

static int visit(const amxgemm_model_info *info, void *context)
{
    struct census *census = context;
    const struct selection *selection = census->drafting->selection;
    const struct options *options = census->drafting->options;
    if (((info->flags & AMXGEMM_PUBLIC) != 0) != options->is_public ||
        strcmp(info->name, census->own_name) == 0 ||
        !(after_prefix(info->prefix, options->prefix) ||
          after_prefix(options->prefix, info->prefix)))
        return 0;

    amxgemm_model *model;
    amxgemm_model_open(census->drafting->client, info->name, info->version, &model);
    json_int_t count = 0;
    for (size_t i = 0; i < selection->count; i++) {
        char name[2 * WIRE_MAX_NAME_BYTES];
        snprintf(name, sizeof name, "%s%s", options->prefix, selection->choices[i].name);
        count += choice_is_weight(&selection->choices[i]) && has_name(census, info, model, name);
    }
    amxgemm_model_close(model);
    census->is_complete = json_object_set_new(census->counts, info->name, json_integer(count)) == 0;
    return !census->is_complete;
}

json_t *rivals_count_names(const struct drafting *drafting, const char *own_name,
                           struct problem *problem)
{
    struct census census = {drafting, own_name, .counts = json_object(), .is_complete = true};
    const bool is_counted =
        catalog_fetch(&census.catalog, drafting->client, problem) &&
        succeeded(amxgemm_model_list(drafting->client, visit, &census), problem) &&
        ((census.counts && census.is_complete) || OUT_OF_MEMORY(problem));
    catalog_destroy(&census.catalog);
    if (is_counted)
        return census.counts;
    json_decref(census.counts);
    return NULL;
}

bool rivals_print_losses(const struct drafting *drafting, const char *own_name, json_t *before,
                         struct problem *problem)
{
    if (json_object_size(before) == 0)
        return true;
    json_t *after = rivals_count_names(drafting, own_name, problem);
    if (!after)
        return false;
    const char *name;
    const json_t *count;
    json_object_foreach (before, name, count) {
        const json_int_t lost = json_integer_value(count) - number_field(after, name);
        if (lost > 0 && json_object_get(after, name))
            terminal_line(stdout, "took %lld weight name%s from the model \"%s\"", lost,
                          plural(lost), name);
        else if (lost > 0)
            terminal_line(stdout, "dropped the model \"%s\": this one has all its weights' names",
                          name);
    }
    json_decref(after);
    return true;
}

void rivals_name_obstacle(const struct drafting *drafting, struct problem *problem)
{
    const struct selection *selection = drafting->selection;
    struct catalog catalog = {0};
    struct problem unimportant;
    if (drafting->done == selection->count ||
        !catalog_fetch(&catalog, drafting->client, &unimportant))
        return;
    char name[2 * WIRE_MAX_NAME_BYTES];
    snprintf(name, sizeof name, "%s%s", drafting->options->prefix,
             selection->choices[drafting->done].name);
    const char *model =
        text_field(catalog_entry(&catalog, name, scope_of(drafting)), "model", NULL);
    if (model)
        problem_set(problem, "%s. It is in the model \"%s\"", problem->text, model);
    catalog_destroy(&catalog);
}
