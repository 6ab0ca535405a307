/* Lists of ops in flight. */
#ifndef LIB_TICKET_H
#define LIB_TICKET_H

#include "client/lib/event.h"

/* The connection's lock guards it. */
struct tickets {
    TAILQ_HEAD(, ticket) open, spare;
    int spare_count;
    struct event event;
};

void tickets_init(struct tickets *tickets);

/* Leaves the event descriptor, and their staging, to the caller. */
void tickets_close(struct tickets *tickets);

/* With the lock, after any change to the tickets or the connection. */
void tickets_refresh_event(amxgemm_client *client);

#endif
