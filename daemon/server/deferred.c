/* Tracks and answers each connection's unfinished requests. */
#include "daemon/server/deferred.h"

#include <stdlib.h>

void *deferred_create(const struct request *request, size_t bytes, int64_t items,
                      struct failure *failure)
{
    if (!tenant_enqueue(request->tenant, items, false, failure))
        return NULL;
    struct deferred *deferred = failure_calloc(bytes, failure);
    if (!deferred) {
        tenant_dequeue(request->tenant, items);
        return NULL;
    }
    deferred->connection = request->connection;
    deferred->tag = request->tag;
    deferred->items = items;
    return deferred;
}

void deferred_discard(struct deferred *deferred)
{
    tenant_dequeue(&deferred->connection->tenant, deferred->items);
    free(deferred);
}

static void finish(struct submission *submission)
{
    struct deferred *deferred = (struct deferred *)submission;
    struct connection *connection = deferred->connection;
    LIST_REMOVE(deferred, link);
    tenant_dequeue(&connection->tenant, deferred->items);

    if (atomic_load(&submission->cancelled))
        deferred->outcome = batch_cancelled;
    uint64_t number = deferred->conclude(deferred);
    if (deferred->outcome.status != AMXGEMM_OK)
        connection_refuse(connection, deferred->tag, &deferred->outcome);
    else if (!deferred->is_handed_on)
        connection_reply(connection, deferred->tag, &number, number ? sizeof number : 0);
    free(deferred);
}

void deferred_start(struct deferred *deferred)
{
    struct connection *connection = deferred->connection;
    deferred->submission.on_return = finish;
    LIST_INSERT_HEAD(&connection->deferred, deferred, link);
    mailbox_submit(&connection->server->mailbox, &connection->queue, &deferred->submission);
}

void deferred_cancel(struct connection *connection, uint64_t tag)
{
    struct deferred *deferred;
    LIST_FOREACH (deferred, &connection->deferred, link)
        if (deferred->tag == tag)
            atomic_store(&deferred->submission.cancelled, true);
    mailbox_ring(&connection->server->mailbox, &connection->cancellation);
}

void deferred_cancel_all(struct connection *connection)
{
    struct deferred *deferred;
    LIST_FOREACH (deferred, &connection->deferred, link)
        atomic_store(&deferred->submission.cancelled, true);
}
