/* A pass's life: opened, given rounds and workers, charged for as it goes, and closed. */
#include "daemon/sched/schedule.h"

#include "daemon/sched/sizing.h"

#include <stdlib.h>

enum {
    EXTRA_PASSES = 16, /* beyond one for each worker; and a user that has none open may always */

    /* What the workers do not time: joining a pass, and admitting and answering an op. */
    JOINING_NS = 2000,
    OP_NS = 1000
};

/* ---- Memory ---- */

static size_t pass_bytes(int threads)
{
    return sizeof(struct pass) + threads * sizeof(struct lane);
}

int64_t schedule_bytes(int threads)
{
    return (int64_t)(sizeof(struct schedule) + threads * sizeof(struct seat) +
                     (threads + EXTRA_PASSES) * pass_bytes(threads));
}

/* The arrays are left untouched, as few passes need more than their first pages. */
static bool add_spare(struct schedule *schedule)
{
    const int threads = schedule->seats.count;
    struct pass *pass = aligned_alloc(alignof(struct pass), pass_bytes(threads));
    if (!pass)
        return false;
    memset(pass, 0, offsetof(struct pass, submissions));
    pass->round.lanes = memset(pass + 1, 0, threads * sizeof(struct lane));
    TAILQ_INSERT_HEAD(&schedule->spare, pass, link);
    return true;
}

bool schedule_init(struct schedule *schedule, struct engine *engine)
{
    const struct machine *machine = &engine_toolkit(engine)->machine;
    schedule->engine = engine;
    schedule->lookahead.cache_bytes = machine->cpu.l2_bytes * 3 / 4;
    TAILQ_INIT(&schedule->open);
    TAILQ_INIT(&schedule->wanting);
    TAILQ_INIT(&schedule->spare);
    meter_init(&schedule->meter);
    queues_init(&schedule->queues, machine->threads);
    return seats_open(&schedule->seats, machine->threads) && add_spare(schedule);
}

void schedule_clear(struct schedule *schedule)
{
    TAILQ_CONCAT(&schedule->spare, &schedule->open, link);
    EACH (pass, pass, &schedule->spare, link)
        free(pass);
    queues_clear(&schedule->queues);
    seats_close(&schedule->seats);
}

/* ---- Opening and closing ---- */

static void set_wanting(struct schedule *schedule, struct pass *pass, bool wants_workers)
{
    if (wants_workers && !pass->wants_workers)
        TAILQ_INSERT_TAIL(&schedule->wanting, pass, in_wanting);
    if (pass->wants_workers && !wants_workers)
        TAILQ_REMOVE(&schedule->wanting, pass, in_wanting);
    pass->wants_workers = wants_workers;
}

void schedule_note_crew(struct schedule *schedule, struct pass *pass)
{
    set_wanting(schedule, pass, pass->crew.size < pass->wanted);
    if (pass->crew.size == 0)
        pass->run_ns = 0;
}

static void note_loss(struct crew *crew, void *schedule)
{
    schedule_note_crew(schedule, (struct pass *)((char *)crew - offsetof(struct pass, crew)));
}

void schedule_collect(struct schedule *schedule)
{
    seats_collect(&schedule->seats, note_loss, schedule);
}

bool schedule_can_open(struct schedule *schedule, const struct user *user)
{
    return (schedule->open_count < schedule->seats.count + EXTRA_PASSES ||
            user->open_passes == 0) &&
           (!TAILQ_EMPTY(&schedule->spare) || add_spare(schedule));
}

static int find_home(const struct schedule *schedule, const struct pass *pass)
{
    if (schedule->seats.homes == 1 || pass_is_function(pass))
        return PASS_NO_HOME;
    for (const struct job *job = pass->jobs; job < pass->jobs + pass->job_count; job++)
        if (job->weight->parts > 0 || job->weight->home != pass->jobs->weight->home)
            return PASS_NO_HOME;
    return pass->jobs->weight->home;
}

struct pass *schedule_open_pass(struct schedule *schedule, struct submission *lead)
{
    struct queues *queues = &schedule->queues;
    struct user *user = lead->queue->flow.user;
    struct pass *pass = TAILQ_FIRST(&schedule->spare);
    TAILQ_REMOVE(&schedule->spare, pass, link);
    TAILQ_INSERT_TAIL(&schedule->open, pass, link);
    pass->number = ++schedule->passes;
    pass->lead = &lead->queue->flow;
    pass->opened_ns = pass->dealt_ns = schedule_now(schedule);
    pass->opener = user;
    user->open_passes++;
    pass->charged_ns = pass->found_no_room = 0;
    pass->is_urgent = false;
    atomic_store_explicit(&pass->round.busy_ns, 0, memory_order_relaxed);
    pass_gather(pass, lead, queues);
    pass->home = find_home(schedule, pass);
    meter_open_pass(&schedule->meter, pass);

