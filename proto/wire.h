/* The messages between clients and the daemon, and the codec that both ends use.
 *
 * Each SOCK_SEQPACKET packet is one message: a header, a fixed body, and for some a tail. The
 * structs have no hidden padding. A released field never moves: a body or an op grows by appended
 * fields, which are zero when the sender does not know them. docs/protocol.md gives the meaning of
 * each exchange. */
#ifndef PROTO_WIRE_H
#define PROTO_WIRE_H

#include "proto/scaling.h"

#include <sys/types.h>

#define WIRE_SOCKET_DIRECTORY "/run/amxgemmd"
#define WIRE_SOCKET_FORMAT WIRE_SOCKET_DIRECTORY "/node%d.sock"
#define WIRE_SPANNING_SOCKET WIRE_SOCKET_DIRECTORY "/nodeall.sock" /* of a daemon on several */

enum {
    WIRE_OLDEST_VERSION = 1,
    WIRE_VERSION = 1,

    WIRE_MAX_REQUEST_BYTES = 192 * 1024, /* within the default size of a socket's buffer */
    WIRE_MAX_REPLY_BYTES = 64 * 1024,
    WIRE_MAX_NAME_BYTES = 1024,
    WIRE_MAX_OPS = 1024,
    WIRE_MAX_ROUTED_OPS = 512, /* so that they fit a request */
    WIRE_MAX_ROWS = 8192,
    WIRE_MAX_EXPERTS = 4096,
    WIRE_MAX_RECALLED_IDS = 4096,
    WIRE_MAX_TRANSFER_BYTES = 64 * 1024 * 1024, /* in a strip, or of rows read back */
    WIRE_HASH_BYTES = 16,
    WIRE_MIN_OP_BYTES = 160,
};

/* Numbers 2 and 4 are retired. */
enum wire_type {
    /*                       body             tail      reply */
    WIRE_HELLO = 1,  /*   wire_hello                 uint64 version */
    WIRE_DETACH = 3, /*   uint64 segment */
    WIRE_STRIP = 5,  /*   wire_strip                 uint64 weight, for the last strip */
    WIRE_ABANDON,    /*   uint64 upload */
    WIRE_LOOKUP,     /*                    name      wire_weight */
    WIRE_DESCRIBE,   /*   uint64 weight              wire_weight */
    WIRE_UNREGISTER, /*   uint64 weight */
    WIRE_READ_ROWS,  /*   wire_read_rows   int64s */
    WIRE_SUBMIT,     /*   wire_submit      wire_ops */
    WIRE_CANCEL,     /*   uint64 tag                 none is sent */
    WIRE_STATUS,     /*                              JSON */
    WIRE_LIST,       /*   uint64 cursor              JSON */
    WIRE_PLANS,      /*   uint64 cursor              JSON */
    WIRE_PRIORITY,   /*   int64 priority */
    WIRE_RING,       /*                                           with a memfd; see ring.h */
    WIRE_BELL,       /*                              none is sent; the daemon sends these too */
    WIRE_HASH,       /*   wire_hash */
    WIRE_ATTACH,     /*   wire_attach                             with a memfd */
    WIRE_RESUBMIT,   /*   wire_resubmit    wire_ops */
    WIRE_HOLD,       /*   uint64 weight */
    WIRE_DROP,       /*   uint64 weight */
    WIRE_METRICS,    /*                              JSON */
    WIRE_CLIENTS,    /*   uint64 cursor              JSON */
    WIRE_RELEASE,    /*   uint64 weight */
    WIRE_REGISTER,   /*   wire_register    name      wire_registered */
    WIRE_LIFELINE,   /*                                           with a pipe */
    WIRE_DRAFT,      /*   wire_draft       name      wire_drafted */
    WIRE_PIN,        /*   wire_pin                   uint64 pinned ID */
    WIRE_DISCARD,    /*   uint64 draft */
    WIRE_PUBLISH,    /*   wire_publish     name      uint64 version */
    WIRE_OPEN,       /*   uint64 version   name      wire_model */
    WIRE_READ,       /*   wire_read */
    WIRE_FIND_MODEL, /*                    name      uint64 version */
    WIRE_NEXT_MODEL, /*   uint64 cursor              wire_listed_model, or none after the last */
    WIRE_MODELS,     /*   uint64 cursor              JSON */
    WIRE_RECALL,     /*                    wire_recalled_ids */
    WIRE_TYPE_END,

