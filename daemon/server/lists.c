/* Handlers that list the weights, models and connections that a client may see, a page at a time.
 */
#include "daemon/server/report.h"
#include "daemon/tenant/access.h"
#include "proto/dtype.h"

#include <inttypes.h>

/* What a page may spend on entries, and the most that one can take besides a name, in which a byte
 * can become a six-character escape. */
enum {
    PAGE_BUDGET = WIRE_MAX_REPLY_BYTES - 128,
    ENTRY_BYTES = 500,
    ESCAPE_BYTES = 6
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
    const int bits = scaling.traits & SCALING_WIDE_A ? 16 : 8;
    const struct format *format = blob->content ? blob->content->packed.format : NULL;
    const struct report_field fields[] = {
        {"name", describe_name(weight->title.name)},
        {"id", describe_id(weight->id)},
        {"dtype", json_string(dtype_name(identity->dtype))},
        {"n", json_integer(identity->n)},
        {"k", json_integer(identity->k)},
        {"experts", json_integer(identity->experts)},
        {"group_size", json_integer(scaling.group_size)},
        {"activation_bits", number_is_floating(identity->dtype) ? json_null() : json_integer(bits)},
        {"packed_bytes", json_integer(blob_bytes(blob))},
        {"compressed", json_boolean(format && format->is_compressed)},
        {"owner", json_integer(weight->title.owner)},
        {"public", json_boolean(weight->title.flags & AMXGEMM_PUBLIC)},
        {"transient", json_boolean(weight->title.flags & AMXGEMM_TRANSIENT)},
        {"damaged", json_boolean(blob_health(blob) == CONTENT_DAMAGED)},
        {"model", describe_name(name_model(weight))},
        {"loose", json_boolean(record_find_loose(weight))},
        {"content", describe_id(blob->number)},
        {"shared", json_boolean(blob->parts > 1)},
        {0},
    };
    const struct usage usage = weight_usage(weight);
    return with_usage(report_object(fields), &usage);
}

bool handle_list(const struct request *request, struct failure *failure)
{
    json_t *page = json_array();
    size_t bytes = 0;
    const struct weight *weight;
    TAILQ_FOREACH (weight, &request->tenant->commons->store.weights, in_store) {
        if (weight->serial < request_number(request) ||
            !access_may_see(request->tenant, weight->title))
            continue;
        bytes +=
            ENTRY_BYTES + escaped_bytes(weight->title.name) + escaped_bytes(name_model(weight));
        if (bytes > PAGE_BUDGET)
            break;
        json_array_append_new(page, describe_weight(weight));
    }
    return report_page(request, "weights", page, weight ? weight->serial : 0, failure);
}

/* ---- Models ---- */

/* `latest` stands for a model that has been dropped. */
static json_t *describe_model(const struct model *model, const struct record *latest)
{
    const struct record *current = model->current;
    int64_t weights = 0;
    int64_t shared_bytes = 0;
    for (size_t i = 0; current && i < current->count; i++) {
        const struct part *part = &current->parts[i];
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
        {"damaged", json_boolean(current && model_find_damage(current))},
        {"older_versions", json_integer(older_versions)},
        {0},
    };
    return report_object(fields);
}

bool handle_models(const struct request *request, struct failure *failure)
{
    json_t *page = json_array();
    size_t bytes = 0;
    const struct model *model;
    TAILQ_FOREACH (model, &request->tenant->commons->store.models, in_store) {
        const struct record *latest =
            model->current ? model->current : LIST_FIRST(&model->versions);
        if (model->serial < request_number(request) || !latest ||
            !access_may_see(request->tenant, latest->title))
            continue;
        bytes += ENTRY_BYTES + escaped_bytes(model->name) +
                 escaped_bytes(model_manifest(latest)->prefix);
        if (bytes > PAGE_BUDGET)
            break;
        json_array_append_new(page, describe_model(model, latest));
    }
    return report_page(request, "models", page, model ? model->serial : 0, failure);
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
