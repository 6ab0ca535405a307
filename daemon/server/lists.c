/* Handlers that list the weights, models and connections that a client may see, a page at a time.
 */
#include "daemon/server/report.h"
#include "daemon/tenant/access.h"
#include "proto/dtype.h"

#include <inttypes.h>
#include <stdio.h>

/* What a page may spend on entries, and the most that one can take besides a name, in which a byte
 * can become a six-character escape. */
enum {
    PAGE_BUDGET = WIRE_MAX_REPLY_BYTES - 128,
    ENTRY_BYTES = 500,
    ESCAPE_BYTES = 6,

    /* Describing a model goes through its entries, so a page also ends after this many. */
    PAGE_MODEL_ENTRIES = 16384
};

static json_t *with_usage(json_t *entry, const struct usage *usage)
{
    json_object_set_new(entry, "ops", json_integer(usage->ops));
    json_object_set_new(entry, "rows", json_integer(usage->rows));
    json_object_set_new(entry, "compute_ns", json_integer(usage->compute_ns));
    return entry;
}

static size_t escaped_bytes(const char *name)
{
    return name ? ESCAPE_BYTES * strlen(name) : 0;
}

/* It is text, because many readers of JSON keep only 53 bits of a number. */
static json_t *describe_id(uint64_t id)
{
    return json_sprintf("%016" PRIx64, id);
}

static json_t *describe_name(const char *name)
{
    return name ? json_string(name) : json_null();
}

/* ---- Weights ---- */

/* Of the latest model to claim it; or NULL. */
static const char *name_model(const struct weight *weight)
{
    const struct part *claim;
    LIST_FOREACH (claim, &weight->claims, in_weight)
        if (claim->record->model)
            return claim->record->title.name;
    return NULL;
}

static json_t *describe_weight(const struct weight *weight)
{
    const struct blob *blob = weight->blob;
    const struct identity *identity = &blob->identity;
    const struct scaling scaling = label_scaling(identity);
    const int bits = scaling_activation_bits(scaling, identity->dtype);
    const struct format *format = blob->content ? blob->content->packed.format : NULL;
    const struct report_field fields[] = {
        {"name", describe_name(weight->title.name)},
        {"id", describe_id(weight->id)},
        {"dtype", json_string(dtype_name(identity->dtype))},
        {"n", json_integer(identity->n)},
        {"k", json_integer(identity->k)},
        {"experts", json_integer(identity->experts)},
        {"group_size", json_integer(scaling.group_size)},
        {"activation_bits", bits ? json_integer(bits) : json_null()},
        {"packed_bytes", json_integer(blob_bytes(blob))},
        {"compressed", json_boolean(format && format->is_compressed)},
        {"owner", json_integer(weight->title.owner)},
        {"public", json_boolean(weight->title.flags & AMXGEMM_PUBLIC)},
        {"transient", json_boolean(weight->title.flags & AMXGEMM_TRANSIENT)},
        {"damaged", json_boolean(blob_is_damaged(blob))},
        {"unloaded", json_boolean(blob->is_unloaded)},
        {"model", describe_name(name_model(weight))},
        {"loose", json_boolean(record_find_loose(weight))},
        {"content", describe_id(blob->number)},
        {"shared", json_boolean(blob->parts > 1)},
        {0},
    };
    const struct usage usage = weight_usage(weight);
    return with_usage(report_object(fields), &usage);
}

static const struct weight *resume_weights(const struct request *request)
{
    const struct store *store = &request->tenant->commons->store;
    const struct weight *next = weight_find_id(store, request->connection->next_listed_weight);
    return next && !next->is_pinned && next->serial == request_number(request)
               ? next
               : TAILQ_FIRST(&store->weights);
}

bool handle_list(const struct request *request, struct failure *failure)
{
    json_t *page = json_array();
    size_t bytes = 0;
    const struct weight *weight = resume_weights(request);
    for (; weight; weight = TAILQ_NEXT(weight, in_store)) {
        if (weight->serial < request_number(request) ||
            !access_may_see(request->tenant, weight->title))
            continue;
        bytes +=
            ENTRY_BYTES + escaped_bytes(weight->title.name) + escaped_bytes(name_model(weight));
        if (bytes > PAGE_BUDGET)
            break;
        json_array_append_new(page, describe_weight(weight));
    }
    request->connection->next_listed_weight = weight ? weight->id : 0;
    return report_page(request, "weights", page, weight ? weight->serial : 0, failure);
}

/* ---- Models ---- */