    WIRE_DONE = 0x100, /* the reply that ends a request; on failure its tail is the reason */
    WIRE_ACCEPTED,     /* before that, if wire_submit asked for it; its body is an int64 stamp */
    WIRE_GOODBYE,      /* from a daemon that is stopping: it has started nothing unanswered */
};

struct wire_header {
    uint32_t type;
    union {
        uint32_t status;     /* of a reply: an amxgemm_status */
        uint32_t body_bytes; /* of a request; 0 stands for the size that its type first had */
    };
    uint64_t tag; /* chosen by the client, and repeated in replies */
};

struct wire_hello {
    uint32_t oldest_version, newest_version;
    uint64_t heartbeat_ms; /* how often to send a bell while the client waits for work; 0: never */
};

/* Bits of wire_attach.flags. */
enum {
    /* The client frees the pages after detaching, so that it knows when it may use them again. */
    WIRE_ATTACH_CLIENT_FREES = 1,
    /* The daemon may detach and free the segment while it is idle; see cache.h. */
    WIRE_ATTACH_CACHE = 2
};

struct wire_attach {
    uint64_t segment; /* chosen by the client; not 0 */
    uint64_t bytes;
    uint64_t offset; /* in the memfd, and a multiple of 4,096 */
    uint64_t flags;
};

/* A row-major matrix in a segment. Its shape follows from the message that it is part of. */
struct wire_matrix {
    uint64_t segment;
    uint64_t offset; /* in bytes */
    int64_t ld;      /* in elements; 0 if dense */
};

struct wire_register {
    int64_t n, k;
    uint32_t dtype;
    uint32_t flags;
    uint8_t content_hash[WIRE_HASH_BYTES]; /* zeroes if it is not known yet */
    struct scaling scaling;
    int64_t experts; /* 0 unless it is a stack */

    /* Unless 0, the content is for this draft, and the name is the flat one that it will have. Only
     * a draft takes plain bytes, which are n x 1 of AMXGEMM_U8 and have no name. */
    uint64_t draft;
};

/* Exactly one is nonzero: the daemon has this content already, or wants its strips. */
struct wire_registered {
    uint64_t weight;
    uint64_t upload;
};

struct wire_strip {
    uint64_t upload;
    int64_t first_channel, channels; /* of one expert, but counted through the whole stack */
    struct wire_matrix source;       /* channels x k; with scales, of bytes, as scaling.h says */
};

struct wire_hash {
    uint64_t upload;
    uint8_t content_hash[WIRE_HASH_BYTES];
};

struct wire_weight {
    uint64_t id;
    int64_t n, k;
    uint64_t packed_bytes;
    uint32_t dtype;
    uint32_t flags;
    uint8_t content_hash[WIRE_HASH_BYTES];
    struct scaling scaling;
    int64_t experts;
    uint64_t fresh_id; /* that its name and content would get from a daemon that had neither */
};

struct wire_draft {
    uint64_t flags; /* as the model's desc has them */
};

struct wire_drafted {
    uint64_t draft;
    uint64_t hash_first; /* 1 if the user has contents that the draft's may equal */
};

struct wire_pin {
    uint64_t draft, weight;
};

struct wire_publish {
    uint64_t flags;
    uint64_t opens; /* 1 to hold the version too */
    struct wire_matrix manifest;
    int64_t manifest_bytes;
};

struct wire_model {
    uint64_t version;
    uint64_t manifest; /* an ID to read it by */
    int64_t manifest_bytes;
    int64_t entries;
    uint64_t bytes;
    uint32_t flags, owner;
};

struct wire_listed_model {
    uint64_t next; /* the cursor */
    struct wire_model model;
    char name[WIRE_MAX_NAME_BYTES + 8], prefix[WIRE_MAX_NAME_BYTES + 8]; /* terminated */
};

