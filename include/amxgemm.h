/* libamxgemm: matrix multiplication against weights that amxgemmd holds for many processes.
 *
 *     amxgemm_client *client;
 *     amxgemm_connect(NULL, NULL, &client);
 *
 *     amxgemm_weight_info layer = amxgemm_weight_info_init();
 *     amxgemm_lookup(client, "model.layers.0.mlp.up_proj.weight", &layer);
 *
 *     amxgemm_op op = amxgemm_op_init();
 *     op.weight = layer.id;
 *     op.m = rows;
 *     op.a = a, op.a_dtype = AMXGEMM_BF16;
 *     op.c = c, op.c_dtype = AMXGEMM_F32;
 *     if (amxgemm_matmul(client, &op) != AMXGEMM_OK)
 *         fprintf(stderr, "%s\n", amxgemm_last_error());
 *
 * Besides the errors listed with it, a call on a client may return INVALID for a null or malformed
 * argument, NO_MEMORY, and UNAVAILABLE if the daemon has stalled, or has gone and no other takes
 * its place in time. If one does, the library reconnects and repeats, once, what is safe to. A
 * matrix in a block is checked against the block's end; one in ordinary memory, only for its first
 * and last byte being mapped.
 *
 * Later versions only append functions, enumerators and fields; an appended field defaults to zero.
 */
#ifndef AMXGEMM_H
#define AMXGEMM_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Types ---------------------------------------------------------------------------------- */

typedef enum {
    AMXGEMM_OK = 0,
    AMXGEMM_ERR_INVALID,     /* An argument is malformed. Nothing was written. */
    AMXGEMM_ERR_UNSUPPORTED, /* This library or daemon lacks the type pair, field or version. */
    AMXGEMM_ERR_NOT_FOUND,   /* No such weight for this user on this daemon, or a damaged one. */
    AMXGEMM_ERR_EXISTS,      /* The name is taken by different content. */
    AMXGEMM_ERR_DENIED,      /* The caller lacks permission. */
    AMXGEMM_ERR_LIMIT,       /* A stated size or quota is exceeded; a retry will fail too. */
    AMXGEMM_ERR_BUSY,        /* No room just now: collect a ticket if there is one; retry. */
    AMXGEMM_ERR_NO_MEMORY,   /* The system refused memory, here or in the daemon. */
    AMXGEMM_ERR_TIMEOUT,     /* The work is still running, and its ticket still valid. */
    AMXGEMM_ERR_UNAVAILABLE, /* No daemon answers, or it has stalled. */
    AMXGEMM_ERR_INTERRUPTED  /* The daemon died or stalled during a draft, or work that cannot be
                                repeated. C is unspecified, but changes no more. */
} amxgemm_status;

/* The combinations that can be multiplied, where "floating" is any of F32, BF16 and F16:
 *
 *     weight     A                                       C
 *     F32, F16   floating, widened to F32                floating
 *     BF16       floating, rounded to BF16               floating
 *     S8         S8, U8; floating, quantised to 8 bits   floating; S32 for S8 or U8
 *     S4         floating, quantised to 8 bits           floating
 *     in blocks  floating, quantised to 8 bits           floating
 *     F8_E4M3    floating                                floating
 *
 * A floating A is not quantised for a weight whose activation_bits are 16, nor rounded
 * with 32. */
typedef enum {
    AMXGEMM_F32 = 1,
    AMXGEMM_BF16,
    AMXGEMM_F16,
    AMXGEMM_S8,
    AMXGEMM_U8,
    AMXGEMM_S32,
    AMXGEMM_S4, /* Two's complement, even elements in low nibbles, rows start on bytes. */
    /* The block types of GGUF files, for weights. A row is ggml's own blocks, so the layout is NK,
     * and k and ld are multiples of a block: 256 elements for the K types and IQ4_XS, else 32. */
    AMXGEMM_Q4_0,
    AMXGEMM_Q4_1,
    AMXGEMM_Q5_0,
    AMXGEMM_Q5_1,
    AMXGEMM_Q8_0,
    AMXGEMM_Q2_K,
    AMXGEMM_Q3_K,
    AMXGEMM_Q4_K,
    AMXGEMM_Q5_K,
    AMXGEMM_Q6_K,
    AMXGEMM_IQ4_NL,
    AMXGEMM_IQ4_XS,
    AMXGEMM_MXFP4,
    AMXGEMM_F8_E4M3 /* For weights, with scales as for S8. */
} amxgemm_dtype;

