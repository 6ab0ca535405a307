/* Binds the socket, and accepts from it even at the open-files limit. */
#include "daemon/server/listener.h"

#include "proto/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* Linux's usual default, which the budget counts on whatever net.core.wmem_default says. The kernel
 * doubles what it is asked for. */
enum {
    SEND_BUFFER_BYTES = 208 * 1024
};

#define DRAFT_SUFFIX "~"
#define DEFAULT_OVERFLOW_USER 65534

static int open_socket(void)
{
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* Adds up the last number of every line. */
static int64_t sum_last_column(const char *path, int64_t if_unreadable)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return if_unreadable;
    int64_t sum = 0;
    for (char line[64]; fgets(line, sizeof line, file);) {
        const char *space = strrchr(line, ' ');
        sum += strtoll(space ? space : line, NULL, 10);
    }
    fclose(file);
    return sum;
}

/* The kernel reports every user whom our namespace does not map as one, the overflow user. */
static uid_t find_stranger(void)
{
    if (sum_last_column("/proc/self/uid_map", UINT32_MAX) == UINT32_MAX)
        return (uid_t)-1;
    return (uid_t)sum_last_column("/proc/sys/kernel/overflowuid", DEFAULT_OVERFLOW_USER);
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
    int error = connect(probe, (const struct sockaddr *)address, sizeof *address) == 0 ? 0 : errno;
    close(probe);
    if (error == EACCES)
        return FAIL(failure, AMXGEMM_ERR_DENIED,
                    "%s is a socket of user %u that is closed to this one; remove it if no daemon "
                    "is listening there",
                    path, file.st_uid);
    if (error != ECONNREFUSED)
        return FAIL(failure, AMXGEMM_ERR_EXISTS, "another daemon is listening on %s", path);
    unlink(path);
    return true;
}

static bool cannot_listen(const char *path, struct failure *failure)
{
    return FAIL(failure, AMXGEMM_ERR_UNAVAILABLE, "cannot listen on %s: %m", path);
}

static bool listen_at(int socket, const struct sockaddr_un *address)
{
    return bind(socket, (const struct sockaddr *)address, sizeof *address) == 0 &&
           listen(socket, SOMAXCONN) == 0;
}

static bool grant_access(const char *path, const struct listener_settings *settings,
                         struct failure *failure)
{
    if (lchown(path, (uid_t)-1, settings->group) != 0)
        return FAIL(failure, AMXGEMM_ERR_DENIED,
                    "cannot give %s to group %u: %m; the daemon's user must be a member of it",
                    settings->path, settings->group);
    return chmod(path, settings->mode) == 0 || cannot_listen(settings->path, failure);
}

/* The file starts closed to other users, since bind gives it the socket's own mode. It starts under
 * another name too, or a client that is waiting for the daemon could be denied in that moment. */
static bool listen_with_access(int socket, const struct listener_settings *settings,
                               struct failure *failure)
{
    struct sockaddr_un draft = {.sun_family = AF_UNIX};
    stpcpy(stpcpy(draft.sun_path, settings->path), DRAFT_SUFFIX);
    if (!clear_path(&draft, failure))
        return false;
    if (fchmod(socket, S_IRUSR | S_IWUSR) != 0 || !listen_at(socket, &draft))
        return cannot_listen(settings->path, failure);
    bool is_placed =
        grant_access(draft.sun_path, settings, failure) &&
        (link(draft.sun_path, settings->path) == 0 || cannot_listen(settings->path, failure));
    unlink(draft.sun_path);
    return is_placed;
}

bool listener_open(struct listener *listener, const struct listener_settings *settings,
                   struct failure *failure)
{
    const char *path = settings->path;
    bool has_access = settings->mode != LISTENER_UMASK_MODE;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(path);
    size_t most = sizeof address.sun_path - 1 - (has_access ? strlen(DRAFT_SUFFIX) : 0);
    if (length == 0 || length > most)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "the socket path has %zu bytes; it needs 1 to %zu", length, most);
    memcpy(address.sun_path, path, length);
    if (!clear_path(&address, failure))
        return false;

    *listener = (struct listener){.address = address, .owns_file = true, .socket = open_socket()};
    bool is_listening = has_access
                            ? listen_with_access(listener->socket, settings, failure)
                            : listen_at(listener->socket, &address) || cannot_listen(path, failure);
    if (!is_listening) {
        close(listener->socket);
        return false;
    }
    lstat(path, &listener->file); /* if it has gone already, we have none to remove */
    listener->stranger = find_stranger();
    listener->spare = fcntl(listener->socket, F_DUPFD_CLOEXEC, 0);
    return true;
}

void listener_adopt(struct listener *listener, int socket)
{
    *listener = (struct listener){
        .socket = socket, .stranger = find_stranger(), .spare = fcntl(socket, F_DUPFD_CLOEXEC, 0)};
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

/* Were they let in, they would all own one another's private weights. */
static bool refuse_if_stranger(const struct listener *listener, int client)
{
    struct ucred peer;
    if (getsockopt(client, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
        peer.uid != listener->stranger)
        return false;
    struct failure failure;
    failure_set(&failure, AMXGEMM_ERR_DENIED,
                "the daemon's user namespace shows you as user %u, like everyone whom it does not "
                "map; connect as a user that it maps, or run the daemon in the host's namespace",
                listener->stranger);
    listener_turn_away(client, &failure);
    return true;
}

int listener_accept(struct listener *listener)
{
    int client = accept4(listener->socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (client < 0 && (errno == EMFILE || errno == ENFILE))
        refuse_for_descriptors(listener);
    if (client < 0 || refuse_if_stranger(listener, client))
        return -1;
    setsockopt(client, SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER_BYTES / 2}, sizeof(int));
    return client;
}
