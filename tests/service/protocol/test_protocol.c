/* The daemon checks every message itself, refuses a bad one, and keeps the connection. */
#include "tests/service/harness/raw.h"
#include "tests/service/harness/service.h"

#include <sys/socket.h>

enum {
    SEGMENT = 7,
    SEGMENT_BYTES = 4096
};

static const char zeroes[WIRE_MAX_REQUEST_BYTES];

static struct wire_message blank(uint32_t type, size_t bytes)
{
    return (struct wire_message){.header.type = type, .body = zeroes, .body_bytes = bytes};
}

static int connect_with_segment(const struct service *service)
{
    int socket = raw_connect(service->daemon.socket.text);
    close(raw_attach(socket, SEGMENT, SEGMENT_BYTES));
    return socket;
}

/* Tries each mistake on `part`, which the message points to, and then the message as it is. */
static struct raw_reply check_mistakes(int socket, struct wire_message message, void *part,
                                       const struct mistake *mistakes, size_t count)
{
    for (const struct mistake *m = mistakes; m < mistakes + count; m++) {
        struct mistake undo = *m;
        memcpy(&undo.value, (char *)part + m->offset, m->bytes);
        mistake_make(m, part);
        assert_true(raw_is_refused(socket, message, m->status, m->cause));
        mistake_make(&undo, part);
    }
    return raw_call_ok(socket, message);
}

static void the_handshake_comes_first_and_settles_on_a_common_version(void **state)
{
    const struct service *service = *state;
    int socket = raw_dial(service->daemon.socket.text);
    struct wire_hello too_old = {0, 0, 0};
    struct wire_hello too_new = {900, 999, 0};
    struct wire_hello wide = {1, 999, 0};
    assert_raw_fails(socket, blank(WIRE_STATUS, 0), INVALID, "the handshake must come first");
    assert_raw_fails(socket, blank(WIRE_HELLO, 7), INVALID, "cut off");
    assert_raw_fails(socket, RAW_MESSAGE(WIRE_HELLO, &too_old), UNSUPPORTED, "versions 0 to 0");
    assert_raw_fails(socket, RAW_MESSAGE(WIRE_HELLO, &too_new), UNSUPPORTED,
                     "versions 900 to 999, and the daemon 1 to");
    assert_int_equal(raw_call_ok(socket, RAW_MESSAGE(WIRE_HELLO, &wide)).number, WIRE_VERSION);
    assert_raw_fails(socket, RAW_MESSAGE(WIRE_HELLO, &wide), INVALID, "only once");
    raw_call_ok(socket, blank(WIRE_STATUS, 0));
    close(socket);
}

