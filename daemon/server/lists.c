/* Handlers that list the weights and the connections that a client may see, a page at a time. */
#include "daemon/server/report.h"
#include "daemon/tenant/access.h"
#include "proto/dtype.h"

#include <inttypes.h>

/* What a page may spend on entries, and the most that one can take besides a name, in which a byte
 * can become a six-character escape. */
enum {
    PAGE_BUDGET = WIRE_MAX_REPLY_BYTES - 128,
    ENTRY_BYTES = 400,
    ESCAPE_BYTES = 6
};

static json_t *with_usage(json_t *entry, const struct usage *usage)
{
    json_object_set_new(entry, "ops", json_integer(usage->ops));
    json_object_set_new(entry, "rows", json_integer(usage->rows));
    json_object_set_new(entry, "compute_ns", json_integer(usage->compute_ns));
    return entry;
}

/* The ID is text, because many readers of JSON keep only 53 bits of a number. */
static json_t *describe_weight(const struct weight *weight)
{
    const struct content *content = weight->content;
    const int bits = content->packed.scaling.traits & SCALING_WIDE_A ? 16 : 8;
    const struct report_field fields[] = {
        {"name", weight->title.name ? json_string(weight->title.name) : json_null()},
        {"id", json_sprintf("%016" PRIx64, weight->id)},
        {"dtype", json_string(dtype_name(content->identity.dtype))},
        {"n", json_integer(content->identity.n)},
        {"k", json_integer(content->identity.k)},
        {"experts", json_integer(content->identity.experts)},
        {"group_size", json_integer(content->packed.scaling.group_size)},
        {"activation_bits",
         number_is_floating(content->identity.dtype) ? json_null() : json_integer(bits)},
        {"packed_bytes", json_integer(content->bytes)},
        {"compressed", json_boolean(content->packed.format->is_compressed)},
        {"owner", json_integer(weight->title.owner)},
        {"public", json_boolean(weight->title.flags & AMXGEMM_PUBLIC)},
        {"transient", json_boolean(weight->title.flags & AMXGEMM_TRANSIENT)},
        {"damaged", json_boolean(content->health == CONTENT_DAMAGED)},
        {0},
    };
    return with_usage(report_object(fields), &content->usage);
}

bool handle_list(const struct request *request, struct failure *failure)
{
    json_t *page = json_array();
    size_t bytes = 0;
    const struct weight *weight;
    TAILQ_FOREACH (weight, &request->tenant->commons->store.weights, in_store) {
        if (weight->serial < request_number(request) || !access_may_see(request->tenant, weight))
            continue;
        bytes += ENTRY_BYTES + (weight->title.name ? ESCAPE_BYTES * strlen(weight->title.name) : 0);
        if (bytes > PAGE_BUDGET)
            break;
        json_array_append_new(page, describe_weight(weight));
    }
    return report_page(request, "weights", page, weight ? weight->serial : 0, failure);
}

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
