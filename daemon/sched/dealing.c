/* Finds who wants workers and who should give some up, until nothing changes. */
#include "daemon/sched/dealing.h"

enum {
    RETRY_NS = 1000,    /* while something wants workers */
    PROMPT_NS = 100000, /* a task that is no longer lets its worker listen often enough */
    BUSY_PASSES = 4
};

/* One go at giving orders. */
struct dealing {
    struct schedule *schedule;
    int self;
    bool may_preempt;
    bool has_dealt, has_called_others, has_long_work;
};

static int workers_wanted(const struct schedule *schedule, const struct pass *pass)
{
    if (!pass->has_round)
        return schedule->evicting || schedule_lacks_room_for(schedule, pass) ? 0 : pass->width;
    return round_has_tasks(&pass->round) ? pass->wanted - pass->crew.size : 0;
}

static struct pass *first_wanting(const struct schedule *schedule)
{
    struct pass *best = NULL;
    EACH (pass, pass, &schedule->wanting, in_wanting) {
        if (workers_wanted(schedule, pass) <= 0)
            continue;
        if (pass->is_urgent)
            return pass;
        if (!best || policy_precedes(pass->lead, best->lead))
            best = pass;
    }
    return best;
}

static int64_t run_ns_of(const struct pass *pass)
{
    return pass->crew.size > 0 ? pass->run_ns : -1;
}

/* Of the passes that should give way, the one that has had the most. */
static struct pass *find_victim(const struct schedule *schedule, const struct flow *flow,
                                const struct pass *own)
{
    struct pass *victim = NULL;
    EACH (pass, pass, &schedule->open, link) {
        if (pass == own || pass->crew.size == 0 || pass->is_urgent || pass_is_function(pass) ||
            (victim && !policy_precedes(victim->lead, pass->lead)))
            continue;
        if (((own && own->is_urgent) || policy_is_owed(flow, pass->lead, pass->run_ns)) &&
            round_has_tasks(&pass->round))
            victim = pass;
    }
    return victim;
}

static void enlist(struct dealing *dealing, struct pass *pass, int worker, bool helps)
{
    const struct order order = {pass, helps ? CREW_HELP : pass->crew.size};
    crew_add(&pass->crew, &dealing->schedule->seats, worker, order);
    dealing->has_dealt = true;
    dealing->has_called_others |= worker != dealing->self;
}

/* Returns how many of them the pass's home has not got. */
static int enlist_at_home(struct dealing *dealing, struct pass *pass, int count, bool spares_dealer)
{
    const struct seats *seats = &dealing->schedule->seats;
    for (int worker = CREW_NOBODY;
         count > 0 && (worker = seats_next_free(seats, worker + 1)) != CREW_NOBODY;) {
        if (seats->all[worker].home == pass->home && !(spares_dealer && worker == dealing->self)) {
            enlist(dealing, pass, worker, false);
            count--;
        }
    }
    return count;
}

/* The dealer is awake and has the pass in its cache, so it takes a narrow one itself. But while
 * there is much to deal and others to do it, it had better go on dealing. */
static void enlist_free(struct dealing *dealing, struct pass *pass, int count, bool helps)
{
    const struct schedule *schedule = dealing->schedule;
    const struct seats *seats = &schedule->seats;
    const bool stays_out = schedule->open_count >= BUSY_PASSES && seats->free_count > count;
    if (pass->home != PASS_NO_HOME)
        count = enlist_at_home(dealing, pass, count, stays_out);
    bool joins = !stays_out && count <= 2 && seats_is_free(seats, dealing->self);
    for (int worker = CREW_NOBODY; count > 0; count--) {
        worker = seats_next_free(seats, worker + 1);
        if (worker == dealing->self && stays_out)
            worker = seats_next_free(seats, worker + 1);
        joins &= worker != dealing->self;
        enlist(dealing, pass, joins && count == 1 ? dealing->self : worker, helps);
    }
}

/* The dealer is the one worker that is known to be between two tasks. */
static void enlist_from(struct dealing *dealing, struct pass *pass, int count, struct pass *victim)
{
    struct schedule *schedule = dealing->schedule;
    const struct seat *own = &schedule->seats.all[dealing->self];
    for (; count > 0 && victim->crew.size > 0; count--) {
        const struct seat *seat = own->crew == &victim->crew ? own : victim->crew.seats.lh_first;
        enlist(dealing, pass, (int)(seat - schedule->seats.all), false);
    }
    victim->is_timed = false;
    schedule_note_crew(schedule, victim);
    counter_add(&schedule->meter.pauses, 1);
}

/* Finds workers for a pass that wants more, or else for a new one that `due` leads. Returns whether
 * anything has changed. */
