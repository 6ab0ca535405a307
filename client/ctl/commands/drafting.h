/* Adds a selection's entries to a draft. */
#ifndef CTL_COMMANDS_DRAFTING_H
#define CTL_COMMANDS_DRAFTING_H

#include "client/ctl/commands/selection.h"

/* The caller sets the first four, and the rest start from zeroes. */
struct drafting {
    amxgemm_client *client;
    amxgemm_draft *draft;
    const struct selection *selection;
    const struct options *options;

    size_t done;            /* of the choices */
    int64_t stored_bytes;   /* of all that has been added */
    int64_t present_bytes;  /* of that, content that the daemon had already */
    bool has_sent;          /* any content, since the daemon lacked it or had lost it */
    amxgemm_status refusal; /* by the library, of the entry after those; else OK */
};

/* Shows its progress on a terminal, and stops for a signal. */
bool drafting_add_all(struct drafting *drafting, struct problem *problem);

/* About what all of the selection takes once it is stored. */
int64_t drafting_total_need(const struct drafting *drafting);

#endif
