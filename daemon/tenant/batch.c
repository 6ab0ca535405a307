/* Admits a list's ops together, and follows the checking of their weights. */
#include "daemon/tenant/batch.h"

#include "daemon/tenant/access.h"
#include "daemon/tenant/routing.h"
#include "daemon/tenant/stages.h"

#include <inttypes.h>

const struct failure batch_cancelled = {.status = AMXGEMM_ERR_INTERRUPTED,
                                        .message = "the request was cancelled"};

bool batch_count(const struct wire_submit *submit, size_t bytes, size_t *count,
                 struct failure *failure)
{
    if (submit->op_bytes < WIRE_MIN_OP_BYTES || submit->flags & ~WIRE_SUBMIT_ACKNOWLEDGE)
        return FAIL(failure, AMXGEMM_ERR_UNSUPPORTED,
                    "ops of %" PRIu32 " bytes with flags %#" PRIx32 " are not supported",
                    submit->op_bytes, submit->flags);
    *count = bytes / submit->op_bytes;
    if (bytes % submit->op_bytes != 0)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "the list's last op is cut off");
    if (*count == 0)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "the list has no ops");
    return *count <= WIRE_MAX_OPS ||
           FAIL(failure, AMXGEMM_ERR_LIMIT, "the list has %zu ops; the limit is %d", *count,
                WIRE_MAX_OPS);
}

static void note_weights(struct batch *batch, const struct admitted_op *op)
{
    batch->fingerprint = fingerprint_extend(batch->fingerprint, op->fingerprint);
    for (int i = 0; i < OP_WEIGHTS; i++)
        batch->awaits_check |= op->contents[i] && op->contents[i]->health != CONTENT_SOUND;
}

static bool admit_ops(struct batch *batch, const struct tenant *tenant, const char *ops,
                      size_t op_bytes, size_t count, struct failure *failure)
{
    for (size_t i = 0; i < count; i++) {
        struct wire_routed_op op;
        if (!wire_import(&op, sizeof op, ops + i * op_bytes, op_bytes))
            return FAIL(failure, AMXGEMM_ERR_UNSUPPORTED,
                        "op %zu sets a field that this daemon lacks; upgrade it", i);
        struct failure cause;
        batch->count = i + 1;
        if (op_admit(&batch->ops[i], tenant, &op, &cause)) {
            note_weights(batch, &batch->ops[i]);
            continue;
        }
        *failure = cause;
        if (count > 1)
            failure_set(failure, cause.status, "op %zu: %s", i, cause.message);
        return false;
    }
    return true;
}

bool batch_admit(struct batch *batch, const struct tenant *tenant, const struct wire_submit *submit,
                 const void *ops, size_t count, struct failure *failure)
{
    *batch = (struct batch){.ops = batch->ops};
    pthread_mutex_lock(&tenant->commons->lock);
    bool admitted = admit_ops(batch, tenant, ops, submit->op_bytes, count, failure);
    pthread_mutex_unlock(&tenant->commons->lock);
    if (!admitted)
        batch_release(batch);
    for (size_t i = 1; i < batch->count; i++)
        stages_insert(batch->ops, i);
    return admitted;
}

void batch_release(struct batch *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        op_release(&batch->ops[i]);
    batch->count = 0;
}

/* The index-th of all the ops' places for one. It may be NULL. */
static struct content *content_at(const struct batch *batch, size_t index)
{
    return batch->ops[index / OP_WEIGHTS].contents[index % OP_WEIGHTS];
}

bool batch_check_some(struct batch *batch, struct pool *pool)
{
    for (size_t i = 0; i < batch->count * OP_WEIGHTS; i++)
        if (content_at(batch, i) && content_at(batch, i)->health != CONTENT_SOUND)
            return content_check_some(content_at(batch, i), pool) != CONTENT_DAMAGED;
    batch->awaits_check = false;
    return true;
}

bool batch_was_sound(const struct batch *batch, struct failure *failure)
{
    for (size_t i = 0; batch->awaits_check && i < batch->count * OP_WEIGHTS; i++)
        if (content_at(batch, i) && content_at(batch, i)->health == CONTENT_DAMAGED)
            return FAIL(failure, AMXGEMM_ERR_NOT_FOUND, "a weight " ACCESS_DAMAGE_ADVICE);
    for (size_t i = 0; i < batch->count; i++)
        if (!routing_was_sound(&batch->ops[i], failure))
            return false;
    return true;
}
