/* Connects, receives for whoever is waiting, and decides when a daemon is lost. */
#include "client/lib/connection.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

enum {
    SHORT_READ_MS = 1, /* not 0, which would spin while another thread is receiving */
    HEARTBEATS_PER_TIMEOUT = 4
};

static bool is_reconnecting(const struct connection *connection)
{
    return !connection->calls.is_connected && calls_are_pending(&connection->calls);
}

/* ---- Connecting ----------------------------------------------------------------------------- */

void connection_init(struct connection *connection, const amxgemm_options *options,
                     struct connection_hooks hooks)
{
    connection->options = *options;
    connection->hooks = hooks;
    pthread_mutex_init(&connection->lock, NULL);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&connection->progress, &monotonic);
    pthread_condattr_destroy(&monotonic);
    calls_init(&connection->calls, &connection->transport);
    guarded_descriptor_init(&connection->transport.socket);
    guarded_descriptor_init(&connection->transport.ring_memfd);
    guarded_descriptor_init(&connection->dial.socket);
    if (options->stall_timeout_ms > 0)
        connection->dial.heartbeat_ms =
            (options->stall_timeout_ms - 1) / HEARTBEATS_PER_TIMEOUT + 1;
}

/* The new socket is set up in private, and only then may the other threads have it. */
static amxgemm_status set_up(struct connection *connection, int64_t deadline)
{
    const struct connection_hooks *hooks = &connection->hooks;
    struct dial *dial = &connection->dial;
    struct transport *transport = &connection->transport;
    uint64_t priority = (uint64_t)(int64_t)connection->options.priority;
    amxgemm_status status =
        priority ? dial_exchange(dial, call_about(WIRE_PRIORITY, &priority), deadline) : AMXGEMM_OK;
    if (status == AMXGEMM_OK && !(status = hooks->restore(hooks->context, dial, deadline)) &&
        !(status = transport_open_ring(transport, connection->options.transport, dial, deadline)) &&
        !(status = transport_take_socket(transport, dial))) {
        connection->calls.is_connected = true;
        connection->calls.heard_goodbye = false;
        connection->calls.generation++;
    }
    dial_hang_up(dial);
    return status;
}

amxgemm_status connection_open(struct connection *connection, const char *path)
{
    for (int64_t deadline = deadline_after_ms(connection->options.connect_timeout_ms);;
         sleep_ms(DIAL_RETRY_MS)) {
        amxgemm_status status = dial_find(&connection->dial, path, deadline);
        if (status == AMXGEMM_OK)
            status = set_up(connection, deadline);
        bool may_pass = status == AMXGEMM_ERR_UNAVAILABLE || status == AMXGEMM_ERR_BUSY;
        if (!may_pass || clock_now_ns() >= deadline)
            return status == AMXGEMM_ERR_BUSY ? AMXGEMM_ERR_LIMIT : status;
    }
}

/* Works on reconnecting until that succeeds or fails, or `deadline` passes, which gives TIMEOUT.
 *
 * Any refusal may pass: a socket's permissions are set after it appears, and a daemon may count the
 * old connection for a moment. The last attempt is one that began after the time was up, or that
 * was waited for until then, so a caller who comes back late still gets a fresh one. */
static amxgemm_status resume(struct connection *connection, int64_t deadline)
{
    struct dial *dial = &connection->dial;
    if (connection->give_up_ns == 0)
        connection->give_up_ns = deadline_after_ms(connection->options.connect_timeout_ms);
    int64_t give_up_ns = connection->give_up_ns;
    for (;;) {
        bool began_too_early =
            dial->socket.number >= 0 && clock_now_ns() >= give_up_ns && dial->began_ns < give_up_ns;
        connection_unlock(connection);
        amxgemm_status status = dial_again(dial, deadline, give_up_ns);
        connection_lock(connection);
        if (status == AMXGEMM_ERR_TIMEOUT)
            return status;
        if (status == AMXGEMM_OK)
            status = set_up(connection, give_up_ns);
        if (status == AMXGEMM_OK || (clock_now_ns() >= give_up_ns && !began_too_early)) {
            connection->give_up_ns = 0;
            return status;
        }
    }
}

