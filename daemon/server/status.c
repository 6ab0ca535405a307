/* Handlers that describe the daemon as a whole: its state, and its counters. */
#include "daemon/platform/amx.h"
#include "daemon/platform/clock.h"
#include "daemon/server/report.h"
#include "daemon/store/budget.h"
#include "proto/dtype.h"
#include "proto/linux.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

static json_t *describe_kernels(const struct toolkit *toolkit)
{
    json_t *kernels = json_object();
    for (const struct format *const *row = format_table; *row; row++)
        json_object_set_new(kernels, dtype_name((*row)->dtype),
                            json_string(toolkit_kernel(toolkit, (*row)->methods[0])->name));
    return kernels;
}

static json_t *describe_amx_obstacle(const struct failure *amx)
{
    if (amx_is_enabled())
        return json_null();
    if (!amx_is_advertised())
        return json_string("cpu");
    if (amx->status == AMXGEMM_OK)
        return json_string("isa");
    return json_string(amx->status == AMXGEMM_ERR_DENIED ? "kernel" : "self_test");
}

static json_t *describe_keeping_obstacle(enum keeping keeping)
{
    static const char *const names[] = {
        [KEEPING_NO_MANAGER] = "no_manager",
        [KEEPING_NO_ANSWER] = "no_answer",
        [KEEPING_NO_STORE] = "no_store",
        [KEEPING_STORE_FULL] = "store_full",
    };
    return keeping == KEEPING_CONFIRMED ? json_null() : json_string(names[keeping]);
}

static json_t *describe_errno(int number)
{
    return number ? json_string(linux_errno_name(number)) : json_null();
}

static json_t *describe_user_limits(const struct limits *limits)
{
    json_t *object = json_object();
    for (enum resource resource = 0; resource < RESOURCE_LIMITED; resource++)
        json_object_set_new(object, resource_name(resource), json_integer(limits->user[resource]));
    return object;
}

static void set_by_number(json_t *object, int64_t number, json_t *value)
{
    char key[sizeof "-9223372036854775808"];
    snprintf(key, sizeof key, "%" PRId64, number);
    json_object_set_new(object, key, value);
}

static json_t *describe_user_shares(const struct limits *limits)
{
    json_t *object = json_object();
    for (size_t i = 0; i < limits->share_count; i++)
        set_by_number(object, limits->shares[i].uid, json_real(limits->shares[i].share));
    return object;
}

static json_t *describe_threads(const struct placement *placement)
{
    json_t *object = json_object();
    for (int i = 0; i < placement->home_count; i++)
        set_by_number(object, placement->homes[i].node, json_integer(placement->homes[i].threads));
    return object;
}

static json_t *describe_resident_bytes(void)
{
    size_t bytes;
    return uv_resident_set_memory(&bytes) == 0 ? json_integer((json_int_t)bytes) : json_null();
}

