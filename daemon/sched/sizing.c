/* Works from the planner's estimates, which are for one core. */
#include "daemon/sched/sizing.h"

#include <math.h>

enum {
    /* A worker repays bringing in if it gets this much work. While others wait for workers, it must
     * get enough that the wait for the last one does not show. */
    LEAST_SHARE_NS = 3000,
    AMPLE_SHARE_NS = 100000,

    /* Enough tasks that a late worker's can be taken over, unless they would be shorter than this.
     */
    TASKS_PER_LANE = 4,
    LEAST_TASK_NS = 3000,

    /* A round with lanes cannot be cut short, so it must not be long. */
    LONGEST_LANE_NS = 4000000
};

/* Each job gets its part of the tasks. With every thread, the plan may know of reasons for more.
 * Returns how many there are in all. */
static int64_t divide_jobs(struct pass *pass, bool has_every_thread)
{
    const int64_t each = clamp(pass->work_ns / pass->width / LEAST_TASK_NS, 1, TASKS_PER_LANE);
    const double wanted = pass->width == 1 ? 1 : (double)(pass->width * each);
    int64_t tasks = 0;
    for (struct job *job = pass->jobs; job < pass->jobs + pass->job_count; job++) {
        const double part = (double)job_work_ns(job) / (double)larger(pass->work_ns, 1);
        job_divide(job, lround(wanted * part), larger(lround(pass->width * part), 1),
                   has_every_thread);
        tasks += job->end;
    }
    return tasks;
}

bool sizing_plan(struct pass *pass, int threads, int rivals)
{
    int64_t work_ns = 0;
    bool is_flat = pass->job_count > 0;
    pass->arithmetic_ns = 0;
    for (const struct job *job = pass->jobs; job < pass->jobs + pass->job_count; job++) {
        work_ns += job_work_ns(job);
        pass->arithmetic_ns += job_arithmetic_ns(job);
        is_flat &= job_is_flat(job);
    }
    pass->work_ns = work_ns;
    const int64_t width =
        clamp(threads / (1 + rivals), work_ns / AMPLE_SHARE_NS, work_ns / LEAST_SHARE_NS);
    pass->width = (int)clamp(width, 1, threads);

    const bool has_lanes = is_flat && work_ns / pass->width <= LONGEST_LANE_NS;
    if (has_lanes && (pass->width > 1 || pass->jobs->end > 1))
        pass->width = (int)smaller(pass->width, divide_jobs(pass, pass->width == threads));
    pass->lanes = has_lanes ? pass->width : 1;
    return has_lanes;
}

void sizing_fit_tasks(struct pass *pass, int64_t limit_ns)
{
    pass->limit_ns = limit_ns;
    pass->task_ns = 0;
    for (struct job *job = pass->jobs; job < pass->jobs + pass->job_count; job++) {
        if (limit_ns > 0)
            job_shorten_tasks(job, limit_ns);
        pass->task_ns = larger(pass->task_ns, job_compute_ns(job));
    }
}