typedef enum {
    AMXGEMM_NK = 0, /* Row-major N x K, a row per output channel, as in a Linear layer. */
    AMXGEMM_KN      /* Row-major K x N, as in GPT-2's Conv1D. */
} amxgemm_layout;

typedef enum {
    AMXGEMM_ACT_NONE = 0,
    AMXGEMM_ACT_RELU,
    AMXGEMM_ACT_GELU,
    AMXGEMM_ACT_GELU_TANH,
    AMXGEMM_ACT_SILU
} amxgemm_activation;

typedef enum {
    /* As $AMXGEMM_TRANSPORT says ("socket" or "ring"); else the ring, if one can be set up. */
    AMXGEMM_TRANSPORT_AUTO = 0,
    AMXGEMM_TRANSPORT_SOCKET,
    /* Ops go through shared memory, and a caller waits awake for up to 0.4 ms. Long lists and deep
     * queues still take the socket. */
    AMXGEMM_TRANSPORT_RING
} amxgemm_transport;

/* Bits of amxgemm_weight_desc.flags and amxgemm_model_desc.flags. */
enum {
    /* If the name exists, swap its content atomically and keep its ID. n, k and the stored type
     * must stay the same. */
    AMXGEMM_REPLACE = 1,
    /* Let every user find and use the weight; for root and the daemon's own user. Public names are
     * apart from each user's own, so replacing a public weight takes this flag too. */
    AMXGEMM_PUBLIC = 2,
    /* Drop the weight when every connection that registered it or looked it up has unregistered it
     * or closed. One registration without this flag makes it last. Holds outlast a restart of
     * the daemon. */
    AMXGEMM_TRANSIENT = 4,
    /* For a model: keep the entries of the current version that the draft does not have. */
    AMXGEMM_EXTEND = 8
};

typedef enum {
    AMXGEMM_ENTRY_WEIGHT = 1, /* A matrix or a stack, packed for multiplying. */
    AMXGEMM_ENTRY_TENSOR,     /* Any other tensor, as its bytes in row-major order. */
    AMXGEMM_ENTRY_METADATA    /* Any bytes, such as those of "config.json". */
} amxgemm_entry_kind;

enum {
    AMXGEMM_MAX_RANK = 8
};

/* Bits of amxgemm_routing.flags. */
enum {
    /* In a stack of both gate and up, even channels are the gate's and odd ones up's, as in
     * gpt-oss. Otherwise the gate's are the first half. */
    AMXGEMM_INTERLEAVED = 1
};

/* A connection to one daemon. Any number of threads may call on it at once.
 *
 * A forked child inherits none of its blocks, and touching one faults. It gets INVALID from every
 * call on the inherited handle except amxgemm_disconnect, which does not disturb the parent. The
 * child may connect anew.
 */
typedef struct amxgemm_client amxgemm_client;

/* Never 0. It means the same in every process, and no other weight ever has it. A named weight
 * keeps it over a restart of the daemon, and if it is lost, gets it again with the same content;
 * but one that was replaced after a client's last lookup must be looked up again. An unnamed one is
 * lost. */
typedef uint64_t amxgemm_weight_id;

/* A model that is being built, which nobody else can see. For one thread at a time. */
typedef struct amxgemm_draft amxgemm_draft;

/* One version of a model. It never changes, and any number of threads may use it at once. */
typedef struct amxgemm_model amxgemm_model;

/* Never 0. Stands for one submitted list of ops until it is collected or cancelled. */
typedef uint64_t amxgemm_ticket;

typedef struct {
    size_t struct_size;
    /* 0 is normal. Among this user's busy connections, p > 0 gets 1 + p times the normal share of
     * the user's time, and -p gets 1 / (1 + p). Values beyond 100 and -100 count as those. */
    int32_t priority;
    amxgemm_transport transport;
    int64_t connect_timeout_ms; /* For reaching a daemon, each time. 0: three seconds. */
    /* Calls fail once the daemon has shown no progress for this long; a long job is progress.
     * Should it wake, it does nothing more for them. 0: $AMXGEMM_STALL_TIMEOUT_MS, or else 30
     * seconds. Negative: never. */
    int64_t stall_timeout_ms;
} amxgemm_options;

