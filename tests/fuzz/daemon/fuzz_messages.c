/* Fuzzes the messages on the socket, and all that is behind them. An input is a script for several
 * clients of a daemon that starts empty. */
#include "tests/fuzz/daemon/client.h"
#include "tests/fuzz/daemon/lockstep.h"
#include "tests/fuzz/daemon/manifests.h"
#include "tests/fuzz/daemon/script.h"
#include "tests/fuzz/daemon/world.h"
#include "tests/fuzz/fuzz.h"

#include <unistd.h>

#define WAIT_NS INT64_C(2000000000) /* two of these stall an upload */

/* A step's argument is a client, plus CLIENTS times an enclosure. */
enum action {
    SEND,
    WRITE_TO_RING,
    WORK,   /* leaving what is finished uncollected */
    SETTLE, /* until every request is answered */
    HANG_UP,
    WAIT,
    WRITE_TO_BLOCK,
    ACTIONS
};

enum who {
    FIRST,
    SECOND, /* of the same user */
    STRANGER,
    ROOT,
    CLIENTS
};

static struct server *server;
static struct client clients[CLIENTS];

void fuzz_set_up(void)
{
    const uid_t users[CLIENTS] = {WORLD_USER, WORLD_USER, WORLD_OTHER_USER, WORLD_ROOT};
    server = lockstep_start();
    for (enum who who = 0; who < CLIENTS; who++)
        client_init(&clients[who], users[who]);
}

static void settle(void)
{
    for (bool is_busy = true; is_busy;) {
        lockstep_listen();
        lockstep_work();
        is_busy = lockstep_collect();
        for (enum who who = 0; who < CLIENTS; who++)
            is_busy |= client_read(&clients[who]);
    }
    for (enum who who = 0; who < CLIENTS; who++)
        client_check_answered(&clients[who]);
}

static void take(const struct step *step)
{
    struct client *client = &clients[step->cue.argument % CLIENTS];
    switch (step->cue.action % ACTIONS) {
    case SEND:
        client_send(client, step->data, step->bytes, step->cue.argument / CLIENTS % ENCLOSURES);
        lockstep_listen();
        break;
    case WRITE_TO_RING:
        client_write(client, step->data, step->bytes);
        break;
    case WORK:
        lockstep_work();
        break;
    case SETTLE:
        settle();
        break;
    case HANG_UP:
        client_hang_up(client);
        lockstep_listen();
        break;
    case WRITE_TO_BLOCK:
        REQUIRE(pwrite(client->enclosures[BLOCK_MEMFD], step->data,
                       smaller((int64_t)step->bytes, CLIENT_BLOCK_BYTES), 0) >= 0);
        break;
    default:
        world_pass_time(WAIT_NS);
    }
    world_check_store(&server->commons.store);
}

void fuzz_run(const char *input, size_t bytes)
{
    world_begin(&server->commons);
    script_play(input, bytes, take);
    settle();
    for (enum who who = 0; who < CLIENTS; who++)
        client_hang_up(&clients[who]);
    settle();
    REQUIRE(TAILQ_EMPTY(&server->connections));
    world_end(&server->commons);
}

/* ---- Seeds ---------------------------------------------------------------------------------- */

enum {
    SEGMENT = 1,
    TAG = 7,
    N = 33, /* more than a panel */
    K = 5,
    C_OFFSET = 1024,
    SEGMENT_BYTES = C_OFFSET + 2 * N * sizeof(float) /* the seeds' C ends exactly there */
};

/* Adds a request, whose body has the given type and initialiser. */
#define REQUEST(who, type, body_type, ...)                                                         \
    (packet((struct cue){.action = SEND, .argument = (who)}, type, sizeof(body_type)),             \
     script_append(&(body_type){__VA_ARGS__}, sizeof(body_type)))

static void act(enum action action, enum who who)
{
    script_add((struct cue){.action = action, .argument = who}, NULL, 0);
}

static void packet(struct cue cue, enum wire_type type, uint32_t body_bytes)
{
    struct wire_header header = {.type = type, .body_bytes = body_bytes, .tag = TAG};
    script_add(cue, &header, sizeof header);
}

static void request(int argument, enum wire_type type)
{
    packet((struct cue){.action = SEND, .argument = argument}, type, 0);
}

