/* Tries the candidate sockets, and exchanges one message at a time. */
#include "client/lib/dial.h"

#include "client/lib/deadline.h"
#include "client/lib/error.h"
#include "proto/linux.h"

#include <errno.h>
#include <glob.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

void dial_hang_up(struct dial *dial)
{
    guarded_descriptor_close(&dial->socket);
}

static bool await_until(const struct dial *dial, int64_t deadline)
{
    int ready;
    do {
        struct timespec timeout = deadline_remaining(deadline);
        ready =
            ppoll(&(struct pollfd){.fd = dial->socket.number, .events = POLLIN}, 1, &timeout, NULL);
    } while (ready < 0 && errno == EINTR);
    return ready > 0;
}

static amxgemm_status read_result(const struct dial *dial)
{
    struct {
        struct wire_header header;
        char reason[ERROR_BYTES];
    } reply = {0};
    struct wire_envelope envelope;
    ssize_t bytes =
        wire_receive(dial->socket.number, &reply, sizeof reply - 1, &envelope, MSG_DONTWAIT);
    if (bytes < (ssize_t)sizeof reply.header || reply.header.type != WIRE_DONE)
        return ERROR(UNAVAILABLE, "no daemon answers the handshake at %s", dial->address.sun_path);
    if (reply.header.status != AMXGEMM_OK)
        error_set("%s", reply.reason);
    return reply.header.status;
}

static void await_answer(const struct dial *dial, int64_t deadline)
{
    int64_t least = deadline_after_ms(DIAL_ANSWER_MS);
    await_until(dial, deadline > least ? deadline : least);
}

amxgemm_status dial_exchange(const struct dial *dial, struct wire_message message, int64_t deadline)
{
    if (wire_send(dial->socket.number, &message, 0) < 0)
        return error_from_errno("set the connection up");
    await_answer(dial, deadline);
    return read_result(dial);
}

/* By number, since looking a name up could load modules into the caller's process. */
static amxgemm_status explain_denial(const char *path)
{
    int error = errno;
    struct stat file;
    if (stat(path, &file) != 0)
        return ERROR(DENIED, "cannot connect to %s: %m", path);
    errno = error;
    return ERROR(DENIED,
                 "cannot connect to %s: %m. It has owner %u, group %u and mode %04o, and "
                 "connecting takes permission to write",
                 path, file.st_uid, file.st_gid, file.st_mode & ACCESSPERMS);
}

static amxgemm_status begin(struct dial *dial)
{
    const char *path = dial->address.sun_path;
    dial->began_ns = clock_now_ns();
    fork_block();
    dial->socket.number = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    fork_allow();
    if (dial->socket.number < 0)
        return error_from_errno("create a socket");
    if (connect(dial->socket.number, (struct sockaddr *)&dial->address, sizeof dial->address) !=
        0) {
        amxgemm_status status = errno == EACCES || errno == EPERM
                                    ? explain_denial(path)
                                    : ERROR(UNAVAILABLE, "no daemon answers at %s: %m", path);
        dial_hang_up(dial);
        return status;
    }

    /* If this fails, the daemon has hung up already, and has left its reason. */
    struct wire_hello hello = {WIRE_OLDEST_VERSION, WIRE_VERSION, dial->heartbeat_ms};
    struct wire_message message = {.header = {.type = WIRE_HELLO, .body_bytes = sizeof hello},
                                   .body = &hello,
                                   .body_bytes = sizeof hello};
    wire_send(dial->socket.number, &message, 0);
    return AMXGEMM_OK;
}

static amxgemm_status finish(struct dial *dial)
{
    amxgemm_status status = read_result(dial);
    if (status == AMXGEMM_ERR_UNSUPPORTED)
        error_prefix("the daemon at %s is older than this library; upgrade it",
                     dial->address.sun_path);
    if (status != AMXGEMM_OK)
        dial_hang_up(dial);
    return status;
}

amxgemm_status dial_again(struct dial *dial, int64_t deadline, int64_t give_up_ns)
{
    if (dial->socket.number < 0) {
        int64_t due_ns = dial->began_ns + DIAL_RETRY_MS * NS_PER_MS;
        sleep_until(deadline_earlier(due_ns, deadline));
        amxgemm_status status = clock_now_ns() < due_ns ? AMXGEMM_ERR_TIMEOUT : begin(dial);
        if (status != AMXGEMM_OK)
            return status;
    }
    int64_t least_ns = dial->began_ns + DIAL_ANSWER_MS * NS_PER_MS;
    int64_t last_ns = give_up_ns > least_ns ? give_up_ns : least_ns;
    if (!await_until(dial, deadline_earlier(last_ns, deadline)) && clock_now_ns() < last_ns)
        return AMXGEMM_ERR_TIMEOUT;
    return finish(dial);
}

/* So that reconnecting finds the same socket after a change of directory, if there is room. */
static void make_absolute(struct sockaddr_un *address)
{
    char path[sizeof address->sun_path];
    if (address->sun_path[0] == '/' || !getcwd(path, sizeof path))
        return;
    size_t length = strlen(path);
    size_t room = sizeof path - length;
    if ((size_t)snprintf(path + length, room, "/%s", address->sun_path) < room &&
        access(path, F_OK) == 0)
        memcpy(address->sun_path, path, strlen(path) + 1);
}

static amxgemm_status try_path(struct dial *dial, const char *path, int64_t deadline)
{
    dial->address = (struct sockaddr_un){.sun_family = AF_UNIX};
    size_t length = strlen(path);
    if (length == 0 || length >= sizeof dial->address.sun_path)
        return ERROR(INVALID, "the socket path has %zu bytes; it needs 1 to %zu", length,
                     sizeof dial->address.sun_path - 1);
    memcpy(dial->address.sun_path, path, length);

    amxgemm_status status = begin(dial);
    if (status != AMXGEMM_OK)
        return status;
    make_absolute(&dial->address);
    await_answer(dial, deadline);
    return finish(dial);
}

static amxgemm_status try_default_paths(struct dial *dial, int64_t deadline)
{
    char local[sizeof WIRE_SOCKET_FORMAT + 16];
    snprintf(local, sizeof local, WIRE_SOCKET_FORMAT, linux_numa_node());
    amxgemm_status status = try_path(dial, local, deadline);
    if (status == AMXGEMM_ERR_UNAVAILABLE && access(WIRE_SPANNING_SOCKET, F_OK) == 0)
        status = try_path(dial, WIRE_SPANNING_SOCKET, deadline);

    glob_t all;
    if (status != AMXGEMM_ERR_UNAVAILABLE ||
        glob(WIRE_SOCKET_DIRECTORY "/node*.sock", 0, NULL, &all) != 0)
        return status;
    for (size_t i = 0; i < all.gl_pathc && status == AMXGEMM_ERR_UNAVAILABLE; i++)
        if (strcmp(all.gl_pathv[i], local) != 0 &&
            strcmp(all.gl_pathv[i], WIRE_SPANNING_SOCKET) != 0)
            status = try_path(dial, all.gl_pathv[i], deadline);
    globfree(&all);
    return status;
}

amxgemm_status dial_find(struct dial *dial, const char *path, int64_t deadline)
{
    const char *configured = secure_getenv("AMXGEMM_SOCKET");
    if (!path && configured && *configured)
        path = configured;
    return path ? try_path(dial, path, deadline) : try_default_paths(dial, deadline);
}