/* `latest` stands for a model that has been dropped. */
static json_t *describe_model(const struct model *model, const struct record *latest)
{
    const struct record *current = model->current;
    int64_t weights = 0;
    int64_t shared_bytes = 0;
    bool is_damaged = false;
    bool is_unloaded = false;
    for (size_t i = 0; current && i < current->count; i++) {
        const struct part *part = &current->parts[i];
        is_damaged |= part->blob && blob_is_damaged(part->blob);
        is_unloaded |= part->blob && part->blob->is_unloaded;
        weights += part->entry->kind == AMXGEMM_ENTRY_WEIGHT;
        shared_bytes += part->blob && part->blob->parts > 1 ? (int64_t)part->entry->bytes : 0;
    }
    int64_t older_versions = 0;
    const struct record *version;
    LIST_FOREACH (version, &model->versions, in_model)
        older_versions += version != current;

    const struct report_field fields[] = {
        {"name", json_string(model->name)},
        {"prefix", json_string(model_manifest(latest)->prefix)},
        {"version", current ? describe_id(current->id) : json_null()},
        {"owner", json_integer(latest->title.owner)},
        {"public", json_boolean(latest->title.flags & AMXGEMM_PUBLIC)},
        {"transient", json_boolean(latest->title.flags & AMXGEMM_TRANSIENT)},
        {"entries", json_integer(current ? (json_int_t)current->count : 0)},
        {"weights", json_integer(weights)},
        {"bytes", json_integer(current ? current->bytes : 0)},
        {"shared_bytes", json_integer(shared_bytes)},
        {"holders", json_integer(current ? hold_count(current) : 0)},
        {"damaged", json_boolean(is_damaged)},
        {"unloaded", json_boolean(is_unloaded)},
        {"older_versions", json_integer(older_versions)},
        {0},
    };
    return report_object(fields);
}

static const struct record *latest_version(const struct model *model)
{
    return model->current ? model->current : LIST_FIRST(&model->versions);
}

static const struct model *resume_models(const struct request *request)
{
    const struct store *store = &request->tenant->commons->store;
    const struct record *next = anchor_find_record(store, request->connection->next_listed_version);
    return next && next->model && next->model->serial == request_number(request)
               ? next->model
               : TAILQ_FIRST(&store->models);
}

/* Returns the cursor for going on from this model, or 0 for NULL. */
static uint64_t pause_models(const struct request *request, const struct model *next)
{
    const struct record *version = next ? latest_version(next) : NULL;
    request->connection->next_listed_version = version ? version->id : 0;
    return next ? next->serial : 0;
}

bool handle_models(const struct request *request, struct failure *failure)
{
    json_t *page = json_array();
    size_t bytes = 0;
    size_t entries = 0;
    const struct model *model = resume_models(request);
    for (; model && entries < PAGE_MODEL_ENTRIES; model = TAILQ_NEXT(model, in_store)) {
        const struct record *latest = latest_version(model);
        if (model->serial < request_number(request) || !latest ||
            !access_may_see(request->tenant, latest->title))
            continue;
        bytes += ENTRY_BYTES + escaped_bytes(model->name) +
                 escaped_bytes(model_manifest(latest)->prefix);
        if (bytes > PAGE_BUDGET)
            break;
        json_array_append_new(page, describe_model(model, latest));
        entries += latest->count;
    }
    return report_page(request, "models", page, pause_models(request, model), failure);
}

static bool is_openable(const struct model *model, uid_t user)
{
    return model->current && (model->space == user || model->space == STORE_PUBLIC_SPACE);
}

bool handle_next_model(const struct request *request, struct failure *failure)
{
    (void)failure;
    const struct model *model = resume_models(request);
    while (model && (model->serial < request_number(request) ||
                     !is_openable(model, request->tenant->account->uid)))
        model = TAILQ_NEXT(model, in_store);
    if (!model)
        return request_reply(request, NULL, 0);
    const uint64_t next = pause_models(request, TAILQ_NEXT(model, in_store));
    struct wire_listed_model reply = {.next = next ? next : model->serial + 1,
                                      .model = report_version(model->current)};
    snprintf(reply.name, sizeof reply.name, "%s", model->name);
    snprintf(reply.prefix, sizeof reply.prefix, "%s", model_manifest(model->current)->prefix);
    return request_reply(request, &reply, sizeof reply);
}

/* ---- Connections ---- */

static json_t *describe_connection(const struct connection *connection)
{
    const struct report_field fields[] = {
        {"id", json_integer((json_int_t)connection->serial)},
        {"pid", json_integer(connection->pid)},
        {"uid", json_integer(connection->tenant.account->uid)},
        {"transport", json_string(connection->port ? "ring" : "socket")},
        {"priority", json_integer(connection->queue.priority)},
        {"queued_ops", json_integer(connection->tenant.queued_items)},
        {"shared_bytes", json_integer(connection->tenant.segment_bytes)},
        {0},
    };
    return with_usage(report_object(fields), &connection->queue.usage);
}

bool handle_clients(const struct request *request, struct failure *failure)
{
    json_t *page = json_array();
    const struct connection *other;
    TAILQ_FOREACH (other, &request->connection->server->connections, link) {
        if (other->serial < request_number(request) ||
            !access_acts_for(request->tenant, other->tenant.account->uid))
            continue;
        if (json_array_size(page) == PAGE_BUDGET / ENTRY_BYTES)
            break;
        json_array_append_new(page, describe_connection(other));
    }
    return report_page(request, "clients", page, other ? other->serial : 0, failure);
}