    const int rivals = policy_rivals(&queues->policy, pass->lead, schedule->open_count);
    pass->jobs->has_company = schedule->open_count++ > 0;
    engine_start(schedule->engine, pass->jobs, pass->job_count);
    const bool has_lanes = sizing_plan(pass, schedule->seats.count, rivals);
    pass->ahead_ns = lookahead_note_pass(&schedule->lookahead, pass, has_lanes ? pass->lanes : 0);
    pass->is_timed = pass->job_count == 1 && job_wants_timing(pass->jobs);
    pass->wanted = pass->width;
    if (pass_is_function(pass))
        schedule->function = pass;
    schedule_note_crew(schedule, pass);
    return pass;
}

/* Leaves the pass's flows in schedule->flows, and returns how many there are. */
static size_t charge(struct schedule *schedule, struct pass *pass, int64_t untimed_ns)
{
    const int64_t busy_ns =
        atomic_load_explicit(&pass->round.busy_ns, memory_order_relaxed) - pass->charged_ns;
    const size_t count = pass_list_flows(pass, schedule->flows);
    pass->charged_ns += busy_ns;
    pass->run_ns += pass->crew.size > 0 ? busy_ns / pass->width : 0;
    schedule->unmerged_ns += pass->lead->weight ? 0 : busy_ns;
    policy_charge(&schedule->queues.policy, schedule->flows, count, busy_ns + untimed_ns,
                  busy_ns / pass->width);
    meter_charge_pass(pass, busy_ns / schedule->seats.count);
    return count;
}

/* Workers that finish early cannot start on another weight while the memory is busy with this one,
 * so a pass takes them for as long as it lasts. */
static struct convoy_sample sample_of(const struct schedule *schedule, const struct pass *pass,
                                      size_t flows)
{
    const int threads = schedule->seats.count;
    const int64_t taken_ns = larger(pass->charged_ns + (int64_t)pass->width * JOINING_NS,
                                    (schedule_now(schedule) - pass->dealt_ns) * pass->width);
    return (struct convoy_sample){flows, taken_ns / threads, pass->arithmetic_ns / threads,
                                  pass->ahead_ns};
}

static void close_pass(struct schedule *schedule, struct pass *pass, bool is_done)
{
    struct policy *policy = &schedule->queues.policy;
    const int threads = schedule->seats.count;
    const int64_t now_ns = schedule_now(schedule);
    const size_t count = charge(schedule, pass, (int64_t)pass->op_count * OP_NS);
    if (is_done && pass->is_timed && pass->number == schedule->passes && pass->jobs->cuts == 1)
        pass->jobs->ns = now_ns - pass->opened_ns;
    engine_finish(schedule->engine, pass->jobs, pass->job_count);
    meter_close_pass(&schedule->meter, pass->charged_ns / threads);
    if (is_done && pass->lead->weight)
        convoy_measure(&policy->convoys, sample_of(schedule, pass, count));
    schedule->last_weight = pass->lead->weight;

    if (pass == schedule->function) {
        policy_note_tasks(policy, pass->lead, now_ns - pass->opened_ns, now_ns);
        schedule->function = NULL;
        queues_resume(&schedule->queues);
    }
    if (pass == schedule->evicting)
        schedule->evicting = NULL;
    policy_complete(policy, schedule->flows, count, pass->number, pass->width, now_ns);
    pass_disband(pass, &schedule->queues);
    set_wanting(schedule, pass, false);
    TAILQ_REMOVE(&schedule->open, pass, link);
    TAILQ_INSERT_HEAD(&schedule->spare, pass, link);
    schedule->open_count--;
    pass->opener->open_passes--;
    schedule->endings++;
}

/* ---- Rounds ---- */

static bool are_done(const struct pass *pass)
{
    for (size_t i = 0; i < pass->job_count; i++)
        if (!job_is_done(&pass->jobs[i]))
            return false;
    return true;
}

static bool take_round(struct schedule *schedule, struct pass *pass)
{
    struct policy *policy = &schedule->queues.policy;
    if (!pass_is_function(pass)) {
        sizing_fit_tasks(pass, policy_task_ns(policy, pass->lead, schedule_now(schedule)));
        policy_note_tasks(policy, pass->lead, pass->task_ns + (int64_t)pass->op_count * OP_NS,
                          schedule_now(schedule));
    }
    struct round *round = &pass->round;
    pass->has_round = round_begin(round, pass->jobs, pass->job_count, pass->lanes,
                                  pass->home == PASS_NO_HOME ? schedule->seats.homes : 1);
    if (pass->has_round)
        pass->wanted =
            (int)smaller(pass->width, larger(round->packing_end, round->end - round->packing_end));
    return pass->has_round;
}

static bool has_any_round(const struct schedule *schedule)
{
    EACH (pass, pass, &schedule->open, link)
        if (pass->has_round && !pass_is_function(pass))
            return true;
    return false;
}

/* Others lose their packed A only for a pass that is owed the room, or if waiting would free none.
 */
