/* The dispatcher's loop: poll the rings, run the next pass, send replies, sleep when idle. */
#include "daemon/sched/dispatcher.h"

#include "daemon/platform/clock.h"
#include "daemon/platform/tiles.h"
#include "daemon/sched/watch.h"
#include "proto/waiter.h"

#include <errno.h>
#include <stdlib.h>

/* The dispatcher listens between tasks. With any longer than this, the loop would be quicker. */
#define PROMPT_NS INT64_C(100000)

/* While there is work without a break, the loop hears this often that the pool is not stuck. */
#define PROGRESS_NS (25 * NS_PER_MS)

struct dispatcher {
    struct engine *engine;
    struct pool *pool;
    struct mailbox *mailbox;
    pthread_t thread;

    struct watch watch;
    struct waiter waiter;
    int64_t reported_ns; /* when progress was last reported, or the current work began */
    struct pass *spare; /* never NULL between runs; a pass that pauses belongs to its submissions */
    struct meter meter;
    struct schedule schedule;
};

struct run {
    struct dispatcher *dispatcher;
    struct submission *lead;
    bool is_over;
};

/* A client that sends ops by the socket has its ring watched too, so that it can go back to that.
 */
static void open_mail(struct dispatcher *dispatcher, struct mail mail, int64_t now_ns)
{
    if (mail.bell && mail.bell->port) {
        mail.bell->queue->port = mail.bell->port;
        watch_add(&dispatcher->watch, mail.bell->port, now_ns);
    } else if (mail.bell) {
        schedule_sweep(&dispatcher->schedule, mail.bell->queue, now_ns);
    }
    if (!mail.submission)
        return;
    struct port *port = mail.submission->queue->port;
    if (port && mail.submission->kind == SUBMISSION_OPS)
        watch_add(&dispatcher->watch, port, now_ns);
    if (port &&
        (mail.submission->kind == SUBMISSION_DRAIN || mail.submission->kind == SUBMISSION_CLOSE)) {
        watch_remove(port);
        port->is_deaf = true;
    }
    if (port && mail.submission->kind == SUBMISSION_CLOSE)
        port_abandon(port);
    schedule_add(&dispatcher->schedule, mail.submission, now_ns);
    if (atomic_load(&mail.submission->cancelled)) /* its bell has overtaken it */
        schedule_sweep(&dispatcher->schedule, mail.submission->queue, now_ns);
}

static void listen_for_submissions(struct dispatcher *dispatcher, int64_t now_ns)
{
    while (mailbox_has_mail(dispatcher->mailbox))
        open_mail(dispatcher, mailbox_take(dispatcher->mailbox), now_ns);
    watch_poll(&dispatcher->watch, &dispatcher->schedule, now_ns);
    counter_add(&dispatcher->meter.pulse, 1);
    if (now_ns - dispatcher->reported_ns > PROGRESS_NS) {
        dispatcher->reported_ns = now_ns;
        mailbox_report_progress(dispatcher->mailbox);
    }
}

static void wake_client(void *ports, int64_t index, int thread)
{
    (void)thread;
    port_wake(((struct port **)ports)[index]);
}

/* A bell is a system call, and the client that it wakes may take the sender's core at once. So a
 * convoy's bells go out after all its replies, and from all of the pool, if that is not NULL. */
static void answer_finished(struct dispatcher *dispatcher, struct pool *pool)
{
    struct submission_list *finished = &dispatcher->schedule.finished;
    struct port *sleepers[PASS_MAX_OPS];
    int64_t asleep = 0;
    struct submission *submission;
    TAILQ_FOREACH (submission, finished, link) {
        if (!submission->came_by_ring || !port_answer(submission))
            continue;
        if (pool && asleep < PASS_MAX_OPS)
            sleepers[asleep++] = submission->queue->port;
        else
            port_wake(submission->queue->port);
    }
    if (asleep > 0)
        pool_run(pool, &(struct pool_work){wake_client, sleepers, .end = asleep});

    /* Only now, since a port does not outlast its queue's SUBMISSION_CLOSE. */
    while ((submission = TAILQ_FIRST(finished))) {
        TAILQ_REMOVE(finished, submission, link);
        if (!submission->came_by_ring)
            mailbox_return(dispatcher->mailbox, submission);
    }
}

/* Without memory for another pass, this one just runs on. */
static bool should_pause(const struct run *run, int64_t now_ns)
{
    struct dispatcher *dispatcher = run->dispatcher;
    return policy_should_pause(&dispatcher->schedule.policy, now_ns) &&
           (dispatcher->spare || (dispatcher->spare = malloc(sizeof *dispatcher->spare)));
}

static bool is_run_over(void *context)
{
    struct run *run = context;
    if (!run->is_over) {
        int64_t now_ns = clock_now_ns();
        listen_for_submissions(run->dispatcher, now_ns);
        answer_finished(run->dispatcher, NULL);
        run->is_over = pass_is_cancelled(run->lead->pass) || should_pause(run, now_ns);
    }
    return run->is_over;
}

static void start_pass(struct dispatcher *dispatcher, struct submission *lead)
{
    struct pass *pass = dispatcher->spare;
    dispatcher->spare = NULL;
    pass_gather(pass, lead, &dispatcher->schedule.policy);
    engine_start(dispatcher->engine, pass->jobs, pass->job_count);
    meter_start_pass(&dispatcher->meter, pass);
}

