/* Handlers that publish, open, list and drop models. */
#include "daemon/server/request.h"
#include "daemon/tenant/access.h"
#include "daemon/tenant/draft.h"

#include <stdio.h>

/* ---- Publishing ---- */

bool handle_draft(const struct request *request, struct failure *failure)
{
    const struct wire_draft *body = request->body;
    const struct draft *draft = draft_begin(request->tenant, request->name, body->flags, failure);
    if (!draft)
        return false;
    const struct wire_drafted reply = {draft->number,
                                       request->tenant->account->used[RESOURCE_WEIGHTS] > 0};
    return request_reply(request, &reply, sizeof reply);
}

bool handle_pin(const struct request *request, struct failure *failure)
{
    const struct wire_pin *body = request->body;
    struct draft *draft = draft_find(request->tenant, body->draft, failure);
    uint64_t id = draft ? draft_pin_weight(request->tenant, draft, body->weight, failure) : 0;
    return id && request_reply(request, &id, sizeof id);
}

bool handle_discard(const struct request *request, struct failure *failure)
{
    (void)failure;
    draft_discard(request->tenant, request_number(request));
    return request_reply(request, NULL, 0);
}

bool handle_publish(const struct request *request, struct failure *failure)
{
    static const struct store_request type = {draft_publish, draft_discard,
                                              .reply_bytes = sizeof(uint64_t)};
    const struct draft *draft =
        draft_complete(request->tenant, request->name, request->body, failure);
    if (draft)
        waitlist_run(request->connection, request->tag, &type, draft->number);
    return draft != NULL;
}

/* The model is looked up afresh at each attempt, since an earlier change may replace it. */
static bool drop_model(struct tenant *tenant, uint64_t number, struct change *change,
                       struct failure *failure)
{
    const struct draft *draft = draft_find(tenant, number, failure);
    uint64_t version = draft ? access_name_version(tenant, draft->name, failure) : 0;
    return version && access_drop(tenant, version, change, failure);
}

/* An empty draft keeps the name while the request waits. */
bool handle_drop_model(const struct request *request, struct failure *failure)
{
    static const struct store_request type = {.prepare = drop_model, .finish = draft_discard};
    const struct draft *draft = draft_begin(request->tenant, request->name, 0, failure);
    if (draft)
        waitlist_run(request->connection, request->tag, &type, draft->number);
    return draft != NULL;
}

/* ---- Using ---- */

static struct wire_model describe(const struct record *version)
{
    return (struct wire_model){
        .version = version->id,
        .manifest = version->manifest->id,
        .manifest_bytes = version->text->payload_bytes,
        .entries = (int64_t)version->count,
        .bytes = version->bytes,
        .flags = version->title.flags,
        .owner = version->title.owner,
    };
}

/* A version must not be in use before the next daemon would know to keep it. */
static bool await_hold(struct tenant *tenant, uint64_t version, struct change *change,
                       struct failure *failure)
{
    (void)change;
    const struct store *store = &tenant->commons->store;
    const struct record *record = anchor_find_record(store, version);
    if (!record || !record->model || !access_may_see(tenant, record->title))
        return FAIL(failure, AMXGEMM_ERR_INTERRUPTED,
                    "the version was closed as it was being opened");
    return !archive_delays_hold(store->archive, tenant->holder, version) ||
           archive_put_off(failure);
}

static void reply_to_open(struct connection *connection, uint64_t tag, uint64_t version)
{
    const struct wire_model reply =
        describe(anchor_find_record(&connection->server->commons.store, version));
    connection_reply(connection, tag, &reply, sizeof reply);
}

bool handle_open(const struct request *request, struct failure *failure)
{
    static const struct store_request type = {.prepare = await_hold, .reply = reply_to_open};
    if (!request->name)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "the name is empty");
    const struct record *version =
        access_find_version(request->tenant, request->name, request_number(request), failure);
    if (!version || !hold_take(request->tenant->holder, version->id, true, failure))
        return false;
    waitlist_run(request->connection, request->tag, &type, version->id);
    return true;
}

bool handle_next_model(const struct request *request, struct failure *failure)
{
    (void)failure;
    const struct model *model;
    TAILQ_FOREACH (model, &request->tenant->commons->store.models, in_store)
        if (model->serial >= request_number(request) && model->current &&
            (model->space == request->tenant->account->uid || model->space == STORE_PUBLIC_SPACE))
            break;
    if (!model)
        return request_reply(request, NULL, 0);
    struct wire_listed_model reply = {.next = model->serial + 1, .model = describe(model->current)};
    snprintf(reply.name, sizeof reply.name, "%s", model->name);
    snprintf(reply.prefix, sizeof reply.prefix, "%s", model_manifest(model->current)->prefix);
    return request_reply(request, &reply, sizeof reply);
}
