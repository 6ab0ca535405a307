/* Moves calls between the two lists, and decides which are repeated. */
#include "client/lib/call.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>

amxgemm_status call_result(const struct call *call)
{
    if (call->status != AMXGEMM_OK)
        error_set("%s", call->reason);
    return call->status;
}

void calls_init(struct calls *calls, struct transport *transport)
{
    *calls = (struct calls){.transport = transport};
    TAILQ_INIT(&calls->unsent);
    TAILQ_INIT(&calls->unanswered);
}

static atomic_int *count_for(struct calls *calls, const struct call *call)
{
    return call->by_ring ? &calls->transport->ring_calls : &calls->transport->socket_calls;
}

static void enlist(struct calls *calls, struct call *call, enum call_state state)
{
    call->state = state;
    if (state == CALL_UNSENT) {
        TAILQ_INSERT_TAIL(&calls->unsent, call, link);
    } else {
        TAILQ_INSERT_TAIL(&calls->unanswered, call, link);
        (*count_for(calls, call))++;
    }
}

static void unlist(struct calls *calls, struct call *call)
{
    if (call->state == CALL_UNSENT) {
        TAILQ_REMOVE(&calls->unsent, call, link);
    } else {
        TAILQ_REMOVE(&calls->unanswered, call, link);
        (*count_for(calls, call))--;
    }
}

static void conclude(struct calls *calls, struct call *call, amxgemm_status status)
{
    unlist(calls, call);
    calls->owed_cancels -= call->owes_cancel;
    call->state = CALL_DONE;
    call->status = status;
    call->generation = calls->generation;
}

/* A list that was begun may have written to C, whatever then kept it from being repeated. */
static void fail(struct calls *calls, struct call *call, amxgemm_status status, const char *reason,
                 size_t bytes)
{
    bool interrupted = call->was_begun && call->rewind;
    snprintf(call->reason, sizeof call->reason, "%s%.*s",
             interrupted ? "the daemon was lost during the work, which cannot be repeated: " : "",
             (int)strnlen(reason, bytes), reason);
    conclude(calls, call, interrupted ? AMXGEMM_ERR_INTERRUPTED : status);
}

static void give_up(struct calls *calls, struct call *call, const char *reason)
{
    fail(calls, call, AMXGEMM_ERR_UNAVAILABLE, reason, ERROR_BYTES);
}

/* ---- Sending -------------------------------------------------------------------------------- */

void calls_add(struct calls *calls, struct call *call)
{
    call->message.header.tag = ++calls->last_tag;
    call->by_ring = calls->is_connected && TAILQ_EMPTY(&calls->unsent) &&
                    transport_try_ring(calls->transport, &call->message);
    call->ring_position = calls->transport->ring.written;
    enlist(calls, call, call->by_ring ? CALL_UNANSWERED : CALL_UNSENT);
    if (!calls->is_connected && call->is_dispensable)
        give_up(calls, call, "the connection is lost");
}

void calls_cancel(struct calls *calls, struct call *call)
{
    call->is_dispensable = true;
    if (call->state == CALL_UNSENT)
        give_up(calls, call, "it was cancelled");
    call->owes_cancel = call->state == CALL_UNANSWERED;
    calls->owed_cancels += call->owes_cancel;
}

static bool socket_is_full(ssize_t sent)
{
    return sent < 0 && errno == EAGAIN;
}

/* A cancellation follows its call. The daemon watches a ring for as long as it has work from it, so
 * that needs no bell; and a full ring holds requests whose replies will bring us back here. */
static bool flush_cancels(struct calls *calls)
{
    struct transport *transport = calls->transport;
    for (struct call *call = TAILQ_FIRST(&calls->unanswered); call && calls->owed_cancels > 0;
         call = TAILQ_NEXT(call, link)) {
        struct wire_message message = call_about(WIRE_CANCEL, &call->message.header.tag);
        if (!call->owes_cancel || (call->by_ring && !ring_write(&transport->ring, &message)))
            continue;
        if (!call->by_ring &&
            socket_is_full(wire_send(transport->socket.number, &message, MSG_DONTWAIT)))
            return false;
        call->owes_cancel = false;
        calls->owed_cancels--;
    }
    return true;
}

bool calls_flush(struct calls *calls)
{
    if (!calls->is_connected)
        return true;
    if (!transport_ring_bell(calls->transport) || !flush_cancels(calls))
        return false;
    for (struct call *call; (call = TAILQ_FIRST(&calls->unsent));) {
        if (wire_send(calls->transport->socket.number, &call->message, MSG_DONTWAIT) >= 0) {
            unlist(calls, call);
            enlist(calls, call, CALL_UNANSWERED);
        } else if (errno == EAGAIN || errno == EPIPE || errno == ECONNRESET) {
            return errno != EAGAIN;
        } else {
            amxgemm_status status = error_from_errno("send the request");
            fail(calls, call, status, error_text(), ERROR_BYTES);
        }
    }
    return true;
}

