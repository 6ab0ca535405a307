/* What a name on the command line stands for. */
#ifndef CTL_COMMANDS_SOURCE_H
#define CTL_COMMANDS_SOURCE_H

#include "client/ctl/options.h"

/* A weight, or else another entry of a model. Close its model even after a failure. */
struct source {
    amxgemm_client *client;
    const char *name;
    amxgemm_weight_info weight;
    amxgemm_model *model; /* NULL for a weight that was looked up */
    amxgemm_entry entry;
};

static inline struct source source_init(amxgemm_client *client, const char *name)
{
    return (struct source){client, name, amxgemm_weight_info_init(), NULL, amxgemm_entry_init()};
}

/* The name is a weight's, or else an entry's after its model's prefix, or after MODEL/ if that has
 * none. The advice is for when two models have it. */
bool source_find(struct source *source, const char *advice, struct problem *problem);

/* The name is an entry's own. */
bool source_find_in(struct source *source, const char *model, struct problem *problem);

#endif
