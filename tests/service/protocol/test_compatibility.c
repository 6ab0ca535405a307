/* What programs built against this release rely on. Add to these numbers; never change one. */
#include "proto/ring.h"
#include "tests/service/harness/service.h"

/* The values count up by one. */
#define assert_numbered_from(first, ...)                                                           \
    do {                                                                                           \
        const int values[] = {__VA_ARGS__};                                                        \
        for (size_t i = 0; i < COUNT(values); i++)                                                 \
            assert_int_equal(values[i], (first) + i);                                              \
    } while (0)

struct field {
    const char *name;
    size_t offset, bytes;
    size_t frozen_offset, frozen_bytes;
};

#define FIELD(type, field, offset, bytes)                                                          \
    {                                                                                              \
#type "." #field, offsetof(type, field), sizeof(__typeof__(((type *)0)->field)), offset,   \
            bytes                                                                                  \
    }
#define WHOLE(type, bytes)                                                                         \
    {                                                                                              \
#type, 0, sizeof(type), 0, bytes                                                           \
    }

static void check_fields(const struct field *fields, size_t count)
{
    for (const struct field *field = fields; field < fields + count; field++)
        if (field->offset != field->frozen_offset || field->bytes != field->frozen_bytes)
            fail_with("%s has %zu bytes at %zu, but was released with %zu at %zu", field->name,
                      field->bytes, field->offset, field->frozen_bytes, field->frozen_offset);
}