/* Returns whether the attempt has ended. */
static bool reconnect(struct connection *connection, int64_t deadline)
{
    amxgemm_status status = resume(connection, deadline);
    if (status == AMXGEMM_ERR_TIMEOUT)
        return false;
    if (status != AMXGEMM_OK) {
        char reason[ERROR_BYTES];
        snprintf(reason, sizeof reason, "the connection is lost, and reconnecting failed: %.500s",
                 error_text());
        calls_fail_all(&connection->calls, reason);
    }
    return true;
}

/* Shutting down ends the socket even for a child that was made without fork's handlers. */
void connection_close(struct connection *connection)
{
    shutdown(connection->transport.socket.number, SHUT_RDWR);
    transport_close_ring(&connection->transport);
    pthread_cond_destroy(&connection->progress);
    pthread_mutex_destroy(&connection->lock);
}

void connection_destroy(struct connection *connection)
{
    guarded_descriptor_destroy(&connection->dial.socket);
    guarded_descriptor_destroy(&connection->transport.ring_memfd);
    guarded_descriptor_destroy(&connection->transport.socket);
}

/* ---- Noticing a stall ----------------------------------------------------------------------- */

static int64_t heartbeat_ns(const struct connection *connection)
{
    return (int64_t)connection->dial.heartbeat_ms * NS_PER_MS;
}

static int64_t patience_ns(const struct connection *connection)
{
    return connection->options.stall_timeout_ms * NS_PER_MS - connection->silent_ns;
}

/* Even with nothing pending, since another thread may send while this one sleeps. */
static int64_t next_measurement(const struct connection *connection)
{
    if (heartbeat_ns(connection) == 0)
        return DEADLINE_NEVER;
    int64_t since_ns = connection->measured_ns ? connection->measured_ns : clock_now_ns();
    return since_ns + deadline_earlier(heartbeat_ns(connection), patience_ns(connection));
}

/* A long gap between two measurements counts only in part. This process may have been frozen with
 * the daemon, and be the first to thaw. */
static void measure_silence(struct connection *connection)
{
    if (heartbeat_ns(connection) == 0 || !calls_are_pending(&connection->calls)) {
        connection->silent_ns = connection->measured_ns = 0;
        return;
    }
    int64_t now_ns = clock_now_ns();
    if (connection->measured_ns)
        connection->silent_ns +=
            deadline_earlier(now_ns - connection->measured_ns, 2 * heartbeat_ns(connection));
    connection->measured_ns = now_ns;
}

static void end_silence(struct connection *connection)
{
    connection->silent_ns = connection->measured_ns = 0;
    measure_silence(connection);
}

/* Hanging up tells the daemon, should it wake, to ignore all that it has not read. */
static void abandon_daemon(struct connection *connection)
{
    char reason[ERROR_BYTES];
    snprintf(reason, sizeof reason, "the daemon at %s has shown no progress for %" PRId64 " ms",
             connection->dial.address.sun_path, connection->options.stall_timeout_ms);
    shutdown(connection->transport.socket.number, SHUT_RDWR);
    connection->calls.is_connected = false;
    connection->hooks.on_stall(connection->hooks.context);
    calls_fail_all(&connection->calls, reason);
}

int64_t connection_next_check(const struct connection *connection)
{
    if (is_reconnecting(connection))
        return deadline_after_ms(DIAL_RETRY_MS);
    return calls_are_pending(&connection->calls) ? next_measurement(connection) : DEADLINE_NEVER;
}

/* ---- Receiving ------------------------------------------------------------------------------ */

/* Returns whether anything happened. */
static bool receive(struct connection *connection, int64_t deadline)
{
    deadline = deadline_earlier(deadline, next_measurement(connection));
    connection_unlock(connection);
    ssize_t bytes = transport_receive(&connection->transport, deadline);
    bool is_quiet = bytes < 0 && errno == EAGAIN;
    connection_lock(connection);

    if (is_quiet) {
        measure_silence(connection);
        if (connection->silent_ns == 0 || patience_ns(connection) > 0)
            return false;
        abandon_daemon(connection);
    } else if (bytes >= (ssize_t)sizeof(struct wire_header)) {
        calls_deliver(&connection->calls, bytes);
    } else {
        connection->calls.is_connected = false;
        shutdown(connection->transport.socket.number, SHUT_RDWR);
        calls_strand(&connection->calls);
    }
    return true;
}

