/* Moves packets for one client. While a reply is stuck, no request is read, so a client that does
 * not listen can pile up no more replies than it had requests running. */
#include "daemon/server/connection.h"

#include "daemon/server/deferred.h"
#include "daemon/server/request.h"
#include "daemon/tenant/draft.h"
#include "daemon/tenant/upload.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

struct unsent_reply {
    STAILQ_ENTRY(unsent_reply) link;
    struct wire_header header;
    size_t bytes;
    char body[];
};

#define CONNECTION_OF(submission, member)                                                          \
    ((struct connection *)((char *)(submission)-offsetof(struct connection, member)))

static void on_socket_event(uv_poll_t *handle, int status, int events);

static void watch(struct connection *connection)
{
    int events = UV_READABLE | UV_DISCONNECT;
    if (!STAILQ_EMPTY(&connection->unsent))
        events = UV_WRITABLE | UV_DISCONNECT;
    else if (connection->server->is_stopping)
        events = UV_DISCONNECT;
    uv_poll_start(&connection->poll, events, on_socket_event);
}

/* Returns false if the socket is full, or broken and therefore now closed. */
static bool try_send(struct connection *connection, struct wire_header header, const void *body,
                     size_t bytes)
{
    struct wire_message message = {.header = header, .body = body, .body_bytes = bytes};
    if (wire_send(connection->socket, &message, MSG_DONTWAIT) >= 0)
        return true;
    if (errno != EAGAIN)
        connection_close(connection);
    return false;
}

static void drop_first_unsent(struct connection *connection)
{
    struct unsent_reply *reply = STAILQ_FIRST(&connection->unsent);
    STAILQ_REMOVE_HEAD(&connection->unsent, link);
    account_add(connection->tenant.account, RESOURCE_BUFFER_BYTES,
                -(int64_t)(sizeof *reply + reply->bytes));
    free(reply);
}

static void settle_if_parted(struct connection *connection)
{
    if (!connection->is_parting || !STAILQ_EMPTY(&connection->unsent))
        return;
    connection->is_parting = false;
    server_settle(connection->server);
}

static void flush_unsent(struct connection *connection)
{
    for (const struct unsent_reply *reply; (reply = STAILQ_FIRST(&connection->unsent));) {
        if (!try_send(connection, reply->header, reply->body, reply->bytes))
            return;
        drop_first_unsent(connection);
    }
    watch(connection);
    settle_if_parted(connection);
}

void connection_send(struct connection *connection, struct wire_header header, const void *body,
                     size_t bytes)
{
    bool first_in_line = connection->open && STAILQ_EMPTY(&connection->unsent);
    if ((first_in_line && try_send(connection, header, body, bytes)) || !connection->open)
        return;

    struct unsent_reply *reply = malloc(sizeof *reply + bytes);
    if (!reply) {
        connection_close(connection); /* better than leaving the client to wait for ever */
        return;
    }
    account_add(connection->tenant.account, RESOURCE_BUFFER_BYTES,
                (int64_t)(sizeof *reply + bytes));
    *reply = (struct unsent_reply){.header = header, .bytes = bytes};
    if (bytes > 0)
        memcpy(reply->body, body, bytes);
    STAILQ_INSERT_TAIL(&connection->unsent, reply, link);
    watch(connection);
}

void connection_reply(struct connection *connection, uint64_t tag, const void *body, size_t bytes)
{
    connection_send(connection, (struct wire_header){.type = WIRE_DONE, .tag = tag}, body, bytes);
}

void connection_refuse(struct connection *connection, uint64_t tag, const struct failure *failure)
{
    connection->server->commons.refusals[failure->status]++;
    struct wire_header header = {.type = WIRE_DONE, .status = failure->status, .tag = tag};
    connection_send(connection, header, failure->message, strlen(failure->message));
}

/* A heartbeat that does not fit is not needed: the client has others to read. */
void connection_send_heartbeat(struct connection *connection)
{
    uint64_t now_ms = uv_now(&connection->server->loop);
    if (connection->heartbeat_ms == 0 ||
        now_ms - connection->last_heartbeat_ms < connection->heartbeat_ms)
        return;
    connection->last_heartbeat_ms = now_ms;
    wire_send(connection->socket, &(struct wire_message){.header.type = WIRE_BELL}, MSG_DONTWAIT);
}

