/* Submits lists of ops, and collects or cancels them. */
#include "client/lib/client.h"
#include "client/lib/encode.h"

#include <inttypes.h>
#include <stdlib.h>

/* A few tickets for short lists are kept, so that a steady flow of calls allocates nothing. */
enum {
    MAX_SPARE_TICKETS = RING_MAX_CALLS,
    MAX_SPARE_OPS = 32
};

struct ticket {
    struct call call; /* its tag is the caller's amxgemm_ticket */
    TAILQ_ENTRY(ticket) link;
    bool awaited;         /* by amxgemm_wait or amxgemm_cancel, so no other call may take it */
    size_t capacity;      /* in ops */
    uint64_t withdrawals; /* the memory's, from before the ops were encoded */
    struct wire_resubmit body;
    struct op_list list;
    struct wire_routed_op storage[]; /* for the list's ops, footprints and copies */
};

void tickets_init(struct tickets *tickets)
{
    TAILQ_INIT(&tickets->open);
    TAILQ_INIT(&tickets->spare);
    event_init(&tickets->event);
}

void tickets_close(struct tickets *tickets)
{
    TAILQ_CONCAT(&tickets->open, &tickets->spare, link);
    for (struct ticket *ticket = TAILQ_FIRST(&tickets->open), *next; ticket; ticket = next) {
        next = TAILQ_NEXT(ticket, link);
        free(ticket);
    }
}

static struct ticket *create(amxgemm_client *client, size_t count)
{
    connection_lock(&client->connection);
    struct ticket *ticket = TAILQ_FIRST(&client->tickets.spare);
    if (ticket) {
        TAILQ_REMOVE(&client->tickets.spare, ticket, link);
        client->tickets.spare_count--;
    }
    connection_unlock(&client->connection);

    size_t capacity = ticket ? ticket->capacity : 0;
    if (capacity < count) {
        free(ticket);
        capacity = count;
        size_t bytes_per_op =
            sizeof *ticket->storage + sizeof(struct footprint) + ROLES * sizeof(struct copy);
        ticket = malloc(sizeof *ticket + count * bytes_per_op);
    }
    if (!ticket)
        return NULL;
    struct footprint *footprints = (struct footprint *)(ticket->storage + capacity);
    *ticket = (struct ticket){
        .capacity = capacity,
        .withdrawals = client->memory.withdrawals,
        .list = {count, ticket->storage, footprints,
                 .copies.items = (struct copy *)(footprints + capacity)},
    };
    return ticket;
}

/* For a ticket that is on no list, and either done or never sent. */
static void destroy(amxgemm_client *client, struct ticket *ticket)
{
    staging_release(&client->staging, &ticket->list.copies.lease);
    if (call_tag(&ticket->call))
        memory_end_call(&client->memory, call_tag(&ticket->call));
    connection_lock(&client->connection);
    if (client->tickets.spare_count < MAX_SPARE_TICKETS && ticket->capacity <= MAX_SPARE_OPS) {
        TAILQ_INSERT_HEAD(&client->tickets.spare, ticket, link);
        client->tickets.spare_count++;
    } else {
        free(ticket);
    }
    connection_unlock(&client->connection);
}

/* With the lock held: the oldest ticket that amxgemm_wait_any could collect, or NULL. */
static struct ticket *first_finished(const amxgemm_client *client)
{
    struct ticket *ticket;
    TAILQ_FOREACH (ticket, &client->tickets.open, link)
        if (ticket->call.state == CALL_DONE && !ticket->awaited)
            break;
    return ticket;
}

void tickets_refresh_event(amxgemm_client *client)
{
    if (client->tickets.event.poll >= 0)
        event_refresh(&client->tickets.event, &client->connection, first_finished(client) != NULL);
}

/* ---- Submitting ------------------------------------------------------------------------------ */

/* An accepted list must use its weights as they were then, which its stamp lets a daemon check. */
static const char *rewind_ops(struct call *call)
{
    struct ticket *ticket = (struct ticket *)call;
    if (!op_list_can_repeat(&ticket->list))
        return "it overwrites its own input in shared memory";
    copies_refill(&ticket->list.copies);
    if (call->accepted) {
        ticket->body.submit.flags = 0;
        ticket->body.stamp = call->stamp;
        call->message.header.type = WIRE_RESUBMIT;
        call->message.body_bytes = sizeof ticket->body;
    }
    return NULL;
}