static void wire_structs_keep_their_layout(void **state)
{
    (void)state;
    static const struct field fields[] = {
        WHOLE(struct wire_header, 16),
        FIELD(struct wire_header, type, 0, 4),
        FIELD(struct wire_header, status, 4, 4),
        FIELD(struct wire_header, tag, 8, 8),

        FIELD(struct wire_hello, oldest_version, 0, 4),
        FIELD(struct wire_hello, newest_version, 4, 4),
        FIELD(struct wire_hello, heartbeat_ms, 8, 8),

        FIELD(struct wire_attach, segment, 0, 8),
        FIELD(struct wire_attach, bytes, 8, 8),
        FIELD(struct wire_attach, offset, 16, 8),
        FIELD(struct wire_attach, flags, 24, 8),

        WHOLE(struct wire_matrix, 24),
        FIELD(struct wire_matrix, segment, 0, 8),
        FIELD(struct wire_matrix, offset, 8, 8),
        FIELD(struct wire_matrix, ld, 16, 8),

        FIELD(struct wire_register, n, 0, 8),
        FIELD(struct wire_register, k, 8, 8),
        FIELD(struct wire_register, dtype, 16, 4),
        FIELD(struct wire_register, flags, 20, 4),
        FIELD(struct wire_register, content_hash, 24, 16),
        FIELD(struct wire_register, scaling, 40, 8),
        FIELD(struct wire_register, experts, 48, 8),
        FIELD(struct wire_register, draft, 56, 8),

        WHOLE(struct scaling, 8),
        FIELD(struct scaling, group_size, 0, 4),
        FIELD(struct scaling, traits, 4, 4),

        WHOLE(struct wire_registered, 16),
        FIELD(struct wire_registered, weight, 0, 8),
        FIELD(struct wire_registered, upload, 8, 8),

        WHOLE(struct wire_strip, 48),
        FIELD(struct wire_strip, upload, 0, 8),
        FIELD(struct wire_strip, first_channel, 8, 8),
        FIELD(struct wire_strip, channels, 16, 8),
        FIELD(struct wire_strip, source, 24, 24),

        WHOLE(struct wire_hash, 24),
        FIELD(struct wire_hash, upload, 0, 8),
        FIELD(struct wire_hash, content_hash, 8, 16),

        FIELD(struct wire_weight, id, 0, 8),
        FIELD(struct wire_weight, n, 8, 8),
        FIELD(struct wire_weight, k, 16, 8),
        FIELD(struct wire_weight, packed_bytes, 24, 8),
        FIELD(struct wire_weight, dtype, 32, 4),
        FIELD(struct wire_weight, flags, 36, 4),
        FIELD(struct wire_weight, content_hash, 40, 16),
        FIELD(struct wire_weight, scaling, 56, 8),
        FIELD(struct wire_weight, experts, 64, 8),
        FIELD(struct wire_weight, fresh_id, 72, 8),

        FIELD(struct wire_draft, flags, 0, 8),
        FIELD(struct wire_drafted, draft, 0, 8),
        FIELD(struct wire_drafted, hash_first, 8, 8),
        FIELD(struct wire_pin, draft, 0, 8),
        FIELD(struct wire_pin, weight, 8, 8),
        FIELD(struct wire_publish, flags, 0, 8),
        FIELD(struct wire_publish, opens, 8, 8),
        FIELD(struct wire_publish, manifest, 16, 24),
        FIELD(struct wire_publish, manifest_bytes, 40, 8),

        FIELD(struct wire_model, version, 0, 8),
        FIELD(struct wire_model, manifest, 8, 8),
        FIELD(struct wire_model, manifest_bytes, 16, 8),
        FIELD(struct wire_model, entries, 24, 8),
        FIELD(struct wire_model, bytes, 32, 8),
        FIELD(struct wire_model, flags, 40, 4),
        FIELD(struct wire_model, owner, 44, 4),

        FIELD(struct wire_listed_model, next, 0, 8),
        FIELD(struct wire_listed_model, model, 8, 48),
        FIELD(struct wire_listed_model, name, 56, 1032),
        FIELD(struct wire_listed_model, prefix, 1088, 1032),

        FIELD(struct wire_read, id, 0, 8),
        FIELD(struct wire_read, offset, 8, 8),
        FIELD(struct wire_read, bytes, 16, 8),
        FIELD(struct wire_read, out, 24, 24),

        WHOLE(struct wire_recalled_id, 16),
        FIELD(struct wire_recalled_id, id, 0, 8),
        FIELD(struct wire_recalled_id, fresh_id, 8, 8),

        WHOLE(struct wire_read_rows, 32),
        FIELD(struct wire_read_rows, weight, 0, 8),
        FIELD(struct wire_read_rows, out, 8, 24),

        WHOLE(struct wire_submit, 8),
        FIELD(struct wire_submit, op_bytes, 0, 4),
        FIELD(struct wire_submit, flags, 4, 4),

        WHOLE(struct wire_resubmit, 16),
        FIELD(struct wire_resubmit, submit, 0, 8),
        FIELD(struct wire_resubmit, stamp, 8, 8),

        WHOLE(struct wire_op, 160),
        FIELD(struct wire_op, weight, 0, 8),
        FIELD(struct wire_op, m, 8, 8),
        FIELD(struct wire_op, a, 16, 24),
        FIELD(struct wire_op, c, 40, 24),
        FIELD(struct wire_op, a_dtype, 64, 4),
        FIELD(struct wire_op, c_dtype, 68, 4),
        FIELD(struct wire_op, alpha, 72, 4),
        FIELD(struct wire_op, beta, 76, 4),
        FIELD(struct wire_op, a_scales, 80, 24),
        FIELD(struct wire_op, bias, 104, 24),
        FIELD(struct wire_op, mul, 128, 24),
        FIELD(struct wire_op, activation, 152, 4),
        FIELD(struct wire_op, a_zero_point, 156, 4),

        FIELD(struct wire_routed_op, routing, 160, 136),
        FIELD(struct wire_routing, per_row, 0, 8),
        FIELD(struct wire_routing, experts, 8, 24),
        FIELD(struct wire_routing, factors, 32, 24),
        FIELD(struct wire_routing, up_bias, 56, 24),
        FIELD(struct wire_routing, down_bias, 80, 24),
        FIELD(struct wire_routing, up, 104, 8),
        FIELD(struct wire_routing, down, 112, 8),
        FIELD(struct wire_routing, flags, 120, 4),
        FIELD(struct wire_routing, limit, 124, 4),
        FIELD(struct wire_routing, slope, 128, 4),
        FIELD(struct wire_routing, up_offset, 132, 4),

        WHOLE(struct ring, 66304),
        FIELD(struct ring, requests, 0, 33152),
        FIELD(struct ring_queue, written, 0, 4),
        FIELD(struct ring_queue, writer_cpu, 4, 4),
        FIELD(struct ring_queue, read, 128, 4),
        FIELD(struct ring_queue, attention, 256, 4),
        FIELD(struct ring_queue, records, 384, 32768),
    };
    check_fields(fields, COUNT(fields));
}

