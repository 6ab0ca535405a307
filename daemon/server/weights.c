/* Handlers that register, find and drop weights. */
#include "daemon/server/deferred.h"
#include "daemon/tenant/access.h"
#include "daemon/tenant/upload.h"

struct packing {
    struct deferred deferred;
    struct upload_strip strip;
};

bool handle_register(const struct request *request, struct failure *failure)
{
    struct wire_registered reply;
    return upload_begin(request->tenant, request->body, request->name, &reply, failure) &&
           request_reply(request, &reply, sizeof reply);
}

static void pack_strip(struct task *task, struct pool *pool)
{
    struct packing *packing = (struct packing *)task;
    content_fill(packing->strip.content, &packing->strip.source, pool, &packing->deferred.outcome);
}

/* A client that has given up on the daemon was told that its weight was not registered. */
static uint64_t conclude_strip(struct deferred *deferred)
{
    struct packing *packing = (struct packing *)deferred;
    if (connection_is_abandoned(deferred->connection))
        deferred->outcome = batch_cancelled;
    return upload_finish_strip(&deferred->connection->tenant, &packing->strip, &deferred->outcome);
}

bool handle_strip(const struct request *request, struct failure *failure)
{
    struct packing *packing = deferred_create(request, sizeof *packing, 1, failure);
    if (!packing)
        return false;
    if (!upload_admit_strip(request->tenant, request->body, &packing->strip, failure)) {
        deferred_discard(&packing->deferred);
        return false;
    }
    packing->deferred.task.kind = TASK_FUNCTION;
    packing->deferred.task.function = pack_strip;
    packing->deferred.conclude = conclude_strip;
    deferred_start(&packing->deferred);
    return true;
}

bool handle_hash(const struct request *request, struct failure *failure)
{
    return upload_set_hash(request->tenant, request->body, failure) &&
           request_reply(request, NULL, 0);
}

bool handle_abandon(const struct request *request, struct failure *failure)
{
    (void)failure;
    upload_abandon(request->tenant, request_number(request));
    return request_reply(request, NULL, 0);
}

static bool describe(const struct request *request, const struct weight *weight)
{
    const struct content *content = weight->content;
    struct wire_weight reply = {
        .id = weight->id,
        .n = content->identity.n,
        .k = content->identity.k,
        .packed_bytes = content->bytes,
        .dtype = content->identity.dtype,
        .flags = weight->title.flags,
        .scaling = content->packed.scaling,
    };
    memcpy(reply.content_hash, content->identity.hash, sizeof content->identity.hash);
    return request_reply(request, &reply, sizeof reply);
}

bool handle_lookup(const struct request *request, struct failure *failure)
{
    if (!request->name)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "the name is empty");
    struct weight *weight = access_find_name(request->tenant, request->name, failure);
    return weight && access_hold(request->tenant, weight, failure) && describe(request, weight);
}

bool handle_describe(const struct request *request, struct failure *failure)
{
    const struct weight *weight = access_find_id(request->tenant, request_number(request), failure);
    return weight && describe(request, weight);
}

bool handle_hold(const struct request *request, struct failure *failure)
{
    return access_renew(request->tenant, request_number(request), failure) &&
           request_reply(request, NULL, 0);
}

bool handle_release(const struct request *request, struct failure *failure)
{
    return access_release(request->tenant, request_number(request), failure) &&
           request_reply(request, NULL, 0);
}

bool handle_unregister(const struct request *request, struct failure *failure)
{
    return access_unregister(request->tenant, request_number(request), failure) &&
           request_reply(request, NULL, 0);
}

bool handle_drop(const struct request *request, struct failure *failure)
{
    return access_drop(request->tenant, request_number(request), failure) &&
           request_reply(request, NULL, 0);
}