static void a_message_of_the_wrong_length_is_refused(void **state)
{
    static const struct {
        enum wire_type type;
        size_t body_bytes, item_bytes, max_items; /* as first released */
    } forms[] = {
        {WIRE_DETACH, 8, 0, 0},        {WIRE_STRIP, 48, 0, 0},   {WIRE_ABANDON, 8, 0, 0},
        {WIRE_LOOKUP, 0, 1, 1024},     {WIRE_DESCRIBE, 8, 0, 0}, {WIRE_UNREGISTER, 8, 0, 0},
        {WIRE_READ_ROWS, 32, 8, 8192}, {WIRE_CANCEL, 8, 0, 0},   {WIRE_STATUS, 0, 0, 0},
        {WIRE_LIST, 8, 0, 0},          {WIRE_PLANS, 8, 0, 0},    {WIRE_PRIORITY, 8, 0, 0},
        {WIRE_RING, 0, 0, 0},          {WIRE_BELL, 0, 0, 0},     {WIRE_HASH, 24, 0, 0},
        {WIRE_ATTACH, 24, 0, 0},       {WIRE_HOLD, 8, 0, 0},     {WIRE_DROP, 8, 0, 0},
        {WIRE_METRICS, 0, 0, 0},       {WIRE_CLIENTS, 8, 0, 0},  {WIRE_RELEASE, 8, 0, 0},
        {WIRE_REGISTER, 48, 1, 1024},  {WIRE_LIFELINE, 0, 0, 0}, {WIRE_DRAFT, 8, 1, 1024},
        {WIRE_PIN, 16, 0, 0},          {WIRE_DISCARD, 8, 0, 0},  {WIRE_PUBLISH, 48, 1, 1024},
        {WIRE_OPEN, 8, 1, 1024},       {WIRE_READ, 48, 0, 0},    {WIRE_FIND_MODEL, 0, 1, 1024},
        {WIRE_NEXT_MODEL, 8, 0, 0},    {WIRE_MODELS, 8, 0, 0},   {WIRE_RECALL, 0, 16, 4096},
    };
    int socket = connect_with_segment(*state);
    for (size_t i = 0; i < COUNT(forms); i++) {
        enum wire_type type = forms[i].type;
        size_t body = forms[i].body_bytes;
        size_t item = forms[i].item_bytes;
        size_t longest = body + item * forms[i].max_items;
        if (body > 0)
            assert_raw_fails(socket, blank(type, body - 1), INVALID, "cut off");
        if (item > 1)
            assert_raw_fails(socket, blank(type, body + item - 1), INVALID, "cut off");
        if (item > 0)
            assert_raw_fails(socket, blank(type, longest + item), LIMIT, "the limit is");
        else
            assert_raw_fails(socket, blank(type, body + 1), INVALID, "1 extra bytes");
    }
    assert_raw_fails(socket, blank(WIRE_SUBMIT, 7), INVALID, "cut off");
    assert_raw_fails(socket, blank(WIRE_RESUBMIT, 15), INVALID, "cut off");
    struct wire_message list = RAW_MESSAGE(WIRE_SUBMIT, (&(struct wire_submit){160, 0}));
    assert_raw_fails(socket, raw_with_tail(list, zeroes, 159), INVALID, "cut off");
    assert_raw_fails(socket, raw_with_tail(list, zeroes, (size_t)1025 * 160), LIMIT,
                     "the limit is");
    assert_raw_fails(socket, blank(WIRE_SUBMIT, sizeof zeroes), LIMIT, "limit of 196608 bytes");

    require(send(socket, zeroes, 15, 0) == 15);
    struct raw_reply reply = raw_receive(socket);
    assert_true(outcome_is(reply.header.status, reply.text, AMXGEMM_ERR_INVALID, "15 bytes"));
    raw_call_ok(socket, blank(WIRE_STATUS, 0));
    close(socket);
}

static void unknown_types_numbers_and_names_are_refused(void **state)
{
    int socket = connect_with_segment(*state);
    const uint32_t unknown[] = {0, 2, 4, WIRE_TYPE_END, WIRE_DONE, UINT32_MAX};
    for (size_t i = 0; i < COUNT(unknown); i++)
        assert_raw_fails(socket, blank(unknown[i], 0), UNSUPPORTED, "is unknown");

    assert_raw_fails(socket, blank(WIRE_DETACH, 8), INVALID, "segment 0 is not attached");
    assert_raw_fails(socket, blank(WIRE_DESCRIBE, 8), NOT_FOUND, "no weight has ID");
    assert_raw_fails(socket, blank(WIRE_UNREGISTER, 8), NOT_FOUND, "no weight has ID");
    assert_raw_fails(socket, blank(WIRE_LOOKUP, 0), INVALID, "the name is empty");
    assert_raw_fails(socket, raw_with_tail(blank(WIRE_LOOKUP, 0), "a\0b", 3), INVALID, "UTF-8");

    /* What has already ended may be ended again, and only the second of these is answered. */
    raw_send(socket, blank(WIRE_CANCEL, 8));
    raw_call_ok(socket, blank(WIRE_ABANDON, 8));
    close(socket);
}

static void a_longer_body_or_op_is_accepted_unless_it_sets_an_unknown_field(void **state)
{
    struct problem problem = service_small_problem(*state);
    int socket = connect_with_segment(*state);
    struct {
        struct wire_register known;
        uint64_t appended;
    } offer = {{.n = 1, .k = 1, .dtype = AMXGEMM_F32}, 0};
    struct wire_message message = raw_with_tail(RAW_MESSAGE(WIRE_REGISTER, &offer), "w", 1);
    assert_int_not_equal(raw_call_ok(socket, message).registered.upload, 0);
    offer.appended = 1;
    assert_raw_fails(socket, message, UNSUPPORTED, "sets a field that this daemon lacks");
    message.header.body_bytes = 40;
    assert_raw_fails(socket, message, INVALID, "a body of 40 bytes");

    struct {
        struct wire_routed_op known;
        uint64_t appended;
    } op = {{.op = {problem.op.weight, .a_dtype = AMXGEMM_F32, .c_dtype = AMXGEMM_F32}}, 0};
    struct wire_submit submit = {.op_bytes = sizeof op};
    message = raw_with_tail(RAW_MESSAGE(WIRE_SUBMIT, &submit), &op, sizeof op);
    raw_call_ok(socket, message);
    op.appended = 1;
    assert_raw_fails(socket, message, UNSUPPORTED, "op 0 sets a field that this daemon lacks");
    close(socket);
    problem_destroy(&problem);
}

