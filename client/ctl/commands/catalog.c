/* Indexes the list of weights. */
#include "client/ctl/commands/catalog.h"

#include <stdlib.h>
#include <unistd.h>

static bool file_under_name(json_t *by_name, json_t *weight)
{
    const char *name = text_field(weight, "name", NULL);
    if (!name)
        return true;
    if (!json_object_get(by_name, name))
        json_object_set_new(by_name, name, json_array());
    return json_array_append(json_object_get(by_name, name), weight) == 0;
}

bool catalog_fetch(struct catalog *catalog, amxgemm_client *client, struct problem *problem)
{
    if (catalog->by_name)
        return true;
    json_t *weights = query_pages(client, WIRE_LIST, "weights", problem);
    if (!weights)
        return false;
    catalog->by_name = json_object();
    bool filed = true;
    for (size_t i = 0; filed && i < json_array_size(weights); i++)
        filed = file_under_name(catalog->by_name, json_array_get(weights, i));
    json_decref(weights);
    if (!filed)
        catalog_destroy(catalog);
    return filed || OUT_OF_MEMORY(problem);
}

static enum scope scope_of(const json_t *weight)
{
    if (flag_field(weight, "public"))
        return SCOPE_PUBLIC;
    return number_field(weight, "owner") == geteuid() ? SCOPE_OWN : SCOPE_OTHERS;
}

amxgemm_weight_id catalog_find(const struct catalog *catalog, const char *name, enum scope scope)
{
    const json_t *namesakes = json_object_get(catalog->by_name, name);
    size_t index;
    const json_t *weight;
    json_array_foreach (namesakes, index, weight)
        if (scope_of(weight) == scope)
            return strtoull(text_field(weight, "id", "0"), NULL, 16);
    return 0;
}

void catalog_destroy(struct catalog *catalog)
{
    json_decref(catalog->by_name);
    catalog->by_name = NULL;
}
