/* The workers' host: their threads, the lock, the rings and the mailbox, and sleep. */
#include "daemon/sched/dispatcher.h"

#include "daemon/platform/spin.h"
#include "daemon/platform/tiles.h"
#include "daemon/sched/watch.h"
#include "daemon/sched/worker.h"
#include "proto/waiter.h"

#include <errno.h>
#include <immintrin.h>
#include <semaphore.h>
#include <stdlib.h>

/* While there is work without a break, the loop hears this often that the pool is not stuck. */
#define PROGRESS_NS (25 * NS_PER_MS)

#define MEASURING_NS (2 * NS_PER_MS) /* between system calls for a thread's CPU time */

enum {
    PAUSES = 200,         /* of a worker that waits for another, before it starts to yield */
    LOOP_NS = 40000,      /* to read a request from a socket, and send its reply */
    SLICES_PER_YIELD = 4, /* of lookahead */
    BACK_OFF = 20
};

struct thread {
    alignas(CACHE_LINE_BYTES) struct worker worker;
    struct waiter waiter;
    sem_t wake_up;
    int64_t backs_off_until_ns;      /* see give_way */
    int64_t measured_ns, off_cpu_ns; /* see measure_absence */
};

struct dispatcher { // NOLINT(clang-analyzer-optin.performance.Padding)
    struct team team;
    struct pool *pool;
    struct mailbox *mailbox;
    pthread_t leader;
    atomic_bool is_dozing, is_stopping;
    atomic_int wakeful; /* workers that have started, and are not waiting for their semaphores */
    atomic_bool owes_notice;       /* to the loop, that the mailbox has something for it */
    atomic_bool has_pending_close; /* in the list below */
    alignas(CACHE_LINE_BYTES) struct watch watch;

    alignas(CACHE_LINE_BYTES) atomic_bool is_locked;
    struct submission_list
        pending_closes;  /* SUBMISSION_CLOSE, until the watch lets go of its port */
    int64_t reported_ns; /* when progress last was, or the last doze ended */
    struct thread threads[];
};

static struct dispatcher *dispatcher_of(const struct worker *worker)
{
    return (struct dispatcher *)worker->team;
}

/* ---- Without the lock ---- */

static int64_t read_clock(struct worker *worker)
{
    (void)worker;
    return clock_now_ns();
}

/* Checking a submission's weights comes first, one step in each pass, and damage ends the
 * submission. */
static void call(struct submission *submission, struct pool *pool)
{
    if (!submission->batch.awaits_check)
        submission->function(submission, pool);
    else if (batch_check_some(&submission->batch, pool))
        return;
    submission->done = submission->batch.count;
}

static void run(struct worker *worker, struct pass *pass, int64_t task)
{
    if (pass_is_function(pass))
        call(pass->submissions[0], dispatcher_of(worker)->pool);
    else
        task_run(round_task(&pass->round, task, worker->home), worker->number);
}

static bool help(struct worker *worker)
{
    return pool_help(dispatcher_of(worker)->pool, worker->number);
}

static void prefetch(struct worker *worker, struct byte_range range)
{
    (void)worker;
    for (int64_t at = 0; at < range.bytes; at += CACHE_LINE_BYTES)
        _mm_prefetch(range.data + at, _MM_HINT_T1);
}

static void wake(struct worker *worker, int sleeper)
{
    sem_post(&dispatcher_of(worker)->threads[sleeper].wake_up);
}

static bool peek(struct worker *worker)
{
    struct dispatcher *dispatcher = dispatcher_of(worker);
    return watch_peek(&dispatcher->watch) || mailbox_has_mail(dispatcher->mailbox) ||
           atomic_load_explicit(&dispatcher->has_pending_close, memory_order_relaxed);
}

/* A user pays for waking its clients, which includes any time for which they take this core. */
static bool run_deferred(struct worker *worker)
{
    struct dispatcher *dispatcher = dispatcher_of(worker);
    if (atomic_load_explicit(&dispatcher->owes_notice, memory_order_relaxed) &&
        atomic_exchange(&dispatcher->owes_notice, false)) {
        mailbox_notify(dispatcher->mailbox);
        return true;
    }
    if (!watch_has_bells(&dispatcher->watch))
        return false;
    const int64_t began_ns = clock_now_ns();
    struct user *payer = watch_ring_bell(&dispatcher->watch);
    if (payer)
        payer->waking_ns += smaller(clock_now_ns() - began_ns, POLICY_MIN_SLICE_NS);
    return true;
}

