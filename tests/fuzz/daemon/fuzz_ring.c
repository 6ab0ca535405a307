/* Fuzzes the daemon's end of a ring, as far as admission. An input is a script for a client that
 * writes anything anywhere in its ring, and for the order in which the daemon reads and answers. */
#include "daemon/sched/port.h"
#include "daemon/store/weight.h"
#include "proto/dtype.h"
#include "proto/number.h"
#include "tests/fuzz/daemon/reply.h"
#include "tests/fuzz/daemon/script.h"
#include "tests/fuzz/daemon/world.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <unistd.h>

enum action {
    WRITE,    /* a packet, in a proper record */
    FORGE,    /* a whole record, length and all; the argument is its size in RING_RECORD_UNITs */
    SCRIBBLE, /* a struct scribble */
    AGE,      /* moves idle queues on, as if by as many records as the data says */
    RECEIVE,
    ANSWER, /* the argument picks the submission */
    READ_REPLIES,
    ACTIONS
};

struct scribble {
    uint32_t offset, value;
};

/* The weights' IDs, their contents' serials and the segments' numbers count from 1. */
static const struct fixture {
    uid_t owner;
    uint32_t flags;
    struct identity identity;
} fixtures[] = {
    {WORLD_USER, 0, {.n = 3, .k = 5, .dtype = AMXGEMM_F32}},
    {WORLD_USER, 0, {.n = 33, .k = 1, .dtype = AMXGEMM_S8}},
    {WORLD_ROOT, AMXGEMM_PUBLIC, {.n = 1, .k = 70, .dtype = AMXGEMM_BF16}},
    {WORLD_OTHER_USER, 0, {.n = 3, .k = 5, .dtype = AMXGEMM_F32}},
    {WORLD_USER, 0, {.n = 6, .k = 5, .dtype = AMXGEMM_F32, .experts = 4}},
    {WORLD_USER, 0, {.n = 7, .k = 6, .dtype = AMXGEMM_BF16, .experts = 4}},
    {WORLD_USER, 0, {.n = 7, .k = 3, .dtype = AMXGEMM_S8, .experts = 4}},
    {WORLD_OTHER_USER, 0, {.n = 7, .k = 6, .dtype = AMXGEMM_F32, .experts = 4}},
};
static const uint64_t segment_sizes[] = {PAGE_BYTES, 100};

static struct commons commons;
static struct tenant tenant;
static struct submission_queue submissions;

/* What lasts for one input. */
static struct round {
    struct port *port;
    struct ring *ring;
    struct ring_end client;
    bool is_defaced; /* so the replies mean nothing */
    struct submission *submissions[RING_MAX_CALLS];
    int submission_count;
} now;
static int ring_memfd;

/* No op runs, so the weights need no values. */
void fuzz_set_up(void)
{
    struct failure failure;
    world_begin(&commons);
    REQUIRE(tenant_init(&tenant, &commons, WORLD_USER, &failure));
    for (size_t i = 0; i < COUNT(fixtures); i++)
        world_add_weight(
            &commons,
            (struct title){fixtures[i].owner, fixtures[i].flags, (char[]){(char)('a' + i), '\0'}},
            &fixtures[i].identity);
    int memfd = world_memfd(PAGE_BYTES, F_SEAL_SHRINK);
    for (size_t i = 0; i < COUNT(segment_sizes); i++) {
        struct wire_attach part = {.segment = i + 1, .bytes = segment_sizes[i]};
        REQUIRE(tenant_attach(&tenant, &part, memfd, &failure));
    }
    close(memfd);
    ring_memfd = world_memfd(sizeof(struct ring), F_SEAL_SHRINK);
}

/* In 128 bits, and by none of the daemon's own arithmetic. */
static void check_matrix(const struct admitted_op *op, const char *data, int64_t rows,
                         int64_t row_bytes, int64_t stride_bytes)
{
    REQUIRE(rows > 0 && row_bytes > 0 && stride_bytes >= row_bytes);
    bool is_held = false;
    for (int i = 0; i < ROLES; i++) {
        const struct segment *segment = op->segments[i];
        if (!segment)
            continue;
        __int128 offset = (__int128)(intptr_t)data - (intptr_t)segment->mapping.base;
        __int128 end = offset + (__int128)(rows - 1) * stride_bytes + row_bytes;
        is_held |= offset >= 0 && end <= segment_sizes[segment->id - 1];
    }
    REQUIRE(is_held);
}

