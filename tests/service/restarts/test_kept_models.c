/* Version 3 of the kept format opens in this daemon, from a state folder and from the descriptor
 * store. It is built here from docs/restarts.md alone. Never change this to follow the daemon: add
 * a version beside it. */
#include "proto/linux.h"
#include "tests/service/harness/known_model.h"
#include "tests/service/harness/state_folder.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <xxhash.h>

enum {
    LABEL_BYTES = 1152,
    WEIGHT_BYTES = 64 * 128, /* two panels of f32 */
    TENSOR_BYTES = 5000,

    CONTENT = 0,
    WEIGHT,
    MODEL,

    PINNED_ID = 0x1100,
    TENSOR_ID = 0x1200,
    FLAT_ID = 0x1300,
    LOOSE_ID = 0x1400,
    VERSION = 0x1500
};

#define PUT(bytes, at, type, value) memcpy((bytes) + (at), &(type){value}, sizeof(type))

struct identity {
    int64_t n, k;
    uint8_t hash[16];
    uint16_t dtype, experts;
    uint32_t encoding;
};

static const struct identity weight = {LAYER_N, LAYER_K, {1}, AMXGEMM_F32, 0, 1};
static const struct identity tensor = {TENSOR_BYTES, 1, {2}, AMXGEMM_U8, 0, 1};

struct file {
    size_t bytes;
    int64_t stamp;
    char data[3 * 4096];
};

static void put_label(struct file *file, uint32_t version, uint32_t kind, uint64_t id,
                      struct identity identity, const char *name)
{
    memcpy(file->data, "amxgemm", 8);
    PUT(file->data, 8, uint32_t, version);
    PUT(file->data, 32, uint64_t, id);
    PUT(file->data, 40, int64_t, file->stamp);
    memcpy(file->data + 48, &identity, sizeof identity);
    PUT(file->data, 88, uint32_t, geteuid());
    PUT(file->data, 92, uint32_t, kind);
    PUT(file->data, 104, uint32_t, kind == CONTENT ? 0 : geteuid());
    PUT(file->data, 124, uint32_t, strlen(name));
    memcpy(file->data + 128, name, strlen(name));
    PUT(file->data, 16, uint64_t, XXH3_64bits(file->data, LABEL_BYTES));
}

/* Without its label. */
static struct file content_of(int64_t stamp, const void *payload, size_t bytes)
{
    struct file file = {.bytes = (LABEL_BYTES + bytes + 4095) / 4096 * 4096, .stamp = stamp};
    memcpy(file.data + LABEL_BYTES, payload, bytes);
    PUT(file.data, 24, uint64_t, XXH3_64bits_withSeed(payload, bytes, 0));
    return file;
}

static struct file content_of_weight(int64_t stamp)
{
    float panels[WEIGHT_BYTES / sizeof(float)];
    for (size_t i = 0; i < COUNT(panels); i++)
        panels[i] = i / 1024 * 32 + i % 32 < LAYER_N ? layer_value(1, 0) : 0;
    return content_of(stamp, panels, sizeof panels);
}

/* For a name of under 8 bytes. Returns where it ends. */
static char *put_entry(char *entry, const char *name, uint8_t kind, uint64_t id,
                       const struct identity *identity, uint64_t bytes)
{
    PUT(entry, 0, uint64_t, id);
    PUT(entry, 8, uint64_t, kind == AMXGEMM_ENTRY_WEIGHT ? FLAT_ID : 0);
    if (identity)
        memcpy(entry + 16, identity, sizeof *identity);
    PUT(entry, 56, uint32_t, geteuid());
    PUT(entry, 60, uint16_t, strlen(name));
    PUT(entry, 62, uint8_t, kind);
    PUT(entry, 63, uint8_t, AMXGEMM_KN);
    PUT(entry, 64, uint64_t, bytes);
    PUT(entry, 72, uint8_t, 2);
    memcpy(entry + 73, "F32", 4);
    PUT(entry, 96, int64_t, 7);
    PUT(entry, 104, int64_t, 9);
    memcpy(entry + 160, name, strlen(name) + 1);
    return entry + 168;
}

enum {
    CONTENTS = 3,
    FILES = 5 /* and then two records */
};

