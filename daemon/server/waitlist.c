/* Tries again on a timer, since only a connected socket could be polled for room at the manager's
 * end, and a connection would not follow a manager that binds its socket anew. */
#include "daemon/server/waitlist.h"

#include "daemon/platform/clock.h"
#include "daemon/server/connection.h"

#include <stdlib.h>

enum {
    /* A manager that is merely busy takes a few messages in each of the shortest. */
    SHORTEST_RETRY_MS = 1,
    LONGEST_RETRY_MS = 64
};

struct waiting_change {
    STAILQ_ENTRY(waiting_change) link;
    const struct store_change *change;
    uint64_t subject, tag;
    uint64_t serial;         /* of the connection, which may close meanwhile */
    struct account *account; /* which pays for this as for an op */
    int64_t deadline_ns;
};

static struct connection *find_connection(const struct server *server, uint64_t serial)
{
    struct connection *connection;
    TAILQ_FOREACH (connection, &server->connections, link)
        if (connection->serial == serial)
            break;
    return connection;
}

static void give_up(struct connection *connection, const struct waiting_change *waiting,
                    const struct failure *failure)
{
    if (waiting->change->give_up)
        waiting->change->give_up(&connection->tenant, waiting->subject);
    connection_refuse(connection, waiting->tag, failure);
}

/* Returns whether it has answered. */
static bool attempt(struct connection *connection, const struct waiting_change *waiting)
{
    struct failure failure = {0};
    uint64_t number = waiting->change->attempt(&connection->tenant, waiting->subject, &failure);
    if (failure.status == AMXGEMM_OK) {
        connection_reply(connection, waiting->tag, &number, number ? sizeof number : 0);
        return true;
    }
    if (failure.status == AMXGEMM_ERR_BUSY) {
        if (clock_now_ns() < waiting->deadline_ns)
            return false;
        failure_set(&failure, AMXGEMM_ERR_UNAVAILABLE,
                    "the service manager, which keeps the weights, has been behind with its "
                    "messages for %d s, so nothing was changed; try again later",
                    connection->server->commons.ledger.limits.stall_seconds);
    }
    give_up(connection, waiting, &failure);
    return true;
}

void waitlist_run(struct connection *connection, uint64_t tag, const struct store_change *change,
                  uint64_t subject)
{
    struct server *server = connection->server;
    int64_t patience_ns = server->commons.ledger.limits.stall_seconds * NS_PER_SECOND;
    const struct waiting_change asked = {
        .change = change,
        .subject = subject,
        .tag = tag,
        .serial = connection->serial,
        .account = connection->tenant.account,
        .deadline_ns = clock_now_ns() + patience_ns,
    };
    if (attempt(connection, &asked))
        return;

    struct failure failure;
    struct waiting_change *waiting = failure_calloc(sizeof *waiting, &failure);
    if (!waiting || !account_charge(asked.account, RESOURCE_OPS, 1, &failure)) {
        free(waiting);
        give_up(connection, &asked, &failure);
        return;
    }
    *waiting = asked;
    STAILQ_INSERT_TAIL(&server->waitlist.changes, waiting, link);
    server->commons.store.keeper.is_reserved = true;
}

static void remove_first(struct waitlist *waitlist)
{
    struct waiting_change *waiting = STAILQ_FIRST(&waitlist->changes);
    STAILQ_REMOVE_HEAD(&waitlist->changes, link);
    account_add(waiting->account, RESOURCE_OPS, -1);
    free(waiting);
}

/* Once the daemon is stopping, its goodbye tells the clients that these never began. */
static void try_again(uv_timer_t *timer)
{
    struct server *server = timer->loop->data;
    struct waitlist *waitlist = &server->waitlist;
    struct keeper *keeper = &server->commons.store.keeper;
    uint64_t sent = keeper->notifier->sent;
    notifier_flush(keeper->notifier);

    keeper->is_reserved = false;
    for (struct waiting_change *first;
         !server->is_stopping && (first = STAILQ_FIRST(&waitlist->changes));) {
        struct connection *connection = find_connection(server, first->serial);
        if (connection && !attempt(connection, first))
            break;
        remove_first(waitlist);
    }
    keeper->is_reserved = !STAILQ_EMPTY(&waitlist->changes);
    waitlist->retry_ms = keeper->notifier->sent > sent
                             ? SHORTEST_RETRY_MS
                             : smaller(2 * waitlist->retry_ms, LONGEST_RETRY_MS);
}

void waitlist_watch(struct server *server)
{
    struct waitlist *waitlist = &server->waitlist;
    const struct keeper *keeper = &server->commons.store.keeper;
    bool is_needed =
        keeper->notifier && (keeper->is_reserved || notifier_has_backlog(keeper->notifier));
    if (is_needed && !uv_is_active((uv_handle_t *)&waitlist->timer))
        uv_timer_start(&waitlist->timer, try_again, waitlist->retry_ms, 0);
}

void waitlist_init(struct server *server)
{
    STAILQ_INIT(&server->waitlist.changes);
    uv_timer_init(&server->loop, &server->waitlist.timer);
    server->waitlist.retry_ms = SHORTEST_RETRY_MS;
}

void waitlist_clear(struct server *server)
{
    uv_timer_stop(&server->waitlist.timer);
    while (!STAILQ_EMPTY(&server->waitlist.changes))
        remove_first(&server->waitlist);
}
