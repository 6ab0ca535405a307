/* Lists of ops in flight. */
#ifndef LIB_TICKET_H
#define LIB_TICKET_H

#include "client/lib/call.h"
#include "client/lib/copies.h"
#include "client/lib/repeat.h"

struct ticket {
    struct call call; /* its tag is the caller's amxgemm_ticket */
    TAILQ_ENTRY(ticket) link;
    bool awaited;           /* by amxgemm_wait, so no other call may take it */
    size_t count, capacity; /* in ops */
    struct wire_resubmit body;
    struct footprint *footprints;
    struct copies copies;
    struct wire_op ops[]; /* and after them, the footprints and the copies' items */
};

/* With the lock held: the oldest ticket that amxgemm_wait_any could collect, or NULL. */
struct ticket *ticket_first_finished(const amxgemm_client *client);

/* For when the connection is closing. */
void ticket_destroy_all(amxgemm_client *client);

#endif
