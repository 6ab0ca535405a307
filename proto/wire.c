/* Sends and receives one packet, with at most one descriptor. */
#include "proto/wire.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

union control {
    struct cmsghdr aligned;
    char bytes[CMSG_SPACE(sizeof(int))];
};

bool wire_import(void *ours, size_t our_bytes, const void *theirs, size_t their_bytes)
{
    for (size_t at = our_bytes; at < their_bytes; at++)
        if (((const char *)theirs)[at] != 0)
            return false;
    size_t common = our_bytes < their_bytes ? our_bytes : their_bytes;
    memcpy(ours, theirs, common);
    memset((char *)ours + common, 0, our_bytes - common);
    return true;
}

ssize_t wire_send(int socket, const struct wire_message *message, int flags)
{
    struct iovec parts[] = {
        {(void *)&message->header, sizeof message->header},
        {(void *)message->body, message->body_bytes},
        {(void *)message->tail, message->tail_bytes},
    };
    struct msghdr packet = {.msg_iov = parts, .msg_iovlen = sizeof parts / sizeof parts[0]};

    union control control = {.bytes = {0}};
    if (message->descriptor) {
        packet.msg_control = &control;
        packet.msg_controllen = sizeof control;
        control.aligned.cmsg_level = SOL_SOCKET;
        control.aligned.cmsg_type = SCM_RIGHTS;
        control.aligned.cmsg_len = CMSG_LEN(sizeof(int));
        memcpy(CMSG_DATA(&control.aligned), message->descriptor, sizeof(int));
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket, &packet, flags | MSG_NOSIGNAL));
}

ssize_t wire_receive(int socket, void *buffer, size_t capacity, struct wire_envelope *envelope,
                     int flags)
{
    struct iovec whole = {buffer, capacity};
    union control control;
    struct msghdr packet = {
        .msg_iov = &whole,
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = CMSG_LEN(sizeof(int)), /* CMSG_SPACE would have room for a second */
    };

    /* A peer that closed with our messages unread causes one ECONNRESET, ahead of its last words.
     */
    ssize_t bytes;
    do {
        bytes = recvmsg(socket, &packet, flags | MSG_CMSG_CLOEXEC);
    } while (bytes < 0 && (errno == EINTR || errno == ECONNRESET));

    *envelope = (struct wire_envelope){.descriptor = -1};
    if (bytes < 0)
        return bytes;
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&packet);
    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof(int)))
        memcpy(&envelope->descriptor, CMSG_DATA(rights), sizeof(int));
    envelope->descriptor_lost = envelope->descriptor < 0 && (packet.msg_flags & MSG_CTRUNC);
    envelope->truncated = packet.msg_flags & MSG_TRUNC;
    return bytes;
}
