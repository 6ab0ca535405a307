/* Requests and their replies, for any number of threads, over one daemon after another.
 *
 * The library has no thread of its own. Whichever caller is waiting receives for all, hands each
 * reply to the call that it belongs to, and wakes the others. It also notices a daemon that has
 * died or stalled, and connects to the next. */
#ifndef LIB_CONNECTION_H
#define LIB_CONNECTION_H

#include "client/lib/call.h"
#include "client/lib/deadline.h"

#include <pthread.h>

/* How the layers above take part. Each is called with the lock held. */
struct connection_hooks {
    void *context;

    /* Tells the daemon that is being dialled what an earlier one knew. */
    amxgemm_status (*restore)(void *context, const struct dial *dial, int64_t deadline);

    /* The unanswered calls are about to fail, but their daemon may yet wake and work on them. */
    void (*on_stall)(void *context);

    /* A call may have ended, or the connection changed. */
    void (*on_change)(void *context);
};

struct connection {
    amxgemm_options options; /* with the defaults filled in */
    struct connection_hooks hooks;

    /* Guards all that follows, and the layers above. It is never held while waiting for work. */
    pthread_mutex_t lock;
    pthread_cond_t progress;
    struct calls calls;
    bool is_receiving; /* some thread is, for everyone; `dial` and the inbox are its own */
    struct dial dial;

    int64_t give_up_ns; /* on reconnecting; 0 unless that is under way */

    /* How long the daemon has left pending calls without a sign of life, as last measured. */
    int64_t silent_ns, measured_ns; /* both 0 while none is pending */

    struct transport transport;
};

/* Destroy it even if opening fails. `path` is as for amxgemm_connect. */
void connection_init(struct connection *connection, const amxgemm_options *options,
                     struct connection_hooks hooks);
amxgemm_status connection_open(struct connection *connection, const char *path);

/* Ends the connection, for the process that made it. Destroying alone suits a forked child. */
void connection_close(struct connection *connection);
void connection_destroy(struct connection *connection);

/* ---- Without the lock ---- */

/* Gives a call its tag, and sends it or queues it for the next daemon. */
void connection_send(struct connection *connection, struct call *call);
void connection_wait(struct connection *connection, struct call *call);

/* Sends, waits, and gives the result. */
amxgemm_status connection_call(struct connection *connection, struct call *call);

/* The same from a message. `reply_bytes` is the capacity going in and the size coming out; with no
 * reply, both pointers are NULL. */
amxgemm_status connection_ask(struct connection *connection, struct wire_message message,
                              void *reply, size_t *reply_bytes);

/* For housekeeping that matters to this daemon alone. It does not reconnect, and leaves the
 * thread's latest error as it is. */
void connection_tell(struct connection *connection, enum wire_type type, uint64_t number);

/* ---- With the lock, which the first two give up meanwhile ---- */

/* Waits until `ready` says so, or the deadline has passed and no reply is left to read. Returns the
 * last answer of `ready`. */
bool connection_await(struct connection *connection, bool (*ready)(void *context), void *context,
                      int64_t deadline);
bool connection_call_is_done(void *call);

/* Has the daemon end a call early, and waits until it is done. */
void connection_cancel(struct connection *connection, struct call *call);

/* When a client that is not waiting should next do so for a moment, even if nothing arrives. */
int64_t connection_next_check(const struct connection *connection);

static inline void connection_lock(struct connection *connection)
{
    pthread_mutex_lock(&connection->lock);
}

static inline void connection_unlock(struct connection *connection)
{
    pthread_mutex_unlock(&connection->lock);
}

#endif
