/* Turns tensors into the library's ops, and waits for them. */
#include "client/ggml/remote.h"

#include "client/ggml/daemon.h"
#include "client/ggml/weight.h"

static enum outcome conclude(amxgemm_status status)
{
    if (status == AMXGEMM_ERR_NO_MEMORY) {
        WARN("%s", amxgemm_last_error());
        return UNSAFE;
    }
    if (status == AMXGEMM_ERR_NOT_FOUND)
        weights_forget();
    return daemon_check(status) ? DONE : NOT_DONE;
}

static int32_t index_at(const struct ggml_tensor *indexes, int64_t i)
{
    const char *row = (const char *)indexes->data + i / indexes->ne[0] * indexes->nb[1];
    return *(const int32_t *)(row + i % indexes->ne[0] * indexes->nb[0]);
}

static const void *data_of(const struct ggml_tensor *tensor)
{
    return tensor ? tensor->data : NULL;
}

/* ---- Products -------------------------------------------------------------------------------- */

struct list {
    int count;
    amxgemm_op ops[BATCH_MAX_PRODUCTS];
    amxgemm_routing routings[BATCH_MAX_PRODUCTS];
    int32_t *gathered[BATCH_MAX_PRODUCTS]; /* experts that were not evenly spaced, or NULL */
};

/* Where each of a row's experts has an input of its own, those are the rows of A. */
static bool list_experts(const struct product *product, amxgemm_routing *routing,
                         int32_t **gathered)
{
    const struct ggml_tensor *experts = product->inputs[INPUT_EXPERTS];
    const int64_t count = ggml_nelements(experts);
    for (int64_t i = 0; i < count; i++)
        if (index_at(experts, i) < 0)
            return false; /* ggml's way to skip an expert, which the daemon lacks */

    routing->experts = experts->data;
    if (product->inputs[INPUT_A]->ne[1] == 1) {
        routing->per_row = experts->ne[0];
        routing->ldexperts = tensor_row_stride(experts);
        return true;
    }
    routing->per_row = 1;
    if (ggml_is_contiguous(experts))
        return true;
    routing->experts = *gathered = malloc(count * sizeof **gathered);
    for (int64_t i = 0; *gathered && i < count; i++)
        (*gathered)[i] = index_at(experts, i);
    return *gathered;
}

static bool route(amxgemm_client *client, const struct product *product, amxgemm_routing *routing)
{
    routing->factors = data_of(product->inputs[INPUT_FACTORS]);
    routing->up_bias = data_of(product->inputs[INPUT_UP_BIAS]);
    routing->down_bias = data_of(product->inputs[INPUT_DOWN_BIAS]);
    routing->limit = product->limit;
    routing->slope = product->slope;
    routing->up_offset = product->up_offset;
    return (!product->up || (routing->up = weight_id(client, product->up, true))) &&
           (!product->down || (routing->down = weight_id(client, product->down, true)));
}

static bool append(amxgemm_client *client, const struct product *product, struct list *list)
{
    const struct ggml_tensor *a = product->inputs[INPUT_A];
    const bool is_routed = product->inputs[INPUT_EXPERTS];
    const int i = list->count++;

    amxgemm_op *op = &list->ops[i];
    *op = amxgemm_op_init();
    op->m = ggml_nrows(a);
    op->a = a->data, op->a_dtype = weight_dtype(a->type), op->lda = tensor_row_stride(a);
    op->c = product->c->data, op->c_dtype = AMXGEMM_F32;
    op->activation = product->activation;
    op->bias = data_of(product->inputs[INPUT_BIAS]);
    op->mul = data_of(product->inputs[INPUT_MUL]);
    op->weight = weight_id(client, product->weight, is_routed);
    if (!op->weight || !is_routed)
        return op->weight;

    amxgemm_routing *routing = &list->routings[i];
    *routing = amxgemm_routing_init();
    op->routing = routing;
    return route(client, product, routing) && list_experts(product, routing, &list->gathered[i]);
}

enum outcome remote_multiply(amxgemm_client *client, const struct batch *batch)
{
    struct list list = {0};
    bool is_listed = true;
    for (int i = 0; i < batch->count && is_listed; i++)
        is_listed =
            ggml_is_empty(batch->products[i].c) || append(client, &batch->products[i], &list);
    enum outcome outcome = is_listed ? DONE : NOT_DONE;
    if (is_listed && list.count > 0)
        outcome = conclude(amxgemm_matmul_list(client, list.ops, list.count));
    for (int i = 0; i < list.count; i++)
        free(list.gathered[i]);
    return outcome;
}

/* ---- Rows ------------------------------------------------------------------------------------ */

enum outcome remote_look_up(amxgemm_client *client, struct ggml_tensor *node)
{
    const int64_t count = ggml_nelements(node->src[1]);
    if (count == 0)
        return DONE;
    const amxgemm_weight_id table = weight_id(client, node->src[0], false);
    int64_t *rows = table ? malloc(count * sizeof *rows) : NULL;
    if (!rows)
        return NOT_DONE;
    for (int64_t i = 0; i < count; i++)
        rows[i] = index_at(node->src[1], i);
    const amxgemm_status status = amxgemm_read_rows(client, table, rows, count, node->data);
    free(rows);
    return conclude(status);
}
