/* A lifeline is a pipe whose other end a client keeps for as long as it wants its holds. They then
 * belong to the lifeline and not to a connection, so they outlast a stall of the daemon, and in the
 * service manager's store a restart too, however idle the client is.
 *
 * Holds whose lifeline was not kept wait for their clients for the grace period after a restart. */
#ifndef SERVER_LIFELINE_H
#define SERVER_LIFELINE_H

#include "daemon/store/fdstore/inheritance.h"
#include "daemon/tenant/tenant.h"

#include <uv.h>

/* It starts as zeroes. */
struct lifelines {
    uv_loop_t *loop;
    struct commons *commons;
    LIST_HEAD(, lifeline) all;
    struct holder unknown; /* for the grace period */
    uv_timer_t grace;
};

/* Gives a store that is being recovered its holds. Close them even
 * if this fails. */
bool lifelines_open(struct lifelines *lifelines, uv_loop_t *loop, struct commons *commons,
                    const struct inheritance *inheritance, uint64_t grace_ms,
                    struct failure *failure);

/* For when every tenant has been detached. */
void lifelines_close(struct lifelines *lifelines);

/* Makes a pipe, which stays the caller's, the tenant's lifeline, and moves its holds there. */
bool lifeline_attach(struct lifelines *lifelines, struct tenant *tenant, int pipe,
                     struct failure *failure);

/* Does nothing for a tenant that has none. */
void lifeline_detach(struct tenant *tenant);

#endif