struct wire_read {
    uint64_t id; /* of plain bytes */
    int64_t offset, bytes;
    struct wire_matrix out;
};

/* What an earlier daemon knew of this client. */
struct wire_recalled_id {
    uint64_t id;       /* 0 in the last, once every open version has been named */
    uint64_t fresh_id; /* what to try if nothing has `id`; or 0, and the client holds `id` */
};

struct wire_read_rows {
    uint64_t weight;
    struct wire_matrix out; /* a row of k floats for each index in the tail */
};

enum {
    WIRE_SUBMIT_ACKNOWLEDGE = 1
};

struct wire_submit {
    uint32_t op_bytes; /* the size of wire_op or wire_routed_op, as the sender knows it */
    uint32_t flags;
};

struct wire_resubmit {
    struct wire_submit submit;
    int64_t stamp; /* with which the list was first accepted */
};

struct wire_op {
    uint64_t weight;
    int64_t m;
    struct wire_matrix a, c;
    uint32_t a_dtype, c_dtype;
    float alpha, beta;
    struct wire_matrix a_scales, bias, mul; /* absent if in segment 0 */
    uint32_t activation;
    int32_t a_zero_point;
};

/* All zeroes unless the op's weight is a stack. */
struct wire_routing {
    int64_t per_row;
    struct wire_matrix experts, factors, up_bias, down_bias;
    uint64_t up, down;
    uint32_t flags;
    float limit, slope, up_offset;
};

/* An op with its appended fields. A list with no routing leaves them out. */
struct wire_routed_op {
    struct wire_op op;
    struct wire_routing routing;
};

/* An op's matrices. */
enum role {
    ROLE_A,
    ROLE_C,
    ROLE_A_SCALES, /* from here, they are optional */
    ROLE_BIAS,
    ROLE_MUL,
    PLAIN_ROLES,
    ROLE_EXPERTS = PLAIN_ROLES, /* from here, they are a routing's, which must have this one */
    ROLE_FACTORS,
    ROLE_UP_BIAS,
    ROLE_DOWN_BIAS,
    ROLES
};

/* How many of them an op of this size has. */
static inline enum role wire_op_roles(size_t op_bytes)
{
    return op_bytes >= sizeof(struct wire_routed_op) ? ROLES : PLAIN_ROLES;
}

static inline struct wire_matrix *wire_op_matrix(const struct wire_op *op, enum role role)
{
    static const size_t offsets[ROLES] = {
        offsetof(struct wire_op, a),
        offsetof(struct wire_op, c),
        offsetof(struct wire_op, a_scales),
        offsetof(struct wire_op, bias),
        offsetof(struct wire_op, mul),
        offsetof(struct wire_routed_op, routing.experts),
        offsetof(struct wire_routed_op, routing.factors),
        offsetof(struct wire_routed_op, routing.up_bias),
        offsetof(struct wire_routed_op, routing.down_bias),
    };
    return (struct wire_matrix *)((char *)op + offsets[role]);
}

/* A message to send. It borrows what it points to. */
struct wire_message {
    struct wire_header header;
    const void *body, *tail;
    size_t body_bytes, tail_bytes;
    const int *descriptor; /* to pass along, or NULL */
};

/* What came with a received packet. */
struct wire_envelope {
    int descriptor;       /* the receiver's to close; -1 if none */
    bool descriptor_lost; /* one was sent, but this process had no room for it */
    bool truncated;
};

/* Copies a struct that may have grown, between its sender's release and ours, in either direction.
 * Returns false if it sets a field that we lack. */
bool wire_import(void *ours, size_t our_bytes, const void *theirs, size_t their_bytes);

/* Both take MSG_* flags, carry on after signals, and return what sendmsg and recvmsg do. */
ssize_t wire_send(int socket, const struct wire_message *message, int flags);
ssize_t wire_receive(int socket, void *buffer, size_t capacity, struct wire_envelope *envelope,
                     int flags);

#endif