/* A weight W of n output channels by k inputs, with W[j][k] = (data - zero_point) * scale. */
typedef struct {
    size_t struct_size;
    const char *name;    /* UTF-8; kept until unregistered. NULL: dropped with this connection. */
    const void *data;    /* Any memory at any alignment; not needed after the call. */
    int64_t n, k, ld;    /* ld: elements from one row of data to the next; 0 if dense. */
    amxgemm_dtype dtype; /* Of data. */
    amxgemm_layout layout;
    /* 0 means dtype. Any other type of weight is converted to it, or quantised: to S8 and F8_E4M3
     * symmetrically, and to S4 with the scales and zero points that lose least. S4 goes into S8 as
     * it is. Of the block types, Q4_K and Q6_K can be made. */
    amxgemm_dtype store_as;
    uint32_t flags; /* AMXGEMM_REPLACE and its kin. */
    /* For S8, S4 and F8_E4M3, given or stored: the K elements that share a scale, a multiple of 32
     * (or else UNSUPPORTED). With 0, or k or more, each channel has one. */
    int64_t group_size;
    /* For such data, in either layout: [n][ceil(k / group_size)], finite and of any sign. */
    const float *scales;       /* NULL: all 1. */
    const int8_t *zero_points; /* NULL: all 0. Not for F8_E4M3. */
    /* For a weight that is stored quantised: the precision of a floating A. With 8, A is quantised;
     * F8_E4M3 lacks that. With 16, A and W's values are rounded to BF16 on AMX, and are F32
     * elsewhere. With 0 the daemon chooses, unless the name already has this content.
     * For one that is stored as BF16: 32 gives the results of an F32 weight with its values. */
    int64_t activation_bits;
    /* For S8 and S4 data whose groups are scattered, as by GPTQ's act-order: the group of each of
     * the k inputs. No group may have more of them than it would with NULL (or else UNSUPPORTED).
     */
    const int32_t *group_index;
} amxgemm_weight_desc;

typedef struct {
    size_t struct_size;
    amxgemm_weight_id id;
    int64_t n, k;
    int64_t group_size;    /* 0 unless a channel has several scales. */
    uint64_t packed_bytes; /* What the weight counts against the daemon's memory limit. */
    amxgemm_dtype dtype;   /* As stored. */
    uint32_t flags;
    uint8_t content_hash[16]; /* Of the desc but its name, layout, ld, flags and activation_bits. */
    int64_t activation_bits;  /* 8 or 16 for a quantised weight; else 32 or 0. */
    int64_t experts;          /* 0 unless it is a stack, of so many weights of n x k. */
} amxgemm_weight_info;

typedef struct {
    size_t struct_size;
    const char *name; /* UTF-8. Models' names are apart from weights'. */
    /* amxgemm_lookup finds each weight of the current version as this + the entry's name, by an ID
     * that follows later versions. NULL: the model's name and a slash. */
    const char *prefix;
    /* With AMXGEMM_REPLACE, the new version may differ in any way. A transient model is dropped
     * when the last client closes it. */
    uint32_t flags;
    uint32_t reserved;
} amxgemm_model_desc;

typedef struct {
    size_t struct_size;
    const char *name, *prefix;
    uint64_t version; /* Never 0. The same entries under the same name have the same version. */
    int64_t entries;
    uint64_t bytes; /* Of all its entries as stored, whether or not other models share them. */
    uint32_t flags; /* AMXGEMM_PUBLIC and AMXGEMM_TRANSIENT. */
    uint32_t owner; /* A user ID. */
} amxgemm_model_info;

/* A part of a model. No two have the same name. */
typedef struct {
    size_t struct_size;
    const char *name;
    amxgemm_entry_kind kind;
    int32_t rank;                    /* 0 for a scalar, and for metadata. */
    int64_t shape[AMXGEMM_MAX_RANK]; /* Of a weight as it was given: k x n for AMXGEMM_KN. */
    /* As safetensors or GGUF spells it: "F32", "BF16", "I64", "BOOL", "Q8_0". The daemon does not
     * interpret it. For a weight it is the type that was given, and for metadata it is "". It has
     * at most 22 bytes. */
    const char *type;
    uint64_t bytes;           /* To be read; or for a weight, its packed_bytes. */
    amxgemm_weight_id weight; /* Its values never change. 0 for the other kinds. */
    amxgemm_layout layout;    /* In which a weight was given. */
    uint32_t reserved;
} amxgemm_entry;

