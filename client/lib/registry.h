/* What a client knows of weights: their shapes, which it needs to measure operands, and which of
 * them it holds. */
#ifndef LIB_REGISTRY_H
#define LIB_REGISTRY_H

#include "client/lib/connection.h"

/* An ID keeps its shape for life, so a remembered one is never wrong. Whether the weight still
 * exists is the daemon's to say. */
struct shape {
    amxgemm_weight_id id;
    int64_t n, k, experts;
};

/* The connection's lock guards it. Only registry_show_lifeline is called with that. */
struct registry {
    struct connection *connection;
    void *shapes, *transients; /* tsearch trees, by ID */
    size_t shape_count;

    /* A pipe. The daemon keeps our holds until it is readable, whatever becomes of the connection.
     */
    struct guarded_descriptor lifeline_out, lifeline_in;
    bool is_lifeline_known;
};

/* As for the connection, closing is for the process that made it, and destroying for any. */
void registry_init(struct registry *registry, struct connection *connection);
void registry_close(struct registry *registry);
void registry_destroy(struct registry *registry);

/* Asks the daemon the first time. */
amxgemm_status registry_get_shape(struct registry *registry, amxgemm_weight_id id,
                                  struct shape *out);

/* For a client that holds a weight, or is about to. It asks the daemon the first time. */
amxgemm_status registry_give_lifeline(struct registry *registry);

/* Tells the daemon that is being dialled which holds are ours, if there is a lifeline. */
amxgemm_status registry_show_lifeline(struct registry *registry, const struct dial *dial,
                                      int64_t deadline);

/* Whether this client took a weight as a transient one, whatever others have made of it since. */
bool registry_is_transient(struct registry *registry, amxgemm_weight_id id);
void registry_set_transient(struct registry *registry, amxgemm_weight_id id, bool is_transient);

#endif
