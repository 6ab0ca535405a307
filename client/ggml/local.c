/* ggml's threads spin for milliseconds after their work, on the cores that the daemon needs next.
 * So short work is done on the calling thread alone, and long work on threads that then exit. */
#include "client/ggml/local.h"

#include <pthread.h>
#include <stdatomic.h>

/* A thread is started for each so much work: half a millisecond, in elements. */
#define WORK_PER_THREAD INT64_C(500000)
#define MULTIPLICATIONS_PER_ELEMENT 4

/* llama.cpp tells the backends of its image and audio encoders no number, so they follow the
 * model's. */
static atomic_int latest_threads = GGML_DEFAULT_N_THREADS;

ggml_backend_dev_t local_device(void)
{
    return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
}

bool local_init(struct local *local)
{
    ggml_backend_reg_t reg = ggml_backend_dev_backend_reg(local_device());
    *local = (struct local){
        .cpu = ggml_backend_dev_init(local_device(), NULL),
        .set_threads = ggml_backend_reg_get_proc_address(reg, "ggml_backend_set_n_threads"),
        .set_abort_callback =
            ggml_backend_reg_get_proc_address(reg, "ggml_backend_set_abort_callback"),
    };
    return local->cpu;
}

void local_destroy(struct local *local)
{
    ggml_backend_free(local->cpu);
}

void local_set_threads(struct local *local, int threads)
{
    latest_threads = local->max_threads = threads;
}

static int64_t work_of(const struct ggml_tensor *node)
{
    struct ggml_tensor *const *src = node->src;
    switch (node->op) {
    case GGML_OP_MUL_MAT:
    case GGML_OP_MUL_MAT_ID:
        return ggml_nelements(node) * src[0]->ne[0] / MULTIPLICATIONS_PER_ELEMENT;
    case GGML_OP_FLASH_ATTN_EXT:
        return (ggml_nelements(src[0]) + ggml_nelements(node)) * src[1]->ne[1] /
               MULTIPLICATIONS_PER_ELEMENT;
    case GGML_OP_SET_ROWS: /* whose result is a whole cache */
        return ggml_nelements(src[0]);
    default:
        return ggml_nelements(node);
    }
}

struct job {
    ggml_backend_t cpu;
    struct ggml_cgraph graph;
    enum ggml_status status;
};

static void *run(void *argument)
{
    struct job *job = argument;
    job->status = ggml_backend_graph_compute(job->cpu, &job->graph);
    return NULL;
}

enum ggml_status local_compute(const struct local *local, const struct ggml_cgraph *graph,
                               int first, int end)
{
    int64_t work = 0;
    for (int i = first; i < end; i++)
        if (node_is_work(graph->nodes[i]))
            work += MAX(work_of(graph->nodes[i]), 1);
    if (work == 0)
        return GGML_STATUS_SUCCESS;

    struct job job = {local->cpu, *graph, GGML_STATUS_FAILED};
    job.graph.nodes += first;
    job.graph.n_nodes = end - first;
    job.graph.uid = 0;

    /* OpenMP keeps a team until the thread that led it exits. */
    const int max_threads = local->max_threads ? local->max_threads : latest_threads;
    const int threads = (int)MIN(work / WORK_PER_THREAD, max_threads);
    if (threads > 1) {
        local->set_threads(local->cpu, threads);
        pthread_t leader;
        if (pthread_create(&leader, NULL, run, &job) == 0) {
            pthread_join(leader, NULL);
            return job.status;
        }
    }
    local->set_threads(local->cpu, 1);
    run(&job);
    return job.status;
}
