/* Steps whichever worker's clock is furthest behind. A step takes effect at once, and then its
 * worker is busy for as long as it costs.
 *
 * A worker with nothing to do would only find the same again and again. So it is left alone until
 * there is something that it would notice. */
#include "bench/simulator/simulator.h"

#include "bench/harness/die.h"
#include "bench/simulator/clients.h"
#include "daemon/platform/spin.h"
#include "proto/waiter.h"

enum {
    POLL_NS = 150,     /* one idle step */
    PORT_NS = 4,       /* and this for each client */
    LINES_AT_ONCE = 4, /* that a core has on their way, if it need not wait for each */

    /* Lines that another core wrote last. */
    SCHEDULE_LINES = 24, /* for a worker that takes the lock after another */
    ORDER_LINES = 8,     /* for a worker's first task of a pass */
    REQUEST_LINES = 2,
    ROUND_LINES = 4 /* for the schedule to end one */
};

/* Linux places a thread afresh when it wakes. Those that wait by yielding all look busy, and most
 * stay on the core that they started on: about nine in ten of them, in a fit to measured runs. */
#define PLACEMENT_NS (5 * MS)
#define STAYING_PERCENT 80 /* and the rest go anywhere */

struct thread {
    struct worker worker;
    struct core core;
    int64_t idle_since_ns; /* NEVER unless its last step found nothing to do */
    bool is_asleep;
    uint32_t orders, warm_orders; /* given so far; and when it last ran a task */
    int64_t ordered_ns;           /* when the latest reaches it */
    uint32_t lookahead;           /* that its cache holds */
    STAILQ_HEAD(, call) answered; /* whose clients wait for this core */
};

static struct simulator *simulator_of(const struct worker *worker)
{
    return (struct simulator *)worker->team;
}

static struct core *core_of(struct worker *worker)
{
    return &((struct thread *)worker)->core;
}

static const struct machine_spec *spec_of(const struct worker *worker)
{
    return &simulator_of(worker)->hardware.spec;
}

static void fetch_lines(struct worker *worker, int64_t lines)
{
    if (spec_of(worker)->threads > 1)
        core_of(worker)->now_ns += divide_up(lines * spec_of(worker)->line_ns, LINES_AT_ONCE);
}

/* Has an idle worker look again at this time, if it would not anyway. */
static void alert(struct simulator *simulator, int number, int64_t ns)
{
    const struct thread *thread = &simulator->threads[number];
    ns = larger(ns, thread->core.now_ns);
    if (thread->idle_since_ns != NEVER && !thread->is_asleep &&
        ns < agenda_time_of(&simulator->steps, number))
        agenda_set(&simulator->steps, number, ns);
}

static void alert_all(struct simulator *simulator, int64_t ns)
{
    for (int i = 0; i < simulator->hardware.spec.threads; i++)
        alert(simulator, i, ns);
}

/* ---- The host ---- */

static int64_t read_clock(struct worker *worker)
{
    return core_of(worker)->now_ns;
}

static void run(struct worker *worker, struct pass *pass, int64_t task)
{
    struct thread *thread = (struct thread *)worker;
    struct hardware *hardware = &simulator_of(worker)->hardware;
    if (thread->warm_orders != worker->orders)
        fetch_lines(worker, ORDER_LINES);
    thread->warm_orders = worker->orders;
    machine_write_line(hardware, &thread->core,
                       &pass->round.lanes[worker->lane % pass->round.filled_lanes]);
    if (pass_is_function(pass))
        thread->core.now_ns += client_of((struct call *)pass->submissions[0])->function_ns;
    else
        machine_run_task(hardware, &thread->core, round_task(&pass->round, task, worker->home));
}

static bool help(struct worker *worker)
{
    (void)worker;
    return false;
}

static void prefetch(struct worker *worker, struct byte_range range)
{
    struct thread *thread = (struct thread *)worker;
    if (thread->lookahead != worker->cursor.version)
        thread->core.cache.count = 0;
    thread->lookahead = worker->cursor.version;
    machine_prefetch(&simulator_of(worker)->hardware, &thread->core, range);
}

static void wake(struct worker *worker, int sleeper)
{
    struct simulator *simulator = simulator_of(worker);
    core_of(worker)->now_ns += spec_of(worker)->signal_ns;
    simulator->threads[sleeper].is_asleep = false;
    simulator->threads[sleeper].idle_since_ns = NEVER;
    agenda_set(&simulator->steps, sleeper, core_of(worker)->now_ns + spec_of(worker)->wake_ns);
}