/* For an op whose weight is a stack: row i of A goes to each expert e = experts[i][s]. A and C are
 * floating, there is no a_scales or mul, and each bias has a row for each expert.
 *
 * Without `down`, it is a product, as ggml's MUL_MAT_ID. C has m * per_row rows, and beta is 0:
 *
 *     C[i * per_row + s] = act(alpha * W[e] A[i] + bias[e])
 *
 * With `down`, it is a whole layer, whose gate is the op's weight. C is m x down's n:
 *
 *     g = min(W[e] A[i] + bias[e], limit)
 *     u = clamp(up[e] A[i] + up_bias[e], -limit, limit) + up_offset
 *     C[i] = alpha * sum_s factors[i][s] * (down[e] (act(g) * u) + down_bias[e]) + beta * C[i]
 *
 * Without `up`, a weight with twice down's k channels holds both gate and up, and `bias` both their
 * biases; otherwise u is 1. An index that is out of range is INVALID. If it becomes so after the op
 * is submitted, the wait reports that, and the list's results are unspecified. */
typedef struct {
    size_t struct_size;
    int64_t per_row;        /* 1 to 4,096. */
    const int32_t *experts; /* m x per_row, in any order, and perhaps with repeats. */
    int64_t ldexperts;

    /* The rest is for a layer. */
    const float *factors; /* m x per_row, or NULL for all 1. */
    int64_t ldfactors;
    amxgemm_weight_id up, down;       /* Stacks of as many experts as the weight, in any formats. */
    const float *up_bias, *down_bias; /* Each may be NULL. */
    uint32_t flags;                   /* AMXGEMM_INTERLEAVED. */
    float limit;                      /* 0: none. gpt-oss has 7. */
    float slope;     /* Unless 0, SILU is g * sigmoid(slope * g). gpt-oss has 1.702. */
    float up_offset; /* gpt-oss has 1. */
} amxgemm_routing;

/* One multiplication, of m x k A by the weight, into m x n C:
 *
 *     C[i][j] = act(alpha * a_scales[i] * sum_k (A[i][k] - a_zero_point) * W[j][k] + bias[j])
 *               * mul[i][j] + beta * C[i][j]
 *
 * C is not read when beta is 0. It must not overlap any other matrix of the op, except that mul may
 * be C itself. An S32 C receives the bare sum over k, and so needs alpha 1, beta 0, no a_scales,
 * bias, activation or mul, and a weight without scales or groups. m may be 0, and then nothing is
 * written.
 *
 * Matrices are row-major at any alignment; strides count elements, and 0 means dense. Those in
 * blocks from amxgemm_alloc are used in place; all others are copied to and from the daemon. */
typedef struct {
    size_t struct_size;
    float alpha, beta;
    amxgemm_weight_id weight;
    int64_t m;
    const void *a;
    int64_t lda;
    void *c;
    int64_t ldc;
    amxgemm_dtype a_dtype, c_dtype;
    amxgemm_activation activation;
    int32_t a_zero_point;  /* For S8 and U8, within the type's range. */
    const float *a_scales; /* m values, or NULL. */
    const float *bias;     /* n values, or NULL. */
    const void *mul;       /* m x n of c_dtype, or NULL. */
    int64_t ldmul;
    const amxgemm_routing *routing; /* If the weight is a stack; else NULL. */
} amxgemm_op;

/* ---- Initialisers: start every struct from one ------------------------------------------------
 */

static inline amxgemm_options amxgemm_options_init(void)
{
    amxgemm_options options;
    memset(&options, 0, sizeof options);
    options.struct_size = sizeof options;
    return options;
}

static inline amxgemm_weight_desc amxgemm_weight_desc_init(void)
{
    amxgemm_weight_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.struct_size = sizeof desc;
    return desc;
}

static inline amxgemm_weight_info amxgemm_weight_info_init(void)
{
    amxgemm_weight_info info;
    memset(&info, 0, sizeof info);
    info.struct_size = sizeof info;
    return info;
}

static inline amxgemm_model_desc amxgemm_model_desc_init(void)
{
    amxgemm_model_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.struct_size = sizeof desc;
    return desc;
}

