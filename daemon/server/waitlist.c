/* The archive says when it has done something. The manager is tried again on a timer, since only a
 * connected socket could be polled for room at its end, and a connection would not follow a manager
 * that binds its socket anew. */
#include "daemon/server/waitlist.h"

#include "daemon/platform/clock.h"
#include "daemon/server/connection.h"

enum {
    /* A manager that is merely busy takes a few messages in each of the shortest. */
    SHORTEST_RETRY_MS = 1,
    LONGEST_RETRY_MS = 64
};

struct waiting_request {
    TAILQ_ENTRY(waiting_request) link;
    const struct store_request *type;
    uint64_t subject, tag;
    struct connection *connection; /* NULL once it has closed */
    struct account *account;       /* which pays for this as for an op */
    int64_t since_ns;
    struct change change;
};

static void answer(struct waiting_request *waiting, const struct failure *failure)
{
    struct connection *connection = waiting->connection;
    const uint64_t reply[2] = {waiting->change.result};
    change_end(&waiting->change);
    if (!connection)
        return;
    if (failure && waiting->change.new_hold)
        hold_release(connection->tenant.holder, waiting->change.new_hold);
    if (waiting->type->finish)
        waiting->type->finish(&connection->tenant, waiting->subject);
    if (failure)
        connection_refuse(connection, waiting->tag, failure);
    else if (waiting->type->reply)
        waiting->type->reply(connection, waiting->tag, waiting->subject);
    else
        connection_reply(connection, waiting->tag, reply, waiting->type->reply_bytes);
}

static bool is_irrevocable(const struct waiting_request *waiting)
{
    return waiting->change.store && waiting->change.stage >= CHANGE_COMMITTING;
}

static bool try_once(struct waiting_request *waiting, struct failure *failure)
{
    struct change *change = &waiting->change;
    if (!change->store &&
        !waiting->type->prepare(&waiting->connection->tenant, waiting->subject, change, failure)) {
        change_end(change);
        return false;
    }
    return !change->store || change_advance(change, failure);
}

/* Returns whether it is over. */
static bool attempt(struct server *server, struct waiting_request *waiting)
{
    if (!is_irrevocable(waiting) && !waiting->connection) {
        change_end(&waiting->change);
        return true;
    }
    struct failure failure;
    bool is_done = try_once(waiting, &failure);
    if (!is_done && failure.status == AMXGEMM_ERR_BUSY) {
        int seconds = server->commons.ledger.limits.stall_seconds;
        if (is_irrevocable(waiting) || clock_now_ns() - waiting->since_ns < seconds * NS_PER_SECOND)
            return false;
        const struct failure cause = failure;
        failure.status = AMXGEMM_ERR_LIMIT;
        if (!cause.is_shortage)
            failure_set(&failure, AMXGEMM_ERR_UNAVAILABLE,
                        "%s for %d s, so nothing was changed; try again later", cause.message,
                        seconds);
    }
    answer(waiting, is_done ? NULL : &failure);
    return true;
}

static void remove_request(struct waitlist *waitlist, struct waiting_request *waiting)
{
    TAILQ_REMOVE(&waitlist->requests, waiting, link);
    account_add(waiting->account, RESOURCE_OPS, -1);
    free(waiting);
}

/* It is charged for only once it must wait, and one that has begun is not refused for that. */
void waitlist_run(struct connection *connection, uint64_t tag, const struct store_request *type,
                  uint64_t subject)
{
    struct server *server = connection->server;
    struct waiting_request asked = {
        .type = type,
        .subject = subject,
        .tag = tag,
        .connection = connection,
        .account = connection->tenant.account,
        .since_ns = clock_now_ns(),
    };
    struct failure failure;
    struct waiting_request *waiting = failure_calloc(sizeof *waiting, &failure);
    if (!waiting) {
        answer(&asked, &failure);
        return;
    }
    *waiting = asked;
    if (!attempt(server, waiting)) {
        if (waiting->change.store)
            account_add(asked.account, RESOURCE_OPS, 1);
        if (waiting->change.store || account_charge(asked.account, RESOURCE_OPS, 1, &failure)) {
            TAILQ_INSERT_TAIL(&server->waitlist.requests, waiting, link);
            if (server->is_stopping)
                waitlist_drain(server);
            return;
        }
        answer(waiting, &failure);
    }
    free(waiting);
}