static bool try_lock(struct worker *worker)
{
    atomic_bool *is_locked = &dispatcher_of(worker)->is_locked;
    return !atomic_load_explicit(is_locked, memory_order_relaxed) &&
           !atomic_exchange_explicit(is_locked, true, memory_order_acquire);
}

/* ---- With the lock ---- */

/* A client that sends ops by the socket has its ring watched too, so that it can go back to that.
 */
static void open_mail(struct dispatcher *dispatcher, struct mail mail)
{
    struct queues *queues = &dispatcher->team.schedule.queues;
    if (mail.bell && mail.bell->port) {
        mail.bell->queue->port = mail.bell->port;
        watch_add(&dispatcher->watch, mail.bell->port, queues->times.now_ns);
    } else if (mail.bell) {
        queues_sweep(queues, mail.bell->queue);
    }
    if (!mail.submission)
        return;
    struct port *port = mail.submission->queue->port;
    if (port && mail.submission->kind == SUBMISSION_OPS)
        watch_add(&dispatcher->watch, port, queues->times.now_ns);
    if (port &&
        (mail.submission->kind == SUBMISSION_DRAIN || mail.submission->kind == SUBMISSION_CLOSE)) {
        watch_remove(&dispatcher->watch, port);
        port->is_deaf = true;
    }
    if (port && mail.submission->kind == SUBMISSION_CLOSE)
        port_abandon(port);
    queues_add(queues, mail.submission);
    if (atomic_load(&mail.submission->cancelled)) /* its bell has overtaken it */
        queues_sweep(queues, mail.submission->queue);
}

static void take_pulse(struct dispatcher *dispatcher, bool has_mail)
{
    struct schedule *schedule = &dispatcher->team.schedule;
    const int64_t now_ns = schedule->queues.times.now_ns;
    const bool is_due = now_ns - dispatcher->reported_ns > PROGRESS_NS;
    if (!(is_due || has_mail) || !seats_have_all_moved(&schedule->seats))
        return;
    counter_add(&schedule->meter.pulse, 1);
    if (is_due) {
        dispatcher->reported_ns = now_ns;
        mailbox_report_progress(dispatcher->mailbox);
        dispatcher->owes_notice = true;
    }
}

static bool admit(struct worker *worker)
{
    struct dispatcher *dispatcher = dispatcher_of(worker);
    struct schedule *schedule = &dispatcher->team.schedule;
    const bool has_mail = mailbox_has_mail(dispatcher->mailbox);
    take_pulse(dispatcher, has_mail);
    while (mailbox_has_mail(dispatcher->mailbox))
        open_mail(dispatcher, mailbox_take(dispatcher->mailbox));
    schedule->loop_items = schedule->function ? pool_unclaimed_items(dispatcher->pool) : 0;
    return watch_admit(&dispatcher->watch, schedule, worker->number) || has_mail;
}

/* The loop's work for it may be on a worker's core, in the middle of another user's pass. */
static void give_back(struct dispatcher *dispatcher, struct submission *submission)
{
    submission->queue->flow.user->waking_ns += LOOP_NS;
    mailbox_return(dispatcher->mailbox, submission);
    dispatcher->owes_notice = true;
}

/* A port does not outlast its queue's SUBMISSION_CLOSE. */
static void finish_closes(struct dispatcher *dispatcher)
{
    EACH (submission, closing, &dispatcher->pending_closes, link) {
        if (watch_has_let_go(&dispatcher->watch, closing->queue->port)) {
            TAILQ_REMOVE(&dispatcher->pending_closes, closing, link);
            give_back(dispatcher, closing);
        }
    }
    dispatcher->has_pending_close = !TAILQ_EMPTY(&dispatcher->pending_closes);
}

static void answer(struct worker *worker)
{
    struct dispatcher *dispatcher = dispatcher_of(worker);
    struct submission_list *finished = &dispatcher->team.schedule.queues.finished;
    EACH (submission, submission, finished, link) {
        TAILQ_REMOVE(finished, submission, link);
        if (submission->came_by_ring)
            watch_answer(&dispatcher->watch, submission);
        else if (submission->kind == SUBMISSION_CLOSE && submission->queue->port)
            TAILQ_INSERT_TAIL(&dispatcher->pending_closes, submission, link);
        else
            give_back(dispatcher, submission);
    }
    if (!TAILQ_EMPTY(&dispatcher->pending_closes))
        finish_closes(dispatcher);
}

