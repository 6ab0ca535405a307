/* The way to the service manager, as in sd_notify(3). That function opens a socket for each
 * message, and so fails when clients have taken every descriptor; this keeps one from the start.
 * Nor does it ever block: the manager's queue is short, and all its services share it.
 *
 * Messages arrive in the order of the calls. One that has reached the manager's queue counts even
 * if the daemon then dies. For the loop's thread only. */
#ifndef STORE_NOTIFIER_H
#define STORE_NOTIFIER_H

#include "daemon/platform/failure.h"

#include <sys/queue.h>
#include <sys/socket.h>
#include <sys/un.h>

struct notifier {
    int socket; /* -1 without a service manager */
    struct sockaddr_un address;
    socklen_t address_bytes;
    STAILQ_HEAD(, notice) backlog;
    int backlog_count;
    uint64_t sent; /* messages, so far */
};

/* It must then stay where it is. Closing gives up on the backlog. */
bool notifier_open(struct notifier *notifier, struct failure *failure);
void notifier_close(struct notifier *notifier);

/* These three return false and set errno on failure, which is EAGAIN if the manager's queue is
 * full. `descriptor` may be NULL, and stays the caller's. */

/* Sends the backlog. */
bool notifier_flush(struct notifier *notifier);

/* Sends the backlog and then the message, or else forgets the message. */
bool notifier_send_now(struct notifier *notifier, const char *text, const int *descriptor);

/* The same, but adds to the backlog what it cannot send. It fails only for lack of room there. */
bool notifier_send(struct notifier *notifier, const char *text, const int *descriptor);

bool notifier_has_in_backlog(const struct notifier *notifier, const char *text);

/* Whether the manager has read every message. */
bool notifier_is_heard(const struct notifier *notifier);

static inline bool notifier_has_backlog(const struct notifier *notifier)
{
    return !STAILQ_EMPTY(&notifier->backlog);
}

#endif
