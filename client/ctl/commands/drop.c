/* amxgemmctl drop: drops weights by name or by ID, whoever is using them. */
#include "client/ctl/query.h"
#include "client/ctl/terminal.h"
#include "client/lib/client.h"

#include <stdlib.h>

enum {
    ID_DIGITS = 16
};

static bool parse_id(const char *text, amxgemm_weight_id *id, struct problem *problem)
{
    if (strlen(text) != ID_DIGITS || strspn(text, "0123456789abcdefABCDEF") != ID_DIGITS)
        return PROBLEM(problem, "\"%s\" is not an ID, which has %d hexadecimal digits", text,
                       ID_DIGITS);
    *id = strtoull(text, NULL, 16);
    return true;
}

/* A lookup settles the usual case, but does not find a damaged weight. */
static bool find_name(amxgemm_client *client, struct catalog *catalog, const char *name,
                      amxgemm_weight_id *id, struct problem *problem)
{
    amxgemm_weight_info weight = amxgemm_weight_info_init();
    amxgemm_status status = amxgemm_lookup(client, name, &weight);
    *id = weight.id;
    if (status != AMXGEMM_ERR_NOT_FOUND)
        return succeeded(status, problem);

    if (!catalog_fetch(catalog, client, problem))
        return false;
    if ((*id = catalog_find(catalog, name, SCOPE_OWN)) ||
        (*id = catalog_find(catalog, name, SCOPE_PUBLIC)))
        return true;
    if (catalog_find(catalog, name, SCOPE_OTHERS))
        return PROBLEM(problem,
                       "\"%s\" is another user's; find its ID with list, and use drop --id", name);
    return PROBLEM(problem, "no weight is named \"%s\"", name);
}

static bool drop_id(amxgemm_client *client, amxgemm_weight_id id, struct problem *problem)
{
    struct call call = {.message = call_about(WIRE_DROP, &id)};
    amxgemm_status status = connection_call(&client->connection, &call);
    /* A daemon may have dropped the weight just before it died. */
    return (status == AMXGEMM_ERR_NOT_FOUND && call.was_begun) || succeeded(status, problem);
}

static bool drop(amxgemm_client *client, struct catalog *catalog, const char *word, bool is_id,
                 struct problem *problem)
{
    amxgemm_weight_id id = 0;
    if (!(is_id ? parse_id(word, &id, problem) : find_name(client, catalog, word, &id, problem)))
        return false;
    return drop_id(client, id, problem) ||
           PROBLEM(problem, "cannot drop \"%s\": %s", word, problem->text);
}

bool command_drop(amxgemm_client *client, const struct options *options, struct problem *problem)
{
    const struct words *words = &options->operands;
    struct catalog catalog = {0};
    size_t failures = 0;
    for (size_t i = 0; i < words->count; i++) {
        if (drop(client, &catalog, words->items[i], options->by_id, problem))
            continue;
        failures++;
        if (words->count > 1)
            TELL("%s", problem->text);
    }
    catalog_destroy(&catalog);
    if (failures > 0 && words->count > 1)
        problem_set(problem, "%zu of the %zu %s could not be dropped", failures, words->count,
                    options->by_id ? "IDs" : "names");
    return failures == 0;
}
