/* Handlers that publish, open and drop models. */
#include "daemon/server/report.h"
#include "daemon/tenant/access.h"
#include "daemon/tenant/draft.h"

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

bool handle_find_model(const struct request *request, struct failure *failure)
{
    if (!request->name)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "the name is empty");
    uint64_t version = access_name_version(request->tenant, request->name, failure);
    return version && request_reply(request, &version, sizeof version);
}

/* ---- Using ---- */

/* A version must not be in use before the next daemon would know to keep it. */
static bool await_hold(struct tenant *tenant, uint64_t version, struct change *change,
                       struct failure *failure)
{
    const struct store *store = &tenant->commons->store;
    const struct record *record = anchor_find_record(store, version);
    if (!record || !record->model || !access_may_see(tenant, record->title))
        return FAIL(failure, AMXGEMM_ERR_INTERRUPTED,
                    "the version was closed as it was being opened");
    change->result = version;
    if (!access_hold_result(tenant, change, failure))
        return false;
    return !archive_delays_hold(store->archive, tenant->holder, version) || archive_busy(failure);
}

static void reply_to_open(struct connection *connection, uint64_t tag, uint64_t version)
{
    const struct wire_model reply =
        report_version(anchor_find_record(&connection->server->commons.store, version));
    connection_reply(connection, tag, &reply, sizeof reply);
}

bool handle_open(const struct request *request, struct failure *failure)
{
    static const struct store_request type = {.prepare = await_hold, .reply = reply_to_open};
    if (!request->name)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "the name is empty");
    const struct record *version =
        access_find_version(request->tenant, request->name, request_number(request), failure);
    if (!version)
        return false;
    waitlist_run(request->connection, request->tag, &type, version->id);
    return true;
}
