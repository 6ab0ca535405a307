/* Offering a content to the daemon, and sending its values only if the daemon asks for them. */
#ifndef LIB_OFFER_H
#define LIB_OFFER_H

#include "client/lib/client.h"
#include "client/lib/upload.h"

/* What it is for. */
struct destination {
    const char *name; /* may be NULL; for a draft, the flat name */
    uint32_t flags;
    struct wire_drafted draft; /* zeroes for a loose weight */
    bool *was_sent;            /* unless NULL, it is set if the daemon has asked for the values */
};

/* As connection_ask, but again for as long as the daemon says BUSY. */
amxgemm_status offer_ask(amxgemm_client *client, struct wire_message message, void *reply,
                         size_t *reply_bytes);

amxgemm_status offer_sources(amxgemm_client *client, const struct sources *sources,
                             struct destination destination, amxgemm_weight_id *id);

#endif
