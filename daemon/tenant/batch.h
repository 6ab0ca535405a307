/* Admission: the one gate between a client's list of ops and the engine, which trusts what passes.
 * The loop calls it for the socket, and the dispatcher for the rings. */
#ifndef TENANT_BATCH_H
#define TENANT_BATCH_H

#include "daemon/tenant/op.h"

struct batch {
    struct admitted_op *ops; /* in the order of their stages; the memory is the caller's */
    size_t count;
    uint64_t fingerprint; /* of its weights' contents, in order */
    bool awaits_check;    /* of a weight from an earlier daemon; no op may run before */
};

/* The answer to any request that was stopped early. */
extern const struct failure batch_cancelled;

/* How many ops there are in a tail of this size. */
bool batch_count(const struct wire_submit *submit, size_t bytes, size_t *count,
                 struct failure *failure);

/* Admits all of the ops or none, into batch->ops, which has room for them. The request must be in
 * memory that the client cannot change. */
bool batch_admit(struct batch *batch, const struct tenant *tenant, const struct wire_submit *submit,
                 const void *ops, size_t count, struct failure *failure);
void batch_release(struct batch *batch);

/* Takes the next step in checking the weights, as the pool's leader. Returns false if one of them
 * is damaged; the batch then awaits its check for good, and must not run. */
bool batch_check_some(struct batch *batch, struct pool *pool);

/* For a batch that has ended: fails if that was for a damaged weight, or a bad index. */
bool batch_was_sound(const struct batch *batch, struct failure *failure);

#endif
