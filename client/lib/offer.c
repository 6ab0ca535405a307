/* Decides when to hash, and tries again for as long as the daemon says to. */
#include "client/lib/offer.h"

enum {
    LONGEST_RETRY_MS = 16
};

amxgemm_status offer_ask(amxgemm_client *client, struct wire_message message, void *reply,
                         size_t *reply_bytes)
{
    const size_t capacity = *reply_bytes;
    for (int delay_ms = 1;; delay_ms = delay_ms < LONGEST_RETRY_MS ? 2 * delay_ms : delay_ms) {
        *reply_bytes = capacity;
        amxgemm_status status = connection_ask(&client->connection, message, reply, reply_bytes);
        if (status != AMXGEMM_ERR_BUSY)
            return status;
        sleep_ms(delay_ms);
    }
}

/* While another process uploads under this name, the daemon says BUSY. */
static amxgemm_status ask(amxgemm_client *client, const struct wire_register *request,
                          const char *name, struct wire_registered *reply)
{
    struct wire_message message = {
        .header = {.type = WIRE_REGISTER, .body_bytes = sizeof *request},
        .body = request,
        .body_bytes = sizeof *request,
    };
    return offer_ask(client, call_with_name(message, name), reply, &(size_t){sizeof *reply});
}

/* What is sent is hashed even if the offer had a hash. The caller's memory may be a file that has
 * changed since, and a content with the wrong hash would stand in for others. */
static amxgemm_status deliver(amxgemm_client *client, const struct sources *sources,
                              const struct wire_register *request, struct destination destination,
                              amxgemm_weight_id *id)
{
    const char *name = destination.name;
    for (int losses = 0;; sleep_ms(LONGEST_RETRY_MS)) {
        struct wire_registered reply = {0};
        amxgemm_status status = ask(client, request, name, &reply);
        uint64_t generation = client->connection.calls.generation;
        *id = reply.weight;
        if (status != AMXGEMM_OK || reply.weight)
            return status;

        if (destination.was_sent)
            *destination.was_sent = true;
        status = upload_send(&client->staging, sources, reply.upload, name || request->draft, id);
        if (status != AMXGEMM_OK)
            connection_tell(&client->connection, WIRE_ABANDON, reply.upload);
        /* Start again if we stalled and lost the name, or our own tickets had filled the queue; or
         * once, if the upload went with its daemon. */
        if (status != AMXGEMM_ERR_NOT_FOUND && status != AMXGEMM_ERR_BUSY)
            return status;
        if (client->connection.calls.generation != generation && ++losses > 1)
            return ERROR(INTERRUPTED, "the daemon died twice while the weight was being sent");
    }
}

/* What is new is hashed while it is uploaded, which hides the cost. If the daemon may well have the
 * content, it says EXISTS; that is hashed first, and then most likely nothing is uploaded. */
static amxgemm_status deliver_shared(amxgemm_client *client, const struct sources *sources,
                                     struct wire_register request, struct destination destination,
                                     amxgemm_weight_id *id)
{
    struct wire_register as_new = request;
    as_new.flags &= ~(uint32_t)AMXGEMM_REPLACE;
    amxgemm_status status = destination.draft.hash_first
                                ? AMXGEMM_ERR_EXISTS
                                : deliver(client, sources, &as_new, destination, id);
    if (status != AMXGEMM_ERR_EXISTS || (status = upload_hash(sources, request.content_hash)) ||
        (status = deliver(client, sources, &request, destination, id)) || request.draft)
        return status;

    /* The name may have had its ID for other content; see registry_learn. */
    registry_describe(&client->registry, *id, &(struct wire_weight){0});
    return AMXGEMM_OK;
}

amxgemm_status offer_sources(amxgemm_client *client, const struct sources *sources,
                             struct destination destination, amxgemm_weight_id *id)
{
    const struct source *first = sources->items;
    const struct wire_register request = {.n = first->n,
                                          .k = first->k,
                                          .dtype = first->store_as,
                                          .flags = destination.flags,
                                          .scaling = first->stored,
                                          .experts = sources->is_stack ? sources->count : 0,
                                          .draft = destination.draft.draft};
    if (request.draft)
        return deliver_shared(client, sources, request, destination, id);

    bool is_transient = destination.name && destination.flags & AMXGEMM_TRANSIENT;
    amxgemm_status status;
    if ((is_transient || !destination.name) && (status = registry_give_lifeline(&client->registry)))
        return status;
    status = destination.name ? deliver_shared(client, sources, request, destination, id)
                              : deliver(client, sources, &request, destination, id);
    if (status == AMXGEMM_OK)
        registry_set_transient(&client->registry, *id, is_transient);
    return status;
}
