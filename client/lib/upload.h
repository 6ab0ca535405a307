/* Sending a weight's values to the daemon a strip at a time, and hashing them. */
#ifndef LIB_UPLOAD_H
#define LIB_UPLOAD_H

#include "client/lib/source.h"
#include "client/lib/staging.h"

/* What is registered as one. */
struct sources {
    struct source *items; /* alike, but for their memory */
    int64_t count;
    bool is_stack; /* or else there is one */
};

/* The content hash, as docs/protocol.md defines it. */
amxgemm_status upload_hash(const struct sources *sources, uint8_t hash[WIRE_HASH_BYTES]);

/* Fills an upload that the daemon has opened. With `hash_follows`, it also hashes the weight on the
 * way, and tells the daemon. */
amxgemm_status upload_send(struct staging *staging, const struct sources *sources, uint64_t upload,
                           bool hash_follows, amxgemm_weight_id *id);

#endif