bool connection_is_abandoned(const struct connection *connection)
{
    return poll(&(struct pollfd){.fd = connection->socket, .events = POLLRDHUP}, 1, 0) > 0;
}

/* One request for each turn of the loop, so that a flood gets no more turns than anyone else. */
static void receive(struct connection *connection)
{
    struct wire_envelope envelope;
    char *inbox = connection->server->inbox;
    ssize_t bytes =
        wire_receive(connection->socket, inbox, WIRE_MAX_REQUEST_BYTES, &envelope, MSG_DONTWAIT);
    if (bytes > 0)
        request_handle(connection, inbox, bytes, &envelope);
    else if (bytes == 0 || errno != EAGAIN)
        connection_close(connection);
    if (envelope.descriptor >= 0)
        close(envelope.descriptor);
}

/* The requests of a client that has hung up stay unread: it has been told that they failed. */
static void on_socket_event(uv_poll_t *handle, int status, int events)
{
    struct connection *connection = handle->data;
    if (status < 0 || events & UV_DISCONNECT)
        connection_close(connection);
    else if (events & UV_WRITABLE)
        flush_unsent(connection);
    else
        receive(connection);
}

/* Returns NULL, having taken nothing, if it cannot. */
static struct connection *create(struct server *server, int socket, struct failure *failure)
{
    struct ucred peer;
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection ||
        getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0) {
        failure_from_errno(failure, "take another client");
    } else if (tenant_init(&connection->tenant, &server->commons, peer.uid, failure)) {
        connection->pid = peer.pid;
        errno = -uv_poll_init(&server->loop, &connection->poll, socket);
        if (errno == 0)
            return connection;
        failure_from_errno(failure, "watch another client");
        tenant_clear(&connection->tenant);
    }
    free(connection);
    return NULL;
}

void connection_open(struct server *server, int socket)
{
    struct failure failure;
    struct connection *connection = create(server, socket, &failure);
    if (!connection) {
        server->commons.refusals[failure.status]++;
        listener_turn_away(socket, &failure);
        return;
    }
    connection->server = server;
    connection->serial = ++server->last_serial;
    connection->socket = socket;
    connection->queue.account = connection->tenant.account;
    connection->cancellation.queue = &connection->queue;
    connection->poll.data = connection;
    connection->open = true;
    connection->references = 2;
    STAILQ_INIT(&connection->unsent);
    TAILQ_INSERT_TAIL(&server->connections, connection, link);
    watch(connection);
}

static void release(struct connection *connection)
{
    if (--connection->references > 0)
        return;
    port_close(connection->port);
    close(connection->socket);
    free(connection);
}

static void on_handle_closed(uv_handle_t *handle)
{
    release(handle->data);
}

static void on_queue_closed(struct submission *submission)
{
    release(CONNECTION_OF(submission, close_submission));
}

void connection_close(struct connection *connection)
{
    if (!connection->open)
        return;
    connection->open = false;
    TAILQ_REMOVE(&connection->server->connections, connection, link);

    deferred_cancel_all(connection);
    waitlist_forget(connection);
    upload_abandon_all(&connection->tenant);
    draft_discard_all(&connection->tenant);
    lifeline_detach(&connection->tenant);
    tenant_clear(&connection->tenant);
    while (!STAILQ_EMPTY(&connection->unsent))
        drop_first_unsent(connection);
    settle_if_parted(connection);
    uv_close((uv_handle_t *)&connection->poll, on_handle_closed);
    connection->close_submission =
        (struct submission){.kind = SUBMISSION_CLOSE, .on_return = on_queue_closed};
    mailbox_submit(&connection->server->mailbox, &connection->queue, &connection->close_submission);
}

static void on_drained(struct submission *submission)
{
    struct connection *connection = CONNECTION_OF(submission, drain_submission);
    connection_send(connection, (struct wire_header){.type = WIRE_GOODBYE}, NULL, 0);
    connection->is_parting = true;
    settle_if_parted(connection);
}

/* What is in the socket outlasts us, so it gets all the room that the system allows. */
void connection_drain(struct connection *connection)
{
    setsockopt(connection->socket, SOL_SOCKET, SO_SNDBUF, &(int){INT_MAX / 2}, sizeof(int));
    watch(connection);
    connection->drain_submission =
        (struct submission){.kind = SUBMISSION_DRAIN, .on_return = on_drained};
    mailbox_submit(&connection->server->mailbox, &connection->queue, &connection->drain_submission);
}