static void greet(enum who who)
{
    REQUEST(who, WIRE_HELLO, struct wire_hello, WIRE_OLDEST_VERSION, WIRE_VERSION, 0);
    REQUEST(who + CLIENTS * BLOCK_MEMFD, WIRE_ATTACH, struct wire_attach, SEGMENT,
            .bytes = SEGMENT_BYTES);
}

static void offer(enum who who, const char *name, amxgemm_dtype dtype, uint32_t flags, uint8_t hash)
{
    REQUEST(who, WIRE_REGISTER, struct wire_register, N, K, dtype, flags, .content_hash = {hash});
    script_append(name, strlen(name));
}

static void strip(enum who who, uint64_t upload, int64_t first, int64_t end)
{
    REQUEST(who, WIRE_STRIP, struct wire_strip, upload, first, end - first, {.segment = SEGMENT});
}

/* Makes weight 1, out of upload 1. */
static void start_with_weight(enum who who, const char *name, amxgemm_dtype dtype, uint32_t flags)
{
    greet(who);
    offer(who, name, dtype, flags, 1);
    strip(who, 1, 0, N);
    act(SETTLE, who);
}

static void append_op(amxgemm_dtype a_dtype, amxgemm_dtype c_dtype)
{
    struct wire_op op = {1,       2,       {SEGMENT, 0, 0}, {SEGMENT, C_OFFSET, N},
                         a_dtype, c_dtype, .alpha = 1};
    script_append(&op, sizeof op);
}

static void append_f32_op(uint64_t weight, int64_t m, uint64_t c_offset, int64_t ldc)
{
    struct wire_op op = {weight,      m, {SEGMENT, 0, 0}, {SEGMENT, c_offset, ldc}, AMXGEMM_F32,
                         AMXGEMM_F32, 2, .beta = 1};
    script_append(&op, sizeof op);
}

static void start_list(struct cue cue, uint32_t flags)
{
    packet(cue, WIRE_SUBMIT, 0);
    script_append(&(struct wire_submit){sizeof(struct wire_op), flags}, sizeof(struct wire_submit));
}

static void submit(struct cue cue, amxgemm_dtype a_dtype, amxgemm_dtype c_dtype)
{
    start_list(cue, WIRE_SUBMIT_ACKNOWLEDGE);
    append_op(a_dtype, c_dtype);
}

static void seed_products(amxgemm_dtype dtype, amxgemm_dtype a_dtype, amxgemm_dtype c_dtype)
{
    start_with_weight(FIRST, "", dtype, 0);
    submit((struct cue){SEND, FIRST, .stretch = 4}, a_dtype, c_dtype);
    REQUEST(FIRST, WIRE_READ_ROWS, struct wire_read_rows, 1, {.segment = SEGMENT});
    script_append((int64_t[]){N - 1, 0}, 2 * sizeof(int64_t));
    REQUEST(FIRST, WIRE_DETACH, uint64_t, SEGMENT);
    REQUEST(FIRST, WIRE_UNREGISTER, uint64_t, 1);
    script_end();
}

/* A weight in groups, and an op with every option, whose inputs all lie under A. */
static void seed_fusion(amxgemm_dtype dtype, struct scaling scaling, amxgemm_dtype a_dtype)
{
    const struct wire_matrix start = {SEGMENT, 0, 0};
    REQUEST(FIRST, WIRE_HELLO, struct wire_hello, WIRE_OLDEST_VERSION, WIRE_VERSION, 0);
    REQUEST(FIRST + CLIENTS * BLOCK_MEMFD, WIRE_ATTACH, struct wire_attach, SEGMENT,
            .bytes = CLIENT_BLOCK_BYTES);
    REQUEST(FIRST, WIRE_REGISTER, struct wire_register, N, 70, dtype, .scaling = scaling);
    strip(FIRST, 1, 0, N);
    act(SETTLE, FIRST);
    request(FIRST, WIRE_SUBMIT);
    script_append(&(struct wire_submit){sizeof(struct wire_op), 0}, sizeof(struct wire_submit));
    struct wire_op op = {1,     2,     start, {SEGMENT, C_OFFSET, 0}, a_dtype, AMXGEMM_F16, 2, 1,
                         start, start, start, AMXGEMM_ACT_GELU,       0};
    script_append(&op, sizeof op);
    REQUEST(FIRST, WIRE_READ_ROWS, struct wire_read_rows, 1, start);
    script_append(&(int64_t){N - 1}, sizeof(int64_t));
    script_end();
}

