/* The daemon's end of a ring. The loop opens and closes a port; from the bell that announces it
 * until its queue's SUBMISSION_CLOSE it is the dispatcher's, which admits and answers its requests
 * with no hand-off.
 *
 * Whatever the library would never write to a ring ends the connection. */
#ifndef SCHED_PORT_H
#define SCHED_PORT_H

#include "daemon/sched/submission.h"
#include "proto/ring.h"

/* A request that came by the ring. Its memory serves one after another. */
struct port_call {
    struct submission submission;
    uint64_t tag;
    size_t capacity; /* of submission.batch.ops */
    bool in_use;
};

/* Draws the dispatcher's attention to a queue: to its ring, or with no port, to its cancelled
 * submissions.
 */
struct bell {
    struct submission_queue *queue;
    struct port *port;
    bool has_rung; /* it is in the mailbox's list, and guarded by its lock */
    SLIST_ENTRY(bell) link;
};

struct port {
    struct submission_queue *queue;
    struct tenant *tenant;
    int socket; /* for bells, and for hanging up */
    struct segment *segment;
    struct ring_end ring;
    bool is_deaf; /* it is no longer watched, but still answers */
    bool is_dead;
    bool has_cancellation; /* that the schedule has yet to hear of */

    bool needs_bell; /* its client is asleep, and has been written to */

    /* The watch's; see watch.h. */
    bool is_watched;
    int64_t heard_ns;
    _Atomic uint32_t read; /* a copy of ring.read, for those without the lock */
    atomic_bool is_noticed, is_owed_bell;
    _Atomic(struct port *) next_watched;
    struct port *next_noticed;
    STAILQ_ENTRY(port) in_bells;
    struct user *bell_payer;

    struct bell bell;
    int call_count;
    struct port_call calls[RING_MAX_CALLS];
};

/* Maps the ring in a memfd, which stays the caller's. Borrows the queue, tenant and socket. */
struct port *port_open(struct submission_queue *queue, struct tenant *tenant, int socket, int memfd,
                       struct failure *failure);
void port_close(struct port *port);

/* Acts on the next packet, if there is one. Returns its submission, if it is ops and they are
 * admitted.
 */
struct submission *port_receive(struct port *port);

/* Answers and takes back a finished submission that port_receive gave. */
void port_answer(struct submission *submission);

/* These two are for any thread. The first is owed after either of those above sets needs_bell. */
void port_wake(const struct port *port);

static inline bool port_has_news(const struct port *port)
{
    return atomic_load(&port->ring.in->written) !=
           atomic_load_explicit(&port->read, memory_order_relaxed);
}

/* Starts to fetch the next packet. */
static inline void port_prefetch(const struct port *port)
{
    const uint32_t read = atomic_load_explicit(&port->read, memory_order_relaxed);
    for (uint32_t at = 0; at < sizeof(struct wire_op) + RING_RECORD_UNIT; at += RING_RECORD_UNIT)
        __builtin_prefetch(&port->ring.in->records[(read + at) % RING_QUEUE_BYTES]);
}

/* Cancels its submissions, and receives and answers no more. */
void port_abandon(struct port *port);

#endif
