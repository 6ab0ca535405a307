/* What a client knows of weights: their shapes, which it needs to measure operands; and what the
 * next daemon must be told of them, and of open models. */
#ifndef LIB_REGISTRY_H
#define LIB_REGISTRY_H

#include "client/lib/connection.h"

/* An ID keeps its shape for life, so a remembered one is never wrong. Whether the weight still
 * exists is the daemon's to say. */
struct shape {
    amxgemm_weight_id id;
    int64_t n, k, experts;
};

/* The connection's lock guards it. Only registry_restore is called with that. */
struct registry {
    struct connection *connection;
    void *shapes, *memos_by_id; /* tsearch trees */
    size_t shape_count;
    LIST_HEAD(, memo) memos;

    /* Taken before the connection's lock, from a version's last closing until the daemon has heard
     * of it. */
    pthread_mutex_t closing;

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

/* Asks the daemon every time. */
amxgemm_status registry_describe(struct registry *registry, amxgemm_weight_id id,
                                 struct wire_weight *out);

/* Takes note of a description. If the weight has been replaced, a daemon with no state will give
 * its present content another ID, and is to be told that this one means that. */
void registry_learn(struct registry *registry, amxgemm_weight_id id,
                    const struct wire_weight *weight);

/* For a client that holds a weight, or is about to. It asks the daemon the first time. */
amxgemm_status registry_give_lifeline(struct registry *registry);

/* Tells the daemon that is being dialled which holds are ours, and what our IDs may have become. */
amxgemm_status registry_restore(struct registry *registry, const struct dial *dial,
                                int64_t deadline);

/* Whether this client took a weight as a transient one, whatever others have made of it since. */
bool registry_is_transient(struct registry *registry, amxgemm_weight_id id);
void registry_set_transient(struct registry *registry, amxgemm_weight_id id, bool is_transient);

/* For a weight that has been unregistered. */
void registry_forget(struct registry *registry, amxgemm_weight_id id);

/* The daemon has one hold on a version, however often the client has opened it. The last closing
 * gives that up, and leaves the thread's latest error as it is. */
amxgemm_status registry_count_opening(struct registry *registry, uint64_t version);
void registry_count_closing(struct registry *registry, uint64_t version);

#endif