/* For an op with rows. */
static void check_routing(const struct admitted_op *op)
{
    const struct routing *routing = &op->routing;
    const struct packed_weight *gate = op->weight, *up = routing->up, *down = routing->down;
    const int64_t one = sizeof(float);
    const int64_t list_bytes = routing->per_row * one;
    REQUIRE(number_is_floating(op->rows.a_dtype) && !op->rows.mul && !op->rows.a_scales);
    check_matrix(op, routing->experts, op->rows.rows, list_bytes, routing->experts_stride_bytes);
    if (routing->factors)
        check_matrix(op, routing->factors, op->rows.rows, list_bytes,
                     routing->factors_stride_bytes);
    REQUIRE(down ? down->experts == gate->experts
                 : !up && !routing->down_bias && op->rows.beta == 0);
    REQUIRE(up ? up->experts == gate->experts && up->n == gate->n && up->k == gate->k
               : !routing->up_bias);
    if (!down)
        return;
    REQUIRE(gate->n == 2 * down->k ? !up : gate->n == down->k && !routing->is_interleaved);
    if (routing->up_bias)
        check_matrix(op, routing->up_bias, gate->experts * gate->n, one, one);
    if (routing->down_bias)
        check_matrix(op, routing->down_bias, down->experts * down->n, one, one);
}

static void check_admitted(const struct admitted_op *op)
{
    const struct fixture *weight = &fixtures[op->contents[0]->serial - 1];
    const struct row_group *rows = &op->rows;
    for (int i = 0; i < OP_WEIGHTS; i++) {
        const struct fixture *used =
            op->contents[i] ? &fixtures[op->contents[i]->serial - 1] : weight;
        REQUIRE(used->owner == WORLD_USER || used->flags & AMXGEMM_PUBLIC);
    }
    REQUIRE((op->routing.per_row > 0) == (weight->identity.experts > 0));
    bool has_bytes = rows->a_dtype == AMXGEMM_S8 || rows->a_dtype == AMXGEMM_U8;
    REQUIRE(has_bytes ? weight->identity.dtype == AMXGEMM_S8 : number_is_floating(rows->a_dtype));
    REQUIRE(rows->c_dtype == AMXGEMM_S32 ? has_bytes : number_is_floating(rows->c_dtype));
    if (rows->rows == 0)
        return;

    const int64_t a_bytes = weight->identity.k * dtype_bytes(rows->a_dtype);
    const struct packed_weight *down = op->routing.down;
    const int64_t c_rows = rows->rows * (down ? 1 : larger(op->routing.per_row, 1));
    const int64_t c_bytes = (down ? down->n : weight->identity.n) * dtype_bytes(rows->c_dtype);
    const int64_t one = sizeof(float);
    check_matrix(op, rows->a, rows->rows, a_bytes, rows->a_stride_bytes);
    check_matrix(op, rows->c, c_rows, c_bytes, rows->c_stride_bytes);
    if (rows->mul)
        check_matrix(op, rows->mul, rows->rows, c_bytes, rows->mul_stride_bytes);
    if (rows->a_scales)
        check_matrix(op, rows->a_scales, rows->rows, one, one);
    if (rows->bias)
        check_matrix(op, rows->bias, weight->identity.n * larger(weight->identity.experts, 1), one,
                     one);
    if (op->routing.per_row > 0)
        check_routing(op);
}

static void receive(void)
{
    uint32_t start = now.port->ring.read;
    uint32_t waiting = now.ring->requests.written - start;
    bool was_dead = now.port->is_dead;
    struct submission *submission = port_receive(now.port);

    /* It reads only what was written. If it neither read nor gave up, it would poll for ever. */
    uint32_t consumed = now.port->ring.read - start;
    REQUIRE(consumed <= waiting && consumed % RING_RECORD_UNIT == 0);
    REQUIRE(consumed > 0 || waiting == 0 || now.port->is_dead);
    if (!submission)
        return;
    REQUIRE(!was_dead && now.submission_count < RING_MAX_CALLS);
    REQUIRE(submission->batch.count > 0 &&
            submission->batch.count * sizeof(struct wire_op) < consumed);
    for (size_t i = 0; i < submission->batch.count; i++)
        check_admitted(&submission->batch.ops[i]);
    now.submissions[now.submission_count++] = submission;
}