/* A disk that is merely slow keeps everyone patient. */
static void note_progress(struct server *server)
{
    const struct archive *archive = server->commons.store.archive;
    if (!archive || archive->folder.progress == server->waitlist.progress)
        return;
    server->waitlist.progress = archive->folder.progress;
    struct waiting_request *waiting;
    TAILQ_FOREACH (waiting, &server->waitlist.requests, link) {
        waiting->since_ns = clock_now_ns();
        if (waiting->connection)
            connection_send_heartbeat(waiting->connection);
    }
}

/* The change that is under way goes first, so that its end lets the oldest request begin. */
void waitlist_retry(struct server *server)
{
    struct waitlist *waitlist = &server->waitlist;
    note_progress(server);
    for (int round = 0; round < 2; round++) {
        for (struct waiting_request *waiting = TAILQ_FIRST(&waitlist->requests), *next; waiting;
             waiting = next) {
            next = TAILQ_NEXT(waiting, link);
            if ((round > 0 || waiting->change.store) && attempt(server, waiting))
                remove_request(waitlist, waiting);
        }
    }
    if (waitlist->delays_stop && TAILQ_EMPTY(&waitlist->requests)) {
        waitlist->delays_stop = false;
        server_settle(server);
    }
}

static void on_timer(uv_timer_t *timer)
{
    struct server *server = timer->loop->data;
    struct waitlist *waitlist = &server->waitlist;
    struct notifier *notifier = server->commons.store.keeper.notifier;
    uint64_t sent = notifier ? notifier->sent : 0;
    if (notifier)
        notifier_flush(notifier);
    waitlist_retry(server);
    waitlist->retry_ms = notifier && notifier->sent > sent
                             ? SHORTEST_RETRY_MS
                             : smaller(2 * waitlist->retry_ms, LONGEST_RETRY_MS);
}

void waitlist_watch(struct server *server)
{
    struct waitlist *waitlist = &server->waitlist;
    const struct notifier *notifier = server->commons.store.keeper.notifier;
    if (TAILQ_EMPTY(&waitlist->requests) && !(notifier && notifier_has_backlog(notifier))) {
        uv_timer_stop(&waitlist->timer);
        waitlist->retry_ms = SHORTEST_RETRY_MS;
    } else if (!uv_is_active((uv_handle_t *)&waitlist->timer)) {
        uv_timer_start(&waitlist->timer, on_timer, waitlist->retry_ms, 0);
    }
}

void waitlist_forget(struct connection *connection)
{
    struct waiting_request *waiting;
    TAILQ_FOREACH (waiting, &connection->server->waitlist.requests, link) {
        if (waiting->connection != connection)
            continue;
        if (waiting->change.new_hold)
            hold_release(connection->tenant.holder, waiting->change.new_hold);
        waiting->connection = NULL;
    }
}

void waitlist_drain(struct server *server)
{
    if (server->waitlist.delays_stop || TAILQ_EMPTY(&server->waitlist.requests))
        return;
    server->unsettled++;
    server->waitlist.delays_stop = true;
}

void waitlist_init(struct server *server)
{
    TAILQ_INIT(&server->waitlist.requests);
    uv_timer_init(&server->loop, &server->waitlist.timer);
    server->waitlist.retry_ms = SHORTEST_RETRY_MS;
}

void waitlist_clear(struct server *server)
{
    uv_timer_stop(&server->waitlist.timer);
    for (struct waiting_request *waiting = TAILQ_FIRST(&server->waitlist.requests), *next; waiting;
         waiting = next) {
        next = TAILQ_NEXT(waiting, link);
        change_end(&waiting->change);
        remove_request(&server->waitlist, waiting);
    }
}
