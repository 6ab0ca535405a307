/* Asking the daemon for its reports, which are JSON. Each result is the caller's, or NULL. */
#ifndef CTL_QUERY_H
#define CTL_QUERY_H

#include "client/ctl/options.h"
#include "proto/wire.h"

#include <jansson.h>

json_t *query_status(amxgemm_client *client, struct problem *problem);
json_t *query_metrics(amxgemm_client *client, struct problem *problem);
json_t *query_models(amxgemm_client *client, struct problem *problem);

/* Joins the arrays called `name` from all the pages of a report. */
json_t *query_pages(amxgemm_client *client, enum wire_type type, const char *name,
                    struct problem *problem);

/* Of a list of weights, the first with each content. */
json_t *query_distinct_contents(const json_t *weights);

/* Prints a report as JSON if the options say so, else with `print`, and releases it. */
bool query_show(json_t *report, void (*print)(json_t *report), const struct options *options,
                struct problem *problem);

static inline const char *text_field(const json_t *object, const char *key, const char *otherwise)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : otherwise;
}

static inline json_int_t number_field(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static inline bool flag_field(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

/* From a status: words such as "node 1" or "nodes 0-2", and the usual instance of the units. */
struct node_names {
    char text[64], instance[24];
};
struct node_names name_nodes(const json_t *status);

/* The daemon's list of weights, by name. It has what a lookup does not: a damaged weight, a public
 * one behind a private one of the same name and, for root, those of other users. Start from zeroes.
 */
struct catalog {
    json_t *by_name; /* an array of entries for each */
};

enum scope {
    SCOPE_OWN,
    SCOPE_PUBLIC,
    SCOPE_OTHERS
};

/* Does nothing the second time, as the list may be long. */
bool catalog_fetch(struct catalog *catalog, amxgemm_client *client, struct problem *problem);

/* These return NULL and 0 if there is none. The entry is the catalog's. */
const json_t *catalog_entry(const struct catalog *catalog, const char *name, enum scope scope);
amxgemm_weight_id catalog_find(const struct catalog *catalog, const char *name, enum scope scope);

void catalog_destroy(struct catalog *catalog);

#endif