static amxgemm_status send_ops(amxgemm_client *client, const amxgemm_op *ops, size_t count,
                               uint32_t flags, struct ticket **out)
{
    if (count == 0)
        return ERROR(INVALID, "count is 0; a list needs at least 1 op");
    if (count > WIRE_MAX_OPS)
        return ERROR(LIMIT, "count %zu is over the limit of %d ops", count, WIRE_MAX_OPS);
    struct ticket *ticket = create(client, count);
    if (!ticket)
        return ERROR(NO_MEMORY, "cannot allocate a ticket for %zu ops", count);

    amxgemm_status status;
    if ((status = encode_ops(&ticket->list, ops, &client->registry, &client->memory)) ||
        (status = copies_stage(&ticket->list.copies, &client->staging))) {
        destroy(client, ticket);
        return status;
    }
    ticket->body.submit =
        (struct wire_submit){.op_bytes = (uint32_t)ticket->list.op_bytes, .flags = flags};
    ticket->call.rewind = rewind_ops;
    ticket->call.message = (struct wire_message){
        .header.type = WIRE_SUBMIT,
        .body = &ticket->body,
        .body_bytes = sizeof ticket->body.submit,
        .tail = ticket->list.ops,
        .tail_bytes = count * ticket->list.op_bytes,
    };
    connection_send(&client->connection, &ticket->call);
    *out = ticket;
    return AMXGEMM_OK;
}

static amxgemm_status check_cut_off(const struct ticket *ticket)
{
    if (!ticket->call.exposed_block)
        return AMXGEMM_OK;
    return ERROR(NO_MEMORY,
                 "the daemon stalled, and the system refused the memory to put the block at %p out "
                 "of its reach, so it may yet write C; free that block",
                 ticket->call.exposed_block);
}

/* For a ticket that is done and on no list. */
static amxgemm_status collect(amxgemm_client *client, struct ticket *ticket)
{
    amxgemm_status status = call_result(&ticket->call);
    if (status == AMXGEMM_OK)
        copies_write_back(&ticket->list.copies);
    else if (ticket->call.exposed_block)
        status = check_cut_off(ticket);
    else if (status == AMXGEMM_ERR_INVALID && ticket->withdrawals != client->memory.withdrawals)
        status = ERROR(UNAVAILABLE, "the daemon stalled while the ops were being prepared");
    destroy(client, ticket);
    return status;
}

amxgemm_status amxgemm_matmul_list(amxgemm_client *client, const amxgemm_op *ops, size_t count)
{
    struct ticket *ticket;
    amxgemm_status status;
    if ((status = client_check(client)) || (status = send_ops(client, ops, count, 0, &ticket)))
        return status;
    connection_wait(&client->connection, &ticket->call);
    return collect(client, ticket);
}

amxgemm_status amxgemm_matmul(amxgemm_client *client, const amxgemm_op *op)
{
    return amxgemm_matmul_list(client, op, 1);
}

static bool has_verdict(void *call)
{
    return ((const struct call *)call)->accepted || connection_call_is_done(call);
}

amxgemm_status amxgemm_submit(amxgemm_client *client, const amxgemm_op *ops, size_t count,
                              amxgemm_ticket *out)
{
    if (!out)
        return ERROR(INVALID, "out is NULL");
    *out = 0;
    struct ticket *ticket;
    amxgemm_status status;
    if ((status = client_check(client)) ||
        (status = send_ops(client, ops, count, WIRE_SUBMIT_ACKNOWLEDGE, &ticket)))
        return status;

    connection_lock(&client->connection);
    connection_await(&client->connection, has_verdict, &ticket->call, DEADLINE_NEVER);
    bool accepted = ticket->call.accepted;
    if (accepted) {
        *out = call_tag(&ticket->call);
        TAILQ_INSERT_TAIL(&client->tickets.open, ticket, link);
        client->connection.calls.unseen_acceptances--;
        tickets_refresh_event(client);
        pthread_cond_broadcast(&client->connection.progress);
    }
    connection_unlock(&client->connection);
    return accepted ? AMXGEMM_OK : collect(client, ticket);
}

/* ---- Collecting ------------------------------------------------------------------------------ */

