/* Goes round the watched ports. */
#include "daemon/sched/watch.h"

#define SILENCE_NS INT64_C(50000000) /* after which a bell is nothing to a client */

void watch_add(struct watch *watch, struct port *port, int64_t now_ns)
{
    if (port->is_deaf)
        return;
    if (!port->is_watched)
        LIST_INSERT_HEAD(&watch->ports, port, in_watch);
    port->is_watched = true;
    port->heard_ns = now_ns;
    ring_attend(&port->ring, watch->attention);
}

void watch_remove(struct port *port)
{
    if (port->is_watched)
        LIST_REMOVE(port, in_watch);
    port->is_watched = false;
}

static void let_go(const struct watch *watch, struct port *port)
{
    if (port->is_dead || ring_doze(&port->ring))
        watch_remove(port);
    else
        ring_attend(&port->ring, watch->attention);
}

/* A round has room for each call and its cancellation, however fast a client writes. */
static void drain(const struct watch *watch, struct port *port, struct schedule *schedule,
                  int64_t now_ns)
{
    for (int i = 0; i < 2 * RING_MAX_CALLS && ring_has_packet(&port->ring) &&
                    !mailbox_has_mail(watch->mailbox);
         i++) {
        struct submission *submission = port_receive(port);
        if (submission)
            schedule_add(schedule, submission, now_ns);
    }
    if (port->has_cancellation)
        schedule_sweep(schedule, port->queue, now_ns);
    port->has_cancellation = false;
}

void watch_poll(struct watch *watch, struct schedule *schedule, int64_t now_ns)
{
    for (struct port *port = LIST_FIRST(&watch->ports), *next; port; port = next) {
        next = LIST_NEXT(port, in_watch);
        if (ring_has_packet(&port->ring)) {
            watch->peer_is_elsewhere = ring_peer_is_elsewhere(&port->ring);
            drain(watch, port, schedule, now_ns);
            port->heard_ns = now_ns;
        }
        if (port->call_count > 0)
            port->heard_ns = now_ns;
        if (port->is_dead || now_ns - port->heard_ns > SILENCE_NS)
            let_go(watch, port);
    }
}

bool watch_has_packet(const struct watch *watch)
{
    const struct port *port;
    LIST_FOREACH (port, &watch->ports, in_watch)
        if (ring_has_packet(&port->ring))
            return true;
    return false;
}

void watch_announce(struct watch *watch, enum ring_attention attention)
{
    watch->attention = attention;
    struct port *port;
    LIST_FOREACH (port, &watch->ports, in_watch)
        ring_attend(&port->ring, attention);
}

bool watch_doze(const struct watch *watch)
{
    struct port *port;
    LIST_FOREACH (port, &watch->ports, in_watch)
        if (!ring_doze(&port->ring))
            return false;
    return true;
}
