/* The descriptor of amxgemm_event_fd. It is an epoll set of the socket, for replies and bells not
 * yet read; of a flag, for uncollected tickets and for replies in the ring that no bell will
 * announce; and of a timer, for reconnecting and for noticing a stall. All of it needs the
 * connection's lock. */
#ifndef LIB_EVENT_H
#define LIB_EVENT_H

#include "client/lib/connection.h"

struct event {
    int poll, flag, timer; /* all -1 until it is opened */
    bool has_socket, is_raised;
    int64_t timer_ns;
};

void event_init(struct event *event);

/* Leaves `poll` as -1, and sets the thread's error, if it fails. */
void event_open(struct event *event, struct connection *connection);
void event_close(struct event *event);

/* For an open one, after any change to the tickets or the connection. */
void event_refresh(struct event *event, struct connection *connection, bool has_result);

#endif