static void a_bad_offer_or_strip_is_refused(void **state)
{
    static const struct mistake bad_offers[] = {
        MISTAKE(struct wire_register, n, 0, INVALID, "must be at least 1"),
        MISTAKE(struct wire_register, k, INT64_MIN, INVALID, "must be at least 1"),
        MISTAKE(struct wire_register, n, INT64_MAX, LIMIT, "n 9223372036854775807 is over"),
        MISTAKE(struct wire_register, k, INT64_MAX, LIMIT, "k 9223372036854775807 is over"),
        MISTAKE(struct wire_register, dtype, -1, UNSUPPORTED, "dtype unknown"),
    };
    static const struct mistake bad_strips[] = {
        MISTAKE(struct wire_strip, upload, 999, NOT_FOUND, "upload 999 is not in progress"),
        MISTAKE(struct wire_strip, first_channel, 1, INVALID, "4 channels from 1"),
        MISTAKE(struct wire_strip, channels, 0, INVALID, "0 channels from 0"),
        MISTAKE(struct wire_strip, channels, 5, INVALID, "5 channels from 0"),
        MISTAKE(struct wire_strip, source.segment, 8, INVALID, "segment 8, which is not attached"),
        MISTAKE(struct wire_strip, source.offset, 1, INVALID, "past the end of its block"),
        MISTAKE(struct wire_strip, source.ld, 255, INVALID, "ld 255 is less than k 256"),
    };
    const struct service *service = *state;
    int socket = connect_with_segment(service);
    struct wire_register offer = {.n = 4, .k = 256, .dtype = AMXGEMM_F32};
    struct raw_reply reply = check_mistakes(socket, RAW_MESSAGE(WIRE_REGISTER, &offer), &offer,
                                            bad_offers, COUNT(bad_offers));
    struct wire_strip strip = {reply.registered.upload, 0, 4, {.segment = SEGMENT}};
    struct wire_message message = RAW_MESSAGE(WIRE_STRIP, &strip);

    int stranger = connect_with_segment(service);
    assert_raw_fails(stranger, message, NOT_FOUND, "is not in progress");
    struct wire_hash hash = {.upload = strip.upload};
    assert_raw_fails(stranger, RAW_MESSAGE(WIRE_HASH, &hash), NOT_FOUND, "is not in progress");
    close(stranger);
    reply = check_mistakes(socket, message, &strip, bad_strips, COUNT(bad_strips));
    assert_ok(amxgemm_unregister(service->client, reply.number));
    close(socket);
}

static void a_bad_list_is_refused(void **state)
{
    static const struct mistake bad_lists[] = {
        MISTAKE(struct wire_submit, op_bytes, 80, UNSUPPORTED, "ops of 80 bytes"),
        MISTAKE(struct wire_submit, flags, 2, UNSUPPORTED, "flags 0x2"),
    };
    static const struct mistake bad_ops[] = {
        MISTAKE(struct wire_op, weight, 1, NOT_FOUND, "no weight has ID"),
        MISTAKE(struct wire_op, m, -1, INVALID, "m -1 is negative"),
        MISTAKE(struct wire_op, m, 3, INVALID, "C takes 480 bytes from offset 3776"),
        MISTAKE(struct wire_op, m, INT64_MAX, LIMIT, "over the limit of 2147483647"),
        MISTAKE(struct wire_op, a.segment, 0, INVALID, "A is in segment 0"),
        MISTAKE(struct wire_op, c.segment, 1, INVALID, "C is in segment 1"),
        MISTAKE(struct wire_op, a.offset, -64, INVALID, "past the end of its block"),
        MISTAKE(struct wire_op, c.offset, 3777, INVALID, "past the end of its block of 4096"),
        MISTAKE(struct wire_op, a.ld, -24, INVALID, "lda -24 is less than k 24"),
        MISTAKE(struct wire_op, c.ld, INT64_C(1) << 62, INVALID, "overflows 64 bits"),
        MISTAKE(struct wire_op, a_dtype, -1, UNSUPPORTED, "a_dtype unknown"),
        MISTAKE(struct wire_op, c_dtype, 0, UNSUPPORTED, "c_dtype unknown"),
    };
    struct problem problem = service_small_problem(*state);
    int socket = connect_with_segment(*state);
    struct wire_submit submit = {.op_bytes = sizeof(struct wire_op)};
    struct wire_op op = {
        .weight = problem.op.weight,
        .m = 2,
        .a = {.segment = SEGMENT},
        .c = {.segment = SEGMENT, .offset = SEGMENT_BYTES - sizeof(float[2][SMALL_N])},
        .a_dtype = AMXGEMM_F32,
        .c_dtype = AMXGEMM_F32,
    };
    struct wire_message message = RAW_MESSAGE(WIRE_SUBMIT, &submit);
    assert_raw_fails(socket, message, INVALID, "the list has no ops");
    message = raw_with_tail(message, &op, sizeof op);
    check_mistakes(socket, message, &submit, bad_lists, COUNT(bad_lists));
    check_mistakes(socket, message, &op, bad_ops, COUNT(bad_ops));
    close(socket);
    problem_destroy(&problem);
}

