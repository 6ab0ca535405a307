/* Weights kept in each version of the format open in this daemon. The memfds are built here from
 * docs/restarts.md alone. Never change this to follow the daemon: add a version beside it. */
#include "proto/linux.h"
#include "tests/service/harness/service.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <xxhash.h>

enum {
    N = 70,
    K = 3001,
    LABEL_BYTES = 1152,
    PIECE_BYTES = 256 * 1024
};

#define PUT(bytes, at, type, value) memcpy((bytes) + (at), &(type){value}, sizeof(type))

static size_t round_up(size_t value, size_t unit)
{
    return (value + unit - 1) / unit * unit;
}

/* Returns the payload's size. */
static size_t pack(char *payload, const struct matrix *w)
{
    size_t size = element_bytes(w->dtype);
    size_t unit = w->dtype == AMXGEMM_F16 ? 2 : 4;
    size_t panel_bytes = 32 * round_up(K * size, 16 * unit);
    size_t panels = round_up(N, 32) / 32;
    for (size_t j = 0; j < N; j++) {
        int32_t sum = 0;
        for (size_t at = 0; at < K * size; at++) {
            char byte = w->data[j * w->ld * size + at];
            payload[j / 32 * panel_bytes + at / unit * unit * 32 + j % 32 * unit + at % unit] =
                byte;
            sum += byte;
        }
        if (w->dtype == AMXGEMM_S8)
            PUT(payload, panels * panel_bytes + 4 * j, int32_t, sum);
    }
    return panels * (panel_bytes + (w->dtype == AMXGEMM_S8 ? 128 : 0));
}

/* A scaled weight's values follow from their places, and are exact in f32 however they are summed.
 */
static int integer_at(size_t j, size_t i)
{
    return (int)((j * 7 + i * i) % 16) - 8;
}

static float scale_at(size_t j, size_t group)
{
    return 0.25F * (float)(1 + (j + group) % 3);
}

static int zero_point_at(size_t j, size_t group)
{
    return (int)((j + 2 * group) % 5) - 2;
}

/* Groups of 96 make steps of 32. It also sets `w` to what the weight stands for. */
static size_t pack_scaled(char *payload, const struct matrix *w, amxgemm_dtype dtype,
                          size_t group_size)
{
    size_t padded = round_up(K, 64);
    size_t values_bytes = 32 * padded / (dtype == AMXGEMM_S4 ? 2 : 1);
    size_t panel_bytes = values_bytes + round_up(160 * (group_size ? padded / 32 : 1), 128);
    size_t panels = round_up(N, 32) / 32;
    for (size_t j = 0; j < N; j++) {
        char *panel = payload + j / 32 * panel_bytes;
        int32_t bare_sum = 0;
        for (size_t i = 0; i < K; i++) {
            size_t group = group_size ? i / group_size : 0;
            char *record = panel + values_bytes + (group_size ? i / 32 * 160 : 0);
            PUT(record, j % 32 * 4, float, scale_at(j, group));
            record[128 + j % 32] = (char)zero_point_at(j, group);
            char *byte = &panel[i / (dtype == AMXGEMM_S4 ? 8 : 4) * 128 + j % 32 * 4 + i % 4];
            *byte = (char)(dtype == AMXGEMM_S4 ? *byte | (integer_at(j, i) + 8) << (i & 4)
                                               : integer_at(j, i));
            float value = (float)(integer_at(j, i) - zero_point_at(j, group)) * scale_at(j, group);
            matrix_set(w, (int64_t)j, (int64_t)i, value);
            bare_sum += integer_at(j, i);
        }
        if (dtype == AMXGEMM_S8)
            PUT(payload, panels * panel_bytes + 4 * j, int32_t, bare_sum);
    }
    return panels * (panel_bytes + (dtype == AMXGEMM_S8 ? 128 : 0));
}

/* Any base will do for which no value is too great. */
static size_t compress_parcel(uint16_t *out, const uint16_t *values, size_t count, uint16_t base)
{
    size_t used = 2;
    for (size_t i = 0; i < count; i++) {
        if ((values[i] & 0x7F80) < base) {
            out[used++] = (uint16_t)i;
            out[used++] = values[i];
        }
    }
    out[0] = base;
    out[1] = (uint16_t)(used / 2 - 1);
    uint16_t *codes = out + round_up(used, 32);
    for (size_t i = 0; i < count; i++) {
        uint16_t *place = codes + i / 128 * 96 + i % 32;
        unsigned code = (values[i] - base) & 0x87FF;
        unsigned twelve_bits = (code & 0x7FF) | code >> 15 << 11;
        if (i % 128 < 96)
            place[i % 128 / 32 * 32] = (uint16_t)code;
        for (size_t line = 0; i % 128 >= 96 && line < 3; line++)
            place[32 * line] |= (twelve_bits >> 4 * line & 15) << 11;
    }
    return 2 * (round_up(used, 32) + count / 4 * 3);
}

/* For values below 1. The last panel, which is mostly padding, and every third parcel stay plain.
 */