static void build(struct file files[FILES])
{
    char manifest[1024] = {3, 0, 0, 0, 2, 0, 0, 0, 'p', '/'};
    char *next = put_entry(manifest + 16, "config", AMXGEMM_ENTRY_METADATA, 0, NULL, 2);
    memcpy(next, "{}", 3);
    next = put_entry(next + 8, "t", AMXGEMM_ENTRY_TENSOR, TENSOR_ID, &tensor, TENSOR_BYTES);
    next = put_entry(next, "w", AMXGEMM_ENTRY_WEIGHT, PINNED_ID, &weight, 12288);
    const struct identity table = {next - manifest, 1, {3}, AMXGEMM_U8, 0, 2};
    const char bytes[TENSOR_BYTES] = {[TENSOR_BYTES - 1] = 'z'};

    files[0] = content_of_weight(1);
    put_label(&files[0], 3, CONTENT, 0, weight, "");
    files[1] = content_of(2, bytes, sizeof bytes);
    put_label(&files[1], 3, CONTENT, 0, tensor, "");
    files[2] = content_of(3, manifest, table.n);
    put_label(&files[2], 3, CONTENT, 0, table, "");
    files[3] = (struct file){LABEL_BYTES, .stamp = 4};
    put_label(&files[3], 3, MODEL, VERSION, table, "m");
    files[4] = (struct file){LABEL_BYTES, .stamp = 0xab};
    put_label(&files[4], 3, WEIGHT, LOOSE_ID, weight, "loose");
}

static void assert_opens_whole(amxgemm_client *client)
{
    amxgemm_model *model = open_model(client, "m");
    assert_int_equal(describe_model(model).version, VERSION);
    amxgemm_entry entry = find_entry(model, "w");
    assert_true(entry.weight == PINNED_ID && entry.bytes == 12288 && entry.layout == AMXGEMM_KN);
    assert_true(entry.rank == 2 && entry.shape[0] == 7 && entry.shape[1] == 9);
    assert_string_equal(entry.type, "F32");
    char text[4] = "";
    assert_ok(amxgemm_model_read(model, "config", 0, 2, text));
    assert_ok(amxgemm_model_read(model, "t", TENSOR_BYTES - 1, 1, text + 2));
    assert_string_equal(text, "{}z");
    amxgemm_model_close(model);

    assert_true(look_up(client, "p/w").id == FLAT_ID && look_up(client, "loose").id == LOOSE_ID);
    for (const uint64_t *id = (uint64_t[]){PINNED_ID, FLAT_ID, LOOSE_ID, 0}; *id; id++)
        assert_true(value_of(client, *id) == layer_value(1, 0));
}

static void put_file(int64_t number, const char *suffix, const void *data, size_t bytes)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%016lx.%s", state_path(), number, suffix);
    int file = creat(path, 0600);
    require(write(file, data, bytes) > 0 && close(file) == 0);
}

static void version_3_opens_from_a_state_folder(void **state)
{
    struct service *service = *state;
    static struct file files[FILES];
    build(files);
    daemon_stop(&service->daemon);
    for (int i = 0; i < FILES; i++)
        put_file(files[i].stamp, i < CONTENTS ? "content" : "record", files[i].data,
                 files[i].bytes);
    service_revive(service, SIGKILL);
    assert_opens_whole(service->client);
}

static struct file record_of_weight(int64_t stamp, const char *name)
{
    struct file file = {LABEL_BYTES, .stamp = stamp};
    put_label(&file, 3, WEIGHT, (uint64_t)stamp << 16, weight, name);
    return file;
}

static bool has_weight(amxgemm_client *client, const char *name)
{
    amxgemm_weight_info info = amxgemm_weight_info_init();
    return amxgemm_lookup(client, name, &info) == AMXGEMM_OK;
}

/* The change has added one record and not another, and retired the model but not the loose weight.
 */
static void a_journal_is_undone_unless_it_is_malformed(void **state)
{
    static const uint8_t journal[][16] = {
        {0x02, 0x01, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0},
        {0x03, 0x01, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0},
        {0x04, 0x00, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0},
        {0xab, 0x00, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0},
    };
    static const uint8_t damaged[16] = {0xab, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x10, 0, 0, 0, 0};
    static const char *const suffixes[FILES] = {"content", "content", "content", "retired",
                                                "record"};
    struct service *service = *state;
    static struct file files[FILES];
    build(files);
    daemon_stop(&service->daemon);
    for (int i = 0; i < FILES; i++)
        put_file(files[i].stamp, suffixes[i], files[i].data, files[i].bytes);
    const struct file added = record_of_weight(0x102, "added");
    put_file(added.stamp, "record", added.data, added.bytes);

    put_file(1, "journal", damaged, sizeof damaged);
    assert_daemon_exits(service->setup, 1, "0000000000000001.journal: it is damaged");
    put_file(1, "journal", journal, sizeof journal - 1);
    assert_daemon_exits(service->setup, 1, "0000000000000001.journal: it is damaged");
    assert_int_equal(state_count("*.record"), 2);

    put_file(1, "journal", journal, sizeof journal);
    service_revive(service, SIGKILL);
    assert_opens_whole(service->client);
    assert_false(has_weight(service->client, "added"));
    assert_int_equal(state_count("*.journal"), 0);
}

