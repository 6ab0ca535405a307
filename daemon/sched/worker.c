/* One step of a worker: a deferred system call, a visit to the schedule, a task, or a little
 * lookahead. */
#include "daemon/sched/worker.h"

#define RELAXED memory_order_relaxed

enum {
    /* If nobody has looked for requests for this long, an idle worker does, or a busy one. */
    IDLE_GAP_NS = 3000,
    BUSY_GAP_NS = 20000,
    LISTENING_NS = 500, /* between the looks of a listener that has its core */
    POLL_GAP_NS = 1000, /* between two checks of that, by any of the workers */

    PACKING_NS = 50000, /* after which whoever is packing A must have lost its core */

    /* A worker reports its tasks when it has done so much, and so much more for each worker. */
    LEAST_REPORT_NS = 20000,
    REPORT_NS = 2000
};

bool team_init(struct team *team, const struct host *host, struct engine *engine)
{
    team->host = host;
    team->listener = CREW_NOBODY;
    return schedule_init(&team->schedule, engine);
}

void worker_start(struct worker *worker, struct team *team, int number)
{
    *worker =
        (struct worker){team, .number = number, .home = team->schedule.seats.all[number].home};
    seats_leave(&team->schedule.seats, number, 0);
}

static struct seat *seat_of(const struct worker *worker)
{
    return &worker->team->schedule.seats.all[worker->number];
}

void worker_note_absence(const struct worker *worker, int64_t ns)
{
    counter_add(&seat_of(worker)->lost_ns, ns);
}

bool worker_has_new_order(const struct worker *worker)
{
    return atomic_load_explicit(&seat_of(worker)->orders, RELAXED) != worker->orders;
}

void worker_stop_listening(const struct worker *worker)
{
    if (worker_is_listener(worker))
        atomic_compare_exchange_strong(&worker->team->listener, &(int){worker->number},
                                       CREW_NOBODY);
}

/* ---- Tasks ---- */

static void count_task_edge(const struct worker *worker)
{
    _Atomic uint64_t *tasks = &seat_of(worker)->tasks;
    atomic_store_explicit(tasks, atomic_load_explicit(tasks, RELAXED) + 1, RELAXED);
}

static void charge(struct worker *worker)
{
    if (worker->busy_ns > 0)
        atomic_fetch_add_explicit(&worker->order.pass->round.busy_ns, worker->busy_ns, RELAXED);
    worker->busy_ns = 0;
}

static void end_task(struct worker *worker, int64_t now_ns)
{
    worker->busy_ns += now_ns - worker->began_ns;
    worker->began_ns = 0;
    count_task_edge(worker);
}

/* The schedule frees the whole crew of a round that has ended, so its last worker need not leave.
 */
static enum step report(struct worker *worker)
{
    struct pass *pass = worker->order.pass;
    charge(worker);
    if (round_report(&pass->round, worker->unreported)) {
        schedule_post(&worker->team->schedule, pass);
        atomic_store_explicit(&seat_of(worker)->finished, worker->orders, RELAXED);
        worker->order.pass = NULL;
        worker->has_posted = true;
    }
    worker->unreported = 0;
    worker->has_reported = true;
    return STEP_REPORT;
}

static enum step leave(struct worker *worker)
{
    charge(worker);
    worker->order.pass = NULL;
    seats_leave(&worker->team->schedule.seats, worker->number, worker->orders);
    return STEP_LEAVE;
}

/* Otherwise it returns `idle`. */
static enum step look_ahead(struct worker *worker, enum step idle)
{
    struct schedule *schedule = &worker->team->schedule;
    const struct byte_range range =
        lookahead_next(&schedule->lookahead, &worker->cursor, &schedule->seats, worker->number,
                       worker_is_listener(worker));
    if (range.bytes == 0)
        return idle;
    worker->team->host->prefetch(worker, range);
    return idle == STEP_IDLE ? STEP_PREFETCH : idle;
}

static enum step help(struct worker *worker, int64_t now_ns)
{
    charge(worker);
    count_task_edge(worker);
    worker->began_ns = now_ns;
    if (worker->team->host->help(worker))
        return STEP_TASK;
    end_task(worker, now_ns);
    return leave(worker);
}

static enum step work(struct worker *worker, int64_t now_ns)
{
    if (worker->order.lane == CREW_HELP)
        return help(worker, now_ns);
    struct pass *pass = worker->order.pass;
    const bool is_packing = atomic_load_explicit(&pass->round.is_packing, memory_order_acquire);
    const int64_t task = round_claim(&pass->round, worker->order.lane, worker->home, &worker->lane);
    if (task != ROUND_NO_TASK) {
        count_task_edge(worker);
        worker->began_ns = now_ns;
        worker->waiting_since_ns = 0;
        worker->unreported++;
        if (!is_packing)
            lookahead_stop(&worker->team->schedule.lookahead, &worker->cursor);
        worker->team->host->run(worker, pass, task);
        return STEP_TASK;
    }
    if (worker->unreported > 0)
        return report(worker);
    if (worker->waiting_since_ns == 0)
        worker->waiting_since_ns = now_ns;
    return is_packing && now_ns - worker->waiting_since_ns < PACKING_NS
               ? look_ahead(worker, STEP_WAIT)
               : leave(worker);
}