static void a_bad_reading_of_rows_is_refused(void **state)
{
    static const struct mistake bad_readings[] = {
        MISTAKE(struct wire_read_rows, weight, 1, NOT_FOUND, "no weight has ID"),
        MISTAKE(struct wire_read_rows, out.segment, 1, INVALID, "out is in segment 1"),
        MISTAKE(struct wire_read_rows, out.offset, 4001, INVALID, "past the end of its block"),
        MISTAKE(struct wire_read_rows, out.ld, 23, INVALID, "ld 23 is less than k 24"),
    };
    static const struct mistake bad_rows[] = {
        {0, sizeof(int64_t), -1, AMXGEMM_ERR_INVALID, "row -1 is outside the weight's 40 rows"},
        {0, sizeof(int64_t), 40, AMXGEMM_ERR_INVALID, "row 40 is outside the weight's 40 rows"},
    };
    struct problem problem = service_small_problem(*state);
    int socket = connect_with_segment(*state);
    struct wire_read_rows reading = {problem.op.weight, {.segment = SEGMENT}};
    int64_t row = SMALL_N - 1;
    struct wire_message message = RAW_MESSAGE(WIRE_READ_ROWS, &reading);
    raw_call_ok(socket, message);
    message = raw_with_tail(message, &row, sizeof row);
    check_mistakes(socket, message, &reading, bad_readings, COUNT(bad_readings));
    check_mistakes(socket, message, &row, bad_rows, COUNT(bad_rows));
    close(socket);
    problem_destroy(&problem);
}

static void a_strip_may_have_gaps_unless_it_has_an_order(void **state)
{
    const struct service *service = *state;
    const float rows[2][3] = {{1, 2, -1}, {3, 4, -1}};
    int socket = raw_connect(service->daemon.socket.text);
    int memfd = raw_attach(socket, SEGMENT, 4096);
    require(pwrite(memfd, rows, sizeof rows, 0) == sizeof rows);
    struct wire_strip strip = {
        raw_begin_upload(socket, "w", 2, 2), 0, 2, {.segment = SEGMENT, .ld = 3}};
    amxgemm_weight_id id = raw_call_ok(socket, RAW_MESSAGE(WIRE_STRIP, &strip)).number;
    float second[2];
    assert_ok(amxgemm_read_rows(service->client, id, &(int64_t){1}, 1, second));
    assert_memory_equal(second, rows[1], sizeof second);

    struct wire_register offer = {
        .n = 2, .k = 64, .dtype = AMXGEMM_S8, .scaling = {32, SCALING_REORDERED}};
    strip.upload = raw_call_ok(socket, RAW_MESSAGE(WIRE_REGISTER, &offer)).registered.upload;
    strip.source.ld = 1000;
    assert_raw_fails(socket, RAW_MESSAGE(WIRE_STRIP, &strip), INVALID, "ld 1000 must be 0");
    close(memfd);
    close(socket);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(the_handshake_comes_first_and_settles_on_a_common_version),
        SERVICE_TEST(a_message_of_the_wrong_length_is_refused),
        SERVICE_TEST(unknown_types_numbers_and_names_are_refused),
        SERVICE_TEST(a_longer_body_or_op_is_accepted_unless_it_sets_an_unknown_field),
        SERVICE_TEST(a_bad_offer_or_strip_is_refused),
        SERVICE_TEST(a_bad_list_is_refused),
        SERVICE_TEST(a_bad_reading_of_rows_is_refused),
        SERVICE_TEST(a_strip_may_have_gaps_unless_it_has_an_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
