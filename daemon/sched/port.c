/* Turns a ring's packets into submissions, and finished submissions into replies. */
#include "daemon/sched/port.h"

#include "daemon/platform/log.h"

#include <stdlib.h>
#include <sys/socket.h>

/* Room for a list this short is kept for the next, so that a steady flow allocates nothing. */
enum {
    KEPT_OPS = 4
};

/* The two requests that a ring carries. */
union packet {
    struct wire_header header;
    struct {
        struct wire_header header;
        uint64_t tag;
    } cancel;
    struct {
        struct wire_header header;
        struct wire_submit body;
        char ops[RING_MAX_PACKET_BYTES];
    } submit;
};

_Static_assert((sizeof(struct failure) + RING_RECORD_UNIT) * RING_MAX_CALLS <= RING_QUEUE_BYTES,
               "a client that keeps to its number of calls always has room for their replies");

struct port *port_open(struct submission_queue *queue, struct tenant *tenant, int socket, int memfd,
                       struct failure *failure)
{
    struct port *port = failure_calloc(sizeof *port, failure);
    if (!port)
        return NULL;
    const struct wire_attach whole = {.bytes = sizeof(struct ring)};
    port->segment = segment_open(tenant->account, tenant->commons->reaper, &whole, memfd, failure);
    if (!port->segment) {
        free(port);
        return NULL;
    }
    struct ring *ring = (struct ring *)port->segment->mapping.base;
    port->ring = (struct ring_end){.in = &ring->requests, .out = &ring->replies};
    port->queue = queue;
    port->bell = (struct bell){.queue = queue, .port = port};
    port->tenant = tenant;
    port->socket = socket;
    return port;
}

void port_close(struct port *port)
{
    if (!port)
        return;
    for (int i = 0; i < RING_MAX_CALLS; i++)
        free(port->calls[i].submission.batch.ops);
    segment_release(port->segment);
    free(port);
}

void port_abandon(struct port *port)
{
    port->is_dead = true;
    for (int i = 0; i < RING_MAX_CALLS; i++)
        atomic_store(&port->calls[i].submission.cancelled, true);
}

/* The loop sees the socket end, and closes the connection as it would any other. */
static void expel(struct port *port, const char *offence)
{
    log_line("disconnecting a client of user %u, whose ring %s", port->tenant->account->uid,
             offence);
    port_abandon(port);
    shutdown(port->socket, SHUT_RD);
}

/* A bell that does not fit is not needed: the socket is readable already. */
void port_wake(const struct port *port)
{
    wire_send(port->socket, &(struct wire_message){.header.type = WIRE_BELL}, MSG_DONTWAIT);
}

static void reply(struct port *port, struct wire_message message)
{
    if (!port->is_dead && !ring_write(&port->ring, &message))
        expel(port, "has no room for a reply");
    port->needs_bell |= !port->is_dead && ring_take_bell_duty(&port->ring);
}

/* `failure` is NULL for a success. */
static void conclude(struct port *port, uint64_t tag, const struct failure *failure)
{
    struct wire_message message = {.header = {.type = WIRE_DONE, .tag = tag}};
    if (failure) {
        port->tenant->commons->refusals[failure->status]++;
        message.header.status = failure->status;
        message.tail = failure->message;
        message.tail_bytes = strlen(failure->message);
    }
    reply(port, message);
}

static void acknowledge(struct port *port, const struct port_call *call)
{
    const uint64_t *stamp = &call->submission.batch.fingerprint;
    reply(port, (struct wire_message){.header = {.type = WIRE_ACCEPTED, .tag = call->tag},
                                      .body = stamp,
                                      .body_bytes = sizeof *stamp});
}

void port_answer(struct submission *submission)
{
    struct port_call *call = (struct port_call *)submission;
    struct port *port = submission->queue->port;
    struct failure damage;
    const struct failure *failure = batch_was_sound(&submission->batch, &damage) ? NULL : &damage;
    tenant_dequeue(port->tenant, (int64_t)submission->batch.count);
    batch_release(&submission->batch);
    if (call->capacity > KEPT_OPS) {
        free(submission->batch.ops);
        submission->batch.ops = NULL;
        call->capacity = 0;
    }
    call->in_use = false;
    port->call_count--;
    conclude(port, call->tag, atomic_load(&submission->cancelled) ? &batch_cancelled : failure);
}

static bool make_room(struct port_call *call, size_t count, struct failure *failure)
{
    if (count <= call->capacity)
        return true;
    free(call->submission.batch.ops);
    call->submission.batch.ops = failure_calloc(count * sizeof(struct admitted_op), failure);
    call->capacity = call->submission.batch.ops ? count : 0;
    return call->capacity > 0;
}

static bool admit(struct port *port, struct port_call *call, const union packet *packet,
                  size_t tail_bytes, struct failure *failure)
{
    size_t count;
    if (!batch_count(&packet->submit.body, tail_bytes, &count, failure) ||
        !make_room(call, count, failure) ||
        !tenant_enqueue(port->tenant, (int64_t)count, true, failure))
        return false;
    if (batch_admit(&call->submission.batch, port->tenant, &packet->submit.body, packet->submit.ops,
                    count, failure))
        return true;
    tenant_dequeue(port->tenant, (int64_t)count);
    return false;
}

static struct submission *submit(struct port *port, const union packet *packet, size_t tail_bytes)
{
    struct port_call *call = port->calls;
    while (call->in_use)
        call++;
    struct submission *submission = &call->submission;
    *submission = (struct submission){
        .batch.ops = submission->batch.ops, .queue = port->queue, .came_by_ring = true};
    call->tag = packet->header.tag;
    counter_add(&port->tenant->commons->ring_requests, 1);

    struct failure failure;
    if (!admit(port, call, packet, tail_bytes, &failure)) {
        conclude(port, call->tag, &failure);
        return NULL;
    }
    call->in_use = true;
    port->call_count++;
    if (packet->submit.body.flags & WIRE_SUBMIT_ACKNOWLEDGE)
        acknowledge(port, call);
    return submission;
}

static void cancel(struct port *port, uint64_t tag)
{
    port->has_cancellation = true;
    for (struct port_call *call = port->calls; call < port->calls + RING_MAX_CALLS; call++)
        if (call->in_use && call->tag == tag)
            atomic_store(&call->submission.cancelled, true);
}

/* Both requests have a body of eight bytes. */
static bool is_a(const union packet *packet, enum wire_type type)
{
    return packet->header.type == type &&
           (packet->header.body_bytes == 0 || packet->header.body_bytes == sizeof(uint64_t));
}

struct submission *port_receive(struct port *port)
{
    union packet packet;
    ssize_t bytes = port->is_dead ? 0 : ring_read(&port->ring, &packet, sizeof packet);
    if (bytes == 0)
        return NULL;
    atomic_store_explicit(&port->read, port->ring.read, memory_order_relaxed);

    ssize_t tail_bytes = bytes - (ssize_t)offsetof(union packet, submit.ops);
    if (bytes == sizeof packet.cancel && is_a(&packet, WIRE_CANCEL))
        cancel(port, packet.cancel.tag);
    else if (tail_bytes <= 0 || !is_a(&packet, WIRE_SUBMIT))
        expel(port, "holds garbage");
    else if (port->call_count == RING_MAX_CALLS)
        expel(port, "holds too many requests");
    else
        return submit(port, &packet, tail_bytes);
    return NULL;
}