static bool serve(struct dealing *dealing, struct pass *pass, struct submission *due, bool by_force)
{
    struct schedule *schedule = dealing->schedule;
    const struct flow *flow = pass ? pass->lead : &due->queue->flow;
    int spare = by_force ? 0 : schedule->seats.free_count;
    if (spare > 0 && !(pass && pass->is_urgent))
        spare -= policy_reserve(&schedule->queues.policy, flow, schedule_now(schedule));
    struct pass *victim =
        spare <= 0 && dealing->may_preempt ? find_victim(schedule, flow, pass) : NULL;
    if (spare <= 0 && !victim)
        return false;
    if (!pass)
        pass = schedule_open_pass(schedule, due);
    if (!pass->has_round && !schedule_begin_round(schedule, pass))
        return true;

    const int wanted = pass->wanted - pass->crew.size;
    if (victim)
        enlist_from(dealing, pass, wanted, victim);
    else
        enlist_free(dealing, pass, (int)smaller(wanted, spare), false);
    pass->dealt_ns = schedule_now(schedule);
    dealing->has_long_work |= pass_is_function(pass) || pass->task_ns > PROMPT_NS / 2;
    schedule_note_crew(schedule, pass);
    return true;
}

/* Functions run one at a time, since each leads the pool. */
static struct submission *find_due(struct schedule *schedule)
{
    struct submission *due = schedule->evicting ? NULL : queues_due(&schedule->queues);
    for (; due && schedule->function && submission_needs_function(due);
         due = queues_due(&schedule->queues))
        queues_defer(&schedule->queues, due->queue);
    return due && schedule_can_open(schedule, due->queue->flow.user) ? due : NULL;
}

/* A pass that is under way goes before a new one, unless that one could take its workers anyway.
 * Returns false if there is no more to do for now, and then says whether any went unserved. */
static bool serve_next(struct dealing *dealing, bool *is_wanting)
{
    struct schedule *schedule = dealing->schedule;
    struct submission *due = find_due(schedule);
    if (due || !TAILQ_EMPTY(&schedule->wanting))
        schedule_collect(schedule);
    struct pass *pass = first_wanting(schedule);
    *is_wanting = due || pass;
    if (!due || !pass)
        return *is_wanting && serve(dealing, pass, due, false);
    if (!pass->is_urgent && policy_is_owed(&due->queue->flow, pass->lead, run_ns_of(pass)))
        return serve(dealing, NULL, due, false) || serve(dealing, pass, NULL, true);
    return serve(dealing, pass, NULL, false) || serve(dealing, NULL, due, true);
}

/* A function's helpers come after everyone else's turn, and leave as soon as its loop is done. */
static void help_function(struct dealing *dealing)
{
    struct schedule *schedule = dealing->schedule;
    schedule_collect(schedule);
    const int64_t wanted = schedule->loop_items + 1 - schedule->function->crew.size;
    enlist_free(dealing, schedule->function, (int)smaller(wanted, schedule->seats.free_count),
                true);
}

static void set_alarm(struct schedule *schedule, bool is_wanting)
{
    int64_t alarm_ns = schedule->queues.policy.convoys.deadline_ns;
    if (schedule->open_count > 0)
        alarm_ns = smaller(alarm_ns, schedule->reviewed_ns + SCHEDULE_REVIEW_NS);
    if (is_wanting || schedule->function || schedule->evicting)
        alarm_ns = schedule_now(schedule) + RETRY_NS;
    atomic_store_explicit(&schedule->alarm_ns, alarm_ns, memory_order_relaxed);
    atomic_store_explicit(&schedule->is_busy,
                          schedule->open_count >= BUSY_PASSES && schedule->seats.free_count > 0,
                          memory_order_relaxed);
}

bool dealing_run(struct schedule *schedule, int self)
{
    struct dealing dealing = {schedule, self, .may_preempt = schedule_review(schedule)};
    if (schedule->evicting)
        schedule_begin_round(schedule, schedule->evicting);
    bool is_wanting;
    policy_reserve(&schedule->queues.policy, NULL, schedule_now(schedule));
    while (serve_next(&dealing, &is_wanting))
        continue;
    if (schedule->function && schedule->loop_items > 0)
        help_function(&dealing);

    if (dealing.has_called_others || dealing.has_long_work)
        seats_mark_sleepers(&schedule->seats, dealing.has_long_work);
    if (schedule->last_weight && schedule->open_count == 0)
        lookahead_start(&schedule->lookahead, &schedule->queues, schedule->last_weight,
                        schedule_now(schedule));
    schedule->last_weight = 0;
    set_alarm(schedule, is_wanting);
    return dealing.has_dealt;
}

bool dealing_is_occupied(const struct schedule *schedule)
{
    if (schedule->seats.free_count > 0 || schedule->open_count == 0)
        return false;
    EACH (pass, pass, &schedule->open, link)
        if (pass->crew.size > 0 && !pass_is_function(pass) && pass->task_ns <= PROMPT_NS)
            return false;
    return true;
}