static bool has_request(struct worker *worker, int64_t ns)
{
    return agenda_first(&simulator_of(worker)->requests).ns <= ns;
}

static bool peek(struct worker *worker)
{
    struct simulator *simulator = simulator_of(worker);
    core_of(worker)->now_ns += POLL_NS + (int64_t)PORT_NS * simulator->client_count;
    return has_request(worker, core_of(worker)->now_ns);
}

static void deliver(struct simulator *simulator, struct call *call, int64_t ns)
{
    const struct machine_spec *spec = &simulator->hardware.spec;
    if (!spec->shares_cores) {
        clients_continue(simulator, call, ns + spec->line_ns);
        return;
    }
    struct client *client = client_of(call);
    if (ns - client->placed_ns > PLACEMENT_NS) {
        const bool stays = !call->has_slept && simulator_random(simulator, 0, 99) < STAYING_PERCENT;
        client->core = stays ? 0 : (int)simulator_random(simulator, 0, spec->threads - 1);
        client->placed_ns = ns;
    }
    const int number = client->core;
    call->answered_ns = ns;
    STAILQ_INSERT_TAIL(&simulator->threads[number].answered, call, link);
    alert(simulator, number, ns);
}

static bool run_deferred(struct worker *worker)
{
    struct simulator *simulator = simulator_of(worker);
    struct call *call = STAILQ_FIRST(&simulator->bells);
    if (!call || call->answered_ns > core_of(worker)->now_ns)
        return false;
    STAILQ_REMOVE_HEAD(&simulator->bells, link);
    core_of(worker)->now_ns += spec_of(worker)->signal_ns;
    client_of(call)->queue.flow.user->waking_ns += spec_of(worker)->signal_ns;
    deliver(simulator, call,
            core_of(worker)->now_ns +
                (spec_of(worker)->shares_cores ? 0 : spec_of(worker)->wake_ns));
    return true;
}

static bool try_lock(struct worker *worker)
{
    struct simulator *simulator = simulator_of(worker);
    if (core_of(worker)->now_ns < simulator->unlocked_ns)
        return false;
    if (simulator->last_holder != worker->number)
        fetch_lines(worker, SCHEDULE_LINES);
    for (const struct pass *pass = worker->team->schedule.ended; pass; pass = pass->next_ended)
        fetch_lines(worker, ROUND_LINES);
    simulator->last_holder = worker->number;
    simulator->passes_at_lock = worker->team->schedule.passes;
    simulator->locked_at_ns = simulator->is_timed ? clock_now_ns() : 0;
    return true;
}

static bool admit(struct worker *worker)
{
    const int64_t heard_ns = worker->team->schedule.queues.times.now_ns + POLL_NS +
                             (int64_t)PORT_NS * simulator_of(worker)->client_count;
    const bool has_any = has_request(worker, heard_ns);
    while (has_request(worker, heard_ns)) {
        core_of(worker)->now_ns += spec_of(worker)->admit_ns;
        fetch_lines(worker, REQUEST_LINES);
        clients_admit(simulator_of(worker));
    }
    return has_any;
}

static void answer(struct worker *worker)
{
    struct simulator *simulator = simulator_of(worker);
    struct submission_list *finished = &worker->team->schedule.queues.finished;
    struct core *core = core_of(worker);
    EACH (submission, submission, finished, link) {
        struct call *call = (struct call *)submission;
        TAILQ_REMOVE(finished, submission, link);
        core->now_ns += spec_of(worker)->answer_ns + spec_of(worker)->line_ns;
        call->answered_ns = core->now_ns;
        call->has_slept = core->now_ns - call->sent_ns > WAITER_CLIENT_NS;
        if (call->has_slept)
            STAILQ_INSERT_TAIL(&simulator->bells, call, link);
        else
            deliver(simulator, call, core->now_ns);
    }
}

