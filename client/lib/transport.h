/* The two ways to the daemon, a socket and a ring, and the choice between them. Only lists of ops
 * and their replies ever take the ring. A client sleeps on the socket alone, where it hears bells,
 * the other replies and the daemon's death alike.
 *
 * One thread at a time may send, and one may receive. */
#ifndef LIB_TRANSPORT_H
#define LIB_TRANSPORT_H

#include "client/lib/dial.h"
#include "proto/ring.h"
#include "proto/waiter.h"

struct transport {
    struct guarded_descriptor socket;     /* it keeps its number from one daemon to the next */
    struct ring *ring_memory;             /* NULL without a ring */
    struct guarded_descriptor ring_memfd; /* only while the ring is being set up */
    struct ring_end ring;
    struct waiter waiter;
    bool owes_bell;

    /* The caller's to keep, and read while receiving. */
    atomic_int ring_calls, socket_calls; /* unanswered, by the way that they went */
    atomic_bool is_polled;               /* by an event loop, so bells must not stay unread */

    alignas(uint64_t) char inbox[WIRE_MAX_REPLY_BYTES];
};

/* Creates a memfd that a daemon will accept, which can grow but not shrink. */
amxgemm_status transport_create_memfd(struct guarded_descriptor *memfd);
amxgemm_status transport_grow_memfd(const struct guarded_descriptor *memfd, uint64_t bytes);

/* Gives the daemon that is being dialled a new ring. With AUTO, the client can do without. */
amxgemm_status transport_open_ring(struct transport *transport, amxgemm_transport wanted,
                                   const struct dial *dial, int64_t deadline);
void transport_close_ring(struct transport *transport);

/* Takes the dialled socket into use, and closes the last one. */
amxgemm_status transport_take_socket(struct transport *transport, struct dial *dial);

/* Writes a request to the ring, if that is the better way for it. */
bool transport_try_ring(struct transport *transport, const struct wire_message *message);

/* Sends the bell that the ring may need. Returns false if the socket has no room for it. */
bool transport_ring_bell(struct transport *transport);

/* Receives a packet into the inbox. Returns its size, or what recvmsg does; EAGAIN stands for the
 * deadline or a signal. */
ssize_t transport_receive(struct transport *transport, int64_t deadline);

#endif
