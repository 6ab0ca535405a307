/* What a client knows of weights: their shapes, which it needs to measure operands, and which of
 * them it holds, which it must tell each new daemon. */
#ifndef LIB_REGISTRY_H
#define LIB_REGISTRY_H

#include "client/lib/connection.h"

/* An ID keeps its shape for life, so a remembered one is never wrong. Whether the weight still
 * exists is the daemon's to say. */
struct shape {
    amxgemm_weight_id id;
    int64_t n, k;
};

enum hold_kind {
    HOLD_NONE,
    HOLD_TRANSIENT,
    HOLD_UNNAMED
};

/* The connection's lock guards it. Only the last two functions are called with that. */
struct registry {
    struct connection *connection;
    void *shapes; /* a tsearch tree */
    size_t shape_count;
    struct hold *holds; /* by ID */
    size_t hold_count, hold_capacity, transient_count;
};

/* Asks the daemon the first time. */
amxgemm_status registry_get_shape(struct registry *registry, amxgemm_weight_id id,
                                  struct shape *out);

enum hold_kind registry_get_hold(struct registry *registry, amxgemm_weight_id id);

/* Records what a call has just done. `generation` is the connection's from before the call. */
void registry_set_hold(struct registry *registry, amxgemm_weight_id id, enum hold_kind kind,
                       uint64_t generation);

/* Tells the daemon that is being dialled, and forgets the weights that it lacks. */
amxgemm_status registry_renew_holds(struct registry *registry, const struct dial *dial,
                                    int64_t deadline);

void registry_close(struct registry *registry);

#endif
