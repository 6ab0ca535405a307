/* Fuzzes the start of a daemon on a state folder and a catalog. Each step of an input is a file or
 * a line, which starts with a label. Its checksums and size are made right, unless the step asks
 * for that flaw, so that the checks behind them are reached. */
#include "daemon/server/lifeline.h"
#include "daemon/store/disk/archive.h"
#include "daemon/store/recovery/recovery.h"
#include "tests/fuzz/daemon/manifests.h"
#include "tests/fuzz/daemon/script.h"
#include "tests/fuzz/daemon/world.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>

enum {
    MAX_STEPS = 12,
    MAX_FILE_BYTES = 16 * KIB,
    CATALOG_LINE_BYTES = 2 * KIB,

    /* A step's data is so much of a label, with a short name, and then the payload. */
    SHORT_LABEL_BYTES = offsetof(struct label, name) + 8,

    /* A step's action is a kind of file, or else this. */
    CATALOG_LINE = FILE_KINDS
};

/* A step's argument. */
enum flaw {
    NO_FLAW,
    BAD_PAYLOAD,
    BAD_CHECKSUM,
    CUT_SHORT,
    FLAWS
};

static char path[] = "/dev/shm/amxgemm-fuzz-XXXXXX";
static uv_loop_t loop;
static struct commons commons;
static struct archive archive;
static int catalog, steps;

static void remove_folder(void)
{
    rmdir(path);
}

void fuzz_set_up(void)
{
    REQUIRE(mkdtemp(path) && atexit(remove_folder) == 0 && uv_loop_init(&loop) == 0);
    world_pool();
}

/* Only a label that passes every other check says what size to give its file. */
static int64_t payload_bytes_of(const struct label *label)
{
    const struct identity *identity = &label->identity;
    bool is_small = identity->n >= 1 && identity->n <= 2 * KIB && identity->k >= 1 &&
                    identity->k <= 64 && identity->experts <= 2;
    bool is_plain =
        identity_is_bytes(identity) || (identity->dtype == AMXGEMM_F32 && identity->encoding == 1);
    int64_t bytes =
        is_small && is_plain && !label->compressed_bytes ? label_payload_bytes(label) : 0;
    return label_file_bytes(bytes) <= MAX_FILE_BYTES ? bytes : 0;
}

static void take(const struct step *step)
{
    static struct {
        struct label label;
        char payload[MAX_FILE_BYTES];
    } file;
    if (++steps > MAX_STEPS)
        return;
    const int kind = step->cue.action % (CATALOG_LINE + 1);
    const enum flaw flaw = step->cue.argument % FLAWS;
    memset(&file, 0, sizeof file);
    step_read(step, &file.label, SHORT_LABEL_BYTES);
    memcpy(file.payload, step->data + SHORT_LABEL_BYTES,
           clamp((int64_t)step->bytes - SHORT_LABEL_BYTES, 0, MAX_FILE_BYTES));

    int64_t bytes = sizeof file.label;
    if (kind == FILE_CONTENT) {
        int64_t payload_bytes = payload_bytes_of(&file.label);
        file.label.payload_checksum =
            checksum_of_payload(file.payload, payload_bytes) + (flaw == BAD_PAYLOAD);
        bytes = label_file_bytes(payload_bytes);
    }
    file.label.checksum = 0;
    file.label.checksum = XXH3_64bits(&file.label, sizeof file.label) + (flaw == BAD_CHECKSUM);
    if (kind == FILE_HOLDERS)
        memcpy(&file, archive.boot, sizeof archive.boot);
    bytes /= flaw == CUT_SHORT ? 2 : 1;

    if (kind == CATALOG_LINE) {
        REQUIRE(pwrite(catalog, &file, bytes, (off_t)steps * CATALOG_LINE_BYTES) == bytes);
        return;
    }
    int64_t number = kind == FILE_HOLDERS ? 0 : clamp(file.label.stamp, 1, INT64_MAX / 2 - 1);
    REQUIRE(folder_write(&archive.folder, number, kind,
                         &(struct writing){.head = &file, .head_bytes = bytes}));
}