static inline amxgemm_model_info amxgemm_model_info_init(void)
{
    amxgemm_model_info info;
    memset(&info, 0, sizeof info);
    info.struct_size = sizeof info;
    return info;
}

static inline amxgemm_entry amxgemm_entry_init(void)
{
    amxgemm_entry entry;
    memset(&entry, 0, sizeof entry);
    entry.struct_size = sizeof entry;
    return entry;
}

static inline amxgemm_routing amxgemm_routing_init(void)
{
    amxgemm_routing routing;
    memset(&routing, 0, sizeof routing);
    routing.struct_size = sizeof routing;
    return routing;
}

static inline amxgemm_op amxgemm_op_init(void)
{
    amxgemm_op op;
    memset(&op, 0, sizeof op);
    op.struct_size = sizeof op;
    op.alpha = 1.0f;
    return op;
}

/* ---- Connections ------------------------------------------------------------------------------
 */

/* Connects to the daemon at socket_path. With NULL, that is $AMXGEMM_SOCKET if set, else the daemon
 * of the caller's NUMA node, else the one that spans nodes, else any in /run/amxgemmd. options may
 * be NULL.
 * Errors: UNAVAILABLE after the timeout; DENIED by the socket's permissions; LIMIT when either side
 * has no descriptor left, the daemon no memory, or the user too many connections; UNSUPPORTED. */
amxgemm_status amxgemm_connect(const char *socket_path, const amxgemm_options *options,
                               amxgemm_client **out);

/* Cancels the client's tickets, frees its blocks and drops its unnamed weights. No other thread
 * may be using it. NULL is allowed. */
void amxgemm_disconnect(amxgemm_client *client);

/* ---- Shared memory ----------------------------------------------------------------------------
 */

/* Allocates a zeroed block, aligned to at least 64 bytes, that the daemon reads and writes in
 * place. This costs a round trip and whole pages, so keep blocks and reuse them.
 * Errors: LIMIT. */
amxgemm_status amxgemm_alloc(amxgemm_client *client, size_t bytes, void **out);

/* Turns whole pages of the caller's own, from an anonymous mmap, into a block at the same address
 * and with the same contents. Past the first resident_bytes, a page of zeroes takes no memory until
 * it is used, though all count towards the limits. Given one of the client's blocks, it does
 * nothing, unless a stall has made that private, and wholly resident. No thread or ticket may use
 * the memory meanwhile. Errors: LIMIT. After any error the memory is still what it was. */
amxgemm_status amxgemm_share(amxgemm_client *client, void *start, size_t bytes,
                             size_t resident_bytes);

/* Frees a block, even one that a ticket still uses. NULL is allowed. */
amxgemm_status amxgemm_free(amxgemm_client *client, void *block);

/* ---- Weights ----------------------------------------------------------------------------------
 */

/* Has the daemon pack a weight and keep it. Names belong to the calling user. Registering the same
 * content under the same name again, from any of the user's processes and even at the same moment,
 * gives the same ID and packs nothing. So does a public name; with other content, the user's own
 * weight hides the public one. Equal content under the user's other names is stored once. Other
 * threads' calls proceed meanwhile.
 * Errors: EXISTS; DENIED; LIMIT for the shape, the name's length, memory or a full state folder;
 * UNSUPPORTED; INTERRUPTED. */
amxgemm_status amxgemm_register(amxgemm_client *client, const amxgemm_weight_desc *desc,
                                amxgemm_weight_id *out);

/* Registers 1 to 4,096 weights, experts[0].struct_size bytes apart, as one: a stack, with the first
 * one's name and flags. They must agree in n, k, dtype, store_as, group_size and activation_bits,
 * and in which tables they have. In amxgemm_read_rows, channel j of expert e is row e * n + j.
 * Errors: those of amxgemm_register. */
amxgemm_status amxgemm_register_stack(amxgemm_client *client, const amxgemm_weight_desc *experts,
                                      size_t count, amxgemm_weight_id *out);

/* Describes the calling user's weight of that name, or else the public one. *out starts from
 * amxgemm_weight_info_init.
 * Errors: NOT_FOUND; LIMIT, or for a moment BUSY, with no room to hold a transient weight. */
amxgemm_status amxgemm_lookup(amxgemm_client *client, const char *name, amxgemm_weight_info *out);