/* Receives or reconnects, or else waits for the thread that does. Returns whether this one made
 * anything happen. A client with nothing to say does not reconnect. */
static bool make_progress(struct connection *connection, bool may_receive, int64_t deadline)
{
    bool is_connected = connection->calls.is_connected;
    if (!may_receive || connection->is_receiving ||
        !(is_connected || is_reconnecting(connection))) {
        struct timespec until = timespec_from_ns(deadline);
        pthread_cond_timedwait(&connection->progress, &connection->lock, &until);
        return false;
    }
    connection->is_receiving = true;
    bool happened = is_connected ? receive(connection, deadline) : reconnect(connection, deadline);
    connection->is_receiving = false;
    if (happened)
        end_silence(connection);
    calls_flush(&connection->calls); /* each request brings a reply, so all go out in the end */
    connection->hooks.on_change(connection->hooks.context);
    pthread_cond_broadcast(&connection->progress);
    return happened;
}

/* Nobody starts a long wait for the daemon until every acceptance has been acted on, or
 * amxgemm_wait_any could receive a result, find no ticket for it, and block again. */
bool connection_await(struct connection *connection, bool (*ready)(void *context), void *context,
                      int64_t deadline)
{
    while (!ready(context))
        if (!make_progress(connection, connection->calls.unseen_acceptances == 0, deadline) &&
            clock_now_ns() >= deadline)
            return ready(context);
    return true;
}

/* ---- Calling -------------------------------------------------------------------------------- */

/* The daemon reads no request while its replies have nowhere to go, so whoever waits for room in
 * the socket must keep receiving too. */
static void flush(struct connection *connection)
{
    while (!calls_flush(&connection->calls)) {
        struct pollfd socket = {connection->transport.socket.number, .events = POLLIN | POLLOUT};
        struct timespec timeout = deadline_remaining(next_measurement(connection));
        connection_unlock(connection);
        ppoll(&socket, 1, &timeout, NULL);
        int64_t deadline = deadline_after_ms(SHORT_READ_MS);
        connection_lock(connection);
        while (make_progress(connection, true, deadline))
            continue;
    }
}

void connection_send(struct connection *connection, struct call *call)
{
    connection_lock(connection);
    bool is_first = !calls_are_pending(&connection->calls);
    calls_add(&connection->calls, call);
    if (is_first) {
        connection->give_up_ns = 0; /* whoever was waiting for a daemon has stopped */
        end_silence(connection);
    }
    if (call->by_ring && !connection->is_receiving) /* this thread is about to, and needs no bell */
        ring_attend(&connection->transport.ring, RING_POLLING);
    flush(connection);
    connection_unlock(connection);
}

bool connection_call_is_done(void *call)
{
    return ((const struct call *)call)->state == CALL_DONE;
}

void connection_wait(struct connection *connection, struct call *call)
{
    connection_lock(connection);
    connection_await(connection, connection_call_is_done, call, DEADLINE_NEVER);
    connection_unlock(connection);
}

void connection_cancel(struct connection *connection, struct call *call)
{
    calls_cancel(&connection->calls, call);
    flush(connection);
    connection_await(connection, connection_call_is_done, call, DEADLINE_NEVER);
}

amxgemm_status connection_call(struct connection *connection, struct call *call)
{
    connection_send(connection, call);
    connection_wait(connection, call);
    return call_result(call);
}

amxgemm_status connection_ask(struct connection *connection, struct wire_message message,
                              void *reply, size_t *reply_bytes)
{
    struct call call = {message, reply, .reply_capacity = reply ? *reply_bytes : 0};
    amxgemm_status status = connection_call(connection, &call);
    if (reply)
        *reply_bytes = call.reply_bytes;
    return status;
}

void connection_tell(struct connection *connection, enum wire_type type, uint64_t number)
{
    char latest[ERROR_BYTES];
    memcpy(latest, error_text(), sizeof latest);
    connection_call(connection, &(struct call){call_about(type, &number), .is_dispensable = true});
    memcpy(error_text(), latest, sizeof latest);
}