static void unlock(struct worker *worker)
{
    struct simulator *simulator = simulator_of(worker);
    const struct schedule *schedule = &worker->team->schedule;
    struct core *core = core_of(worker);
    if (simulator->is_timed)
        simulator->scheduling_ns += clock_now_ns() - simulator->locked_at_ns;
    core->now_ns +=
        (int64_t)(schedule->passes - simulator->passes_at_lock) * spec_of(worker)->pass_ns;
    for (int i = 0; i < schedule->seats.count; i++) {
        struct thread *thread = &simulator->threads[i];
        if (thread->orders == schedule->seats.all[i].orders)
            continue;
        thread->orders = schedule->seats.all[i].orders;
        if (i != worker->number)
            fetch_lines(worker, 2); /* its seat, and its lane */
        thread->ordered_ns = core->now_ns + (i != worker->number ? spec_of(worker)->line_ns : 0);
        alert(simulator, i, thread->ordered_ns);
    }
    simulator->unlocked_ns = core->now_ns;
    if (!STAILQ_EMPTY(&simulator->bells) || simulator->lookahead != schedule->lookahead.version)
        alert_all(simulator, core->now_ns + spec_of(worker)->line_ns);
    simulator->lookahead = schedule->lookahead.version;
}

static const struct host host = {
    .now_ns = read_clock,
    .run = run,
    .help = help,
    .prefetch = prefetch,
    .wake = wake,
    .peek = peek,
    .run_deferred = run_deferred,
    .try_lock = try_lock,
    .admit = admit,
    .answer = answer,
    .unlock = unlock,
};

/* ---- The kernel ---- */

/* Clients on this core get it when the worker yields or gives way, or at once if they were woken.
 * Those that are waiting awake each take it too, only to yield again. */
static void let_clients_run(struct simulator *simulator, struct thread *thread, bool yields)
{
    const struct machine_spec *spec = &simulator->hardware.spec;
    struct core *core = &thread->core;
    const int64_t began_ns = core->now_ns;
    for (struct call *call; (call = STAILQ_FIRST(&thread->answered)) &&
                            call->answered_ns <= core->now_ns &&
                            (yields || call->has_slept || thread->worker.unreported == 0);) {
        STAILQ_REMOVE_HEAD(&thread->answered, link);
        core->now_ns = clients_continue(simulator, call, core->now_ns + spec->switch_ns);
    }
    for (int i = 0; yields && i < simulator->client_count; i++) {
        if (simulator->clients[i].core != core->number)
            continue;
        const int64_t sent_ns = simulator->clients[i].calls->sent_ns;
        core->now_ns +=
            sent_ns < began_ns && began_ns - sent_ns < WAITER_CLIENT_NS ? spec->switch_ns : 0;
    }
    if (core->now_ns == began_ns)
        return;
    core->now_ns += spec->switch_ns;
    if (yields)
        worker_note_absence(&thread->worker, core->now_ns - began_ns);
}

/* When an idle worker next takes a step, unless it is alerted. */
static int64_t rest(struct simulator *simulator, struct thread *thread)
{
    const int64_t now_ns = thread->core.now_ns;
    thread->idle_since_ns = smaller(thread->idle_since_ns, now_ns);
    if (simulator->hardware.spec.shares_cores)
        return now_ns + simulator->hardware.spec.switch_ns / 4;
    if (worker_is_listener(&thread->worker))
        return NEVER;
    if (now_ns < thread->idle_since_ns + SPIN_NS)
        return thread->idle_since_ns + SPIN_NS;
    thread->is_asleep = worker_fall_asleep(&thread->worker);
    return thread->is_asleep ? NEVER : now_ns;
}

static void pay_for_lines(struct thread *thread, enum step step, struct round *round,
                          bool had_tasks)
{
    struct simulator *simulator = simulator_of(&thread->worker);
    if (had_tasks && !round_has_tasks(round))
        fetch_lines(&thread->worker, round->filled_lanes);
    if (step == STEP_REPORT)
        machine_write_line(&simulator->hardware, &thread->core, &round->unreported);
    if (step == STEP_LEAVE)
        machine_write_line(&simulator->hardware, &thread->core,
                           simulator->team.schedule.seats.leaving);
}

static void take_step(struct simulator *simulator, struct thread *thread)
{
    struct worker *worker = &thread->worker;
    struct core *core = &thread->core;
    if (worker_has_new_order(worker))
        core->now_ns = larger(core->now_ns, thread->ordered_ns);
    struct pass *pass = worker->order.pass;
    const bool had_tasks = pass && round_has_tasks(&pass->round);
    const enum step step = worker_step(worker);
    if (pass && step != STEP_VISIT)
        pay_for_lines(thread, step, &pass->round, had_tasks);
    if (step == STEP_WAIT)
        core->now_ns = larger(core->now_ns + 2 * POLL_NS, pass ? 0 : simulator->unlocked_ns);
    if (simulator->hardware.spec.shares_cores && step != STEP_TASK)
        let_clients_run(simulator, thread, step >= STEP_PREFETCH && step != STEP_WAIT);

    if (step != STEP_IDLE)
        thread->idle_since_ns = NEVER;
    agenda_set(&simulator->steps, core->number,
               step == STEP_IDLE ? rest(simulator, thread) : core->now_ns);
}

