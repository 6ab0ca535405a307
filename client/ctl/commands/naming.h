/* Which model a load publishes, and how that meets what the daemon has. */
#ifndef CTL_COMMANDS_NAMING_H
#define CTL_COMMANDS_NAMING_H

#include "client/ctl/commands/selection.h"
#include "proto/wire.h"

/* Start from zeroes. */
struct destination {
    char name[WIRE_MAX_NAME_BYTES + 1];
    uint32_t flags;   /* for amxgemm_model_desc */
    uint64_t version; /* of the model that has the name now, or 0 */
    bool is_damaged;  /* that model cannot be opened */
    bool is_whole;    /* the load is of a whole checkpoint, and not of a part */

    /* A name that is made up gets a number, from 2, if another model has it. */
    int number;
    char first_choice[WIRE_MAX_NAME_BYTES + 1];
};

/* Chooses the name that the user gave. Or else makes one up that is free, or that belongs to this
 * same model; each call then gives a later one than the last. */
bool destination_choose(struct destination *destination, amxgemm_client *client,
                        const struct selection *selection, const struct options *options,
                        struct problem *problem);

#endif
