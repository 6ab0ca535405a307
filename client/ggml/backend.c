/* Divides a graph between the daemon and ggml's CPU path. */
#include "client/ggml/backend.h"

#include "client/ggml/buffer.h"
#include "client/ggml/daemon.h"
#include "client/ggml/local.h"
#include "client/ggml/remote.h"

#include <stdatomic.h>

struct backend {
    struct ggml_backend base;
    struct local local;
};

static atomic_int backend_count;

static struct local *local_of(ggml_backend_t backend)
{
    return &((struct backend *)backend)->local;
}

/* A batch writes its results sooner than ggml's order would, and may have to be repeated. So all
 * that it touches must have memory of its own until it ends. */
static void keep_apart(const struct ggml_cgraph *graph, const struct batch *batch,
                       const struct ggml_backend_graph_optimize_params *allocator)
{
    struct ggml_tensor *last = graph->nodes[batch->end - 1];
    for (int i = 0; i < batch->count; i++)
        for (enum input input = 0; input < INPUTS; input++)
            if (batch->products[i].inputs[input])
                allocator->add_alloc_dep(allocator->user_data, batch->products[i].inputs[input],
                                         last);
}

static void graph_optimize(ggml_backend_t backend, struct ggml_cgraph *graph,
                           struct ggml_backend_graph_optimize_params *allocator)
{
    (void)backend;
    batch_gather(graph);
    struct batch batch;
    for (int next = 0; next < graph->n_nodes; next = MAX(next + 1, batch.end))
        if (batch_find(graph, next, &batch))
            keep_apart(graph, &batch, allocator);
}

/* The nodes from `done` to `next` wait for the CPU path, and so do any that the daemon fails at. */
static enum ggml_status graph_compute(ggml_backend_t backend, struct ggml_cgraph *graph)
{
    int done = 0;
    for (int next = 0, end; next < graph->n_nodes; next = end) {
        struct ggml_tensor *node = graph->nodes[next];
        struct batch batch;
        const bool is_batch = batch_find(graph, next, &batch);
        const bool is_remote = is_batch || (node_is_work(node) && node_is_lookup(node));
        amxgemm_client *client = is_remote ? daemon_client() : NULL;
        end = is_batch ? batch.end : next + 1;
        if (!client || (is_batch && !buffer_share(client, node->buffer)))
            continue;

        const enum ggml_status status = local_compute(local_of(backend), graph, done, next);
        if (status != GGML_STATUS_SUCCESS)
            return status;
        const enum outcome outcome =
            is_batch ? remote_multiply(client, &batch) : remote_look_up(client, node);
        if (outcome == UNSAFE)
            return GGML_STATUS_FAILED;
        done = outcome == DONE ? end : next;
    }
    return local_compute(local_of(backend), graph, done, graph->n_nodes);
}

static const char *get_name(ggml_backend_t backend)
{
    (void)backend;
    return BACKEND_NAME;
}

static void free_backend(ggml_backend_t backend)
{
    local_destroy(local_of(backend));
    free(backend);
    backend_count--;
}

ggml_backend_t backend_create(ggml_backend_dev_t device)
{
    static ggml_guid guid = {0x5d, 0x1c, 0xe8, 0x37, 0x9a, 0x42, 0x4b, 0x06,
                             0xb1, 0x7e, 0x63, 0xd0, 0x28, 0xf5, 0x8c, 0xa9};
    struct backend *backend = malloc(sizeof *backend);
    if (!backend || !local_init(&backend->local)) {
        free(backend);
        return NULL;
    }
    backend->base = (struct ggml_backend){
        .guid = &guid,
        .iface.get_name = get_name,
        .iface.free = free_backend,
        .iface.graph_compute = graph_compute,
        .iface.graph_optimize = graph_optimize,
        .device = device,
    };
    backend_count++;
    return &backend->base;
}

bool backend_exists(void)
{
    return backend_count > 0;
}

void backend_set_threads(ggml_backend_t backend, int threads)
{
    local_set_threads(local_of(backend), threads);
}

void backend_set_abort_callback(ggml_backend_t backend, ggml_abort_callback callback, void *data)
{
    const struct local *local = local_of(backend);
    local->set_abort_callback(local->cpu, callback, data);
}
