/* A request that goes to the dispatcher, and is answered when it comes back. A handler makes one
 * the first member of a struct that holds whatever the work needs. */
#ifndef SERVER_DEFERRED_H
#define SERVER_DEFERRED_H

#include "daemon/server/request.h"

struct deferred {
    struct submission submission;
    LIST_ENTRY(deferred) link;
    struct connection *connection;
    uint64_t tag;
    int64_t items;
    struct failure outcome; /* AMXGEMM_OK unless the submission or `conclude` says otherwise */
    bool is_handed_on;      /* `conclude` has seen to the answer */

    /* Releases what the work held. Unless it returns 0, that is the body of a successful reply. */
    uint64_t (*conclude)(struct deferred *deferred);
};

/* Returns `bytes` of zeroes that start with a struct deferred, for deferred_start or
 * deferred_discard. It counts as `items` in the tenant's queue, which may be full. */
void *deferred_create(const struct request *request, size_t bytes, int64_t items,
                      struct failure *failure);
void deferred_discard(struct deferred *deferred);

/* Takes it over, once `conclude` and the submission's work are set. */
void deferred_start(struct deferred *deferred);

void deferred_cancel(struct connection *connection, uint64_t tag);
void deferred_cancel_all(struct connection *connection);

#endif