/* Drops a weight for every process; for its owner and root. Accepted work still completes. Of a
 * transient weight, it only gives up this connection's hold. A model that has the weight's name
 * gets a new version without it. Errors: NOT_FOUND; DENIED; INVALID for the ID of an open model's
 * entry. */
amxgemm_status amxgemm_unregister(amxgemm_client *client, amxgemm_weight_id id);

/* Writes the listed rows of W to out, as count x k floats. An embedding table that is tied to an
 * output layer thus needs no copy of its own.
 * Errors: NOT_FOUND; BUSY. */
amxgemm_status amxgemm_read_rows(amxgemm_client *client, amxgemm_weight_id id, const int64_t *rows,
                                 size_t count, float *out);

/* Describes a weight by its ID. *out starts from amxgemm_weight_info_init.
 * Errors: NOT_FOUND. */
amxgemm_status amxgemm_describe(amxgemm_client *client, amxgemm_weight_id id,
                                amxgemm_weight_info *out);

/* Gives the content_hash that a weight would have; or, unless `experts` is 0, a stack of that many.
 * It asks nothing of the daemon. */
amxgemm_status amxgemm_hash(amxgemm_client *client, const amxgemm_weight_desc *desc, size_t experts,
                            uint8_t out[16]);

/* ---- Publishing models -------------------------------------------------------------------------
 */

/* Starts a model. The draft must be published or discarded before its client is disconnected. If
 * the process ends first, nothing of it remains.
 * Errors: DENIED; LIMIT. */
amxgemm_status amxgemm_draft_begin(amxgemm_client *client, const amxgemm_model_desc *desc,
                                   amxgemm_draft **out);

/* Adds a weight as amxgemm_register would make it; or, unless `experts` is 0, a stack of that many.
 * The desc's name is the entry's, and its flags are 0. out may be NULL.
 * Errors: those of amxgemm_register; EXISTS if the draft has the name. */
amxgemm_status amxgemm_draft_add_weight(amxgemm_draft *draft, const amxgemm_weight_desc *desc,
                                        size_t experts, amxgemm_weight_info *out);

/* Adds the content that entry->weight has now, which is a named weight or a model's, and the
 * calling user's own. Of the rest it takes the name, the type and the layout. Errors: NOT_FOUND;
 * DENIED; EXISTS if the draft has the name. */
amxgemm_status amxgemm_draft_add_held(amxgemm_draft *draft, const amxgemm_entry *entry);

/* Adds a tensor or metadata, with a copy of entry->bytes bytes of data.
 * Errors: INVALID if a plain type and the shape give another size; EXISTS if the draft has the
 * name; LIMIT; INTERRUPTED if the daemon lost the draft. */
amxgemm_status amxgemm_draft_add_bytes(amxgemm_draft *draft, const amxgemm_entry *entry,
                                       const void *data);

/* Makes the draft the current version of its model, in one step, or else changes nothing. Either
 * way the draft is consumed. Publishing what is there already succeeds. Unless out is NULL, the
 * version is opened too.
 * Errors: INVALID if it has no entries; EXISTS without AMXGEMM_REPLACE, if the model or one of the
 * weights' names has other content; LIMIT, also for a full state folder; INTERRUPTED if the daemon
 * lost the draft. */
amxgemm_status amxgemm_draft_publish(amxgemm_draft *draft, amxgemm_model **out);

/* NULL is allowed. */
void amxgemm_draft_discard(amxgemm_draft *draft);

/* Drops the calling user's model of that name, or else the public one; for its owner and root.
 * Clients keep the versions that they have open.
 * Errors: NOT_FOUND; DENIED. */
amxgemm_status amxgemm_model_drop(amxgemm_client *client, const char *name);

/* ---- Using models ------------------------------------------------------------------------------
 */

/* Calls `visit` for the current version of each of the user's models and the public ones, until it
 * returns other than 0. Its info is valid during that call, from which it may use the client. */
amxgemm_status amxgemm_model_list(amxgemm_client *client,
                                  int (*visit)(const amxgemm_model_info *info, void *context),
                                  void *context);

/* Opens the calling user's model of that name, or else the public one. With version 0, that is the
 * current one; any other must be current, or open somewhere. The version and its weights then last
 * until it is closed, whatever is replaced or dropped. Close it before disconnecting.
 * Errors: NOT_FOUND, also if any part of it has proved damaged; LIMIT. */