/* Returns whether the pass is at an end. */
static bool run_pass(struct run *run, struct pass *pass)
{
    struct dispatcher *dispatcher = run->dispatcher;
    struct pool_brake brake = {is_run_over, run};
    bool ended =
        pass_is_cancelled(pass) ||
        runner_run(dispatcher->engine, dispatcher->pool, pass->jobs, pass->job_count, &brake) ||
        pass_is_cancelled(pass);
    if (ended)
        engine_finish(dispatcher->engine, pass->jobs, pass->job_count);
    else
        counter_add(&dispatcher->meter.pauses, 1);
    return ended;
}

/* Checking a submission's weights comes first, one step in each run, and damage ends the
 * submission. */
static void run_function(struct submission *submission, struct pool *pool)
{
    if (!submission->batch.awaits_check)
        submission->function(submission, pool);
    else if (batch_check_some(&submission->batch, pool))
        return;
    submission->done = submission->batch.count;
}

static void execute(struct dispatcher *dispatcher, struct submission *lead, int64_t now_ns)
{
    if (lead->kind == SUBMISSION_OPS && !lead->pass && !lead->batch.awaits_check)
        start_pass(dispatcher, lead);
    struct pass *pass = lead->pass;
    bool is_prompt = pass && pass_fit_tasks(pass, pause_task_ns(&lead->queue->flow)) <= PROMPT_NS;
    schedule_begin_run(&dispatcher->schedule, lead);

    if (!is_prompt)
        watch_announce(&dispatcher->watch, RING_OCCUPIED);
    bool ended = true;
    if (pass)
        ended = run_pass(&(struct run){dispatcher, lead, false}, pass);
    else
        run_function(lead, dispatcher->pool);
    if (!is_prompt) {
        watch_announce(&dispatcher->watch, RING_POLLING);
        listen_for_submissions(dispatcher, clock_now_ns()); /* to see who had to wait */
    }

    int64_t ended_ns = clock_now_ns();
    meter_end_run(&dispatcher->meter, lead, now_ns, ended_ns);
    schedule_end_run(&dispatcher->schedule, lead, ended, ended_ns);
    if (pass && ended) {
        free(dispatcher->spare);
        dispatcher->spare = pass;
    }
}

/* Returns false when it is time to stop. */
static bool rest(struct dispatcher *dispatcher)
{
    waiter_begin(&dispatcher->waiter, dispatcher->watch.peer_is_elsewhere);
    do {
        if (mailbox_has_mail(dispatcher->mailbox) || watch_has_packet(&dispatcher->watch))
            return true;
    } while (waiter_again(&dispatcher->waiter));

    tiles_release();
    bool has_work = !watch_doze(&dispatcher->watch) || mailbox_await(dispatcher->mailbox);
    watch_announce(&dispatcher->watch, RING_POLLING); /* one bell does for a whole convoy */
    return has_work;
}

static void dispatch(void *context)
{
    struct dispatcher *dispatcher = context;
    runner_warm_up(dispatcher->engine, dispatcher->pool);
    for (;;) {
        int64_t now_ns = clock_now_ns();
        if (dispatcher->schedule.submission_count == 0)
            dispatcher->reported_ns = now_ns;
        listen_for_submissions(dispatcher, now_ns);
        if (policy_needs_cpu_time(&dispatcher->schedule.policy))
            policy_note_cpu_time(&dispatcher->schedule.policy, clock_thread_cpu_ns(),
                                 clock_now_ns());
        bool linger;
        struct submission *lead = schedule_next(&dispatcher->schedule, now_ns, &linger);
        if (lead)
            execute(dispatcher, lead, now_ns);
        answer_finished(dispatcher, dispatcher->pool);

        if (linger)
            sched_yield(); /* whoever is expected may need this core to get here */
        else if (dispatcher->schedule.submission_count == 0 && !rest(dispatcher))
            return;
    }
}

static void *lead_pool(void *context)
{
    struct dispatcher *dispatcher = context;
    pthread_setname_np(pthread_self(), "dispatcher");
    pool_lead(dispatcher->pool, dispatch, dispatcher);
    return NULL;
}

static void destroy(struct dispatcher *dispatcher)
{
    free(dispatcher->spare);
    schedule_clear(&dispatcher->schedule);
    free(dispatcher);
}

struct dispatcher *dispatcher_start(struct engine *engine, struct pool *pool,
                                    struct mailbox *mailbox)
{
    struct dispatcher *dispatcher = calloc(1, sizeof *dispatcher);
    if (!dispatcher)
        return NULL;
    dispatcher->engine = engine;
    dispatcher->pool = pool;
    dispatcher->mailbox = mailbox;
    dispatcher->watch = (struct watch){.mailbox = mailbox, .attention = RING_POLLING};
    dispatcher->spare = malloc(sizeof *dispatcher->spare);
    meter_init(&dispatcher->meter);
    schedule_init(&dispatcher->schedule);
    errno = dispatcher->spare ? pthread_create(&dispatcher->thread, NULL, lead_pool, dispatcher)
                              : ENOMEM;
    if (errno == 0)
        return dispatcher;
    destroy(dispatcher);
    return NULL;
}

void dispatcher_stop(struct dispatcher *dispatcher)
{
    mailbox_close(dispatcher->mailbox);
    pthread_join(dispatcher->thread, NULL);
    destroy(dispatcher);
}

const struct meter *dispatcher_meter(const struct dispatcher *dispatcher)
{
    return &dispatcher->meter;
}