/* The second op must follow the first, and the third, which interleaves with them, need not. */
static void seed_stages(void)
{
    start_with_weight(FIRST, "w", AMXGEMM_F32, 0);
    start_list((struct cue){.action = SEND, .argument = FIRST}, 0);
    append_f32_op(1, 2, 256, 2 * N);
    append_f32_op(1, 2, 256, 2 * N);
    append_f32_op(1, 2, 256 + N * sizeof(float), 2 * N);
    act(SETTLE, FIRST);
    REQUEST(FIRST, WIRE_PLANS, uint64_t, 0);
    script_end();
}

static void route(struct cue cue, struct wire_routing routing)
{
    const struct wire_routed_op op = {{1,
                                       2,
                                       {SEGMENT, 0, 0},
                                       {SEGMENT, C_OFFSET, 0},
                                       AMXGEMM_F32,
                                       AMXGEMM_BF16,
                                       1,
                                       .activation = AMXGEMM_ACT_SILU},
                                      routing};
    packet(cue, WIRE_SUBMIT, 0);
    script_append(&(struct wire_submit){sizeof op, 0}, sizeof(struct wire_submit));
    script_append(&op, sizeof op);
}

/* Stack 1 has two square experts, so it can be all of a layer. Each list is sent by both clients.
 * The last takes its indexes from where the others have written C. */
static void seed_experts(amxgemm_dtype dtype)
{
    const struct wire_matrix start = {SEGMENT, 0, 0};
    greet(FIRST);
    greet(SECOND);
    REQUEST(FIRST, WIRE_REGISTER, struct wire_register, K, K, dtype, .experts = 2);
    strip(FIRST, 1, 0, K);
    strip(FIRST, 1, K, 2 * K);
    act(SETTLE, FIRST);
    const struct wire_routing routings[] = {
        {.per_row = 3, .experts = start},
        {2, start, start, start, start, 1, 1, .limit = 7, .slope = 1.702F, .up_offset = 1},
        {1, {SEGMENT, C_OFFSET, 0}, .down = 1},
    };
    for (size_t i = 0; i < COUNT(routings); i++)
        for (enum who who = FIRST; who <= SECOND; who++)
            route((struct cue){.action = SEND, .argument = who}, routings[i]);
    REQUEST(FIRST, WIRE_READ_ROWS, struct wire_read_rows, 1, start);
    script_append(&(int64_t){2 * K - 1}, sizeof(int64_t));
    script_end();
}

/* Ops of several blocks, which pause for another client's. */
static void seed_long_ops(void)
{
    const int64_t half = CLIENT_BLOCK_BYTES / 2;
    start_with_weight(SECOND, "", AMXGEMM_F32, 0);
    REQUEST(FIRST, WIRE_HELLO, struct wire_hello, WIRE_OLDEST_VERSION, WIRE_VERSION, 0);
    REQUEST(FIRST + CLIENTS * BLOCK_MEMFD, WIRE_ATTACH, struct wire_attach, SEGMENT,
            .bytes = CLIENT_BLOCK_BYTES);
    REQUEST(FIRST, WIRE_REGISTER, struct wire_register, .n = 1, .k = 1, .dtype = AMXGEMM_F32);
    strip(FIRST, 2, 0, 1);
    act(SETTLE, FIRST);
    start_list((struct cue){.action = SEND, .argument = FIRST, .repeats = 2}, 0);
    append_f32_op(2, half / (int64_t)sizeof(float), half, 0);
    submit((struct cue){.action = SEND, .argument = SECOND, .repeats = 2}, AMXGEMM_F32,
           AMXGEMM_F32);
    script_end();
}

static void seed_uploads(void)
{
    greet(FIRST);
    greet(SECOND);
    offer(FIRST, "w", AMXGEMM_S8, 0, 0);
    strip(FIRST, 1, 0, 2);
    REQUEST(FIRST, WIRE_HASH, struct wire_hash, 1, {1});
    act(SETTLE, FIRST);
    script_add((struct cue){.action = WAIT, .repeats = 1}, NULL, 0);
    offer(SECOND, "w", AMXGEMM_S8, 0, 1);
    strip(FIRST, 1, 2, N);
    strip(SECOND, 2, 0, N);
    act(WORK, SECOND);
    REQUEST(SECOND, WIRE_ABANDON, uint64_t, 2);
    script_end();
}