static void unlock(struct worker *worker)
{
    struct dispatcher *dispatcher = dispatcher_of(worker);
    watch_announce(&dispatcher->watch,
                   dealing_is_occupied(&dispatcher->team.schedule) ? RING_OCCUPIED : RING_POLLING);
    atomic_store_explicit(&dispatcher->is_locked, false, memory_order_release);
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

/* ---- Resting ---- */

/* Clients that share a worker's core take it when it yields, and also when they are woken. Only the
 * kernel knows for how long. A worker's own sleep does not count. */
static void measure_absence(struct thread *thread, bool has_slept)
{
    thread->measured_ns = clock_now_ns();
    const int64_t off_cpu_ns = thread->measured_ns - clock_thread_cpu_ns();
    if (!has_slept)
        worker_note_absence(&thread->worker, larger(off_cpu_ns - thread->off_cpu_ns, 0));
    thread->off_cpu_ns = off_cpu_ns;
}

static void stop_everyone(struct dispatcher *dispatcher)
{
    dispatcher->is_stopping = true;
    for (int i = 0; i < dispatcher->team.schedule.seats.count; i++)
        sem_post(&dispatcher->threads[i].wake_up);
}

static bool has_nothing_to_do(const struct worker *worker)
{
    const struct dispatcher *dispatcher = dispatcher_of(worker);
    return dispatcher->team.schedule.queues.submission_count == 0 &&
           !dispatcher->has_pending_close && !dispatcher->owes_notice &&
           !watch_has_bells(&dispatcher->watch) && !worker_has_new_order(worker);
}

/* The listener sleeps until there is mail, and keeps the lock meanwhile. Returns whether it did. */
static bool doze(struct worker *worker)
{
    struct dispatcher *dispatcher = dispatcher_of(worker);
    if (!try_lock(worker))
        return false;
    const bool sleeps = has_nothing_to_do(worker) && watch_doze(&dispatcher->watch);
    if (sleeps) {
        tiles_release();
        worker_stop_listening(worker);
        dispatcher->team.schedule.alarm_ns = INT64_MAX;
        dispatcher->is_dozing = true;
        if (!mailbox_await(dispatcher->mailbox))
            stop_everyone(dispatcher);
        dispatcher->is_dozing = false;
        dispatcher->team.peeked_ns = dispatcher->reported_ns = clock_now_ns();
    }
    unlock(worker); /* which announces it to all: one bell does for a whole convoy */
    return sleeps;
}

/* Mail wakes only the one that dozes, so the last worker never sleeps here, whatever it has seen of
 * the others. Nor does the last but one while they are at work: the listener may lose its core. */
static void sleep_until_needed(struct thread *thread)
{
    struct dispatcher *dispatcher = dispatcher_of(&thread->worker);
    const bool is_dozing = dispatcher->is_dozing;
    if (!is_dozing && dispatcher->team.listener == CREW_NOBODY)
        return;
    int wakeful = dispatcher->wakeful;
    do {
        if (wakeful <= (is_dozing ? 1 : 2))
            return;
    } while (!atomic_compare_exchange_weak(&dispatcher->wakeful, &wakeful, wakeful - 1));

    tiles_release();
    worker_stop_listening(&thread->worker);
    if (worker_fall_asleep(&thread->worker))
        while (sem_wait(&thread->wake_up) != 0)
            continue; /* interrupted by a signal */
    dispatcher->wakeful++;
}

/* For a client's sake, when the worker has better things to do. A yield to a busy thread lasts a
 * whole time slice, so after one that does, clients are left to the kernel for a while. */
static void give_way(struct thread *thread)
{
    const int64_t began_ns = clock_now_ns();
    if (began_ns < thread->backs_off_until_ns)
        return;
    sched_yield();
    const int64_t ns = clock_now_ns() - began_ns;
    if (ns > SPIN_NS)
        thread->backs_off_until_ns = began_ns + smaller(BACK_OFF * ns, NS_PER_SECOND);
}

/* A spell of steps that found nothing to do. */
struct idle_spell {
    int steps;
    struct spin spin;
    bool has_begun_waiting;
};

/* Returns false when it is time to sleep instead. */
static bool let_a_moment_pass(struct thread *thread, struct idle_spell *spell)
{
    const struct dispatcher *dispatcher = dispatcher_of(&thread->worker);
    if (!worker_is_listener(&thread->worker))
        return spin_again(&spell->spin);
    if (!spell->has_begun_waiting)
        waiter_begin(&thread->waiter, SPIN_NS, dispatcher->watch.peer_is_elsewhere);
    spell->has_begun_waiting = true;
    return waiter_again(&thread->waiter);
}

static void rest(struct thread *thread, struct idle_spell *spell, enum step step)
{
    struct worker *worker = &thread->worker;
    if (spell->steps++ == 0)
        spell->spin = spin_start();
    if (step == STEP_WAIT && dispatcher_of(worker)->is_dozing)
        step = STEP_IDLE; /* the lock is not coming free */
    if (step == STEP_WAIT && spell->steps < PAUSES) {
        _mm_pause();
        return;
    }
    if (step == STEP_PREFETCH) {
        if (spell->steps % SLICES_PER_YIELD == 1)
            give_way(thread);
    } else if (step == STEP_WAIT) {
        sched_yield();
    } else if (!let_a_moment_pass(thread, spell)) {
        *spell = (struct idle_spell){0};
        measure_absence(thread, false);
        if (!worker_is_listener(worker) || dispatcher_of(worker)->is_dozing)
            sleep_until_needed(thread);
        else if (!doze(worker))
            sched_yield();
        measure_absence(thread, true);
    }
}

static void serve(void *context, int number)
{
    struct dispatcher *dispatcher = context;
    struct thread *thread = &dispatcher->threads[number];
    engine_warm_up(dispatcher->team.schedule.engine, number);
    dispatcher->wakeful++;
    worker_start(&thread->worker, &dispatcher->team, number);
    measure_absence(thread, true);
    struct idle_spell spell = {0};
    while (!atomic_load_explicit(&dispatcher->is_stopping, memory_order_relaxed)) {
        const enum step step = worker_step(&thread->worker);
        if (thread->worker.now_ns - thread->measured_ns > MEASURING_NS)
            measure_absence(thread, false);
        if (step != STEP_TASK && thread->worker.unreported == 0 &&
            watch_take_wanted_cpu(&dispatcher->watch))
            give_way(thread);
        if (step < STEP_PREFETCH) {
            spell = (struct idle_spell){0};
            continue;
        }
        rest(thread, &spell, step);
        watch_take_wanted_cpu(&dispatcher->watch); /* that client has had its chance */
    }
}

/* ---- Starting and stopping ---- */

static void *lead_pool(void *context)
{
    struct dispatcher *dispatcher = context;
    pthread_setname_np(pthread_self(), "dispatcher");
    pool_occupy(dispatcher->pool, serve, dispatcher);
    return NULL;
}

static void destroy(struct dispatcher *dispatcher)
{
    schedule_clear(&dispatcher->team.schedule);
    free(dispatcher);
}

int64_t dispatcher_bytes(int threads)
{
    return schedule_bytes(threads) + threads * (int64_t)sizeof(struct thread);
}

struct dispatcher *dispatcher_start(struct engine *engine, struct pool *pool,
                                    const struct placement *placement, struct mailbox *mailbox)
{
    const size_t bytes = sizeof(struct dispatcher) + pool_threads(pool) * sizeof(struct thread);
    struct dispatcher *dispatcher = aligned_alloc(alignof(struct dispatcher), bytes);
    if (!dispatcher)
        return NULL;
    memset(dispatcher, 0, bytes);
    dispatcher->pool = pool;
    dispatcher->mailbox = mailbox;
    watch_init(&dispatcher->watch, mailbox);
    TAILQ_INIT(&dispatcher->pending_closes);
    for (int i = 0; i < pool_threads(pool); i++)
        sem_init(&dispatcher->threads[i].wake_up, 0, 0);
    errno = ENOMEM;
    if (team_init(&dispatcher->team, &host, engine)) {
        seats_place(&dispatcher->team.schedule.seats, placement);
        errno = pthread_create(&dispatcher->leader, NULL, lead_pool, dispatcher);
    }
    if (errno == 0)
        return dispatcher;
    destroy(dispatcher);
    return NULL;
}

void dispatcher_stop(struct dispatcher *dispatcher)
{
    mailbox_close(dispatcher->mailbox);
    pthread_join(dispatcher->leader, NULL);
    destroy(dispatcher);
}

const struct meter *dispatcher_meter(const struct dispatcher *dispatcher)
{
    return &dispatcher->team.schedule.meter;
}
