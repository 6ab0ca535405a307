/* Requests that change the store. Each must reach the descriptor store and the state folder before
 * its caller is answered, and the loop cannot wait, so they are tried again in order. One that has
 * seen no progress for --stall-seconds fails, having changed nothing. */
#ifndef SERVER_WAITLIST_H
#define SERVER_WAITLIST_H

#include "daemon/store/change.h"
#include "daemon/tenant/tenant.h"

#include <uv.h>

struct connection;
struct server;

/* `subject` is the number of an upload, a draft, a weight or a version. */
struct store_request {
    /* Does the work, or begins and prepares the change that will. After BUSY it is tried again. */
    bool (*prepare)(struct tenant *tenant, uint64_t subject, struct change *change,
                    struct failure *failure);
    void (*finish)(struct tenant *tenant, uint64_t subject); /* in any case; may be NULL */
    size_t reply_bytes; /* of the change's result and then zeroes; at most 16 */

    /* Unless NULL, sends the reply to a success in place of that. */
    void (*reply)(struct connection *connection, uint64_t tag, uint64_t subject);
};

struct waitlist {
    TAILQ_HEAD(, waiting_request) requests;
    uv_timer_t timer;
    int64_t retry_ms;
    int64_t progress; /* the state folder's, when it was last looked at */
    bool delays_stop; /* until it is empty */
};

void waitlist_init(struct server *server);

/* For when the connections are closed, and the archive too. */
void waitlist_clear(struct server *server);

/* Makes the change and answers the request, now or later. */
void waitlist_run(struct connection *connection, uint64_t tag, const struct store_request *type,
                  uint64_t subject);

/* For when something that a request may be waiting for has happened. */
void waitlist_retry(struct server *server);

/* For a connection that is closing. A change that is past giving up still happens. */
void waitlist_forget(struct connection *connection);

/* For a server that has begun to stop: these requests are work that it has accepted. */
void waitlist_drain(struct server *server);

/* Before the loop sleeps: has it wake again if a request or a message is waiting. */
void waitlist_watch(struct server *server);

#endif
