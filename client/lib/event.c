/* Keeps the event descriptor readable while there is something to read, collect or check. */
#include "client/lib/event.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

void event_init(struct event *event)
{
    *event = (struct event){.poll = -1, .flag = -1, .timer = -1, .timer_ns = DEADLINE_NEVER};
}

static bool watch(int poll, int descriptor)
{
    struct epoll_event event = {.events = EPOLLIN};
    return epoll_ctl(poll, EPOLL_CTL_ADD, descriptor, &event) == 0;
}

void event_open(struct event *event, struct connection *connection)
{
    event->poll = epoll_create1(EPOLL_CLOEXEC);
    event->flag = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    event->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (event->poll >= 0 && event->flag >= 0 && event->timer >= 0 &&
        watch(event->poll, event->flag) && watch(event->poll, event->timer)) {
        connection->transport.is_polled = true;
    } else {
        error_from_errno("create the event descriptor");
        event_close(event);
    }
}

void event_close(struct event *event)
{
    const int descriptors[] = {event->poll, event->flag, event->timer};
    for (size_t i = 0; i < sizeof descriptors / sizeof descriptors[0]; i++)
        if (descriptors[i] >= 0)
            close(descriptors[i]);
    event_init(event);
}

/* A socket that has ended is readable for ever. */
static void follow_socket(struct event *event, const struct connection *connection)
{
    int socket = connection->transport.socket.number;
    if (connection->calls.is_connected && !event->has_socket) {
        event->has_socket = watch(event->poll, socket);
    } else if (!connection->calls.is_connected && event->has_socket) {
        epoll_ctl(event->poll, EPOLL_CTL_DEL, socket, NULL);
        event->has_socket = false;
    }
}

/* While connected, a timer that is early is left to fire, which spares each call two system calls.
 * If the socket cannot be watched, the timer stands in for it. */
static void set_timer(struct event *event, const struct connection *connection)
{
    bool is_connected = connection->calls.is_connected;
    int64_t due_ns = is_connected && !event->has_socket ? deadline_after_ms(DIAL_RETRY_MS)
                                                        : connection_next_check(connection);
    if (due_ns == event->timer_ns ||
        (is_connected && due_ns > event->timer_ns && event->timer_ns > clock_now_ns()))
        return;
    struct itimerspec time = {.it_value = timespec_from_ns(due_ns == DEADLINE_NEVER ? 0 : due_ns)};
    timerfd_settime(event->timer, TFD_TIMER_ABSTIME, &time, NULL);
    event->timer_ns = due_ns;
}

void event_refresh(struct event *event, struct connection *connection, bool has_result)
{
    follow_socket(event, connection);
    set_timer(event, connection);

    /* A thread that is receiving has the ring to itself, and comes here afterwards. */
    struct transport *transport = &connection->transport;
    bool has_unread = transport->ring_memory && connection->calls.is_connected &&
                      !connection->is_receiving && !ring_doze(&transport->ring);
    bool is_raised = has_unread || has_result;
    if (is_raised && !event->is_raised)
        eventfd_write(event->flag, 1);
    if (!is_raised && event->is_raised)
        eventfd_read(event->flag, &(eventfd_t){0});
    event->is_raised = is_raised;
}