static void take_order(struct worker *worker, uint32_t orders)
{
    const struct seat *seat = seat_of(worker);
    if (worker->order.pass)
        charge(worker);
    worker->orders = orders;
    worker->order = (struct order){atomic_load_explicit(&seat->pass, memory_order_acquire),
                                   atomic_load_explicit(&seat->lane, RELAXED)};
    worker->lane = worker->order.lane;
    worker->waiting_since_ns = 0;
    worker_stop_listening(worker);
}

/* ---- Listening ---- */

static bool should_peek(struct worker *worker, int64_t now_ns)
{
    struct team *team = worker->team;
    const bool is_idle = !worker->order.pass;
    int listener = atomic_load_explicit(&team->listener, RELAXED);
    if (listener == worker->number ||
        (is_idle && listener == CREW_NOBODY &&
         atomic_compare_exchange_strong(&team->listener, &listener, worker->number)))
        return true;
    if (now_ns < worker->poll_ns)
        return false;
    worker->poll_ns =
        now_ns + smaller((int64_t)POLL_GAP_NS * team->schedule.seats.count, BUSY_GAP_NS);
    const int64_t gap_ns = now_ns - atomic_load_explicit(&team->peeked_ns, RELAXED);
    if (gap_ns < (is_idle ? IDLE_GAP_NS : BUSY_GAP_NS))
        return false;
    if (is_idle)
        atomic_store_explicit(&team->listener, worker->number, RELAXED);
    return true;
}

static bool peek(struct worker *worker, int64_t now_ns)
{
    struct team *team = worker->team;
    const int64_t before_ns = smaller(atomic_load_explicit(&team->peeked_ns, RELAXED), now_ns);
    atomic_store_explicit(&team->peeked_ns, now_ns, RELAXED);
    worker->sent_ns = before_ns + (now_ns - before_ns) / 2;
    return team->host->peek(worker) || atomic_load_explicit(&team->schedule.ended, RELAXED) ||
           now_ns >= atomic_load_explicit(&team->schedule.alarm_ns, RELAXED);
}

/* The worker that ends a round answers for it, unless the listener is about to. That one has the
 * schedule in its cache, and has its core to itself. While it is busy, it is sure to. */
static bool should_answer(struct worker *worker, int64_t now_ns)
{
    const struct team *team = worker->team;
    worker->has_posted = worker->has_posted &&
                         atomic_load_explicit(&team->schedule.ended, RELAXED) &&
                         !atomic_load_explicit(&team->schedule.is_busy, RELAXED);
    if (!worker->has_posted)
        return false;
    const int listener = atomic_load_explicit(&team->listener, RELAXED);
    return listener == CREW_NOBODY || listener == worker->number ||
           now_ns - atomic_load_explicit(&team->peeked_ns, RELAXED) > LISTENING_NS;
}

/* Replies go out before anything else is done. Returns whether anything was. */
static bool visit(struct worker *worker, int64_t now_ns)
{
    const struct host *host = worker->team->host;
    struct schedule *schedule = &worker->team->schedule;
    struct queues *queues = &schedule->queues;
    now_ns = larger(now_ns, queues->times.now_ns);
    queues->times = (struct request_times){now_ns, now_ns};

    bool was_useful = schedule_end_rounds(schedule);
    if (!TAILQ_EMPTY(&queues->finished))
        host->answer(worker);
    if (worker->has_posted)
        peek(worker, now_ns);
    worker->has_posted = false;
    queues->times.sent_ns = worker->sent_ns;
    was_useful |= host->admit(worker);
    queues->times.sent_ns = now_ns;
    was_useful |= dealing_run(schedule, worker->number);
    host->answer(worker);
    host->unlock(worker);
    return was_useful;
}

static bool run_deferred(struct worker *worker)
{
    const int sleeper = seats_take_sleeper(&worker->team->schedule.seats);
    if (sleeper == CREW_NOBODY)
        return worker->team->host->run_deferred(worker);
    worker->team->host->wake(worker, sleeper);
    return true;
}

enum step worker_step(struct worker *worker)
{
    const struct host *host = worker->team->host;
    const int64_t now_ns = worker->now_ns =
        worker->has_reported ? worker->now_ns : host->now_ns(worker);
    worker->has_reported = false;
    if (worker->began_ns)
        end_task(worker, now_ns);
    const uint32_t orders = atomic_load_explicit(&seat_of(worker)->orders, memory_order_acquire);
    if (worker->unreported > 0 &&
        (orders != worker->orders ||
         worker->busy_ns >
             LEAST_REPORT_NS + (int64_t)REPORT_NS * worker->team->schedule.seats.count))
        return report(worker);
    if (orders != worker->orders)
        take_order(worker, orders);
    if (run_deferred(worker))
        return STEP_DEFERRED;

    if (should_answer(worker, now_ns) || (should_peek(worker, now_ns) && peek(worker, now_ns))) {
        if (host->try_lock(worker)) {
            if (visit(worker, now_ns))
                return STEP_VISIT;
        } else if (!worker->order.pass) {
            return look_ahead(worker, STEP_WAIT);
        }
    }
    return worker->order.pass ? work(worker, now_ns) : look_ahead(worker, STEP_IDLE);
}
