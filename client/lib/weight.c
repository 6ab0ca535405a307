/* The calls on a weight that is already registered: lookup, describe, unregister and read_rows. */
#include "client/lib/argument.h"
#include "client/lib/client.h"

#include <inttypes.h>

#define FIRST_INFO_BYTES offsetof(amxgemm_weight_info, activation_bits)
#define ROW_BATCH_BYTES ((size_t)16 << 20) /* a row of the longest K */

/* The first transient weight shows that the client needs a lifeline. If the daemon changes before
 * it has that, the hold may be gone, and is taken again. */
static amxgemm_status look_up(amxgemm_client *client, const char *name, struct wire_weight *weight)
{
    for (;;) {
        struct call call = {
            .message = call_with_name((struct wire_message){.header.type = WIRE_LOOKUP}, name),
            .reply = weight,
            .reply_capacity = sizeof *weight,
        };
        amxgemm_status status = connection_call(&client->connection, &call);
        if (status != AMXGEMM_OK || !(weight->flags & AMXGEMM_TRANSIENT) ||
            (status = registry_give_lifeline(&client->registry)) ||
            call.generation == client->connection.calls.generation)
            return status;
    }
}

static void export_info(const struct wire_weight *weight, amxgemm_weight_info *out)
{
    amxgemm_weight_info info = {
        .id = weight->id,
        .n = weight->n,
        .k = weight->k,
        .group_size = weight->scaling.group_size,
        .packed_bytes = weight->packed_bytes,
        .dtype = weight->dtype,
        .flags = weight->flags,
        .activation_bits = scaling_activation_bits(weight->scaling, weight->dtype),
        .experts = weight->experts,
    };
    memcpy(info.content_hash, weight->content_hash, sizeof info.content_hash);
    argument_export(out, &info, sizeof info);
}

amxgemm_status amxgemm_lookup(amxgemm_client *client, const char *name, amxgemm_weight_info *out)
{
    struct wire_weight weight = {0};
    amxgemm_status status;
    if ((status = client_check(client)) || (status = argument_check_name(name)) ||
        (status = argument_check_size(out, FIRST_INFO_BYTES, "amxgemm_weight_info")) ||
        (status = look_up(client, name, &weight)))
        return status;
    if (weight.flags & AMXGEMM_TRANSIENT)
        registry_set_transient(&client->registry, weight.id, true);
    registry_learn(&client->registry, weight.id, &weight);
    export_info(&weight, out);
    return AMXGEMM_OK;
}

amxgemm_status amxgemm_describe(amxgemm_client *client, amxgemm_weight_id id,
                                amxgemm_weight_info *out)
{
    struct wire_weight weight;
    amxgemm_status status;
    if ((status = client_check(client)) ||
        (status = argument_check_size(out, FIRST_INFO_BYTES, "amxgemm_weight_info")) ||
        (status = registry_describe(&client->registry, id, &weight)))
        return status;
    export_info(&weight, out);
    return AMXGEMM_OK;
}

amxgemm_status amxgemm_unregister(amxgemm_client *client, amxgemm_weight_id id)
{
    amxgemm_status status = client_check(client);
    if (status != AMXGEMM_OK)
        return status;
    /* To this client the weight is transient, even if another has since registered it for good. */
    bool is_transient = registry_is_transient(&client->registry, id);
    struct call call = {.message = call_about(is_transient ? WIRE_RELEASE : WIRE_UNREGISTER, &id)};
    status = connection_call(&client->connection, &call);
    if (status == AMXGEMM_OK || status == AMXGEMM_ERR_NOT_FOUND)
        registry_forget(&client->registry, id);
    /* The daemon may have dropped the weight just before it died. */
    return status == AMXGEMM_ERR_NOT_FOUND && call.was_begun ? AMXGEMM_OK : status;
}

/* Every row is checked before the first batch, so that a refusal writes nothing. */
static amxgemm_status check_rows(amxgemm_client *client, const struct shape *shape,
                                 const int64_t *rows, size_t count, const float *out)
{
    static const struct matrix_names names = {"out", "count", "k", "k", "dtype"};
    struct matrix_shape matrix = {&names, (int64_t)count, shape->k, 0, AMXGEMM_F32};
    struct extent extent;
    amxgemm_status status;
    if ((status = argument_measure(&extent, &matrix)) ||
        (status = memory_locate(&client->memory, out, &extent, "out", &(struct wire_matrix){0})) ||
        (status = client_check_bytes(client, rows, (int64_t)(count * sizeof *rows), "rows")))
        return status;
    const int64_t channels = shape->n * (shape->experts ? shape->experts : 1);
    for (size_t i = 0; i < count; i++)
        if (rows[i] < 0 || rows[i] >= channels)
            return ERROR(INVALID, "rows[%zu] is %" PRId64 ", outside the weight's %" PRId64 " rows",
                         i, rows[i], channels);
    return AMXGEMM_OK;
}

static amxgemm_status read_batch(amxgemm_client *client, const struct shape *shape,
                                 const int64_t *rows, size_t count, float *out)
{
    size_t bytes = count * shape->k * sizeof *out;
    struct lease lease;
    amxgemm_status status = staging_acquire(&client->staging, bytes, &lease);
    if (status != AMXGEMM_OK)
        return status;

    struct wire_read_rows request = {.weight = shape->id, .out = {lease.segment, lease.offset, 0}};
    struct wire_message message = {
        .header.type = WIRE_READ_ROWS,
        .body = &request,
        .body_bytes = sizeof request,
        .tail = rows,
        .tail_bytes = count * sizeof *rows,
    };
    status = connection_ask(&client->connection, message, NULL, NULL);
    if (status == AMXGEMM_OK)
        memcpy(out, lease.data, bytes);
    staging_release(&client->staging, &lease);
    return status;
}

amxgemm_status amxgemm_read_rows(amxgemm_client *client, amxgemm_weight_id id, const int64_t *rows,
                                 size_t count, float *out)
{
    struct shape shape;
    amxgemm_status status;
    if ((status = client_check(client)) ||
        (status = registry_get_shape(&client->registry, id, &shape)) || count == 0 ||
        (status = check_rows(client, &shape, rows, count, out)))
        return status;

    size_t fitting = ROW_BATCH_BYTES / (shape.k * sizeof *out);
    size_t batch = fitting < 1 ? 1 : fitting < WIRE_MAX_ROWS ? fitting : WIRE_MAX_ROWS;
    for (size_t done = 0; done < count && status == AMXGEMM_OK; done += batch)
        status = read_batch(client, &shape, rows + done,
                            batch < count - done ? batch : count - done, out + done * shape.k);
    return status;
}
