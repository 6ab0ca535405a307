/* A client that speaks the wire protocol itself, to do what the library never would. */
#ifndef SERVICE_RAW_H
#define SERVICE_RAW_H

#include "proto/wire.h"
#include "tests/service/harness/outcome.h"

struct raw_reply {
    struct wire_header header;
    union {
        char text[WIRE_MAX_REPLY_BYTES]; /* terminated */
        uint64_t number;
        struct wire_registered registered;
        struct wire_weight weight;
    };
};

/* A message whose body is *pointer. */
#define RAW_MESSAGE(message_type, pointer)                                                         \
    ((struct wire_message){.header = {.type = (message_type), .body_bytes = sizeof *(pointer)},    \
                           .body = (pointer),                                                      \
                           .body_bytes = sizeof *(pointer)})

struct wire_message raw_with_tail(struct wire_message message, const void *tail, size_t bytes);

/* Both return a socket; raw_connect has also shaken hands. */
int raw_dial(const char *path);
int raw_connect(const char *path);

void raw_send(int socket, struct wire_message message);
struct raw_reply raw_receive(int socket);

/* Sends a message under a new tag, and receives the reply that ends it. */
struct raw_reply raw_call(int socket, struct wire_message message);
struct raw_reply raw_call_ok(int socket, struct wire_message message);

bool raw_is_refused(int socket, struct wire_message message, amxgemm_status status,
                    const char *cause);
#define assert_raw_fails(socket, message, status, cause)                                           \
    assert_true(raw_is_refused(socket, message, AMXGEMM_ERR_##status, cause))

/* A memfd that has no pages yet. */
int raw_memfd(size_t bytes, int seals);

/* Attaches such a memfd, and returns its descriptor. */
int raw_attach(int socket, uint64_t segment, size_t bytes);

/* Starts to register an f32 weight, and returns the upload's number. */
uint64_t raw_begin_upload(int socket, const char *name, int64_t n, int64_t k);

#endif