amxgemm_status amxgemm_model_open(amxgemm_client *client, const char *name, uint64_t version,
                                  amxgemm_model **out);

/* NULL is allowed. In a forked child it frees the handle, and does not disturb the parent. */
void amxgemm_model_close(amxgemm_model *model);

/* These three ask nothing of the daemon. *out starts from its initialiser, and its strings last as
 * long as the model is open. Entries are in the byte order of their names.
 * Errors: NOT_FOUND for a name; INVALID for an index. */
amxgemm_status amxgemm_model_describe(const amxgemm_model *model, amxgemm_model_info *out);
amxgemm_status amxgemm_model_entry(const amxgemm_model *model, int64_t index, amxgemm_entry *out);
amxgemm_status amxgemm_model_find(const amxgemm_model *model, const char *name, amxgemm_entry *out);

/* Copies bytes of a tensor or of metadata. For a weight there is amxgemm_read_rows.
 * Errors: NOT_FOUND; INVALID for a range that passes the end; BUSY. */
amxgemm_status amxgemm_model_read(amxgemm_model *model, const char *name, uint64_t offset,
                                  size_t bytes, void *out);

/* ---- Multiplying ------------------------------------------------------------------------------
 */

/* Runs one op and waits for it.
 * Errors: those of amxgemm_submit. */
amxgemm_status amxgemm_matmul(amxgemm_client *client, const amxgemm_op *op);

/* The same for a list, as amxgemm_submit takes it. This is quicker than submitting and waiting. */
amxgemm_status amxgemm_matmul_list(amxgemm_client *client, const amxgemm_op *ops, size_t count);

/* Queues 1 to 1,024 ops, or to 512 if any has a routing, without waiting for them to run. They are
 * ops[0].struct_size bytes apart.
 *
 * The results are as if they ran in order: an op sees what earlier ones wrote, in any memory. Ops
 * that do not depend on one another run side by side, which is quicker than one call each. There
 * is no order between tickets. If one op is refused, none runs. An accepted list uses its weights
 * as they were, whatever is replaced or unregistered afterwards. The structs are copied; the
 * matrices must stay valid, and be left alone, until the ticket is collected.
 * Errors: NOT_FOUND; UNSUPPORTED; LIMIT; BUSY; INTERRUPTED. */
amxgemm_status amxgemm_submit(amxgemm_client *client, const amxgemm_op *ops, size_t count,
                              amxgemm_ticket *out);

/* Waits for a ticket: not at all if timeout_ms is 0, and without limit if it is -1. Every result
 * but TIMEOUT consumes the ticket.
 * Errors: TIMEOUT; INTERRUPTED; NOT_FOUND if a weight proved damaged, and so no op ran; INVALID for
 * a ticket that is consumed or being waited for. */
amxgemm_status amxgemm_wait(amxgemm_client *client, amxgemm_ticket ticket, int timeout_ms);

/* Like amxgemm_wait, for whichever ticket finishes first, other than those that amxgemm_wait is
 * waiting for. *out is the consumed ticket, or 0 if there is none.
 * Errors: those of amxgemm_wait; INVALID for an unlimited wait with no ticket outstanding. */
amxgemm_status amxgemm_wait_any(amxgemm_client *client, int timeout_ms, amxgemm_ticket *out);

/* Stops a ticket's work and consumes it. That waits for the part that is being computed: a block
 * of C, or if the daemon has merged the ops with others, that one pass. Afterwards none of its
 * matrices is touched again. A C in a block is unspecified, and one in ordinary memory is as it
 * was. Errors: INVALID as for amxgemm_wait; NO_MEMORY if a stalled daemon may yet write C. */
amxgemm_status amxgemm_cancel(amxgemm_client *client, amxgemm_ticket ticket);

/* A descriptor for poll or epoll, readable when amxgemm_wait_any has something to do. Call that
 * with timeout 0, and expect TIMEOUT at times. The client owns the descriptor: do not read or close
 * it. It survives reconnections. Returns -1 on failure. */
int amxgemm_event_fd(amxgemm_client *client);

/* ---- Errors -----------------------------------------------------------------------------------
 */

/* A fixed description of a status. */
const char *amxgemm_strerror(amxgemm_status status);

/* The cause of this thread's latest failure, such as "lda 100 is less than k 128". It is valid
 * until the thread's next call. */
const char *amxgemm_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
