/* Sends datagrams to $NOTIFY_SOCKET. */
#include "daemon/store/fdstore/notifier.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

struct notice {
    STAILQ_ENTRY(notice) link;
    int descriptor; /* -1 if none */
    char text[];
};

bool notifier_open(struct notifier *notifier, struct failure *failure)
{
    const char *path = getenv("NOTIFY_SOCKET");
    *notifier = (struct notifier){.socket = -1, .address.sun_family = AF_UNIX};
    STAILQ_INIT(&notifier->backlog);
    if (!path)
        return true;
    size_t length = strlen(path);
    if ((path[0] != '/' && path[0] != '@') || length >= sizeof notifier->address.sun_path)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "NOTIFY_SOCKET \"%s\" is not a Unix socket",
                    path);
    memcpy(notifier->address.sun_path, path, length);
    if (path[0] == '@')
        notifier->address.sun_path[0] = '\0';
    notifier->address_bytes = offsetof(struct sockaddr_un, sun_path) + length;
    notifier->socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return notifier->socket >= 0 ||
           FAIL(failure, AMXGEMM_ERR_LIMIT, "cannot open a socket to the service manager: %m");
}

static void remove_first(struct notifier *notifier)
{
    struct notice *notice = STAILQ_FIRST(&notifier->backlog);
    STAILQ_REMOVE_HEAD(&notifier->backlog, link);
    notifier->backlog_count--;
    if (notice->descriptor >= 0)
        close(notice->descriptor);
    free(notice);
}

void notifier_close(struct notifier *notifier)
{
    notifier_flush(notifier);
    while (notifier_has_backlog(notifier))
        remove_first(notifier);
    if (notifier->socket >= 0)
        close(notifier->socket);
}

static bool transmit(struct notifier *notifier, const char *text, const int *descriptor)
{
    union {
        struct cmsghdr rights;
        char bytes[CMSG_SPACE(sizeof *descriptor)];
    } control = {.bytes = {0}};
    struct msghdr message = {
        .msg_name = &notifier->address,
        .msg_namelen = notifier->address_bytes,
        .msg_iov = &(struct iovec){(void *)text, strlen(text)},
        .msg_iovlen = 1,
    };
    if (descriptor) {
        control.rights.cmsg_len = CMSG_LEN(sizeof *descriptor);
        control.rights.cmsg_level = SOL_SOCKET;
        control.rights.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.rights), descriptor, sizeof *descriptor);
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    bool is_sent = sendmsg(notifier->socket, &message, MSG_NOSIGNAL) >= 0;
    notifier->sent += is_sent;
    return is_sent;
}

bool notifier_flush(struct notifier *notifier)
{
    for (const struct notice *notice; (notice = STAILQ_FIRST(&notifier->backlog));) {
        if (!transmit(notifier, notice->text, notice->descriptor >= 0 ? &notice->descriptor : NULL))
            return false;
        remove_first(notifier);
    }
    return true;
}

bool notifier_send_now(struct notifier *notifier, const char *text, const int *descriptor)
{
    return notifier_flush(notifier) && transmit(notifier, text, descriptor);
}

bool notifier_send(struct notifier *notifier, const char *text, const int *descriptor)
{
    if (notifier_send_now(notifier, text, descriptor))
        return true;
    size_t bytes = strlen(text) + 1;
    struct notice *notice = malloc(sizeof *notice + bytes);
    if (!notice)
        return false;
    notice->descriptor = descriptor ? fcntl(*descriptor, F_DUPFD_CLOEXEC, 0) : -1;
    if (descriptor && notice->descriptor < 0) {
        free(notice);
        return false;
    }
    memcpy(notice->text, text, bytes);
    STAILQ_INSERT_TAIL(&notifier->backlog, notice, link);
    notifier->backlog_count++;
    return true;
}

bool notifier_has_in_backlog(const struct notifier *notifier, const char *text)
{
    const struct notice *notice;
    STAILQ_FOREACH (notice, &notifier->backlog, link)
        if (strcmp(notice->text, text) == 0)
            return true;
    return false;
}

/* A datagram counts against its sender's buffer until it is read. */
bool notifier_is_heard(const struct notifier *notifier)
{
    int unread_bytes;
    return !notifier_has_backlog(notifier) &&
           ioctl(notifier->socket, SIOCOUTQ, &unread_bytes) == 0 && unread_bytes == 0;
}