static void store(struct manager *manager, const struct file *file)
{
    int memfd = memfd_create("kept", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    require(write(memfd, file->data, file->bytes) > 0 &&
            fcntl(memfd, F_ADD_SEALS,
                  F_SEAL_FUTURE_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0);
    manager->stored[manager->notices.stored++] =
        (struct stored){.descriptor = memfd, .name = {(char)('A' + file->stamp)}};
}

/* Returns the manager of a daemon that has stopped, with nothing in its store. */
static struct manager *start_afresh(struct service *service)
{
    struct manager *manager = service->setup.manager;
    daemon_stop(&service->daemon);
    manager_hear(manager);
    while (manager->notices.others > 0)
        close(manager->others[--manager->notices.others].descriptor);
    return manager;
}

static void and_from_the_descriptor_store(void **state)
{
    struct service *service = *state;
    static struct file files[FILES];
    build(files);
    struct manager *manager = start_afresh(service);
    int catalog = memfd_create("names", MFD_CLOEXEC);
    for (int i = 0; i < FILES; i++) {
        if (i < CONTENTS)
            store(manager, &files[i]);
        else
            require(pwrite(catalog, files[i].data, LABEL_BYTES, (off_t)i * 2048) == LABEL_BYTES);
    }
    manager->others[manager->notices.others++] = (struct stored){catalog, .name = "names"};
    service_revive(service, SIGKILL);
    assert_opens_whole(service->client);
}

static void marks_in_the_descriptor_store_count_up_to_the_last_change(void **state)
{
    static const struct {
        const char *name;
        int64_t marks[2];
        bool is_current;
    } lines[] = {
        {"added", {7, 0}, true},
        {"being added", {8, 0}, false},
        {"retired", {0, 7}, false},
        {"being retired", {0, 8}, true},
    };
    struct service *service = *state;
    struct manager *manager = start_afresh(service);
    struct file content = content_of_weight(1);
    put_label(&content, 3, CONTENT, 0, weight, "");
    store(manager, &content);
    int catalog = memfd_create("names", MFD_CLOEXEC);
    require(pwrite(catalog, &(int64_t){7}, 8, 8) == 8);
    for (int i = 0; i < (int)COUNT(lines); i++) {
        struct file line = record_of_weight(2 + i, lines[i].name);
        memcpy(line.data + LABEL_BYTES, lines[i].marks, sizeof lines[i].marks);
        require(pwrite(catalog, line.data, 2048, (off_t)(1 + i) * 2048) == 2048);
    }
    manager->others[manager->notices.others++] = (struct stored){catalog, .name = "names"};
    service_revive(service, SIGKILL);
    for (size_t i = 0; i < COUNT(lines); i++)
        assert_int_equal(has_weight(service->client, lines[i].name), lines[i].is_current);
}

/* Version 1 has a name in each content's label, which cannot be taken out. */
static void version_1s_equal_weights_become_one_and_their_names_can_be_dropped(void **state)
{
    struct service *service = *state;
    struct manager *manager = start_afresh(service);
    for (int i = 1; i <= 3; i++) {
        struct file file = content_of_weight(i);
        put_label(&file, 1, CONTENT, i, weight, (char[]){(char)('0' + i), '\0'});
        store(manager, &file);
    }
    service_revive(service, SIGKILL);
    assert_int_equal(manager_hear(manager).stored, 1);
    assert_ok(amxgemm_unregister(service->client, 3));
    assert_eventually(daemon_figure(&service->daemon, "unsaved_weights") == 0);

    for (int round = 0; round < 2; round++) {
        round ? state_reboot(service) : service_revive(service, SIGKILL);
        assert_int_equal(daemon_figure(&service->daemon, "weights"), 2);
        assert_int_equal(look_up(service->client, "1").id, 1);
        assert_true(value_of(service->client, 2) == layer_value(1, 0));
    }
}

/* Or an upgrade, with no state, would change what clients hold. */
static void ids_and_versions_stay_the_same(void **state)
{
    const struct service *service = *state;
    amxgemm_model *model;
    assert_ok(publish_edition(service->client, "m", 1, AMXGEMM_PUBLIC, &model));
    assert_int_equal(describe_model(model).version, 0x1d107a901b669400);
    assert_int_equal(look_up(service->client, "m/layer0").id, 0x877648c7edab1f00);
    if (geteuid() == 0)
        assert_int_equal(find_entry(model, "layer0").weight, 0x1710eaa014c78900);
    amxgemm_model_close(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STATE_TEST(version_3_opens_from_a_state_folder),
        MANAGED_TEST(and_from_the_descriptor_store),
        STATE_TEST(a_journal_is_undone_unless_it_is_malformed),
        MANAGED_TEST(marks_in_the_descriptor_store_count_up_to_the_last_change),
        MANAGED_STATE_TEST(version_1s_equal_weights_become_one_and_their_names_can_be_dropped),
        SERVICE_TEST(ids_and_versions_stay_the_same),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