static amxgemm_status check_timeout(int timeout_ms)
{
    if (timeout_ms < -1)
        return ERROR(INVALID, "timeout_ms %d is less than -1", timeout_ms);
    return AMXGEMM_OK;
}

/* With the lock held. */
static amxgemm_status find(amxgemm_client *client, amxgemm_ticket number, struct ticket **out)
{
    TAILQ_FOREACH (*out, &client->tickets.open, link) {
        if (call_tag(&(*out)->call) != number)
            continue;
        if ((*out)->awaited)
            return ERROR(INVALID, "another thread is waiting for ticket %" PRIu64, number);
        return AMXGEMM_OK;
    }
    return ERROR(INVALID, "ticket %" PRIu64 " is unknown or already consumed", number);
}

/* With the lock held. */
static void withdraw(amxgemm_client *client, struct ticket *ticket)
{
    TAILQ_REMOVE(&client->tickets.open, ticket, link);
    tickets_refresh_event(client);
}

amxgemm_status amxgemm_wait(amxgemm_client *client, amxgemm_ticket ticket, int timeout_ms)
{
    amxgemm_status status;
    if ((status = client_check(client)) || (status = check_timeout(timeout_ms)))
        return status;

    struct ticket *found;
    connection_lock(&client->connection);
    status = find(client, ticket, &found);
    if (status == AMXGEMM_OK) {
        found->awaited = true;
        if (connection_await(&client->connection, connection_call_is_done, &found->call,
                             deadline_after_ms(timeout_ms)))
            withdraw(client, found);
        else
            status = ERROR(TIMEOUT, "ticket %" PRIu64 " is still running", ticket);
        found->awaited = false;
    }
    connection_unlock(&client->connection);
    return status == AMXGEMM_OK ? collect(client, found) : status;
}

static bool any_finished(void *client)
{
    return first_finished(client) != NULL;
}

static bool any_finished_or_none_left(void *client)
{
    struct ticket *ticket;
    bool any_left = false;
    TAILQ_FOREACH (ticket, &((amxgemm_client *)client)->tickets.open, link)
        any_left = any_left || !ticket->awaited;
    return !any_left || any_finished(client);
}

amxgemm_status amxgemm_wait_any(amxgemm_client *client, int timeout_ms, amxgemm_ticket *out)
{
    if (!out)
        return ERROR(INVALID, "out is NULL");
    *out = 0;
    amxgemm_status status;
    if ((status = client_check(client)) || (status = check_timeout(timeout_ms)))
        return status;

    connection_lock(&client->connection);
    connection_await(&client->connection, timeout_ms < 0 ? any_finished_or_none_left : any_finished,
                     client, deadline_after_ms(timeout_ms));
    struct ticket *ticket = first_finished(client);
    if (ticket)
        withdraw(client, ticket);
    else
        tickets_refresh_event(
            client); /* its timer, in case another thread is the one reconnecting */
    connection_unlock(&client->connection);

    if (!ticket && timeout_ms < 0)
        return ERROR(INVALID, "no ticket is outstanding, so the wait would never end");
    if (!ticket)
        return ERROR(TIMEOUT, "no ticket finished within %d ms", timeout_ms);
    *out = call_tag(&ticket->call);
    return collect(client, ticket);
}

/* However the call ends, its daemon has finished with the caller's memory, unless it has stalled.
 */
amxgemm_status amxgemm_cancel(amxgemm_client *client, amxgemm_ticket ticket)
{
    amxgemm_status status = client_check(client);
    if (status != AMXGEMM_OK)
        return status;

    struct ticket *found;
    connection_lock(&client->connection);
    status = find(client, ticket, &found);
    if (status == AMXGEMM_OK) {
        found->awaited = true;
        connection_cancel(&client->connection, &found->call);
        withdraw(client, found);
    }
    connection_unlock(&client->connection);
    if (status != AMXGEMM_OK)
        return status;
    status = check_cut_off(found);
    destroy(client, found);
    return status;
}

int amxgemm_event_fd(amxgemm_client *client)
{
    if (client_check(client) != AMXGEMM_OK)
        return -1;
    struct event *event = &client->tickets.event;
    connection_lock(&client->connection);
    if (event->poll < 0)
        event_open(event, &client->connection);
    tickets_refresh_event(client);
    int descriptor = event->poll;
    connection_unlock(&client->connection);
    return descriptor;
}
