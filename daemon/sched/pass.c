/* Finds the ops that can share a pass over a weight. */
#include "daemon/sched/pass.h"

#include "daemon/tenant/stages.h"

#include <math.h>

_Static_assert(STAGES_WINDOW <= ROUND_MAX_JOBS, "a whole stage fits in a pass");

/* Sizes are as pass_op_size gives them. */
struct gathering {
    struct pass *pass;
    struct queues *queues;
    double lead_size; /* with free rows */
    double row_size;  /* of one row on each of the pass's weights */
    bool is_trial;    /* ops are only added up, and not taken */
};

static double row_size(const struct admitted_op *op)
{
    return routing_visit_size(&op->routing, op->weight) * (double)larger(op->routing.per_row, 1);
}

double pass_op_size(const struct admitted_op *op, int64_t least_rows)
{
    const struct packed_weight *weight = op->weight;
    if (weight->experts == 0)
        return row_size(op) * (double)larger(op->rows.rows, least_rows);
    const int64_t visits = larger(op->rows.rows * op->routing.per_row, 1);
    return routing_visit_size(&op->routing, weight) *
           (double)larger(visits, PASS_FREE_ROWS * smaller(visits, weight->experts));
}

static size_t stage_end(const struct submission *submission)
{
    const struct admitted_op *ops = submission->batch.ops;
    size_t end = submission->done + 1;
    while (end < submission->batch.count && ops[end].stage == ops[submission->done].stage)
        end++;
    return end;
}

/* What the submission would wait for if it ran by itself. */
static double stage_size(const struct submission *submission)
{
    double size = 0;
    for (size_t i = submission->done, end = stage_end(submission); i < end; i++)
        size += pass_op_size(&submission->batch.ops[i], PASS_FREE_ROWS);
    return size;
}

static struct job *job_for(struct pass *pass, const struct admitted_op *op)
{
    for (size_t i = 0; i < pass->job_count; i++)
        if (pass->jobs[i].weight == op->weight && pass->jobs[i].method == op->method &&
            pass->partners[i][0] == op->routing.up && pass->partners[i][1] == op->routing.down)
            return &pass->jobs[i];
    return NULL;
}

/* Order means nothing within a stage, so the op trades places with the first that is not taken. */
static void take(const struct gathering *gathering, struct submission *submission, size_t index,
                 struct job *job)
{
    struct pass *pass = gathering->pass;
    struct admitted_op *ops = submission->batch.ops;
    struct admitted_op op = ops[index];
    ops[index] = ops[submission->done + submission->taken];
    ops[submission->done + submission->taken] = op;

    if (submission->taken++ == 0) {
        pass->submissions[pass->submission_count++] = submission;
        queues_lend(gathering->queues, submission, pass);
    }
    pass->op_count++;
    pass->size += pass_op_size(&op, PASS_FREE_ROWS);
    job->group_count++;
}

static struct gathering take_lead(struct pass *pass, struct submission *lead, struct queues *queues)
{
    struct gathering gathering = {pass, queues, .lead_size = stage_size(lead)};
    for (size_t i = lead->done, end = stage_end(lead); i < end; i++) {
        const struct admitted_op *op = &lead->batch.ops[i];
        if (!job_for(pass, op)) {
            pass->partners[pass->job_count][0] = op->routing.up;
            pass->partners[pass->job_count][1] = op->routing.down;
            pass->jobs[pass->job_count++] =
                (struct job){.weight = op->weight, .method = op->method};
            gathering.row_size += row_size(op);
        }
        lead->queue->flow.user->pass_size += pass_op_size(op, 1);
        take(&gathering, lead, i, job_for(pass, op));
    }
    return gathering;
}

static void merge_submission(const struct gathering *gathering, struct submission *submission)
{
    struct pass *pass = gathering->pass;
    struct submission_queue *queue = submission->queue;
    struct user *user = queue->flow.user;
    if (user->pass_size >= user->pass_limit || atomic_load(&submission->cancelled) ||
        (user->is_rationed && !policy_has_claim(&queue->flow)) ||
        gathering->lead_size > PASS_MAX_RATIO * stage_size(submission))
        return;
    const uint64_t number = 2 * pass->number + gathering->is_trial;
    if (queue->gathering != number)
        queue->gathered = 0;
    queue->gathering = number;

    for (size_t i = submission->done, end = stage_end(submission); i < end; i++) {
        struct job *job = job_for(pass, &submission->batch.ops[i]);
        double size = pass_op_size(&submission->batch.ops[i], 1);
        if (!job || pass->op_count == PASS_MAX_OPS ||
            queue->gathered + size > PASS_MAX_RATIO * gathering->lead_size ||
            user->pass_size + size > user->pass_limit)
            continue;
        queue->gathered += size;
        user->pass_size += size;
        if (!gathering->is_trial)
            take(gathering, submission, i, job);
    }
}

/* In the order of their arrival, so that limited places go round. The lead has an op of each job.
 */