/* ---- Replies, and the lack of them ---------------------------------------------------------- */

/* Only for a request on the socket does the daemon look for more room. */
static bool deserves_the_socket(const struct call *call, amxgemm_status status)
{
    return call->by_ring && (status == AMXGEMM_ERR_BUSY || status == AMXGEMM_ERR_LIMIT);
}

static void send_again(struct calls *calls, struct call *call)
{
    unlist(calls, call);
    call->by_ring = false;
    enlist(calls, call, CALL_UNSENT);
}

void calls_deliver(struct calls *calls, size_t bytes)
{
    const struct wire_header *header = (const struct wire_header *)calls->transport->inbox;
    const char *contents = (const char *)(header + 1);
    bytes -= sizeof *header;
    calls->heard_goodbye |= header->type == WIRE_GOODBYE;

    struct call *call;
    TAILQ_FOREACH (call, &calls->unanswered, link)
        if (call_tag(call) == header->tag) /* never a bell's, which is 0 */
            break;
    if (!call)
        return;
    if (header->type == WIRE_ACCEPTED) {
        memcpy(&call->stamp, contents, sizeof call->stamp);
        calls->unseen_acceptances += !call->accepted;
        call->accepted = true;
    } else if (deserves_the_socket(call, header->status)) {
        send_again(calls, call);
    } else if (header->status != AMXGEMM_OK) {
        fail(calls, call, header->status, contents, bytes);
    } else {
        call->reply_bytes = bytes < call->reply_capacity ? bytes : call->reply_capacity;
        if (call->reply)
            memcpy(call->reply, contents, call->reply_bytes);
        conclude(calls, call, AMXGEMM_OK);
    }
}

/* Returns why a call that was sent cannot be sent again, or NULL once it is ready to be. A call
 * that was begun twice may be what kills the daemon. */
static const char *prepare_repeat(const struct calls *calls, struct call *call)
{
    if (call->is_dispensable)
        return "the connection is lost";
    if (calls->heard_goodbye ||
        (call->by_ring && !ring_peer_has_read(&calls->transport->ring, call->ring_position)))
        return NULL;
    if (call->was_begun)
        return "the daemon was lost twice before it answered";
    call->was_begun = true;
    return call->rewind ? call->rewind(call) : NULL;
}

void calls_strand(struct calls *calls)
{
    struct call_list later = TAILQ_HEAD_INITIALIZER(later);
    TAILQ_CONCAT(&later, &calls->unsent, link);
    for (struct call *call; (call = TAILQ_FIRST(&calls->unanswered));) {
        const char *obstacle = prepare_repeat(calls, call);
        if (obstacle)
            give_up(calls, call, obstacle);
        else
            send_again(calls, call);
    }
    TAILQ_CONCAT(&calls->unsent, &later, link);
    for (struct call *call = TAILQ_FIRST(&calls->unsent), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        if (call->is_dispensable)
            give_up(calls, call, "the connection is lost");
    }
}

void calls_fail_all(struct calls *calls, const char *reason)
{
    for (struct call *call; (call = TAILQ_FIRST(&calls->unanswered));) {
        call->was_begun = true;
        give_up(calls, call, reason);
    }
    for (struct call *call; (call = TAILQ_FIRST(&calls->unsent));)
        give_up(calls, call, reason);
}

/* ---- What the calls use --------------------------------------------------------------------- */

static bool uses(const struct call *call, uint64_t segment, bool as_output)
{
    if (call->message.header.type != WIRE_SUBMIT && call->message.header.type != WIRE_RESUBMIT)
        return false;
    const size_t op_bytes = ((const struct wire_submit *)call->message.body)->op_bytes;
    for (size_t at = 0; at < call->message.tail_bytes; at += op_bytes) {
        const struct wire_op *op = (const void *)((const char *)call->message.tail + at);
        for (enum role role = 0; role < wire_op_roles(op_bytes); role++)
            if (wire_op_matrix(op, role)->segment == segment && (role == ROLE_C || !as_output))
                return true;
    }
    return false;
}

uint64_t calls_find_user(const struct calls *calls, uint64_t segment, bool as_output)
{
    const struct call *call;
    TAILQ_FOREACH (call, &calls->unanswered, link)
        if (uses(call, segment, as_output))
            return call_tag(call);
    return 0;
}

void calls_expose(struct calls *calls, uint64_t segment, const void *block)
{
    struct call *call;
    TAILQ_FOREACH (call, &calls->unanswered, link)
        if (uses(call, segment, true))
            call->exposed_block = block;
}
