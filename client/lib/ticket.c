/* Submits lists of ops, and collects or cancels them. */
#include "client/lib/ticket.h"

#include "client/lib/encode.h"
#include "client/lib/event.h"
#include "client/lib/outbox.h"

#include <inttypes.h>
#include <stdlib.h>

/* A few tickets are kept for reuse, so that a steady flow of calls allocates nothing. */
static struct ticket *create(amxgemm_client *client, size_t count)
{
    client_lock(client);
    struct ticket *ticket = TAILQ_FIRST(&client->spare_tickets);
    if (ticket) {
        TAILQ_REMOVE(&client->spare_tickets, ticket, link);
        client->spare_ticket_count--;
    }
    client_unlock(client);

    size_t capacity = ticket ? ticket->capacity : 0;
    if (capacity < count) {
        free(ticket);
        capacity = count;
        size_t bytes_per_op =
            sizeof(struct wire_op) + sizeof(struct footprint) + ROLES * sizeof(struct copy);
        ticket = malloc(sizeof *ticket + count * bytes_per_op);
    }
    if (!ticket)
        return NULL;
    *ticket = (struct ticket){.count = count, .capacity = capacity};
    ticket->footprints = (struct footprint *)(ticket->ops + capacity);
    ticket->copies.items = (struct copy *)(ticket->footprints + capacity);
    return ticket;
}

static void destroy(amxgemm_client *client, struct ticket *ticket)
{
    staging_release(client, ticket->copies.block);
    ticket->copies.block = NULL;
    client_lock(client);
    if (client->spare_ticket_count < RING_MAX_CALLS) {
        TAILQ_INSERT_HEAD(&client->spare_tickets, ticket, link);
        client->spare_ticket_count++;
    } else {
        free(ticket);
    }
    client_unlock(client);
}

/* A cancelled ticket keeps its staging block until the daemon has answered for it. */
static struct ticket *take_spent(amxgemm_client *client)
{
    client_lock(client);
    struct ticket *ticket = TAILQ_FIRST(&client->cancelled_tickets);
    bool spent = ticket && call_is_done(&ticket->call);
    if (spent)
        TAILQ_REMOVE(&client->cancelled_tickets, ticket, link);
    client_unlock(client);
    return spent ? ticket : NULL;
}

/* An accepted list must use its weights as they were then, which its stamp lets a daemon check. */
static const char *rewind_ops(struct call *call)
{
    struct ticket *ticket = (struct ticket *)call;
    const struct block *staging = ticket->copies.block;
    if (!repeat_is_safe(ticket->ops, ticket->footprints, ticket->count,
                        staging ? staging->segment : 0))
        return "it overwrites its own input in shared memory";
    copies_refill(&ticket->copies);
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
    for (struct ticket *spent; (spent = take_spent(client));)
        destroy(client, spent);

    struct ticket *ticket = create(client, count);
    if (!ticket)
        return ERROR(NO_MEMORY, "cannot allocate a ticket for %zu ops", count);

    amxgemm_status status;
    if ((status =
             encode_ops(client, ops, count, ticket->ops, ticket->footprints, &ticket->copies)) ||
        (status = copies_stage(client, &ticket->copies))) {
        destroy(client, ticket);
        return status;
    }
    ticket->body.submit = (struct wire_submit){.op_bytes = sizeof(struct wire_op), .flags = flags};
    ticket->call.rewind = rewind_ops;
    ticket->call.message = (struct wire_message){
        .header.type = WIRE_SUBMIT,
        .body = &ticket->body,
        .body_bytes = sizeof ticket->body.submit,
        .tail = ticket->ops,
        .tail_bytes = count * sizeof(struct wire_op),
    };
    call_send(client, &ticket->call);
    *out = ticket;
    return AMXGEMM_OK;
}

/* For a ticket that is done and on no list. */
static amxgemm_status collect(amxgemm_client *client, struct ticket *ticket)
{
    amxgemm_status status = call_result(&ticket->call);
    if (status == AMXGEMM_OK)
        copies_write_back(&ticket->copies);
    destroy(client, ticket);
    return status;
}

amxgemm_status amxgemm_matmul(amxgemm_client *client, const amxgemm_op *op)
{
    struct ticket *ticket;
    amxgemm_status status;
    if ((status = client_check(client)) || (status = send_ops(client, op, 1, 0, &ticket)))
        return status;
    call_wait(client, &ticket->call);
    return collect(client, ticket);
}

static amxgemm_ticket number_of(const struct ticket *ticket)
{
    return ticket->call.message.header.tag;
}

static bool has_verdict(void *call)
{
    return ((const struct call *)call)->accepted || call_is_done(call);
}