bool handle_status(const struct request *request, struct failure *failure)
{
    const struct server *server = request->connection->server;
    const struct placement *placement = server->config.placement;
    const struct store *store = &server->commons.store;
    const struct archive *archive = store->archive;
    const struct ledger *ledger = &server->commons.ledger;
    const struct toolkit *toolkit = engine_toolkit(server->config.engine);
    const struct meter *meter = dispatcher_meter(server->dispatcher);
    enum keeping keeping = server->supervision.probe.verdict;
    const struct page_state *pages = &store->content_context.page_state;
    struct budget *budget = ledger->limits.budget;
    struct budget_summary summary =
        budget ? budget_summarise(budget, ledger) : (struct budget_summary){0};
    const struct report_field fields[] = {
        {"version", json_string(AMXGEMM_VERSION_TEXT)},
        {"pid", json_integer(getpid())},
        {"started_unix_ms", json_integer(server->started_unix_ms)},
        {"uptime_ms", json_integer((clock_now_ns() - server->started_ns) / 1000000)},
        {"isa", json_string(isa_name(toolkit->isa))},
        {"amx", json_string(server->config.amx->message)},
        {"amx_obstacle", describe_amx_obstacle(server->config.amx)},
        {"backend", json_string(backend_name(toolkit->backend))},
        {"compress", json_string(compression_name(store->content_context.compression.when))},
        {"kernels", describe_kernels(toolkit)},
        {"threads", json_integer(placement->threads)},
        {"numa_node", json_integer(placement->homes->node)},
        {"numa_nodes", json_string(id_set_format(&placement->nodes).text)},
        {"numa_threads", describe_threads(placement)},
        {"numa_misplaced_bytes", json_integer(pages->misplaced_bytes)},
        {"numa_bound", json_boolean(placement->bind_errno == 0)},
        {"numa_errno", describe_errno(placement->bind_errno)},
        {"weights", json_integer(store->count)},
        {"models", json_integer(store->model_count)},
        {"packed_bytes", json_integer(ledger->used[RESOURCE_WEIGHT_BYTES])},
        {"deduplicated_bytes", json_integer(store->deduplicated_bytes)},
        {"memory_limit", json_integer(ledger->limits.daemon[RESOURCE_WEIGHT_BYTES])},
        {"budget_bytes", json_integer(budget ? budget->bytes : 0)},
        {"budget_reserved_bytes", json_integer(summary.reserved)},
        {"budget_others_bytes", json_integer(summary.others)},
        {"budget_weights_bytes", json_integer(summary.weights)},
        {"budget_work_bytes", json_integer(summary.work)},
        {"resident_bytes", describe_resident_bytes()},
        {"huge_bytes", json_integer(pages->huge.granted_bytes)},
        {"huge_eligible_bytes", json_integer(pages->huge.asked_bytes)},
        {"huge_copied_bytes", json_integer(pages->copied_bytes)},
        {"huge_pages_errno", describe_errno(pages->huge_errno)},
        {"packings", json_integer(store->packings)},
        {"keeping", json_boolean(keeping == KEEPING_CONFIRMED)},
        {"keeping_obstacle", describe_keeping_obstacle(keeping)},
        {"kept_weights", json_integer(server->recovery.kept)},
        {"unchecked_weights", json_integer(store->unchecked_count)},
        {"damaged_weights", json_integer(store->damaged)},
        {"lost_records", json_integer(store->lost_records)},
        {"foreign_weights", json_integer(server->recovery.foreign)},
        {"foreign_bytes", json_integer(ledger->foreign_bytes)},
        {"state_dir", archive ? json_string(archive->folder.path) : json_null()},
        {"state_bytes", json_integer(archive ? archive->bytes : 0)},
        {"unsaved_weights", json_integer(archive ? archive_count_unsaved(archive) : 0)},
        {"unloaded_weights", json_integer(store->unloaded)},
        {"state_errors", json_integer(archive ? archive->errors : 0)},
        {"state_error",
         archive && archive->errors ? json_string(archive->complaint.message) : json_null()},
        {"clients", json_integer(ledger->used[RESOURCE_CONNECTIONS])},
        {"shared_blocks", json_integer(ledger->used[RESOURCE_BLOCKS])},
        {"shared_bytes", json_integer(ledger->used[RESOURCE_BLOCK_BYTES])},
        {"shared_limit", json_integer(ledger->limits.daemon[RESOURCE_BLOCK_BYTES])},
        {"user_limits", describe_user_limits(&ledger->limits)},
        {"user_shares", describe_user_shares(&ledger->limits)},
        {"holds", json_integer(ledger->used[RESOURCE_HOLDS])},
        {"ring_requests", json_integer(server->commons.ring_requests)},
        {"ops", json_integer(meter->ops)},
        {"merged_ops", json_integer(meter->merged_ops)},
        {"passes", json_integer(meter->passes)},
        {"pauses", json_integer(meter->pauses)},
        {0},
    };
    return report_reply(request, report_object(fields), failure);
}

static json_t *count_requests(const struct server *server)
{
    json_t *counts = json_object();
    for (enum wire_type type = WIRE_HELLO; type < WIRE_TYPE_END; type++) {
        int64_t count = server->requests[type];
        if (type == WIRE_SUBMIT)
            count += server->commons.ring_requests;
        if (request_type_name(type))
            json_object_set_new(counts, request_type_name(type), json_integer(count));
    }
    return counts;
}

static json_t *count_errors(const struct commons *commons)
{
    static const char *const names[TENANT_STATUSES] = {
        [AMXGEMM_ERR_INVALID] = "invalid",
        [AMXGEMM_ERR_UNSUPPORTED] = "unsupported",
        [AMXGEMM_ERR_NOT_FOUND] = "not_found",
        [AMXGEMM_ERR_EXISTS] = "exists",
        [AMXGEMM_ERR_DENIED] = "denied",
        [AMXGEMM_ERR_LIMIT] = "limit",
        [AMXGEMM_ERR_BUSY] = "busy",
        [AMXGEMM_ERR_NO_MEMORY] = "no_memory",
        [AMXGEMM_ERR_UNAVAILABLE] = "unavailable",
        [AMXGEMM_ERR_INTERRUPTED] = "interrupted",
    };
    json_t *counts = json_object();
    for (int status = 0; status < TENANT_STATUSES; status++)
        if (names[status])
            json_object_set_new(counts, names[status], json_integer(commons->refusals[status]));
    return counts;
}

static json_t *describe_histogram(const struct histogram *histogram)
{
    json_t *bounds = json_array();
    json_t *counts = json_array();
    for (int i = 0; i < histogram->bounds; i++)
        json_array_append_new(bounds, json_integer(histogram->unit << i));
    for (int i = 0; i <= histogram->bounds; i++)
        json_array_append_new(counts, json_integer(histogram->buckets[i]));
    const struct report_field fields[] = {
        {"bounds", bounds}, {"counts", counts}, {"sum", json_integer(histogram->sum)}, {0}};
    return report_object(fields);
}

bool handle_metrics(const struct request *request, struct failure *failure)
{
    const struct server *server = request->connection->server;
    const struct meter *meter = dispatcher_meter(server->dispatcher);
    const struct report_field fields[] = {
        {"requests", count_requests(server)},
        {"errors", count_errors(&server->commons)},
        {"queue_ns", describe_histogram(&meter->queue_ns)},
        {"compute_ns", describe_histogram(&meter->compute_ns)},
        {"pass_rows", describe_histogram(&meter->pass_rows)},
        {0},
    };
    return report_reply(request, report_object(fields), failure);
}