static size_t pack_compressed(char *payload, const struct matrix *w)
{
    static uint16_t plain[1 << 19];
    const size_t panel_values = 32 * round_up(K, 32);
    const size_t all_values = pack((char *)plain, w) / 2;
    int64_t offsets[32] = {0};
    size_t parcels = 0;
    for (size_t at = 0, count; at < all_values; at += count, parcels++) {
        count = panel_values - at % panel_values;
        count = count < 16384 ? count : 16384;
        size_t bytes = 2 * count;
        if (at + panel_values >= all_values || parcels % 3 == 2)
            memcpy(payload + offsets[parcels], plain + at, bytes);
        else
            bytes = compress_parcel((uint16_t *)(payload + offsets[parcels]), plain + at, count,
                                    (111 + parcels % 8) << 7);
        offsets[parcels + 1] = offsets[parcels] + (int64_t)bytes;
    }
    memcpy(payload + offsets[parcels], offsets, 8 * (parcels + 1));
    return offsets[parcels] + 8 * (parcels + 1);
}

static _Alignas(64) char file[4 << 20];

/* For a file whose payload is in place. It leaves the file empty for the next. */
static int build(uint32_t version, size_t bytes, amxgemm_dtype dtype, uint32_t encoding,
                 amxgemm_weight_id id, char name)
{
    uint64_t sum = 0;
    for (size_t at = 0; at < bytes; at += PIECE_BYTES)
        sum += XXH3_64bits_withSeed(file + LABEL_BYTES + at,
                                    bytes - at < PIECE_BYTES ? bytes - at : PIECE_BYTES,
                                    at / PIECE_BYTES);

    memcpy(file, "amxgemm", 8);
    PUT(file, 8, uint32_t, version);
    PUT(file, 12, uint32_t, 2); /* public */
    PUT(file, 24, uint64_t, sum);
    PUT(file, 32, uint64_t, id);
    PUT(file, 40, int64_t, name);
    PUT(file, 48, int64_t, N);
    PUT(file, 56, int64_t, K);
    memset(file + 64, name, 16);
    PUT(file, 80, uint32_t, dtype);
    PUT(file, 84, uint32_t, encoding);
    PUT(file, 88, uint32_t, 12345);
    PUT(file, 96, int64_t, version == 2 ? (int64_t)bytes : 0);
    PUT(file, 124, uint32_t, 1);
    file[128] = name;
    PUT(file, 16, uint64_t, XXH3_64bits(file, LABEL_BYTES));

    int memfd = memfd_create("kept", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    require(write(memfd, file, round_up(LABEL_BYTES + bytes, 4096)) > 0);
    require(fcntl(memfd, F_ADD_SEALS,
                  F_SEAL_FUTURE_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0);
    memset(file, 0, sizeof file);
    return memfd;
}

static void restart_with(struct service *service, int memfd, char name)
{
    struct manager *manager = service->setup.manager;
    daemon_stop(&service->daemon);
    manager_hear(manager);
    manager->stored[manager->notices.stored++] =
        (struct stored){.descriptor = memfd, .name = {name}};
    service_revive(service, SIGKILL);
}

static void version_1_opens_whole(void **state)
{
    struct service *service = *state;
    for (size_t i = 0; i < all_types_count; i++) {
        char name = (char)('A' + i);
        struct problem problem = problem_create(service->client, &service->random, all_types[i],
                                                (struct shape){3, K, N});
        problem.op.weight = 1000 + i;
        size_t bytes = pack(file + LABEL_BYTES, &problem.w);
        restart_with(service, build(1, bytes, problem.w.dtype, 1, problem.op.weight, name), name);

        amxgemm_weight_info info = look_up(service->client, (char[]){name, '\0'});
        assert_int_equal(info.id, problem.op.weight);
        assert_int_equal(info.flags, AMXGEMM_PUBLIC);
        assert_int_equal(info.content_hash[15], name);
        assert_solves(service->client, &problem);
        problem_destroy(&problem);
    }
    json_t *list = daemon_report(&service->daemon, WIRE_LIST);
    int owner;
    require(json_unpack(list, "{s:[{s:i}]}", "weights", "owner", &owner) == 0);
    assert_int_equal(owner, 12345);
    json_decref(list);
}

/* A u8 A brings in the channels' sums. */
static void so_do_its_scaled_weights(void **state)
{
    struct service *service = *state;
    for (int kind = 0; kind < 4; kind++) {
        char name = (char)('a' + kind);
        amxgemm_dtype dtype = kind & 1 ? AMXGEMM_S4 : AMXGEMM_S8;
        uint32_t group_size = kind & 2 ? 96 : 0;
        struct matrix w = matrix_create(AMXGEMM_F32, N, K, 0, 0);
        struct matrix a = matrix_create(kind & 1 ? AMXGEMM_F32 : AMXGEMM_U8, 1, K, 0, 0);
        struct matrix c = matrix_create(AMXGEMM_F32, 1, N, 0, 0);
        size_t bytes = pack_scaled(file + LABEL_BYTES, &w, dtype, group_size);
        restart_with(service, build(1, bytes, dtype, 7 + 256 * group_size, name, name), name);

        assert_int_equal(look_up(service->client, (char[]){name, '\0'}).group_size, group_size);
        matrix_fill(&a, 127);
        amxgemm_op op = op_of(name, &a, &c);
        assert_ok(amxgemm_matmul(service->client, &op));
        assert_true(product_is_right(&(struct product){&a, &w, &c, .alpha = 1}));
        matrix_destroy(&w);
        matrix_destroy(&a);
        matrix_destroy(&c);
    }
}

/* s4 in groups of 32, with bf16 scales and no zero points, whose inputs are stored backwards. */
static size_t pack_short_and_reordered(char *payload, const struct matrix *w)
{
    size_t padded = round_up(K, 64);
    size_t panel_bytes = 32 * padded / 2 + 64 * padded / 32;
    size_t panels = round_up(N, 32) / 32;
    for (size_t j = 0; j < N; j++) {
        char *panel = payload + j / 32 * panel_bytes;
        for (size_t i = 0; i < K; i++) {
            float scale = scale_at(j, i / 32);
            memcpy(panel + 32 * padded / 2 + i / 32 * 64 + j % 32 * 2, (char *)&scale + 2, 2);
            char *byte = &panel[i / 8 * 128 + j % 32 * 4 + i % 4];
            *byte = (char)(*byte | (integer_at(j, i) + 8) << (i & 4));
            PUT(payload, panels * panel_bytes + 4 * i, uint32_t, K - 1 - i);
            matrix_set(w, (int64_t)j, K - 1 - (int64_t)i, (float)integer_at(j, i) * scale);
        }
    }
    return panels * panel_bytes + sizeof(uint32_t) * K;
}

/* In groups of 128. Its codes are the eight from 1 to 1.875, of either sign. */
static size_t pack_fp8(char *payload, const struct matrix *w)
{
    size_t padded = round_up(K, 64);
    size_t panel_bytes = 32 * padded + round_up(K, 128);
    for (size_t j = 0; j < N; j++) {
        char *panel = payload + j / 32 * panel_bytes;
        for (size_t i = 0; i < K; i++) {
            int eighths = integer_at(j, i) & 7;
            bool is_negative = integer_at(j, i) < 0;
            panel[i / 2 * 64 + j % 32 * 2 + i % 2] = (char)(is_negative << 7 | 7 << 3 | eighths);
            PUT(panel, 32 * padded + i / 128 * 128 + j % 32 * 4, float, 256 * scale_at(j, i / 128));
            matrix_set(w, (int64_t)j, (int64_t)i,
                       (is_negative ? -1 : 1) * (1 + eighths / 8.0) * scale_at(j, i / 128));
        }
    }
    return round_up(N, 32) / 32 * panel_bytes;
}

static void and_those_with_16_bit_activations(void **state)
{
    struct service *service = *state;
    for (int is_fp8 = 0; is_fp8 < 2; is_fp8++) {
        char name = (char)('p' + is_fp8);
        struct matrix w = matrix_create(AMXGEMM_F32, N, K, 0, 0);
        struct matrix a = matrix_random(&service->random, AMXGEMM_BF16, 2, K);
        struct matrix c = matrix_create(AMXGEMM_F32, a.rows, N, 0, 0);
        size_t bytes = (is_fp8 ? pack_fp8 : pack_short_and_reordered)(file + LABEL_BYTES, &w);
        uint32_t encoding = 1 + 2 + 8 + (is_fp8 ? 256 * 128 : 16 + 64 + 256 * 32);
        restart_with(service,
                     build(1, bytes, is_fp8 ? AMXGEMM_F8_E4M3 : AMXGEMM_S4, encoding, name, name),
                     name);

        assert_int_equal(look_up(service->client, (char[]){name, '\0'}).activation_bits, 16);
        amxgemm_op op = op_of(name, &a, &c);
        assert_ok(amxgemm_matmul(service->client, &op));
        assert_true(product_is_right(&(struct product){&a, &w, &c, .alpha = 1}));
        matrix_destroy(&w);
        matrix_destroy(&a);
        matrix_destroy(&c);
    }
}

static void version_2_opens_whole(void **state)
{
    struct service *service = *state;
    struct types types = {AMXGEMM_BF16, AMXGEMM_BF16, AMXGEMM_F32};
    struct problem problem =
        problem_create(service->client, &service->random, types, (struct shape){3, K, N});
    problem.op.weight = 2000;
    size_t bytes = pack_compressed(file + LABEL_BYTES, &problem.w);
    restart_with(service, build(2, bytes, AMXGEMM_BF16, 1, problem.op.weight, 'Z'), 'Z');
    assert_solves(service->client, &problem);
    problem_destroy(&problem);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MANAGED_TEST(version_1_opens_whole),
        MANAGED_TEST(so_do_its_scaled_weights),
        MANAGED_TEST(and_those_with_16_bit_activations),
        MANAGED_TEST(version_2_opens_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