amxgemm_status amxgemm_submit(amxgemm_client *client, const amxgemm_op *ops, size_t count,
                              amxgemm_ticket *out)
{
    if (!out)
        return ERROR(INVALID, "out is NULL");
    *out = 0;
    if (count == 0)
        return ERROR(INVALID, "count is 0; a list needs at least 1 op");
    if (count > WIRE_MAX_OPS)
        return ERROR(LIMIT, "count %zu is over the limit of %d ops", count, WIRE_MAX_OPS);
    struct ticket *ticket;
    amxgemm_status status;
    if ((status = client_check(client)) ||
        (status = send_ops(client, ops, count, WIRE_SUBMIT_ACKNOWLEDGE, &ticket)))
        return status;

    client_lock(client);
    call_await(client, has_verdict, &ticket->call, DEADLINE_NEVER);
    bool accepted = ticket->call.accepted;
    if (accepted) {
        *out = number_of(ticket);
        TAILQ_INSERT_TAIL(&client->tickets, ticket, link);
        client->unlisted_tickets--;
        event_refresh(client);
        pthread_cond_broadcast(&client->progress);
    }
    client_unlock(client);
    return accepted ? AMXGEMM_OK : collect(client, ticket);
}

static amxgemm_status check_timeout(int timeout_ms)
{
    if (timeout_ms < -1)
        return ERROR(INVALID, "timeout_ms %d is less than -1", timeout_ms);
    return AMXGEMM_OK;
}

/* With the lock held. */
static amxgemm_status find(amxgemm_client *client, amxgemm_ticket number, struct ticket **out)
{
    TAILQ_FOREACH (*out, &client->tickets, link) {
        if (number_of(*out) != number)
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
    TAILQ_REMOVE(&client->tickets, ticket, link);
    event_refresh(client);
}

amxgemm_status amxgemm_wait(amxgemm_client *client, amxgemm_ticket ticket, int timeout_ms)
{
    amxgemm_status status;
    if ((status = client_check(client)) || (status = check_timeout(timeout_ms)))
        return status;

    struct ticket *found;
    client_lock(client);
    status = find(client, ticket, &found);
    if (status == AMXGEMM_OK) {
        found->awaited = true;
        if (call_await(client, call_is_done, &found->call, deadline_after_ms(timeout_ms)))
            withdraw(client, found);
        else
            status = ERROR(TIMEOUT, "ticket %" PRIu64 " is still running", ticket);
        found->awaited = false;
    }
    client_unlock(client);
    return status == AMXGEMM_OK ? collect(client, found) : status;
}

struct ticket *ticket_first_finished(const amxgemm_client *client)
{
    struct ticket *ticket;
    TAILQ_FOREACH (ticket, &client->tickets, link)
        if (call_is_done(&ticket->call) && !ticket->awaited)
            break;
    return ticket;
}

static bool any_finished(void *client)
{
    return ticket_first_finished(client) != NULL;
}

static bool any_finished_or_none_left(void *client)
{
    struct ticket *ticket;
    bool any_left = false;
    TAILQ_FOREACH (ticket, &((amxgemm_client *)client)->tickets, link)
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

    client_lock(client);
    call_await(client, timeout_ms < 0 ? any_finished_or_none_left : any_finished, client,
               deadline_after_ms(timeout_ms));
    struct ticket *ticket = ticket_first_finished(client);
    if (ticket)
        withdraw(client, ticket);
    else
        event_refresh(client); /* its timer, in case another thread is the one reconnecting */
    client_unlock(client);

    if (!ticket && timeout_ms < 0)
        return ERROR(INVALID, "no ticket is outstanding, so the wait would never end");
    if (!ticket)
        return ERROR(TIMEOUT, "no ticket finished within %d ms", timeout_ms);
    *out = number_of(ticket);
    return collect(client, ticket);
}

amxgemm_status amxgemm_cancel(amxgemm_client *client, amxgemm_ticket ticket)
{
    amxgemm_status status = client_check(client);
    if (status != AMXGEMM_OK)
        return status;

    struct ticket *found;
    client_lock(client);
    status = find(client, ticket, &found);
    if (status == AMXGEMM_OK) {
        outbox_cancel(client, &found->call);
        withdraw(client, found);
        TAILQ_INSERT_TAIL(&client->cancelled_tickets, found, link);
    }
    client_unlock(client);
    return status;
}

void ticket_destroy_all(amxgemm_client *client)
{
    TAILQ_CONCAT(&client->tickets, &client->cancelled_tickets, link);
    TAILQ_CONCAT(&client->tickets, &client->spare_tickets, link);
    for (struct ticket *ticket = TAILQ_FIRST(&client->tickets), *next; ticket; ticket = next) {
        next = TAILQ_NEXT(ticket, link);
        if (ticket->copies.block)
            block_discard(ticket->copies.block);
        free(ticket);
    }
}