/* Returns whether there is one that would have been looking all this time. */
static bool alert_listener(struct simulator *simulator)
{
    const struct machine_spec *spec = &simulator->hardware.spec;
    const struct schedule *schedule = &simulator->team.schedule;
    const int listener = simulator->team.listener;
    for (int i = 0; listener == CREW_NOBODY && i < spec->threads; i++) {
        if (simulator->threads[i].idle_since_ns != NEVER && !simulator->threads[i].is_asleep) {
            alert(simulator, i, simulator->now_ns + spec->line_ns);
            break;
        }
    }
    if (listener == CREW_NOBODY || spec->shares_cores)
        return false;
    const int64_t news_ns =
        schedule->ended ? 0 : smaller(agenda_first(&simulator->requests).ns, schedule->alarm_ns);
    if (news_ns != NEVER)
        alert(simulator, listener, larger(news_ns, simulator->now_ns) + spec->line_ns);
    return simulator->threads[listener].idle_since_ns != NEVER;
}

void simulator_run(struct simulator *simulator, int64_t ns)
{
    const uint64_t passes_before = simulator->team.schedule.passes;
    simulator->ops = simulator->scheduling_ns = 0;
    for (struct client *client = simulator->clients;
         client < simulator->clients + simulator->client_count; client++) {
        client->ops = client->bytes = client->waited_ns = client->longest_wait_ns = 0;
        client->queue.usage.compute_ns = 0;
    }

    const int64_t end_ns = simulator->now_ns + ns;
    for (;;) {
        const bool is_listening = alert_listener(simulator);
        const struct appointment next = agenda_first(&simulator->steps);
        if (next.ns >= end_ns)
            break;
        simulator->now_ns = simulator->threads[next.who].core.now_ns = next.ns;
        if (is_listening)
            simulator->team.peeked_ns = next.ns;
        take_step(simulator, &simulator->threads[next.who]);
    }
    simulator->now_ns = end_ns;
    simulator->elapsed_ns = ns;
    simulator->passes = (int64_t)(simulator->team.schedule.passes - passes_before);
}

struct simulator *simulator_create(struct machine_spec spec, uint64_t seed)
{
    const struct engine_settings settings = {spec.cpu, spec.isa, BACKEND_NATIVE,
                                             .workspace_bytes = spec.workspace_bytes};
    struct simulator *simulator = aligned_alloc(alignof(struct simulator), sizeof *simulator);
    if (!simulator)
        die("out of memory");
    memset(simulator, 0, sizeof *simulator);
    machine_init(&simulator->hardware, spec);
    simulator->random = seed;
    simulator->now_ns = 1000 * MS;
    simulator->engine = engine_create(&settings, spec.threads);
    simulator->threads = calloc(spec.threads, sizeof *simulator->threads);
    simulator->clients = calloc(SIMULATOR_MAX_CLIENTS, sizeof *simulator->clients);
    if (!simulator->engine || !simulator->threads || !simulator->clients ||
        !team_init(&simulator->team, &host, simulator->engine))
        die("out of memory");
    seats_place(&simulator->team.schedule.seats, &simulator->hardware.placement);
    simulator->steps = agenda_create(spec.threads);
    simulator->requests = agenda_create(SIMULATOR_MAX_CLIENTS * SIMULATOR_MAX_DEPTH);
    STAILQ_INIT(&simulator->bells);
    for (int user = 0; user < SIMULATOR_USERS; user++)
        simulator->accounts[user] = (struct account){.uid = user, .share = 1};

    for (int i = 0; i < spec.threads; i++) {
        struct thread *thread = &simulator->threads[i];
        thread->core.number = i;
        thread->idle_since_ns = NEVER;
        STAILQ_INIT(&thread->answered);
        worker_start(&thread->worker, &simulator->team, i);
        agenda_set(&simulator->steps, i, simulator->now_ns);
    }
    return simulator;
}

void simulator_destroy(struct simulator *simulator)
{
    clients_clear(simulator);
    machine_clear(&simulator->hardware);
    schedule_clear(&simulator->team.schedule);
    engine_destroy(simulator->engine);
    agenda_destroy(&simulator->steps);
    agenda_destroy(&simulator->requests);
    free(simulator->threads);
    free(simulator->clients);
    free(simulator);
}
