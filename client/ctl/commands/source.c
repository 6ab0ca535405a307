/* Looks a name up, and failing that, searches the models for it. */
#include "client/ctl/commands/source.h"

#include <stdio.h>
#include <string.h>

static amxgemm_status open_entry(struct source *source, const char *model, const char *name)
{
    amxgemm_model_close(source->model);
    source->model = NULL;
    amxgemm_status status = amxgemm_model_open(source->client, model, 0, &source->model);
    if (status == AMXGEMM_OK)
        status = amxgemm_model_find(source->model, name, &source->entry);
    if (status == AMXGEMM_OK && source->entry.kind == AMXGEMM_ENTRY_WEIGHT)
        status = amxgemm_describe(source->client, source->entry.weight, &source->weight);
    return status;
}

/* The models in which a name without --model may be. */
struct search {
    amxgemm_client *client;
    const char *name;
    struct source found;
    char models[2][PROBLEM_BYTES / 4];
    int count;
};

/* The entry's own name, after the model's prefix or its name and a slash; or NULL. */
static const char *name_within(const amxgemm_model_info *model, const char *name)
{
    const size_t bytes = strlen(model->name);
    if (!model->prefix[0] && strncmp(name, model->name, bytes) == 0 && name[bytes] == '/')
        return name + bytes + 1;
    return strncmp(name, model->prefix, strlen(model->prefix)) == 0 ? name + strlen(model->prefix)
                                                                    : NULL;
}

/* A public model that the user's own hides is listed too, but opens as that one. */
static int visit(const amxgemm_model_info *model, void *context)
{
    struct search *search = context;
    const char *within = name_within(model, search->name);
    if (!within || (search->count > 0 && strcmp(model->name, search->models[0]) == 0))
        return 0;
    struct source source = source_init(search->client, search->name);
    const bool is_found = open_entry(&source, model->name, within) == AMXGEMM_OK;
    if (is_found)
        snprintf(search->models[search->count++], sizeof *search->models, "%s", model->name);
    if (is_found && search->count == 1)
        search->found = source;
    else
        amxgemm_model_close(source.model);
    return search->count > 1;
}

bool source_find(struct source *source, const char *advice, struct problem *problem)
{
    const amxgemm_status status = amxgemm_lookup(source->client, source->name, &source->weight);
    if (succeeded(status, problem) || status != AMXGEMM_ERR_NOT_FOUND)
        return status == AMXGEMM_OK;

    struct search search = {.client = source->client, .name = source->name, .found = *source};
    const amxgemm_status listed = amxgemm_model_list(source->client, visit, &search);
    *source = search.found;
    if (search.count > 1)
        return PROBLEM(problem, "the models \"%s\" and \"%s\" both have \"%s\"; %s",
                       search.models[0], search.models[1], source->name, advice);
    return succeeded(listed, problem) && search.count == 1;
}

bool source_find_in(struct source *source, const char *model, struct problem *problem)
{
    return succeeded(open_entry(source, model, source->name), problem);
}