static void seed_sharing(enum who owner, enum who other, uint32_t flags)
{
    start_with_weight(owner, "w\xc3\xa9", AMXGEMM_F32, flags);
    greet(other);
    request(other, WIRE_LOOKUP);
    script_append("w\xc3\xa9", 3);
    REQUEST(other, WIRE_HOLD, uint64_t, 1);
    offer(other, "w\xc3\xa9", AMXGEMM_F32, flags & AMXGEMM_TRANSIENT, 1);
    submit((struct cue){.action = SEND, .argument = other}, AMXGEMM_F32, AMXGEMM_F32);
    submit((struct cue){.action = SEND, .argument = owner}, AMXGEMM_F16, AMXGEMM_F32);
    offer(owner, "w\xc3\xa9", AMXGEMM_F32, flags | AMXGEMM_REPLACE, 2);
    strip(owner, 2, 0, N);
    act(SETTLE, owner);
    REQUEST(other, WIRE_RESUBMIT, struct wire_resubmit, {sizeof(struct wire_op), 0}, INT64_MAX);
    append_op(AMXGEMM_F32, AMXGEMM_F32);
    REQUEST(owner, WIRE_RELEASE, uint64_t, 1);
    act(HANG_UP, owner);
    REQUEST(other, WIRE_UNREGISTER, uint64_t, 1);
    script_end();
}

static void seed_ring(void)
{
    start_with_weight(FIRST, "w", AMXGEMM_BF16, 0);
    request(FIRST + CLIENTS * RING_MEMFD, WIRE_RING);
    submit((struct cue){WRITE_TO_RING, FIRST, .repeats = 1}, AMXGEMM_BF16, AMXGEMM_F32);
    packet((struct cue){.action = WRITE_TO_RING, .argument = FIRST}, WIRE_CANCEL, 0);
    script_append(&(uint64_t){TAG}, sizeof(uint64_t));
    start_list((struct cue){.action = WRITE_TO_RING, .argument = FIRST}, 0);
    append_op(AMXGEMM_F32, AMXGEMM_F32);
    request(FIRST, WIRE_BELL);
    act(SETTLE, FIRST);
    start_list((struct cue){.action = WRITE_TO_RING, .argument = FIRST}, 0);
    append_op(AMXGEMM_F32, AMXGEMM_F32);
    submit((struct cue){.action = SEND, .argument = FIRST}, AMXGEMM_F32, AMXGEMM_F32);
    REQUEST(FIRST, WIRE_CANCEL, uint64_t, TAG);
    script_end();
}

static void publish(enum who who, const char *name, uint64_t flags, uint64_t weight)
{
    const struct sample_manifest sample = sample_manifest(1, weight, 0);
    script_add((struct cue){.action = WRITE_TO_BLOCK, .argument = who}, sample.text, sample.bytes);
    REQUEST(who, WIRE_PUBLISH, struct wire_publish, flags, 1, {.segment = SEGMENT},
            (int64_t)sample.bytes);
    script_append(name, strlen(name));
}

/* In draft 1, IDs 1 and 2 are the tensor's and the weight's. 3 is the flat name's, 4 the
 * manifest's, and 5 is the version. */
static void start_with_model(enum who who, uint64_t flags)
{
    greet(who);
    REQUEST(who, WIRE_DRAFT, struct wire_draft, flags);
    script_append("m", 1);
    REQUEST(who, WIRE_REGISTER, struct wire_register, sample_tensor.n, 1, AMXGEMM_U8, 0, {2},
            .draft = 1);
    strip(who, 2, 0, sample_tensor.n);
    act(SETTLE, who);
    REQUEST(who, WIRE_REGISTER, struct wire_register, N, K, AMXGEMM_F32, 0, {1}, .draft = 1);
    script_append("m/w", 3);
    strip(who, 3, 0, N);
    act(SETTLE, who);
    publish(who, "m", flags, 2);
}