bool schedule_begin_round(struct schedule *schedule, struct pass *pass)
{
    if (!take_round(schedule, pass) && !are_done(pass) &&
        (pass == schedule->evicting || !has_any_round(schedule))) {
        engine_evict(schedule->engine);
        take_round(schedule, pass);
    }
    if (!pass->has_round && are_done(pass)) {
        close_pass(schedule, pass, true);
        return false;
    }
    pass->found_no_room = pass->has_round ? 0 : schedule->endings + 1;
    if (pass->has_round && pass == schedule->evicting)
        schedule->evicting = NULL;
    return pass->has_round;
}

void schedule_post(struct schedule *schedule, struct pass *pass)
{
    pass->next_ended = atomic_load_explicit(&schedule->ended, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&schedule->ended, &pass->next_ended, pass))
        continue;
}

/* The next round waits until the pass has workers again, so that meanwhile it can be evicted. */
static void end_round(struct schedule *schedule, struct pass *pass)
{
    const bool may_pause = round_settle(&pass->round);
    crew_dismiss(&pass->crew, &schedule->seats);
    schedule->endings++;
    pass->has_round = pass->is_urgent = false;
    pass->wanted = pass->width;
    if (are_done(pass) || pass_is_cancelled(pass)) {
        close_pass(schedule, pass, are_done(pass));
        return;
    }
    if (!may_pause)
        take_round(schedule, pass);
    set_wanting(schedule, pass, true);
}

bool schedule_end_rounds(struct schedule *schedule)
{
    if (!atomic_load_explicit(&schedule->ended, memory_order_relaxed))
        return false;
    for (struct pass *pass = atomic_exchange(&schedule->ended, NULL), *next; pass; pass = next) {
        next = pass->next_ended;
        end_round(schedule, pass);
    }
    return true;
}

/* Every round runs a task at least, so that a job ends however often it is cut short. */
static void cut_short(struct schedule *schedule, struct pass *pass, int64_t kept)
{
    pass->is_timed = false;
    if (round_trim(&pass->round, kept))
        schedule_post(schedule, pass);
}

/* ---- Reviewing ---- */

static void choose_lead(struct pass *pass, struct flow *const *flows, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (policy_precedes(flows[i], pass->lead))
            pass->lead = flows[i];
}

static bool is_owed_room(const struct schedule *schedule, const struct pass *pass)
{
    EACH (pass, holder, &schedule->open, link)
        if (holder->crew.size > 0 && !pass_is_function(holder) &&
            policy_is_owed(pass->lead, holder->lead, holder->run_ns))
            return true;
    return false;
}

static void review_pass(struct schedule *schedule, struct pass *pass)
{
    const int64_t now_ns = schedule_now(schedule);
    if (atomic_load_explicit(&pass->round.busy_ns, memory_order_relaxed) - pass->charged_ns >
        (int64_t)pass->submission_count * OP_NS)
        choose_lead(pass, schedule->flows, charge(schedule, pass, 0));

    const bool is_cancelled = pass_is_cancelled(pass);
    if (!pass->has_round) {
        if (is_cancelled)
            close_pass(schedule, pass, false);
        else if (!schedule->evicting && pass->found_no_room && is_owed_room(schedule, pass))
            schedule->evicting = pass;
        return;
    }
    const int64_t limit_ns = policy_task_ns(&schedule->queues.policy, pass->lead, now_ns);
    const bool is_coarse = limit_ns > 0 && pass->task_ns > limit_ns &&
                           (pass->limit_ns == 0 || pass->limit_ns > 2 * limit_ns);
    pass->is_urgent = is_cancelled || schedule->evicting;
    if (pass->is_urgent || is_coarse)
        cut_short(schedule, pass, !is_cancelled);

    /* Its workers have lost their cores, or are still in other passes' tasks. */
    if (pass->crew.size >= pass->wanted && round_has_tasks(&pass->round) &&
        now_ns - pass->dealt_ns > SCHEDULE_REVIEW_NS + 2 * (pass->work_ns / pass->width))
        pass->wanted = (int)smaller(pass->crew.size + 1, schedule->seats.count);
    schedule_note_crew(schedule, pass);
}

static void survey(struct schedule *schedule)
{
    int64_t lost_ns = 0;
    for (int i = 0; i < schedule->seats.count; i++)
        lost_ns += atomic_load_explicit(&schedule->seats.all[i].lost_ns, memory_order_relaxed);
    policy_survey(&schedule->queues.policy, schedule->unmerged_ns + lost_ns - schedule->lost_ns,
                  schedule_now(schedule));
    schedule->lost_ns = lost_ns;
    schedule->unmerged_ns = 0;
}

/* Most passes are over before any review sees them. */
bool schedule_review(struct schedule *schedule)
{
    const int64_t now_ns = schedule_now(schedule);
    if (now_ns - schedule->reviewed_ns < SCHEDULE_REVIEW_NS)
        return false;
    schedule->reviewed_ns = now_ns;
    schedule_collect(schedule);
    EACH (pass, pass, &schedule->open, link)
        if (now_ns - pass->opened_ns >= SCHEDULE_REVIEW_NS)
            review_pass(schedule, pass);
    if (policy_needs_survey(&schedule->queues.policy, now_ns))
        survey(schedule);
    return true;
}
