/* Handlers that set a connection up: the handshake, its priority, its shared memory, its
 * lifeline, and what an earlier daemon knew of it. */
#include "daemon/server/request.h"

#include <inttypes.h>

bool handle_hello(const struct request *request, struct failure *failure)
{
    const struct wire_hello *hello = request->body;
    uint64_t version = smaller(hello->newest_version, WIRE_VERSION);
    if (version < hello->oldest_version || version < WIRE_OLDEST_VERSION)
        return FAIL(failure, AMXGEMM_ERR_UNSUPPORTED,
                    "the client speaks protocol versions %" PRIu32 " to %" PRIu32
                    ", and the daemon %d to %d",
                    hello->oldest_version, hello->newest_version, WIRE_OLDEST_VERSION,
                    WIRE_VERSION);
    request->connection->version = (uint32_t)version;
    request->connection->heartbeat_ms = hello->heartbeat_ms;
    return request_reply(request, &version, sizeof version);
}

bool handle_priority(const struct request *request, struct failure *failure)
{
    (void)failure;
    int64_t priority = *(const int64_t *)request->body;
    atomic_store(&request->connection->queue.priority,
                 (int)clamp(priority, -POLICY_MAX_PRIORITY, POLICY_MAX_PRIORITY));
    return request_reply(request, NULL, 0);
}

static bool check_descriptor(const struct request *request, struct failure *failure)
{
    if (request->envelope->descriptor_lost)
        return FAIL(failure, AMXGEMM_ERR_LIMIT,
                    "the daemon cannot receive a descriptor: it is at its limit of open files");
    if (request->envelope->descriptor < 0)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "the message came without a descriptor");
    return true;
}

bool handle_attach(const struct request *request, struct failure *failure)
{
    if (!check_descriptor(request, failure) ||
        !tenant_attach(request->tenant, request->body, request->envelope->descriptor, failure))
        return false;
    server_watch_caches(request->connection->server);
    return request_reply(request, NULL, 0);
}

bool handle_detach(const struct request *request, struct failure *failure)
{
    return tenant_detach(request->tenant, request_number(request), failure) &&
           request_reply(request, NULL, 0);
}

bool handle_lifeline(const struct request *request, struct failure *failure)
{
    return check_descriptor(request, failure) &&
           lifeline_attach(&request->connection->server->lifelines, request->tenant,
                           request->envelope->descriptor, failure) &&
           request_reply(request, NULL, 0);
}

bool handle_recall(const struct request *request, struct failure *failure)
{
    const struct wire_recalled_id *ids = request->tail;
    for (size_t i = 0; i < request->tail_count; i++)
        if (!tenant_recall(request->tenant, ids[i], failure))
            return false;
    return request_reply(request, NULL, 0);
}

bool handle_ring(const struct request *request, struct failure *failure)
{
    struct connection *connection = request->connection;
    if (connection->port)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "the connection has a ring already");
    if (!check_descriptor(request, failure))
        return false;
    connection->port = port_open(&connection->queue, request->tenant, connection->socket,
                                 request->envelope->descriptor, failure);
    if (!connection->port)
        return false;
    mailbox_ring(&connection->server->mailbox, &connection->port->bell);
    return request_reply(request, NULL, 0);
}

bool handle_bell(const struct request *request, struct failure *failure)
{
    struct connection *connection = request->connection;
    if (!connection->port)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "the connection has no ring");
    mailbox_ring(&connection->server->mailbox, &connection->port->bell);
    return true;
}