static void messages_keep_their_numbers(void **state)
{
    (void)state;
    assert_int_equal(WIRE_HELLO, 1);
    assert_int_equal(WIRE_DETACH, 3);
    assert_numbered_from(5, WIRE_STRIP, WIRE_ABANDON, WIRE_LOOKUP, WIRE_DESCRIBE, WIRE_UNREGISTER,
                         WIRE_READ_ROWS, WIRE_SUBMIT, WIRE_CANCEL, WIRE_STATUS, WIRE_LIST,
                         WIRE_PLANS, WIRE_PRIORITY, WIRE_RING, WIRE_BELL, WIRE_HASH, WIRE_ATTACH,
                         WIRE_RESUBMIT, WIRE_HOLD, WIRE_DROP, WIRE_METRICS, WIRE_CLIENTS,
                         WIRE_RELEASE, WIRE_REGISTER, WIRE_LIFELINE, WIRE_DRAFT, WIRE_PIN,
                         WIRE_DISCARD, WIRE_PUBLISH, WIRE_OPEN, WIRE_READ, WIRE_FIND_MODEL,
                         WIRE_NEXT_MODEL, WIRE_MODELS, WIRE_RECALL);
    assert_numbered_from(0, RING_ASLEEP, RING_POLLING, RING_OCCUPIED);
    assert_int_equal(RING_RECORD_UNIT, 64);
    assert_int_equal(RING_MAX_PACKET_BYTES, 16384);
    assert_int_equal(RING_MAX_CALLS, 32);
    assert_numbered_from(0x100, WIRE_DONE, WIRE_ACCEPTED, WIRE_GOODBYE);
    assert_int_equal(SCALING_HAS_SCALES, 1);
    assert_int_equal(SCALING_HAS_ZERO_POINTS, 2);
    assert_int_equal(SCALING_WIDE_A, 4);
    assert_int_equal(SCALING_REORDERED, 8);
    assert_int_equal(SCALING_F16_SCALES, 16);
    assert_int_equal(SCALING_BF16_SCALES, 32);
    assert_int_equal(SCALING_SHORT_STEPS, 64);
    assert_int_equal(SCALING_NARROW_A, 0x100);
    assert_int_equal(SCALING_ANY_A, 0x200);
    assert_int_equal(WIRE_SUBMIT_ACKNOWLEDGE, 1);
    assert_numbered_from(1, WIRE_ATTACH_CLIENT_FREES, WIRE_ATTACH_CACHE);
    assert_int_equal(WIRE_OLDEST_VERSION, 1);
}

