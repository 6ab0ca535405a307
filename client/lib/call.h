/* The life of a call: unsent, then unanswered, then done; or back to unsent, if the daemon is lost
 * and the call can be repeated. Nothing here blocks, and all of it needs the connection's lock. */
#ifndef LIB_CALL_H
#define LIB_CALL_H

#include "client/lib/error.h"
#include "client/lib/transport.h"

enum call_state {
    CALL_UNSENT,
    CALL_UNANSWERED,
    CALL_DONE
};

/* The caller fills in the first group, and zeroes the rest. A call, and all that its message points
 * to, must stay in place until it is done. */
struct call {
    struct wire_message message;
    void *reply; /* receives up to reply_capacity bytes of a successful reply; may be NULL */
    size_t reply_capacity;
    bool is_dispensable; /* it means nothing to another daemon */

    /* For work that writes to the caller's memory: readies it to be repeated after a daemon may
     * have done any part of it, or returns why that is unsafe. */
    const char *(*rewind)(struct call *call);

    TAILQ_ENTRY(call) link;
    enum call_state state;
    bool by_ring;
    uint32_t ring_position; /* after its packet */
    bool was_begun;         /* perhaps, by a daemon that was then lost */
    bool owes_cancel;
    bool accepted;
    const void *exposed_block; /* of the caller's, that a stalled daemon may yet write for it */
    int64_t stamp;             /* that came with the acceptance */

    amxgemm_status status;
    uint64_t generation; /* of the daemon with which it ended */
    size_t reply_bytes;
    char reason[ERROR_BYTES];
};

TAILQ_HEAD(call_list, call);

/* The calls that are not done. */
struct calls {
    struct transport *transport;
    bool is_connected;
    bool heard_goodbye;
    _Atomic uint64_t generation; /* counts the daemons connected to; read without the lock too */
    struct call_list unsent, unanswered;
    uint64_t last_tag;
    int owed_cancels;
    int unseen_acceptances; /* that have come, and that their callers have yet to act on */
};

/* For the many messages whose body is one number, which must outlive the message. */
static inline struct wire_message call_about(enum wire_type type, const uint64_t *number)
{
    return (struct wire_message){.header.type = type, .body = number, .body_bytes = sizeof *number};
}

/* `name` may be NULL, and must outlive the message too. */
static inline struct wire_message call_with_name(struct wire_message message, const char *name)
{
    message.tail = name;
    message.tail_bytes = name ? strlen(name) : 0;
    return message;
}

static inline uint64_t call_tag(const struct call *call)
{
    return call->message.header.tag;
}

/* The status of a call that is done. A failure becomes this thread's latest error. */
amxgemm_status call_result(const struct call *call);

void calls_init(struct calls *calls, struct transport *transport);

static inline bool calls_are_pending(const struct calls *calls)
{
    return !TAILQ_EMPTY(&calls->unanswered) || !TAILQ_EMPTY(&calls->unsent);
}

/* Gives a new call its tag, and sends it at once if the ring will have it. */
void calls_add(struct calls *calls, struct call *call);

/* Asks the daemon to end a call early, at the next flush, and makes sure that it is not repeated.
 */
void calls_cancel(struct calls *calls, struct call *call);

/* Sends what there is room for. Returns false if it is worth waiting for room in the socket. */
bool calls_flush(struct calls *calls);

/* Acts on the packet in the transport's inbox. */
void calls_deliver(struct calls *calls, size_t bytes);

/* For when the socket has ended: each call waits for the next daemon, or fails. */
void calls_strand(struct calls *calls);

/* Fails every call, for this reason. */
void calls_fail_all(struct calls *calls, const char *reason);

/* The tag of a list of ops that uses a segment, or with `as_output`, has a C in it; 0 if none does.
 */
uint64_t calls_find_user(const struct calls *calls, uint64_t segment, bool as_output);

/* Gives each list that has a C in this segment its exposed_block. */
void calls_expose(struct calls *calls, uint64_t segment, const void *block);

#endif
