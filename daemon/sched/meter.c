/* Counts passes, and shares their time out among their ops. */
#include "daemon/sched/meter.h"

enum {
    NS_PER_US = 1000,
    ROW_BOUNDS = 13 /* up to 4,096 */
};

void meter_init(struct meter *meter)
{
    meter->queue_ns.unit = meter->compute_ns.unit = NS_PER_US;
    meter->queue_ns.bounds = meter->compute_ns.bounds = HISTOGRAM_MAX_BOUNDS;
    meter->pass_rows.unit = 1;
    meter->pass_rows.bounds = ROW_BOUNDS;
}

static void observe(struct histogram *histogram, int64_t value)
{
    int bucket = 0;
    while (bucket < histogram->bounds && value > histogram->unit << bucket)
        bucket++;
    counter_add(&histogram->buckets[bucket], 1);
    counter_add(&histogram->sum, value);
}

static void count_op(struct usage *usage, const struct admitted_op *op)
{
    counter_add(&usage->ops, 1);
    counter_add(&usage->rows, op->rows.rows);
}

static void count_on_weights(const struct admitted_op *op)
{
    for (int i = 0; i < OP_WEIGHTS; i++)
        if (op->contents[i])
            count_op(&op->contents[i]->usage, op);
}

void meter_open_pass(struct meter *meter, const struct pass *pass)
{
    for (size_t i = 0; i < pass->submission_count; i++) {
        struct submission *submission = pass->submissions[i];
        if (submission->waiting_since_ns)
            observe(&meter->queue_ns, pass->opened_ns - submission->waiting_since_ns);
        submission->waiting_since_ns = 0;
    }
    if (pass_is_function(pass))
        return;
    counter_add(&meter->passes, 1);
    counter_add(&meter->ops, (int64_t)pass->op_count);
    counter_add(&meter->merged_ops, (int64_t)(pass->op_count - pass->job_count));
    for (const struct job *job = pass->jobs; job < pass->jobs + pass->job_count; job++) {
        int64_t rows = 0;
        for (size_t i = 0; i < job->group_count; i++)
            rows += job->groups[i].rows;
        observe(&meter->pass_rows, rows);
    }
    for (size_t t = 0; t < pass->submission_count; t++) {
        const struct submission *submission = pass->submissions[t];
        for (size_t i = submission->done; i < submission->done + submission->taken; i++) {
            count_op(&submission->queue->usage, &submission->batch.ops[i]);
            count_on_weights(&submission->batch.ops[i]);
        }
    }
}

static void share_out(const struct submission *submission, double ns_per_size)
{
    for (size_t i = submission->done; i < submission->done + submission->taken; i++) {
        const struct admitted_op *op = &submission->batch.ops[i];
        int64_t ns = (int64_t)(ns_per_size * pass_op_size(op, PASS_FREE_ROWS));
        counter_add(&submission->queue->usage.compute_ns, ns);
        int weights = 1 + (op->routing.up != NULL) + (op->routing.down != NULL);
        for (int w = 0; w < OP_WEIGHTS; w++)
            if (op->contents[w])
                counter_add(&op->contents[w]->usage.compute_ns, ns / weights);
    }
}

void meter_charge_pass(const struct pass *pass, int64_t ns)
{
    if (pass_is_function(pass))
        counter_add(&pass->submissions[0]->queue->usage.compute_ns, ns);
    else
        for (size_t i = 0; i < pass->submission_count; i++)
            share_out(pass->submissions[i], (double)ns / pass->size);
}

void meter_close_pass(struct meter *meter, int64_t ns)
{
    observe(&meter->compute_ns, ns);
}

void meter_count_bypass(struct meter *meter, const struct submission *submission, int64_t ns)
{
    const struct admitted_op *op = submission->batch.ops;
    counter_add(&meter->passes, 1);
    counter_add(&meter->ops, 1);
    observe(&meter->queue_ns, 0);
    observe(&meter->pass_rows, op->rows.rows);
    observe(&meter->compute_ns, ns);
    struct usage *const usages[] = {&submission->queue->usage, &op->contents[0]->usage};
    for (int i = 0; i < 2; i++) {
        count_op(usages[i], op);
        counter_add(&usages[i]->compute_ns, ns);
    }
}
