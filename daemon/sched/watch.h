/* The ports that the workers poll: those heard from lately. The rest cost nothing, and their
 * clients ring a bell when they next have work.
 *
 * Polling takes no lock, and neither does ringing a client's bell, since the client that it wakes
 * may take the ringer's core. So a port that is removed must last until watch_has_let_go says so.
 */
#ifndef SCHED_WATCH_H
#define SCHED_WATCH_H

#include "daemon/platform/pool.h"
#include "daemon/sched/mailbox.h"
#include "daemon/sched/schedule.h"

struct watch { // NOLINT(clang-analyzer-optin.performance.Padding)
    _Atomic(struct port *) ports;
    _Atomic(struct port *) noticed; /* with a packet */
    atomic_int visitors;            /* that may have a port in hand, without the schedule's lock */
    atomic_bool peer_is_elsewhere;  /* the last client heard from is on another CPU */

    /* A bit for each CPU on which a client has been answered, since a worker there last gave way.
     */
    alignas(CACHE_LINE_BYTES) _Atomic uint64_t wanted_cpus[CPU_SETSIZE / 64];

    atomic_bool has_bells;
    pthread_mutex_t bells_lock;
    STAILQ_HEAD(, port) bells;

    /* Under the schedule's lock. */
    const struct mailbox *mailbox;
    enum ring_attention attention; /* as announced */
    int64_t swept_ns;
};

/* Starts from zeroes. */
void watch_init(struct watch *watch, const struct mailbox *mailbox);

/* ---- For any worker ---- */

/* Returns whether there is anything for watch_admit. */
bool watch_peek(struct watch *watch);

static inline bool watch_has_bells(const struct watch *watch)
{
    return atomic_load_explicit(&watch->has_bells, memory_order_relaxed);
}

/* Rings one bell, if any is still owed. Returns whose client it was, or NULL. */
struct user *watch_ring_bell(struct watch *watch);

/* Whether the caller should yield, since a client has its answer and may be waiting for this CPU.
 * The kernel would otherwise leave it to wait for the end of a time slice. */
bool watch_take_wanted_cpu(struct watch *watch);

/* ---- For the holder of the schedule's lock ---- */

/* Both are harmless if it is so already. */
void watch_add(struct watch *watch, struct port *port, int64_t now_ns);
void watch_remove(struct watch *watch, struct port *port);

bool watch_has_let_go(struct watch *watch, const struct port *port);

/* Moves what has arrived into the queues, or past them (see bypass.h), unless there is mail, which
 * may have been sent first. Returns whether there was any. */
bool watch_admit(struct watch *watch, struct schedule *schedule, int worker);

/* Answers a finished submission that came by a ring. */
void watch_answer(struct watch *watch, struct submission *submission);

void watch_announce(struct watch *watch, enum ring_attention attention);

/* Asks every port for a bell, until the next announcement. Returns false if one has a packet. */
bool watch_doze(struct watch *watch);

#endif
