/* Binds the socket, and accepts from it even at the open-files limit. */
#include "daemon/server/listener.h"

#include "proto/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

/* Linux's usual default, which the budget counts on whatever net.core.wmem_default says. The kernel
 * doubles what it is asked for. */
enum {
    SEND_BUFFER_BYTES = 208 * 1024
};

static int open_socket(void)
{
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static bool clear_path(const struct sockaddr_un *address, struct failure *failure)
{
    const char *path = address->sun_path;
    struct stat file;
    if (lstat(path, &file) != 0)
        return true;
    if (!S_ISSOCK(file.st_mode))
        return FAIL(failure, AMXGEMM_ERR_EXISTS, "%s exists and is not a socket", path);

    int probe = open_socket();
    bool stale = connect(probe, (const struct sockaddr *)address, sizeof *address) != 0 &&
                 errno == ECONNREFUSED;
    close(probe);
    if (!stale)
        return FAIL(failure, AMXGEMM_ERR_EXISTS, "another daemon is listening on %s", path);
    unlink(path);
    return true;
}

bool listener_open(struct listener *listener, const char *path, struct failure *failure)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(path);
    if (length == 0 || length >= sizeof address.sun_path)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "the socket path has %zu bytes; it needs 1 to %zu", length,
                    sizeof address.sun_path - 1);
    memcpy(address.sun_path, path, length);
    if (!clear_path(&address, failure))
        return false;

    *listener = (struct listener){.address = address, .owns_file = true, .socket = open_socket()};
    if (bind(listener->socket, (struct sockaddr *)&address, sizeof address) != 0 ||
        listen(listener->socket, SOMAXCONN) != 0 || lstat(path, &listener->file) != 0) {
        failure_set(failure, AMXGEMM_ERR_UNAVAILABLE, "cannot listen on %s: %m", path);
        close(listener->socket);
        return false;
    }
    listener->spare = fcntl(listener->socket, F_DUPFD_CLOEXEC, 0);
    return true;
}

void listener_adopt(struct listener *listener, int socket)
{
    *listener = (struct listener){.socket = socket, .spare = fcntl(socket, F_DUPFD_CLOEXEC, 0)};
    getsockname(socket, (struct sockaddr *)&listener->address,
                &(socklen_t){sizeof listener->address - 1});
}

void listener_close(struct listener *listener)
{
    if (listener->socket < 0)
        return;
    const char *path = listener->address.sun_path;
    struct stat file;
    if (listener->owns_file && lstat(path, &file) == 0 && file.st_dev == listener->file.st_dev &&
        file.st_ino == listener->file.st_ino)
        unlink(path);
    close(listener->spare);
    close(listener->socket);
    listener->socket = -1;
}

void listener_turn_away(int socket, const struct failure *failure)
{
    struct wire_message refusal = {
        .header = {.type = WIRE_DONE, .status = failure->status},
        .tail = failure->message,
        .tail_bytes = strlen(failure->message),
    };
    wire_send(socket, &refusal, MSG_DONTWAIT);
    close(socket);
}

void listener_shut_for_good(int socket, const struct failure *failure)
{
    shutdown(socket, SHUT_RDWR);
    for (int client; (client = accept4(socket, NULL, NULL, SOCK_CLOEXEC)) >= 0;)
        listener_turn_away(client, failure);
}

/* Left in the backlog, the client would hang, and its readiness would keep the loop spinning. */
static void refuse_for_descriptors(struct listener *listener)
{
    struct failure failure;
    failure_from_errno(&failure, "take another client");
    close(listener->spare);
    int client = accept4(listener->socket, NULL, NULL, SOCK_CLOEXEC);
    if (client >= 0)
        listener_turn_away(client, &failure);
    listener->spare = fcntl(listener->socket, F_DUPFD_CLOEXEC, 0);
}

int listener_accept(struct listener *listener)
{
    int client = accept4(listener->socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (client < 0 && (errno == EMFILE || errno == ENFILE))
        refuse_for_descriptors(listener);
    if (client >= 0)
        setsockopt(client, SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER_BYTES / 2}, sizeof(int));
    return client;
}
