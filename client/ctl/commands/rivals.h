/* A load's rivals: the other models whose weights have names that it wants. */
#ifndef CTL_COMMANDS_RIVALS_H
#define CTL_COMMANDS_RIVALS_H

#include "client/ctl/commands/drafting.h"

/* For each model but `own_name` that the load could take names from, how many of those it has now.
 * The object is the caller's; or NULL. */
json_t *rivals_count_names(const struct drafting *drafting, const char *own_name,
                           struct problem *problem);

/* Prints a line for each model that has gone or lost names since `before` was counted. */
bool rivals_print_losses(const struct drafting *drafting, const char *own_name, json_t *before,
                         struct problem *problem);

/* Appends the model that has the name of the weight that was refused, if there is one. */
void rivals_name_obstacle(const struct drafting *drafting, struct problem *problem);

#endif
