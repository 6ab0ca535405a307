/* amxgemm_register: offers the daemon a weight, and sends the values only if it asks for them. */
#include "client/lib/argument.h"
#include "client/lib/call.h"
#include "client/lib/desc.h"
#include "client/lib/hasher.h"
#include "client/lib/hold.h"
#include "client/lib/strips.h"

enum {
    LONGEST_RETRY_MS = 16
};

/* While another process uploads under this name, the daemon says BUSY. */
static amxgemm_status offer(amxgemm_client *client, const struct wire_register *request,
                            const char *name, struct wire_registered *reply)
{
    struct wire_message message = {
        .header.type = WIRE_REGISTER,
        .body = request,
        .body_bytes = sizeof *request,
        .tail = name,
        .tail_bytes = name ? strlen(name) : 0,
    };
    for (int delay_ms = 1;; delay_ms = delay_ms < LONGEST_RETRY_MS ? 2 * delay_ms : delay_ms) {
        amxgemm_status status = call_run(client, message, reply, &(size_t){sizeof *reply});
        if (status != AMXGEMM_ERR_BUSY)
            return status;
        sleep_ms(delay_ms);
    }
}

static amxgemm_status register_source(amxgemm_client *client, const struct source *source,
                                      const struct wire_register *request, const char *name,
                                      bool hash_follows, amxgemm_weight_id *id)
{
    for (int losses = 0;; sleep_ms(LONGEST_RETRY_MS)) {
        struct wire_registered reply = {0};
        amxgemm_status status = offer(client, request, name, &reply);
        uint64_t generation = client->generation;
        *id = reply.weight;
        if (status != AMXGEMM_OK || reply.weight)
            return status;

        status = strips_send(client, source, reply.upload, hash_follows, id);
        if (status != AMXGEMM_OK)
            call_tell(client, WIRE_ABANDON, reply.upload);
        /* Start again if we stalled and lost the name, or our own tickets had filled the queue; or
         * once, if the upload went with its daemon. */
        if (status != AMXGEMM_ERR_NOT_FOUND && status != AMXGEMM_ERR_BUSY)
            return status;
        if (client->generation != generation && ++losses > 1)
            return ERROR(INTERRUPTED, "the daemon died twice while the weight was being sent");
    }
}

/* A new name is hashed while it is uploaded, which hides the cost. A name that is taken is hashed
 * first, since its content is most likely the same, and then nothing is uploaded. */
static amxgemm_status register_named(amxgemm_client *client, const struct source *source,
                                     struct wire_register request, const char *name,
                                     amxgemm_weight_id *id)
{
    struct wire_register as_new = request;
    as_new.flags &= ~(uint32_t)AMXGEMM_REPLACE;
    amxgemm_status status = register_source(client, source, &as_new, name, true, id);
    if (status != AMXGEMM_ERR_EXISTS ||
        (status = hasher_hash_whole(source, strips_channels(source), request.content_hash)))
        return status;
    return register_source(client, source, &request, name, false, id);
}

amxgemm_status amxgemm_register(amxgemm_client *client, const amxgemm_weight_desc *desc,
                                amxgemm_weight_id *out)
{
    if (!out)
        return ERROR(INVALID, "out is NULL");
    *out = 0;
    amxgemm_weight_desc ours;
    struct source source;
    amxgemm_status status;
    if ((status = client_check(client)) ||
        (status = argument_import(&ours, sizeof ours, desc, "amxgemm_weight_desc")) ||
        (status = desc_import(client, &source, &ours)))
        return status;

    struct wire_register request = {.n = ours.n,
                                    .k = ours.k,
                                    .dtype = source.store_as,
                                    .flags = ours.flags,
                                    .scaling = source.stored};
    if (!ours.name)
        return register_source(client, &source, &request, NULL, false, out);
    uint64_t generation = client->generation;
    status = register_named(client, &source, request, ours.name, out);
    if (status == AMXGEMM_OK && ours.flags & AMXGEMM_TRANSIENT)
        hold_remember(client, *out, generation);
    else if (status == AMXGEMM_OK)
        hold_forget(client, *out);
    return status;
}
