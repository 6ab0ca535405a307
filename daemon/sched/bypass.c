/* Takes one job through its tasks, on the calling thread. */
#include "daemon/sched/bypass.h"

#include <assert.h>

enum {
    MOST_MULTIPLICATIONS = 16384 /* about a microsecond's */
};

/* The kernels multiply whole panels and chunks, however narrow the weight. */
static bool is_trivial(const struct batch *batch)
{
    const struct packed_weight *weight = batch->ops->weight;
    const int64_t row_size = weight->panels * NR * weight->chunks * weight->format->chunk_elements;
    return batch->count == 1 && !batch->awaits_check && weight->experts == 0 &&
           larger(batch->ops->rows.rows, 1) <= MOST_MULTIPLICATIONS / row_size;
}

/* A client that was served lately counts, since it would be passed over without being charged. */
static bool is_alone(const struct queues *queues, const struct flow *flow)
{
    return queues->submission_count == 0 &&
           queues->policy.flows.active_count == (flow->state != FLOW_IDLE);
}

bool bypass_run(struct schedule *schedule, struct submission *submission, int worker)
{
    if (!is_trivial(&submission->batch) || !is_alone(&schedule->queues, &submission->queue->flow))
        return false;
    const struct admitted_op *op = submission->batch.ops;
    struct job job = {op->weight, op->method, &op->rows, .group_count = 1, .has_company = true};
    engine_start(schedule->engine, &job, 1);
    const int64_t ns = job_work_ns(&job) / schedule->seats.count;
    while (!job_is_done(&job)) {
        const struct task_range range = job_take(&job, INT64_MAX);
        assert(range.count > 0); /* no other job has any of the workspace */
        for (int64_t i = 0; i < range.count; i++)
            task_run(task_in(range, i), worker);
        job_settle(range, range.count);
    }
    engine_finish(schedule->engine, &job, 1);
    meter_count_bypass(&schedule->meter, submission, ns);
    submission->done = 1;
    return true;
}
