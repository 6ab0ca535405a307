/* One blocking exchange at a time. */
#include "tests/service/harness/raw.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

struct wire_message raw_with_tail(struct wire_message message, const void *tail, size_t bytes)
{
    message.tail = tail;
    message.tail_bytes = bytes;
    return message;
}

int raw_dial(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int descriptor = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    require(connect(descriptor, (struct sockaddr *)&address, sizeof address) == 0);
    return descriptor;
}

int raw_connect(const char *path)
{
    int socket = raw_dial(path);
    struct wire_hello hello = {1, 1, 0};
    raw_call_ok(socket, RAW_MESSAGE(WIRE_HELLO, &hello));
    return socket;
}

void raw_send(int socket, struct wire_message message)
{
    require(wire_send(socket, &message, 0) > 0);
}

struct raw_reply raw_receive(int socket)
{
    struct raw_reply reply = {.text = ""};
    struct wire_envelope envelope;
    ssize_t bytes = wire_receive(socket, &reply, WIRE_MAX_REPLY_BYTES, &envelope, 0);
    require(bytes >= (ssize_t)sizeof reply.header && !envelope.truncated);
    return reply;
}

struct raw_reply raw_call(int socket, struct wire_message message)
{
    static uint64_t last_tag;
    message.header.tag = ++last_tag;
    raw_send(socket, message);
    struct raw_reply reply = raw_receive(socket);
    assert_int_equal(reply.header.type, WIRE_DONE);
    assert_int_equal(reply.header.tag, message.header.tag);
    return reply;
}

struct raw_reply raw_call_ok(int socket, struct wire_message message)
{
    struct raw_reply reply = raw_call(socket, message);
    assert_true(outcome_is(reply.header.status, reply.text, AMXGEMM_OK, ""));
    return reply;
}

bool raw_is_refused(int socket, struct wire_message message, amxgemm_status status,
                    const char *cause)
{
    struct raw_reply reply = raw_call(socket, message);
    return outcome_is(reply.header.status, reply.text, status, cause);
}

int raw_memfd(size_t bytes, int seals)
{
    int memfd = memfd_create("raw", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    require(ftruncate(memfd, (off_t)bytes) == 0 && fcntl(memfd, F_ADD_SEALS, seals) == 0);
    return memfd;
}

int raw_attach(int socket, uint64_t segment, size_t bytes)
{
    int memfd = raw_memfd(bytes, F_SEAL_SHRINK);
    struct wire_attach attach = {.segment = segment, .bytes = bytes};
    struct wire_message message = RAW_MESSAGE(WIRE_ATTACH, &attach);
    message.descriptor = &memfd;
    raw_call_ok(socket, message);
    return memfd;
}

uint64_t raw_begin_upload(int socket, const char *name, int64_t n, int64_t k)
{
    struct wire_register offer = {.n = n, .k = k, .dtype = AMXGEMM_F32};
    struct wire_message message =
        raw_with_tail(RAW_MESSAGE(WIRE_REGISTER, &offer), name, strlen(name));
    uint64_t upload = raw_call_ok(socket, message).registered.upload;
    assert_int_not_equal(upload, 0);
    return upload;
}
