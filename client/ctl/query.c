/* Fetches reports, prints them as JSON, and indexes the list of weights. */
#include "client/ctl/query.h"

#include "client/lib/client.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- Reports --------------------------------------------------------------------------------- */

enum {
    DELETE = 0x7f,
    DIGITS = 6 /* as many as the daemon sends */
};

static json_t *ask(amxgemm_client *client, struct wire_message message, struct problem *problem)
{
    char reply[WIRE_MAX_REPLY_BYTES];
    size_t bytes = sizeof reply;
    if (!succeeded(connection_ask(&client->connection, message, reply, &bytes), problem))
        return NULL;
    json_error_t error;
    json_t *document = json_loadb(reply, bytes, 0, &error);
    if (!document)
        problem_set(problem, "the daemon's reply is not valid JSON: %s", error.text);
    return document;
}

json_t *query_status(amxgemm_client *client, struct problem *problem)
{
    return ask(client, (struct wire_message){.header.type = WIRE_STATUS}, problem);
}

json_t *query_metrics(amxgemm_client *client, struct problem *problem)
{
    return ask(client, (struct wire_message){.header.type = WIRE_METRICS}, problem);
}

json_t *query_pages(amxgemm_client *client, enum wire_type type, const char *name,
                    struct problem *problem)
{
    json_t *all = json_array();
    uint64_t cursor = 0;
    do {
        json_t *page = ask(client, call_about(type, &cursor), problem);
        bool kept =
            page && (json_array_extend(all, json_object_get(page, name)) == 0 ||
                     PROBLEM(problem, "cannot collect the %s from the daemon's reply", name));
        cursor = number_field(page, "next");
        json_decref(page);
        if (!kept) {
            json_decref(all);
            return NULL;
        }
    } while (cursor != 0);
    return all;
}

json_t *query_models(amxgemm_client *client, struct problem *problem)
{
    return query_pages(client, WIRE_MODELS, "models", problem);
}

json_t *query_distinct_contents(const json_t *weights)
{
    json_t *distinct = json_array();
    json_t *seen = json_object();
    size_t index;
    json_t *weight;
    json_array_foreach (weights, index, weight) {
        const char *content = text_field(weight, "content", text_field(weight, "id", ""));
        if (!json_object_get(seen, content))
            json_array_append(distinct, weight);
        json_object_set_new(seen, content, json_true());
    }
    json_decref(seen);
    return distinct;
}

/* In ASCII, jansson escapes every control character but one. */
static bool print_json(const json_t *document, struct problem *problem)
{
    char *text =
        json_dumps(document, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(DIGITS));
    if (!text)
        return OUT_OF_MEMORY(problem);
    for (const char *at = text; *at; at++) {
        if (*at == DELETE)
            printf("\\u%04X", DELETE);
        else
            putchar(*at);
    }
    putchar('\n');
    free(text);
    return true;
}

bool query_show(json_t *report, void (*print)(json_t *report), const struct options *options,
                struct problem *problem)
{
    bool shown = report != NULL;
    if (shown && options->json)
        shown = print_json(report, problem);
    else if (shown)
        print(report);
    json_decref(report);
    return shown;
}

struct node_names name_nodes(const json_t *status)
{
    struct node_names names = {.instance = "all"};
    const char *list = text_field(status, "numa_nodes", "");
    if (strpbrk(list, ",-")) {
        snprintf(names.text, sizeof names.text, "nodes %s", list);
    } else {
        snprintf(names.instance, sizeof names.instance, "%lld", number_field(status, "numa_node"));
        snprintf(names.text, sizeof names.text, "node %s", names.instance);
    }
    return names;
}

/* ---- The catalog ----------------------------------------------------------------------------- */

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

const json_t *catalog_entry(const struct catalog *catalog, const char *name, enum scope scope)
{
    const json_t *namesakes = json_object_get(catalog->by_name, name);
    size_t index;
    const json_t *weight;
    json_array_foreach (namesakes, index, weight)
        if (scope_of(weight) == scope)
            return weight;
    return NULL;
}

amxgemm_weight_id catalog_find(const struct catalog *catalog, const char *name, enum scope scope)
{
    return strtoull(text_field(catalog_entry(catalog, name, scope), "id", "0"), NULL, 16);
}

void catalog_destroy(struct catalog *catalog)
{
    json_decref(catalog->by_name);
    catalog->by_name = NULL;
}