/* These may grow, so their whole sizes are not frozen. */
static void public_structs_keep_their_layout(void **state)
{
    (void)state;
    static const struct field fields[] = {
        FIELD(amxgemm_options, struct_size, 0, 8),
        FIELD(amxgemm_options, priority, 8, 4),
        FIELD(amxgemm_options, transport, 12, 4),
        FIELD(amxgemm_options, connect_timeout_ms, 16, 8),
        FIELD(amxgemm_options, stall_timeout_ms, 24, 8),

        FIELD(amxgemm_weight_desc, struct_size, 0, 8),
        FIELD(amxgemm_weight_desc, name, 8, 8),
        FIELD(amxgemm_weight_desc, data, 16, 8),
        FIELD(amxgemm_weight_desc, n, 24, 8),
        FIELD(amxgemm_weight_desc, k, 32, 8),
        FIELD(amxgemm_weight_desc, ld, 40, 8),
        FIELD(amxgemm_weight_desc, dtype, 48, 4),
        FIELD(amxgemm_weight_desc, layout, 52, 4),
        FIELD(amxgemm_weight_desc, store_as, 56, 4),
        FIELD(amxgemm_weight_desc, flags, 60, 4),
        FIELD(amxgemm_weight_desc, group_size, 64, 8),
        FIELD(amxgemm_weight_desc, scales, 72, 8),
        FIELD(amxgemm_weight_desc, zero_points, 80, 8),
        FIELD(amxgemm_weight_desc, activation_bits, 88, 8),
        FIELD(amxgemm_weight_desc, group_index, 96, 8),

        FIELD(amxgemm_weight_info, struct_size, 0, 8),
        FIELD(amxgemm_weight_info, id, 8, 8),
        FIELD(amxgemm_weight_info, n, 16, 8),
        FIELD(amxgemm_weight_info, k, 24, 8),
        FIELD(amxgemm_weight_info, group_size, 32, 8),
        FIELD(amxgemm_weight_info, packed_bytes, 40, 8),
        FIELD(amxgemm_weight_info, dtype, 48, 4),
        FIELD(amxgemm_weight_info, flags, 52, 4),
        FIELD(amxgemm_weight_info, content_hash, 56, 16),
        FIELD(amxgemm_weight_info, activation_bits, 72, 8),
        FIELD(amxgemm_weight_info, experts, 80, 8),

        FIELD(amxgemm_model_desc, struct_size, 0, 8),
        FIELD(amxgemm_model_desc, name, 8, 8),
        FIELD(amxgemm_model_desc, prefix, 16, 8),
        FIELD(amxgemm_model_desc, flags, 24, 4),

        FIELD(amxgemm_model_info, struct_size, 0, 8),
        FIELD(amxgemm_model_info, name, 8, 8),
        FIELD(amxgemm_model_info, prefix, 16, 8),
        FIELD(amxgemm_model_info, version, 24, 8),
        FIELD(amxgemm_model_info, entries, 32, 8),
        FIELD(amxgemm_model_info, bytes, 40, 8),
        FIELD(amxgemm_model_info, flags, 48, 4),
        FIELD(amxgemm_model_info, owner, 52, 4),

        FIELD(amxgemm_entry, struct_size, 0, 8),
        FIELD(amxgemm_entry, name, 8, 8),
        FIELD(amxgemm_entry, kind, 16, 4),
        FIELD(amxgemm_entry, rank, 20, 4),
        FIELD(amxgemm_entry, shape, 24, 64),
        FIELD(amxgemm_entry, type, 88, 8),
        FIELD(amxgemm_entry, bytes, 96, 8),
        FIELD(amxgemm_entry, weight, 104, 8),
        FIELD(amxgemm_entry, layout, 112, 4),

        FIELD(amxgemm_op, struct_size, 0, 8),
        FIELD(amxgemm_op, alpha, 8, 4),
        FIELD(amxgemm_op, beta, 12, 4),
        FIELD(amxgemm_op, weight, 16, 8),
        FIELD(amxgemm_op, m, 24, 8),
        FIELD(amxgemm_op, a, 32, 8),
        FIELD(amxgemm_op, lda, 40, 8),
        FIELD(amxgemm_op, c, 48, 8),
        FIELD(amxgemm_op, ldc, 56, 8),
        FIELD(amxgemm_op, a_dtype, 64, 4),
        FIELD(amxgemm_op, c_dtype, 68, 4),
        FIELD(amxgemm_op, activation, 72, 4),
        FIELD(amxgemm_op, a_zero_point, 76, 4),
        FIELD(amxgemm_op, a_scales, 80, 8),
        FIELD(amxgemm_op, bias, 88, 8),
        FIELD(amxgemm_op, mul, 96, 8),
        FIELD(amxgemm_op, ldmul, 104, 8),
        FIELD(amxgemm_op, routing, 112, 8),

        FIELD(amxgemm_routing, struct_size, 0, 8),
        FIELD(amxgemm_routing, per_row, 8, 8),
        FIELD(amxgemm_routing, experts, 16, 8),
        FIELD(amxgemm_routing, ldexperts, 24, 8),
        FIELD(amxgemm_routing, factors, 32, 8),
        FIELD(amxgemm_routing, ldfactors, 40, 8),
        FIELD(amxgemm_routing, up, 48, 8),
        FIELD(amxgemm_routing, down, 56, 8),
        FIELD(amxgemm_routing, up_bias, 64, 8),
        FIELD(amxgemm_routing, down_bias, 72, 8),
        FIELD(amxgemm_routing, flags, 80, 4),
        FIELD(amxgemm_routing, limit, 84, 4),
        FIELD(amxgemm_routing, slope, 88, 4),
        FIELD(amxgemm_routing, up_offset, 92, 4),
    };
    check_fields(fields, COUNT(fields));
}