static void merge_waiting(const struct gathering *gathering)
{
    struct pass *pass = gathering->pass;
    const struct submission *lead = pass->submissions[0];
    const struct job *next = pass->jobs;
    for (size_t i = lead->done; i < lead->done + lead->taken; i++) {
        const struct admitted_op *op = &lead->batch.ops[i];
        if (job_for(pass, op) != next)
            continue;
        EACH (submission, other, queues_waiting_for(gathering->queues, op->contents[0]), in_bucket)
            if (job_for(pass, &other->batch.ops[other->done]) == next)
                merge_submission(gathering, other);
        next++;
    }
}

/* A user that offers far more than the least that any user does is rationed: it may add that much,
 * and the rows that cost next to nothing. Otherwise the others would wait for all of its ops. If
 * the lead alone is over its ration, its user has the pass to itself. */
static void ration_users(struct gathering gathering, struct user *leader)
{
    const struct policy *policy = &gathering.queues->policy;
    double lead_size = leader->pass_size;
    gathering.is_trial = true;
    merge_waiting(&gathering);

    double least = INFINITY;
    double total = 0;
    bool has_many_flows = false; /* which would fill the free rows of every pass */
    EACH (user, user, &policy->flows.users, link) {
        least = user->pass_size > 0 && user->pass_size < least ? user->pass_size : least;
        total += user->pass_size;
        has_many_flows |= user->pass_size > 0 && user->active_flows > PASS_FREE_ROWS;
    }
    double ration = least + (double)convoy_spare_ops(&policy->convoys) * gathering.row_size;
    double unrationed = fmax(ration, CONVOY_MAX_RATIO * least);
    bool is_free = !has_many_flows && total <= PASS_FREE_ROWS * gathering.row_size;
    bool is_private = !is_free && lead_size > unrationed;
    EACH (user, user, &policy->flows.users, link) {
        user->is_rationed = !is_free && !is_private && user->pass_size > unrationed;
        if (user->is_rationed)
            user->pass_limit = ration;
        else if (is_private && user != leader)
            user->pass_limit = 0;
        user->pass_size = user == leader ? lead_size : 0;
    }
}

static void lay_out_groups(struct pass *pass)
{
    struct row_group *next = pass->groups;
    for (struct job *job = pass->jobs; job < pass->jobs + pass->job_count; job++) {
        job->groups = next;
        job->routings = job->weight->experts > 0 ? &pass->routings[next - pass->groups] : NULL;
        next += job->group_count;
        job->group_count = 0;
    }
    for (struct submission **submission = pass->submissions;
         submission < pass->submissions + pass->submission_count; submission++) {
        struct admitted_op *ops = (*submission)->batch.ops + (*submission)->done;
        for (struct admitted_op *op = ops; op < ops + (*submission)->taken; op++) {
            struct job *job = job_for(pass, op);
            size_t index = (size_t)(job->groups - pass->groups) + job->group_count++;
            pass->groups[index] = op->rows;
            pass->routings[index] = &op->routing;
        }
    }
}

void pass_gather(struct pass *pass, struct submission *lead, struct queues *queues)
{
    const struct flows *flows = &queues->policy.flows;
    pass->job_count = pass->op_count = pass->submission_count = 0;
    pass->size = 0;
    EACH (user, user, &flows->users, link) {
        user->pass_size = 0;
        user->is_rationed = false;
    }
    if (submission_needs_function(lead)) {
        pass->submissions[pass->submission_count++] = lead;
        queues_lend(queues, lead, pass);
        return;
    }
    struct gathering gathering = take_lead(pass, lead, queues);

    /* A narrowed user adds no more than one connection could. */
    EACH (user, user, &flows->users, link)
        user->pass_limit = policy_is_narrowed(user, queues->times.now_ns)
                               ? PASS_FEW_ROWS * gathering.row_size
                               : INFINITY;
    if (flows_have_several_users(flows))
        ration_users(gathering, lead->queue->flow.user);
    merge_waiting(&gathering);
    lay_out_groups(pass);
}

size_t pass_list_flows(const struct pass *pass, struct flow **flows)
{
    size_t count = 0;
    for (size_t i = 0; i < pass->submission_count; i++)
        if (submission_is_first(pass->submissions[i]))
            flows[count++] = &pass->submissions[i]->queue->flow;
    return count;
}

bool pass_is_cancelled(const struct pass *pass)
{
    for (size_t i = 0; i < pass->submission_count; i++)
        if (!atomic_load_explicit(&pass->submissions[i]->cancelled, memory_order_relaxed))
            return false;
    return true;
}

static bool has_fault(const struct submission *submission)
{
    for (size_t i = submission->done; i < submission->done + submission->taken; i++)
        if (submission->batch.ops[i].routing.fault.is_set)
            return true;
    return false;
}

void pass_disband(struct pass *pass, struct queues *queues)
{
    for (size_t i = 0; i < pass->submission_count; i++) {
        struct submission *submission = pass->submissions[i];
        submission->done =
            has_fault(submission) ? submission->batch.count : submission->done + submission->taken;
        submission->taken = 0;
    }
    queues_take_back(queues, pass->submissions, pass->submission_count);
}
