/* Goes round the watched ports.
 *
 * A port that is taken out of the list keeps its link, so a visitor that is on it finds its way on.
 * One that comes later cannot reach it: both the removal and the count are sequentially consistent.
 */
#include "daemon/sched/watch.h"

#include "daemon/sched/bypass.h"

#define SILENCE_NS (50 * NS_PER_MS) /* after which a bell is nothing to a client */

#define EACH_PORT(port, watch)                                                                     \
    for (struct port *port = (watch)->ports; port; port = port->next_watched) // NOLINT

void watch_init(struct watch *watch, const struct mailbox *mailbox)
{
    watch->mailbox = mailbox;
    watch->attention = RING_POLLING;
    pthread_mutex_init(&watch->bells_lock, NULL);
    STAILQ_INIT(&watch->bells);
}

/* ---- Polling ---- */

static void notice(struct watch *watch, struct port *port)
{
    if (atomic_load_explicit(&port->is_noticed, memory_order_relaxed))
        return;
    port_prefetch(port);
    if (atomic_exchange(&port->is_noticed, true))
        return;
    port->next_noticed = atomic_load_explicit(&watch->noticed, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&watch->noticed, &port->next_noticed, port))
        continue;
}

bool watch_peek(struct watch *watch)
{
    watch->visitors++;
    EACH_PORT (port, watch)
        if (port_has_news(port))
            notice(watch, port);
    watch->visitors--;
    return atomic_load_explicit(&watch->noticed, memory_order_relaxed) != NULL;
}

void watch_add(struct watch *watch, struct port *port, int64_t now_ns)
{
    if (port->is_deaf)
        return;
    if (!port->is_watched) {
        port->next_watched = watch->ports;
        watch->ports = port;
    }
    port->is_watched = true;
    port->heard_ns = now_ns;
    ring_attend(&port->ring, watch->attention);
    if (port_has_news(port))
        notice(watch, port);
}

void watch_remove(struct watch *watch, struct port *port)
{
    _Atomic(struct port *) *link = &watch->ports;
    if (!port->is_watched)
        return;
    while (*link != port)
        link = &(*link)->next_watched;
    *link = port->next_watched;
    port->is_watched = false;
}

/* ---- Getting clients going ---- */

/* The client can say any number. */
static void want_cpu(struct watch *watch, const struct port *port)
{
    const unsigned cpu =
        (unsigned)atomic_load_explicit(&port->ring.in->writer_cpu, memory_order_relaxed) %
        CPU_SETSIZE;
    _Atomic uint64_t *word = &watch->wanted_cpus[cpu / 64];
    if (!(atomic_load_explicit(word, memory_order_relaxed) >> cpu % 64 & 1))
        *word |= UINT64_C(1) << cpu % 64;
}

bool watch_take_wanted_cpu(struct watch *watch)
{
    const unsigned cpu = (unsigned)sched_getcpu() % CPU_SETSIZE;
    _Atomic uint64_t *word = &watch->wanted_cpus[cpu / 64];
    if (!(atomic_load_explicit(word, memory_order_relaxed) >> cpu % 64 & 1))
        return false;
    *word &= ~(UINT64_C(1) << cpu % 64);
    return true;
}

static void owe_bell(struct watch *watch, struct port *port)
{
    if (!port->needs_bell)
        return;
    port->needs_bell = false;
    pthread_mutex_lock(&watch->bells_lock);
    if (!atomic_exchange(&port->is_owed_bell, true))
        STAILQ_INSERT_TAIL(&watch->bells, port, in_bells);
    port->bell_payer = port->queue->flow.user;
    watch->has_bells = true;
    pthread_mutex_unlock(&watch->bells_lock);
}

struct user *watch_ring_bell(struct watch *watch)
{
    struct user *payer = NULL;
    watch->visitors++;
    pthread_mutex_lock(&watch->bells_lock);
    struct port *port = STAILQ_FIRST(&watch->bells);
    if (port) {
        STAILQ_REMOVE_HEAD(&watch->bells, in_bells);
        port->is_owed_bell = false;
        payer = port->bell_payer;
    }
    watch->has_bells = !STAILQ_EMPTY(&watch->bells);
    pthread_mutex_unlock(&watch->bells_lock);
    if (port) {
        port_wake(port);
        want_cpu(watch, port);
    }
    watch->visitors--;
    return payer;
}

/* In this order: a visitor is counted before it takes a bell, and until after it gives notice. */
bool watch_has_let_go(struct watch *watch, const struct port *port)
{
    return !port->is_owed_bell && watch->visitors == 0 && !port->is_noticed;
}

/* ---- Requests and replies ---- */

/* A round has room for each call and its cancellation, however fast a client writes. */
static void drain(struct watch *watch, struct port *port, struct schedule *schedule, int worker)
{
    struct queues *queues = &schedule->queues;
    atomic_store_explicit(&watch->peer_is_elsewhere, ring_peer_is_elsewhere(&port->ring),
                          memory_order_relaxed);
    for (int i = 0; i < 2 * RING_MAX_CALLS && ring_has_packet(&port->ring) &&
                    !mailbox_has_mail(watch->mailbox);
         i++) {
        struct submission *submission = port_receive(port);
        /* Only the first may bypass, which bounds the time for which a ring holds the lock. */
        if (submission && i == 0 && bypass_run(schedule, submission, worker))
            watch_answer(watch, submission);
        else if (submission)
            queues_add(queues, submission);
    }
    if (port->has_cancellation)
        queues_sweep(queues, port->queue);
    port->has_cancellation = false;
    port->heard_ns = queues->times.now_ns;
    owe_bell(watch, port);
    if (port->is_dead)
        watch_remove(watch, port);
}

static void drop_silent_ports(struct watch *watch, int64_t now_ns)
{
    watch->swept_ns = now_ns;
    EACH_PORT (port, watch) {
        if (port->call_count > 0)
            port->heard_ns = now_ns;
        if (now_ns - port->heard_ns <= SILENCE_NS)
            continue;
        if (ring_doze(&port->ring))
            watch_remove(watch, port);
        else
            ring_attend(&port->ring, watch->attention);
    }
}

bool watch_admit(struct watch *watch, struct schedule *schedule, int worker)
{
    if (schedule_now(schedule) - watch->swept_ns > SILENCE_NS / 2)
        drop_silent_ports(watch, schedule_now(schedule));
    if (!atomic_load_explicit(&watch->noticed, memory_order_relaxed))
        return false;
    for (struct port *port = atomic_exchange(&watch->noticed, NULL), *next; port; port = next) {
        next = port->next_noticed;
        if (port->is_watched)
            drain(watch, port, schedule, worker);
        atomic_store_explicit(&port->is_noticed, false, memory_order_release);
    }
    return true;
}

void watch_answer(struct watch *watch, struct submission *submission)
{
    struct port *port = submission->queue->port;
    port_answer(submission);
    if (!port->needs_bell)
        want_cpu(watch, port);
    owe_bell(watch, port);
}

void watch_announce(struct watch *watch, enum ring_attention attention)
{
    if (watch->attention == attention)
        return;
    watch->attention = attention;
    EACH_PORT (port, watch)
        ring_attend(&port->ring, attention);
}

bool watch_doze(struct watch *watch)
{
    watch->attention = RING_ASLEEP;
    EACH_PORT (port, watch)
        if (!ring_doze(&port->ring))
            return false;
    return true;
}
