/* A received message whose form has been checked, and the handlers that act on one. */
#ifndef SERVER_REQUEST_H
#define SERVER_REQUEST_H

#include "daemon/server/connection.h"

/* Valid until its handler returns. */
struct request {
    struct connection *connection;
    struct tenant *tenant;
    uint64_t tag;
    const void *body; /* of the type that wire.h lists, and of its size today */
    const void *tail;
    size_t tail_count; /* of its items */
    const char *name;  /* the tail as terminated UTF-8, if it is a name and not empty */
    const struct wire_envelope *envelope;
};

/* Answers one packet, now or later. packet[bytes] must be writable. */
void request_handle(struct connection *connection, char *packet, size_t bytes,
                    const struct wire_envelope *envelope);

/* NULL for a retired number. */
const char *request_type_name(enum wire_type type);

/* Replies with success, and returns true. */
bool request_reply(const struct request *request, const void *body, size_t bytes);

/* The body of the many messages that carry a single number. */
static inline uint64_t request_number(const struct request *request)
{
    return *(const uint64_t *)request->body;
}

/* A handler that returns true has replied or deferred. One that returns false has set `failure`. */
typedef bool request_handler(const struct request *request, struct failure *failure);

/* session.c */
request_handler handle_hello, handle_priority, handle_attach, handle_detach;
request_handler handle_ring, handle_bell, handle_lifeline, handle_recall;
/* weights.c */
request_handler handle_register, handle_strip, handle_hash, handle_abandon;
request_handler handle_lookup, handle_describe, handle_unregister, handle_drop;
request_handler handle_hold, handle_release;
/* models.c */
request_handler handle_draft, handle_pin, handle_discard, handle_publish, handle_find_model;
request_handler handle_open, handle_next_model;
/* compute.c */
request_handler handle_submit, handle_resubmit, handle_read_rows, handle_read, handle_cancel;
/* status.c */
request_handler handle_status, handle_metrics;
/* lists.c */
request_handler handle_list, handle_models, handle_clients;
/* plans.c */
request_handler handle_plans;

#endif
