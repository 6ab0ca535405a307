/* The calls on a weight that is already registered: lookup, unregister and read_rows. */
#include "client/lib/argument.h"
#include "client/lib/call.h"
#include "client/lib/hold.h"
#include "client/lib/shape.h"
#include "client/lib/staging.h"

#include <inttypes.h>

#define ROW_BATCH_BYTES ((size_t)16 << 20) /* a row of the longest K */

amxgemm_status amxgemm_lookup(amxgemm_client *client, const char *name, amxgemm_weight_info *out)
{
    amxgemm_status status;
    if ((status = client_check(client)) || (status = argument_check_name(name)) ||
        (status = argument_check_size(out, sizeof *out, "amxgemm_weight_info")))
        return status;

    struct wire_message message = {
        .header.type = WIRE_LOOKUP, .tail = name, .tail_bytes = strlen(name)};
    struct wire_weight weight = {0};
    uint64_t generation = client->generation;
    if ((status = call_run(client, message, &weight, &(size_t){sizeof weight})))
        return status;
    if (weight.flags & AMXGEMM_TRANSIENT)
        hold_remember(client, weight.id, generation);

    size_t struct_size = out->struct_size;
    memset(out, 0, struct_size);
    out->struct_size = struct_size;
    out->id = weight.id;
    out->n = weight.n;
    out->k = weight.k;
    out->group_size = weight.scaling.group_size;
    out->packed_bytes = weight.packed_bytes;
    out->dtype = weight.dtype;
    out->flags = weight.flags;
    memcpy(out->content_hash, weight.content_hash, sizeof out->content_hash);
    return AMXGEMM_OK;
}

amxgemm_status amxgemm_unregister(amxgemm_client *client, amxgemm_weight_id id)
{
    amxgemm_status status = client_check(client);
    if (status != AMXGEMM_OK)
        return status;
    /* To this client the weight is transient, even if another has since registered it for good. */
    struct call call = {
        .message = call_about(hold_forget(client, id) ? WIRE_RELEASE : WIRE_UNREGISTER, &id)};
    status = call_make(client, &call);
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
    struct extent indexes = {.bytes = (int64_t)(count * sizeof *rows)};
    amxgemm_status status;
    if ((status = argument_measure(&extent, &matrix)) ||
        (status = block_locate(client, out, &extent, "out", &(struct wire_matrix){0})) ||
        (status = block_locate(client, rows, &indexes, "rows", &(struct wire_matrix){0})))
        return status;
    for (size_t i = 0; i < count; i++)
        if (rows[i] < 0 || rows[i] >= shape->n)
            return ERROR(INVALID, "rows[%zu] is %" PRId64 ", outside the weight's %" PRId64 " rows",
                         i, rows[i], shape->n);
    return AMXGEMM_OK;
}

static amxgemm_status read_batch(amxgemm_client *client, const struct shape *shape,
                                 const int64_t *rows, size_t count, float *out)
{
    size_t bytes = count * shape->k * sizeof *out;
    struct block *block;
    amxgemm_status status = staging_acquire(client, bytes, &block);
    if (status != AMXGEMM_OK)
        return status;

    struct wire_read_rows request = {.weight = shape->id, .out.segment = block->segment};
    struct wire_message message = {
        .header.type = WIRE_READ_ROWS,
        .body = &request,
        .body_bytes = sizeof request,
        .tail = rows,
        .tail_bytes = count * sizeof *rows,
    };
    status = call_run(client, message, NULL, NULL);
    if (status == AMXGEMM_OK)
        memcpy(out, block->base, bytes);
    staging_release(client, block);
    return status;
}

amxgemm_status amxgemm_read_rows(amxgemm_client *client, amxgemm_weight_id id, const int64_t *rows,
                                 size_t count, float *out)
{
    struct shape shape;
    amxgemm_status status;
    if ((status = client_check(client)) || (status = shape_get(client, id, &shape)) || count == 0 ||
        (status = check_rows(client, &shape, rows, count, out)))
        return status;

    size_t fitting = ROW_BATCH_BYTES / (shape.k * sizeof *out);
    size_t batch = fitting < 1 ? 1 : fitting < WIRE_MAX_ROWS ? fitting : WIRE_MAX_ROWS;
    for (size_t done = 0; done < count && status == AMXGEMM_OK; done += batch)
        status = read_batch(client, &shape, rows + done,
                            batch < count - done ? batch : count - done, out + done * shape.k);
    return status;
}
