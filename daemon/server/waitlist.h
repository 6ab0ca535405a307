/* Registrations and drops that wait for the service manager. Each must reach the descriptor store
 * before its caller is answered, and the loop cannot wait, so they are tried again in order. One
 * that has waited for --stall-seconds fails, having changed nothing. */
#ifndef SERVER_WAITLIST_H
#define SERVER_WAITLIST_H

#include "daemon/tenant/tenant.h"

#include <uv.h>

struct connection;
struct server;

/* `subject` is the number of an upload or a weight. */
struct store_change {
    /* Leaves the failure as AMXGEMM_OK, or sets it; BUSY means that it may be tried again. Unless
     * it returns 0, that is the body of a successful reply. */
    uint64_t (*attempt)(struct tenant *tenant, uint64_t subject, struct failure *failure);
    void (*give_up)(struct tenant *tenant, uint64_t subject); /* may be NULL */
};

struct waitlist {
    STAILQ_HEAD(, waiting_change) changes;
    uv_timer_t timer;
    int64_t retry_ms;
};

void waitlist_init(struct server *server);
void waitlist_clear(struct server *server);

/* Makes the change and answers the request, now or later. */
void waitlist_run(struct connection *connection, uint64_t tag, const struct store_change *change,
                  uint64_t subject);

/* Before the loop sleeps: has it wake again if a change or a message is waiting. */
void waitlist_watch(struct server *server);

#endif