static void seed_using_a_model(enum who owner, enum who other, uint64_t flags)
{
    start_with_model(owner, flags);
    REQUEST(owner, WIRE_DISCARD, uint64_t, 1);
    greet(other);
    REQUEST(other, WIRE_OPEN, uint64_t, 0);
    script_append("m", 1);
    REQUEST(other, WIRE_READ, struct wire_read, 1, 2, 7, {.segment = SEGMENT});
    request(other, WIRE_RECALL);
    script_append((struct wire_recalled_id[]){{9, 3}, {5, 0}}, 2 * sizeof(struct wire_recalled_id));
    start_list((struct cue){.action = SEND, .argument = other}, 0);
    append_f32_op(9, 2, C_OFFSET, N);
    REQUEST(other, WIRE_NEXT_MODEL, uint64_t, 0);
    request(owner, WIRE_FIND_MODEL);
    script_append("m", 1);
    REQUEST(owner, WIRE_DROP, uint64_t, 5);
    REQUEST(other, WIRE_MODELS, uint64_t, 0);
    REQUEST(other, WIRE_RELEASE, uint64_t, 5);
    script_end();
}

/* Two models and a loose weight claim one name, which is then replaced, taken back and dropped. */
static void seed_claims(void)
{
    start_with_model(FIRST, 0);
    publish(FIRST, "n", AMXGEMM_EXTEND, 2);
    offer(FIRST, "m/w", AMXGEMM_F32, 0, 1);
    offer(FIRST, "m/w", AMXGEMM_F32, AMXGEMM_REPLACE, 2);
    strip(FIRST, 7, 0, N);
    act(SETTLE, FIRST);
    REQUEST(FIRST, WIRE_PIN, struct wire_pin, 1, 3);
    publish(FIRST, "m", AMXGEMM_EXTEND | AMXGEMM_REPLACE, 2);
    REQUEST(FIRST, WIRE_LIST, uint64_t, 0);
    REQUEST(FIRST, WIRE_UNREGISTER, uint64_t, 3);
    script_end();
}

static void seed_the_rest(void)
{
    start_with_weight(ROOT, "w", AMXGEMM_F32, 0);
    REQUEST(ROOT + CLIENTS * BLOCK_MEMFD, WIRE_ATTACH, struct wire_attach, 2, 100, PAGE_BYTES, 0);
    REQUEST(ROOT, WIRE_DETACH, uint64_t, 2);
    REQUEST(ROOT, WIRE_PRIORITY, int64_t, -1);
    REQUEST(ROOT, WIRE_DESCRIBE, uint64_t, 1);
    REQUEST(ROOT, WIRE_LIST, uint64_t, 0);
    REQUEST(ROOT, WIRE_CLIENTS, uint64_t, 0);
    REQUEST(ROOT, WIRE_DROP, uint64_t, 1);
    script_end();

    greet(FIRST);
    request(FIRST, WIRE_STATUS);
    request(FIRST, WIRE_METRICS);
    script_end();
}

void fuzz_write_seeds(void)
{
    seed_products(AMXGEMM_F32, AMXGEMM_F32, AMXGEMM_F32);
    seed_products(AMXGEMM_BF16, AMXGEMM_F16, AMXGEMM_F32);
    seed_products(AMXGEMM_S8, AMXGEMM_U8, AMXGEMM_S32);
    seed_products(AMXGEMM_F16, AMXGEMM_BF16, AMXGEMM_BF16);
    const uint32_t both = SCALING_HAS_SCALES | SCALING_HAS_ZERO_POINTS;
    seed_fusion(AMXGEMM_F8_E4M3, (struct scaling){32, SCALING_HAS_SCALES}, AMXGEMM_F32);
    seed_fusion(AMXGEMM_S4, (struct scaling){32, both | SCALING_REORDERED | SCALING_F16_SCALES},
                AMXGEMM_BF16);
    seed_fusion(AMXGEMM_S8, (struct scaling){64, SCALING_REORDERED | SCALING_WIDE_A}, AMXGEMM_F32);
    seed_fusion(AMXGEMM_S4, (struct scaling){32, both}, AMXGEMM_BF16);
    seed_fusion(AMXGEMM_S8, (struct scaling){0, both}, AMXGEMM_U8);
    seed_stages();
    seed_experts(AMXGEMM_F32);
    seed_experts(AMXGEMM_S8);
    seed_long_ops();
    seed_uploads();
    seed_sharing(FIRST, SECOND, AMXGEMM_TRANSIENT);
    seed_sharing(FIRST, STRANGER, 0);
    seed_sharing(ROOT, STRANGER, AMXGEMM_PUBLIC);
    seed_using_a_model(FIRST, SECOND, AMXGEMM_TRANSIENT);
    seed_using_a_model(ROOT, STRANGER, AMXGEMM_PUBLIC);
    seed_claims();
    seed_ring();
    seed_the_rest();
}