static void answer(int choice)
{
    struct submission **submission = &now.submissions[choice % now.submission_count];
    port_answer(*submission);
    *submission = now.submissions[--now.submission_count];
}

static void write_packet(const struct step *step)
{
    struct wire_message message = {.body = step->data + sizeof message.header};
    step_read(step, &message.header, sizeof message.header);
    message.body_bytes = larger((int64_t)(step->bytes - sizeof message.header), 0);
    ring_write(&now.client, &message);
}

static void forge(const struct step *step)
{
    struct ring_queue *queue = &now.ring->requests;
    for (size_t i = 0; i < step->bytes && i < RING_MAX_PACKET_BYTES; i++)
        queue->records[(now.client.written + i) % RING_QUEUE_BYTES] = step->data[i];
    queue->written = now.client.written += step->cue.argument * RING_RECORD_UNIT;
}

static void scribble(const struct step *step)
{
    struct scribble scribble;
    step_read(step, &scribble, sizeof scribble);
    size_t offset = scribble.offset % (sizeof *now.ring - sizeof scribble.value + 1);
    memcpy((char *)now.ring + offset, &scribble.value, sizeof scribble.value);
    now.is_defaced |= offset + sizeof scribble.value > offsetof(struct ring, replies);
}

static void age_queue(struct ring_end *writer, struct ring_end *reader, uint32_t bytes)
{
    if (writer->written == reader->read)
        writer->out->written = writer->out->read = writer->peer_read = reader->read =
            writer->written += bytes;
}

static void age(const struct step *step)
{
    uint32_t records;
    step_read(step, &records, sizeof records);
    age_queue(&now.client, &now.port->ring, records * RING_RECORD_UNIT);
    age_queue(&now.port->ring, &now.client, records * RING_RECORD_UNIT);
}

static void take(const struct step *step)
{
    enum action action = step->cue.action % ACTIONS;
    if (action == WRITE)
        write_packet(step);
    else if (action == FORGE)
        forge(step);
    else if (action == SCRIBBLE)
        scribble(step);
    else if (action == AGE)
        age(step);
    else if (action == RECEIVE)
        receive();
    else if (action == ANSWER && now.submission_count > 0)
        answer(step->cue.argument);
    else if (action == READ_REPLIES && !now.is_defaced)
        reply_check_ring(&now.client);
}

static void check_all_is_released(void)
{
    REQUIRE(tenant.queued_requests == 0 && tenant.queued_items == 0);
    REQUIRE(commons.ledger.used[RESOURCE_OPS] == 0);
    REQUIRE(commons.ledger.used[RESOURCE_BLOCKS] == COUNT(segment_sizes));
    const struct weight *weight;
    TAILQ_FOREACH (weight, &commons.store.weights, in_store)
        REQUIRE(weight->blob->content->references == 1);
}

void fuzz_run(const char *input, size_t bytes)
{
    const int no_socket = -1; /* bells and hanging up have nothing to do with the memory */
    struct port *port =
        port_open(&submissions, &tenant, no_socket, ring_memfd, &(struct failure){0});
    REQUIRE(port);
    struct ring *ring = memset(port->segment->mapping.base, 0, sizeof *ring);
    submissions.port = port;
    now = (struct round){port, ring, .client = {.in = &ring->replies, .out = &ring->requests}};

    script_play(input, bytes, take);
    while (now.submission_count > 0)
        answer(0);
    port_close(port);
    check_all_is_released();
}

/* ---- Seeds ---------------------------------------------------------------------------------- */

struct submit_packet {
    struct wire_header header;
    struct wire_submit body;
    struct wire_op op;
};

static struct submit_packet submit_packet(uint64_t weight, amxgemm_dtype a_dtype,
                                          amxgemm_dtype c_dtype)
{
    return (struct submit_packet){
        {.type = WIRE_SUBMIT, .tag = 1},
        {sizeof(struct wire_op), WIRE_SUBMIT_ACKNOWLEDGE},
        {weight, 2, {1, 0, 0}, {1, 2048, 40}, a_dtype, c_dtype, .alpha = 1},
    };
}