static void ignore(void *context)
{
    (void)context;
}

/* With its threads stopped, the archive does all I/O at once. */
static void open_archive(void)
{
    struct failure failure;
    REQUIRE(archive_open(&archive, &commons.store, path, ignore, NULL, &failure));
    io_thread_stop(&archive.bulk);
    io_thread_stop(&archive.quick);
    io_thread_stop(&archive.copier);
}

/* Whatever was left, the daemon must start. */
static void start_and_stop(void)
{
    struct store *store = &commons.store;
    const struct inheritance inheritance = {.roster = -1, .catalog = catalog};
    struct recovery recovery = {0};
    struct lifelines lifelines = {0};
    struct failure failure;
    REQUIRE(recovery_begin(&recovery, &inheritance, store, &failure));
    REQUIRE(lifelines_open(&lifelines, &loop, &commons, &inheritance, UINT32_MAX, &failure));
    REQUIRE(recovery_end(&recovery, store, true, &failure));
    world_check_store(store);
    for (struct blob *blob; (blob = TAILQ_FIRST(&store->unchecked));) {
        content_check_some(blob->content, world_pool());
        blob_review(store, blob);
    }
    world_check_store(store);

    store_stop_keeping(store);
    lifelines_close(&lifelines);
    uv_run(&loop, UV_RUN_NOWAIT);
}

static bool delete_file(void *unused, int64_t number, enum file_kind kind)
{
    (void)unused;
    return folder_delete(&archive.folder, number, kind);
}

void fuzz_run(const char *input, size_t bytes)
{
    world_begin(&commons);
    open_archive();
    catalog = world_memfd(0, 0);
    steps = 0;
    script_play(input, bytes, take);
    start_and_stop();
    REQUIRE(folder_list(&archive.folder, delete_file, NULL, &(struct failure){0}));
    archive_close(&archive);
    world_end(&commons);
}

/* ---- Seeds ---------------------------------------------------------------------------------- */

static void add(int kind, enum flaw flaw, int64_t stamp, struct label label, const char *name)
{
    label.stamp = stamp;
    label.owner = label.content_owner = WORLD_USER;
    label.name_bytes = strlen(name);
    memcpy(label.name, name, label.name_bytes);
    label_complete(&label);
    script_add((struct cue){.action = kind, .argument = flaw}, &label, SHORT_LABEL_BYTES);
}

static void add_model(int kind, enum flaw flaw)
{
    const struct sample_manifest sample = sample_manifest(11, 12, 13);
    const struct identity manifest = {
        (int64_t)sample.bytes, 1, {3}, AMXGEMM_U8, .encoding = ENCODING_MANIFEST};
    add(FILE_CONTENT, flaw, 1, (struct label){.identity = sample_weight}, "");
    add(FILE_CONTENT, NO_FLAW, 2, (struct label){.identity = sample_tensor}, "");
    add(FILE_CONTENT, NO_FLAW, 3, (struct label){.identity = manifest}, "");
    script_append(sample.text, sample.bytes);
    add(kind, NO_FLAW, 4, (struct label){.id = 14, .identity = manifest, .kind = LABEL_MODEL}, "m");
}

void fuzz_write_seeds(void)
{
    for (enum flaw flaw = 0; flaw < FLAWS; flaw++) {
        add_model(FILE_RECORD, flaw);
        script_end();
    }
    const struct label loose = {.id = 13, .identity = sample_weight, .kind = LABEL_WEIGHT};
    add_model(CATALOG_LINE, NO_FLAW);
    add(FILE_RECORD, NO_FLAW, 5, loose, "m/w");
    add(CATALOG_LINE, NO_FLAW, 5, loose, "m/w");
    script_end();

    /* In the holders' file, the label's n and k are the roster's first line. */
    add_model(FILE_RETIRED, NO_FLAW);
    add(FILE_HOLDERS, NO_FLAW, 1, (struct label){.identity.n = 14}, "");
    add(FILE_PARTIAL, NO_FLAW, 6, loose, "w");
    script_end();
}
