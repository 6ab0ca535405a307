/* Handlers that register, find and drop weights. */
#include "daemon/platform/clock.h"
#include "daemon/server/deferred.h"
#include "daemon/tenant/access.h"
#include "daemon/tenant/upload.h"

struct packing {
    struct deferred deferred;
    struct upload_strip strip;
};

struct checking {
    struct deferred deferred;
    struct admitted_op source; /* with only its content */
};

/* The dispatcher checks a submission's weights before it runs the submission. */
static void do_nothing(struct submission *submission, struct pool *pool)
{
    (void)submission, (void)pool;
}

static uint64_t conclude_check(struct deferred *deferred)
{
    audit_review(deferred->connection->server, ((struct checking *)deferred)->source.contents[0]);
    batch_release(&deferred->submission.batch);
    return 0;
}

/* Checks a kept weight on the client's own time, and only then gives it the failure. */
static bool check_first(const struct request *request, struct content *content,
                        struct failure *failure)
{
    struct checking *checking = deferred_create(request, sizeof *checking, 1, failure);
    if (!checking)
        return false;
    checking->source.contents[0] = content_hold(content);
    checking->deferred.outcome = *failure;
    checking->deferred.submission.batch =
        (struct batch){&checking->source, .count = 1, .awaits_check = true};
    checking->deferred.submission.kind = SUBMISSION_FUNCTION;
    checking->deferred.submission.function = do_nothing;
    checking->deferred.conclude = conclude_check;
    deferred_start(&checking->deferred);
    return true;
}

/* The library asks again for as long as it is told BUSY, and others may go on dropping weights for
 * ever without that making room. `failure` is NULL for a success. */
static void bound_shortage(const struct request *request, struct failure *failure)
{
    const struct wire_register *offer = request->body;
    struct shortage *shortage = &request->connection->shortage;
    int64_t patience_ns = request->tenant->commons->ledger.limits.stall_seconds * NS_PER_SECOND;
    if (!failure || !failure->is_shortage || failure->status != AMXGEMM_ERR_BUSY) {
        if (shortage->n == offer->n && shortage->k == offer->k)
            shortage->since_ns = 0;
    } else if (shortage->since_ns == 0) {
        *shortage = (struct shortage){clock_now_ns(), offer->n, offer->k};
    } else if (clock_now_ns() - shortage->since_ns > patience_ns) {
        failure->status = AMXGEMM_ERR_LIMIT;
        shortage->since_ns = 0;
    }
}

bool handle_register(const struct request *request, struct failure *failure)
{
    static const struct store_request naming = {upload_publish, upload_abandon,
                                                .reply_bytes = sizeof(struct wire_registered)};
    struct server *server = request->connection->server;
    struct upload_start start;
    if (upload_begin(request->tenant, request->body, request->name, &start, failure)) {
        bound_shortage(request, NULL);
        server->has_uploads |= start.reply.upload != 0;
        if (!start.ready_upload)
            return request_reply(request, &start.reply, sizeof start.reply);
        waitlist_run(request->connection, request->tag, &naming, start.ready_upload);
        return true;
    }
    bound_shortage(request, failure);
    if (failure->is_shortage &&
        (audit_keeps_dropped_weight(server) || server->archive.cancelled_writes))
        failure->status = AMXGEMM_ERR_BUSY;
    return start.unchecked && check_first(request, start.unchecked, failure);
}

static void pack_strip(struct submission *submission, struct pool *pool)
{
    struct packing *packing = (struct packing *)submission;
    content_fill(packing->strip.content, &packing->strip.source, pool, &packing->deferred.outcome);
}

/* A client that has given up on the daemon was told that its weight was not registered. */
static uint64_t conclude_strip(struct deferred *deferred)
{
    static const struct store_request publishing = {upload_publish, upload_abandon,
                                                    .reply_bytes = sizeof(uint64_t)};
    struct packing *packing = (struct packing *)deferred;
    if (connection_is_abandoned(deferred->connection))
        deferred->outcome = batch_cancelled;
    struct connection *connection = deferred->connection;
    deferred->is_handed_on =
        upload_finish_strip(&connection->tenant, &packing->strip, &deferred->outcome);
    if (deferred->is_handed_on)
        waitlist_run(connection, deferred->tag, &publishing, packing->strip.upload_id);
    return 0;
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
    packing->deferred.submission.kind = SUBMISSION_FUNCTION;
    packing->deferred.submission.function = pack_strip;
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
    const struct content *content = weight->blob->content;
    struct wire_weight reply = {
        .id = weight->id,
        .n = content->identity.n,
        .k = content->identity.k,
        .packed_bytes = content->bytes,
        .dtype = content->identity.dtype,
        .flags = weight->title.flags,
        .scaling = content->packed.scaling,
        .experts = content->identity.experts,
        .fresh_id = weight->name ? weight_fresh_id(weight->name->space, weight->name->text,
                                                   &content->identity)
                                 : weight->id,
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
    struct weight *weight = access_find_id(request->tenant, request_number(request), failure);
    return weight && access_hold(request->tenant, weight, failure) &&
           request_reply(request, NULL, 0);
}

bool handle_release(const struct request *request, struct failure *failure)
{
    return access_release(request->tenant, request_number(request), failure) &&
           request_reply(request, NULL, 0);
}

bool handle_unregister(const struct request *request, struct failure *failure)
{
    (void)failure;
    static const struct store_request type = {.prepare = access_unregister};
    waitlist_run(request->connection, request->tag, &type, request_number(request));
    return true;
}

bool handle_drop(const struct request *request, struct failure *failure)
{
    (void)failure;
    static const struct store_request type = {.prepare = access_drop};
    waitlist_run(request->connection, request->tag, &type, request_number(request));
    return true;
}