static void act(enum action action, int times)
{
    script_add((struct cue){.action = action, .repeats = times - 1}, NULL, 0);
}

static void seed_fused(void)
{
    struct submit_packet packet = submit_packet(2, AMXGEMM_U8, AMXGEMM_F16);
    packet.op.a_scales = (struct wire_matrix){2, 0, 0};
    packet.op.bias = (struct wire_matrix){1, 512, 0};
    packet.op.mul = (struct wire_matrix){1, 1024, 0};
    packet.op.activation = AMXGEMM_ACT_RELU;
    packet.op.a_zero_point = 3;
    script_add((struct cue){.action = WRITE}, &packet, sizeof packet);
    act(RECEIVE, 1);
    script_end();
}

static void seed_routed(struct wire_routing routing)
{
    struct submit_packet packet = submit_packet(5, AMXGEMM_BF16, AMXGEMM_F32);
    packet.body.op_bytes = sizeof(struct wire_routed_op);
    packet.op.bias = (struct wire_matrix){2, 4, 0};
    script_add((struct cue){.action = WRITE}, &packet, sizeof packet);
    script_append(&routing, sizeof routing);
    act(RECEIVE, 1);
    act(ANSWER, 1);
    script_end();
}

static void seed_exchange(struct submit_packet packet, int times, int stretch)
{
    const uint32_t just_before_wrap = UINT32_MAX;
    const uint64_t cancel[] = {WIRE_CANCEL, 0, packet.header.tag};
    script_add((struct cue){.action = AGE}, &just_before_wrap, sizeof just_before_wrap);
    script_add((struct cue){WRITE, 0, times - 1, stretch}, &packet, sizeof packet);
    script_add((struct cue){.action = WRITE}, cancel, sizeof cancel);
    act(RECEIVE, times + 1);
    act(ANSWER, 1);
    act(READ_REPLIES, 1);
    script_end();
}

/* More refusals than the ring has room for, and none of them read. */
static void seed_flood(void)
{
    struct submit_packet packet = submit_packet(0, AMXGEMM_F32, AMXGEMM_F32);
    for (int bytes = 0; bytes <= RING_QUEUE_BYTES; bytes += SCRIPT_MAX_REPEATS * RING_RECORD_UNIT) {
        script_add((struct cue){.action = WRITE, .repeats = SCRIPT_MAX_REPEATS - 1}, &packet,
                   sizeof packet);
        act(RECEIVE, SCRIPT_MAX_REPEATS);
    }
    script_end();
}

static void seed_forgery(uint32_t offset, uint32_t value)
{
    struct submit_packet packet = submit_packet(1, AMXGEMM_F32, AMXGEMM_F32);
    script_add((struct cue){.action = FORGE, .argument = 2}, &(uint64_t){sizeof packet}, 8);
    script_append(&packet, sizeof packet);
    struct scribble scribble = {offset, value};
    script_add((struct cue){.action = SCRIBBLE}, &scribble, sizeof scribble);
    act(RECEIVE, 2);
    script_end();
}

void fuzz_write_seeds(void)
{
    seed_exchange(submit_packet(1, AMXGEMM_F16, AMXGEMM_F32), RING_MAX_CALLS, 0);
    seed_exchange(submit_packet(2, AMXGEMM_U8, AMXGEMM_S32), 1, 4);
    seed_exchange(submit_packet(3, AMXGEMM_BF16, AMXGEMM_F32), 1, 33);
    seed_exchange(submit_packet(4, AMXGEMM_F32, AMXGEMM_F32), 1, 0);
    seed_fused();
    const struct wire_matrix small = {2, 0, 0}, large = {1, 512, 0};
    seed_routed((struct wire_routing){.per_row = 3, .experts = small});
    seed_routed((struct wire_routing){2, small, small, large, large, .up = 5, .down = 6});
    seed_routed(
        (struct wire_routing){2, small, .down = 7, .flags = AMXGEMM_INTERLEAVED, .limit = 7});
    seed_routed((struct wire_routing){2, small, .down = 8});
    seed_flood();
    seed_forgery(offsetof(struct ring, requests.written), RING_QUEUE_BYTES);
    seed_forgery(offsetof(struct ring, replies.read), RING_RECORD_UNIT);
    seed_forgery(offsetof(struct ring, replies.attention), RING_POLLING);
}
