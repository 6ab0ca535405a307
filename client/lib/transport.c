/* Sets the ring up, and uses it wherever it is the quicker way. */
#include "client/lib/transport.h"

#include "client/lib/deadline.h"
#include "client/lib/error.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

/* ---- Setting up ----------------------------------------------------------------------------- */

amxgemm_status transport_create_memfd(struct guarded_descriptor *memfd)
{
    fork_block();
    memfd->number = memfd_create("amxgemm-block", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    fork_allow();
    if (memfd->number >= 0 && fcntl(memfd->number, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) == 0)
        return AMXGEMM_OK;
    amxgemm_status status = error_from_errno("create shared memory");
    guarded_descriptor_close(memfd);
    return status;
}

/* Past the limit, the kernel would also send SIGXFSZ. */
amxgemm_status transport_grow_memfd(const struct guarded_descriptor *memfd, uint64_t bytes)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur)
        return ERROR(LIMIT, "shared memory would pass the limit on file sizes; raise ulimit -f");
    return ftruncate(memfd->number, (off_t)bytes) == 0 ? AMXGEMM_OK
                                                       : error_from_errno("size shared memory");
}

void transport_close_ring(struct transport *transport)
{
    if (transport->ring_memory)
        munmap(transport->ring_memory, sizeof *transport->ring_memory);
    transport->ring_memory = NULL;
}

static amxgemm_status share_ring(struct transport *transport, const struct dial *dial, int memfd,
                                 int64_t deadline)
{
    struct ring *ring =
        mmap(NULL, sizeof *ring, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, memfd, 0);
    if (ring == MAP_FAILED)
        return error_from_errno("map the ring");
    madvise(ring, sizeof *ring, MADV_DONTFORK);
    transport->ring_memory = ring;
    transport->ring = (struct ring_end){.in = &ring->replies, .out = &ring->requests};
    struct wire_message message = {.header.type = WIRE_RING, .descriptor = &memfd};
    return dial_exchange(dial, message, deadline);
}

amxgemm_status transport_open_ring(struct transport *transport, amxgemm_transport wanted,
                                   const struct dial *dial, int64_t deadline)
{
    transport_close_ring(transport);
    if (wanted == AMXGEMM_TRANSPORT_SOCKET)
        return AMXGEMM_OK;
    struct guarded_descriptor *memfd = &transport->ring_memfd;
    amxgemm_status status;
    if ((status = transport_create_memfd(memfd)) ||
        (status = transport_grow_memfd(memfd, sizeof(struct ring))) ||
        (status = share_ring(transport, dial, memfd->number, deadline)))
        transport_close_ring(transport);
    guarded_descriptor_close(memfd);
    bool can_do_without = wanted == AMXGEMM_TRANSPORT_AUTO && status != AMXGEMM_ERR_UNAVAILABLE;
    return can_do_without ? AMXGEMM_OK : status;
}

/* The socket keeps its number, which a thread that is waiting for room may be about to poll. */
amxgemm_status transport_take_socket(struct transport *transport, struct dial *dial)
{
    transport->owes_bell = false;
    if (transport->socket.number >= 0)
        return dup3(dial->socket.number, transport->socket.number, O_CLOEXEC) < 0
                   ? error_from_errno("replace the socket")
                   : AMXGEMM_OK;
    fork_block();
    transport->socket.number = dial->socket.number;
    dial->socket.number = -1;
    fork_allow();
    return AMXGEMM_OK;
}

/* ---- Sending -------------------------------------------------------------------------------- */

/* amxgemm_submit waits to be acknowledged, which the daemon's loop does at once, but its dispatcher
 * only between blocks. One that is not polling may be in the middle of a long one. */
bool transport_try_ring(struct transport *transport, const struct wire_message *message)
{
    if (!transport->ring_memory || message->header.type != WIRE_SUBMIT ||
        transport->ring_calls == RING_MAX_CALLS)
        return false;
    const struct wire_submit *submit = message->body;
    if (submit->flags & WIRE_SUBMIT_ACKNOWLEDGE && !ring_peer_is_polling(&transport->ring))
        return false;
    if (!ring_write(&transport->ring, message))
        return false;
    transport->owes_bell |= ring_take_bell_duty(&transport->ring);
    return true;
}

/* After EPIPE, the receiving thread will find the socket's end. */
bool transport_ring_bell(struct transport *transport)
{
    const struct wire_message bell = {.header.type = WIRE_BELL};
    transport->owes_bell = transport->owes_bell &&
                           wire_send(transport->socket.number, &bell, MSG_DONTWAIT) < 0 &&
                           errno != EPIPE && errno != ECONNRESET;
    return !transport->owes_bell;
}

/* ---- Receiving ------------------------------------------------------------------------------ */

static ssize_t read_socket(struct transport *transport)
{
    struct wire_envelope envelope;
    return wire_receive(transport->socket.number, transport->inbox, sizeof transport->inbox,
                        &envelope, MSG_DONTWAIT);
}

static ssize_t await_socket(struct transport *transport, int64_t deadline)
{
    struct timespec timeout = deadline_remaining(deadline);
    ppoll(&(struct pollfd){.fd = transport->socket.number, .events = POLLIN}, 1, &timeout, NULL);
    return read_socket(transport);
}

static bool expects_only_the_ring(const struct transport *transport)
{
    return transport->ring_calls > 0 && transport->socket_calls == 0;
}

static void await_ring(struct transport *transport, int64_t deadline)
{
    ring_attend(&transport->ring, RING_POLLING);
    waiter_begin(&transport->waiter, WAITER_CLIENT_NS, ring_peer_is_elsewhere(&transport->ring));
    while (!ring_has_packet(&transport->ring) && expects_only_the_ring(transport) &&
           transport->waiter.now_ns < deadline && waiter_again(&transport->waiter))
        continue;
}

ssize_t transport_receive(struct transport *transport, int64_t deadline)
{
    if (!transport->ring_memory)
        return await_socket(transport, deadline);
    if (expects_only_the_ring(transport))
        await_ring(transport, deadline);

    /* The socket goes first, or other threads' use of the ring could starve it, and bells would
     * keep the event descriptor readable. Only its end waits for the ring's last replies. */
    ssize_t bytes = 0;
    bool is_idle = !ring_has_packet(&transport->ring) && ring_doze(&transport->ring);
    if (is_idle)
        bytes = await_socket(transport, deadline);
    else if (transport->socket_calls > 0 || transport->is_polled)
        bytes = read_socket(transport);
    if (bytes > 0 || !ring_has_packet(&transport->ring))
        return bytes;
    errno = EPROTO;
    return ring_read(&transport->ring, transport->inbox, sizeof transport->inbox);
}
