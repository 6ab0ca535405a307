/* amxgemmctl drop: drops weights and models by name or by ID, whoever is using them. */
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

/* A lookup settles the usual case, but does not find a damaged weight. The ID is 0 if there is no
 * such weight. */
static bool find_weight(amxgemm_client *client, struct catalog *catalog, const char *name,
                        amxgemm_weight_id *id, struct problem *problem)
{
    amxgemm_weight_info weight = amxgemm_weight_info_init();
    amxgemm_status status = amxgemm_lookup(client, name, &weight);
    *id = weight.id;
    if (status != AMXGEMM_ERR_NOT_FOUND)
        return succeeded(status, problem);
    if (!catalog_fetch(catalog, client, problem))
        return false;
    *id = catalog_find(catalog, name, SCOPE_OWN);
    *id = *id ? *id : catalog_find(catalog, name, SCOPE_PUBLIC);
    return true;
}

static bool drop_id(amxgemm_client *client, amxgemm_weight_id id, struct problem *problem)
{
    struct call call = {.message = call_about(WIRE_DROP, &id)};
    amxgemm_status status = connection_call(&client->connection, &call);
    /* A daemon may have dropped the weight just before it died. */
    return (status == AMXGEMM_ERR_NOT_FOUND && call.was_begun) || succeeded(status, problem);
}

static bool cannot_drop(const char *word, struct problem *problem)
{
    return PROBLEM(problem, "cannot drop \"%s\": %s", word, problem->text);
}

/* A weight of the name goes before a model of it. */
static bool drop_name(amxgemm_client *client, struct catalog *catalog, const char *name,
                      struct problem *problem)
{
    amxgemm_weight_id id;
    if (!find_weight(client, catalog, name, &id, problem))
        return false;
    if (id)
        return drop_id(client, id, problem) || cannot_drop(name, problem);
    const amxgemm_status status = amxgemm_model_drop(client, name);
    if (status != AMXGEMM_ERR_NOT_FOUND)
        return succeeded(status, problem) || cannot_drop(name, problem);
    if (catalog_find(catalog, name, SCOPE_OTHERS))
        return PROBLEM(problem,
                       "\"%s\" is another user's; find its ID with list, and use drop --id", name);
    return PROBLEM(problem, "no weight is named \"%s\", and no model of yours", name);
}

/* The models come first, and then the operands. */
static bool drop_one(amxgemm_client *client, struct catalog *catalog, const struct options *options,
                     size_t index, struct problem *problem)
{
    if (index < options->models.count) {
        const char *name = options->models.items[index];
        return succeeded(amxgemm_model_drop(client, name), problem) || cannot_drop(name, problem);
    }
    const char *word = options->operands.items[index - options->models.count];
    amxgemm_weight_id id;
    if (!options->by_id)
        return drop_name(client, catalog, word, problem);
    return parse_id(word, &id, problem) &&
           (drop_id(client, id, problem) || cannot_drop(word, problem));
}

bool command_drop(amxgemm_client *client, const struct options *options, struct problem *problem)
{
    const size_t count = options->models.count + options->operands.count;
    struct catalog catalog = {0};
    size_t failures = 0;
    for (size_t i = 0; i < count; i++) {
        if (drop_one(client, &catalog, options, i, problem))
            continue;
        failures++;
        if (count > 1)
            TELL("%s", problem->text);
    }
    catalog_destroy(&catalog);
    if (failures > 0 && count > 1)
        problem_set(problem, "%zu of the %zu %s could not be dropped", failures, count,
                    options->by_id ? "IDs" : "names");
    return failures == 0;
}
