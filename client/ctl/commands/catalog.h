/* The daemon's list of weights, by name. It has what a lookup does not: a damaged weight, a public
 * one behind a private one of the same name and, for root, those of other users. */
#ifndef CTL_COMMANDS_CATALOG_H
#define CTL_COMMANDS_CATALOG_H

#include "client/ctl/query.h"

/* Start from zeroes. */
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

/* Returns 0 if there is none. */
amxgemm_weight_id catalog_find(const struct catalog *catalog, const char *name, enum scope scope);

void catalog_destroy(struct catalog *catalog);

#endif