static void enumerators_keep_their_values(void **state)
{
    (void)state;
    assert_numbered_from(0, AMXGEMM_OK, AMXGEMM_ERR_INVALID, AMXGEMM_ERR_UNSUPPORTED,
                         AMXGEMM_ERR_NOT_FOUND, AMXGEMM_ERR_EXISTS, AMXGEMM_ERR_DENIED,
                         AMXGEMM_ERR_LIMIT, AMXGEMM_ERR_BUSY, AMXGEMM_ERR_NO_MEMORY,
                         AMXGEMM_ERR_TIMEOUT, AMXGEMM_ERR_UNAVAILABLE, AMXGEMM_ERR_INTERRUPTED);
    assert_numbered_from(1, AMXGEMM_F32, AMXGEMM_BF16, AMXGEMM_F16, AMXGEMM_S8, AMXGEMM_U8,
                         AMXGEMM_S32, AMXGEMM_S4, AMXGEMM_Q4_0, AMXGEMM_Q4_1, AMXGEMM_Q5_0,
                         AMXGEMM_Q5_1, AMXGEMM_Q8_0, AMXGEMM_Q2_K, AMXGEMM_Q3_K, AMXGEMM_Q4_K,
                         AMXGEMM_Q5_K, AMXGEMM_Q6_K, AMXGEMM_IQ4_NL, AMXGEMM_IQ4_XS, AMXGEMM_MXFP4,
                         AMXGEMM_F8_E4M3);
    assert_numbered_from(0, AMXGEMM_NK, AMXGEMM_KN);
    assert_numbered_from(0, AMXGEMM_ACT_NONE, AMXGEMM_ACT_RELU, AMXGEMM_ACT_GELU,
                         AMXGEMM_ACT_GELU_TANH, AMXGEMM_ACT_SILU);
    assert_numbered_from(0, AMXGEMM_TRANSPORT_AUTO, AMXGEMM_TRANSPORT_SOCKET,
                         AMXGEMM_TRANSPORT_RING);
    assert_int_equal(AMXGEMM_INTERLEAVED, 1);
    assert_int_equal(AMXGEMM_REPLACE, 1);
    assert_int_equal(AMXGEMM_PUBLIC, 2);
    assert_int_equal(AMXGEMM_TRANSIENT, 4);
    assert_int_equal(AMXGEMM_EXTEND, 8);
    assert_numbered_from(1, AMXGEMM_ENTRY_WEIGHT, AMXGEMM_ENTRY_TENSOR, AMXGEMM_ENTRY_METADATA);
}

static void check_hash(amxgemm_client *client, amxgemm_dtype dtype, int64_t n, int64_t k,
                       const char *frozen)
{
    struct matrix w = matrix_create(dtype, n, k, 0, 0);
    for (int64_t i = 0; i < n * k; i++)
        matrix_set(&w, i / k, i % k, (double)(i % 101));
    register_matrix(client, frozen, &w);
    amxgemm_weight_info info = look_up(client, frozen);
    char hex[2 * sizeof info.content_hash + 1];
    for (size_t i = 0; i < sizeof info.content_hash; i++)
        snprintf(hex + 2 * i, 3, "%02x", info.content_hash[i]);
    assert_string_equal(hex, frozen);
    matrix_destroy(&w);
}

/* Otherwise an old client and a new one would disagree on whether a name holds their weight. */
static void the_content_hash_stays_the_same(void **state)
{
    const struct service *service = *state;
    check_hash(service->client, AMXGEMM_F32, 2, 3, "92e05d614c8170cc6a7ae0b43531be50");
    check_hash(service->client, AMXGEMM_BF16, 300, 600, "72136377618b175ded3a10a29e572d1c");
}

static void check_exports(const char *command)
{
    FILE *symbols = popen(command, "re"); // NOLINT(cert-env33-c): the commands are constants
    require(symbols);
    int count = 0;
    for (char line[256]; fgets(line, sizeof line, symbols);) {
        if (strncmp(line, "amxgemm_", strlen("amxgemm_")) == 0)
            count++;
        else if (strncmp(line, "AMXGEMM_", strlen("AMXGEMM_")) != 0) /* a version's name */
            fail_with("the library exports %s", line);
    }
    assert_int_equal(pclose(symbols), 0);
    assert_int_equal(count, 35);
}

static void the_libraries_export_their_functions_and_nothing_else(void **state)
{
    (void)state;
    check_exports("nm -j --defined-only --dynamic \"${AMXGEMM_BUILD:-build}/libamxgemm.so\"");
    check_exports("nm -j --defined-only --extern-only \"${AMXGEMM_BUILD:-build}/libamxgemm.a\"");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(wire_structs_keep_their_layout),
        cmocka_unit_test(messages_keep_their_numbers),
        cmocka_unit_test(public_structs_keep_their_layout),
        cmocka_unit_test(enumerators_keep_their_values),
        SERVICE_TEST(the_content_hash_stays_the_same),
        cmocka_unit_test(the_libraries_export_their_functions_and_nothing_else),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
