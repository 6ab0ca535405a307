/* Reads each descriptor, line and file. */
#include "daemon/store/recovery/scan.h"

#include "daemon/platform/containers.h"
#include "daemon/platform/log.h"
#include "daemon/store/disk/archive.h"

#include <jansson.h>
#include <sys/stat.h>

static bool push(struct scan *scan, struct array *array, const void *item, size_t bytes)
{
    void *items =
        array_make_room(array->items, array->count, &array->capacity, bytes, scan->failure);
    if (!items)
        return false;
    array->items = items;
    memcpy((char *)array->items + array->count++ * bytes, item, bytes);
    return true;
}

void scan_note_unread(struct scan *scan)
{
    scan->has_unread_records = true;
    if (scan->store->archive)
        scan->store->archive->has_unread_records = true;
}

static bool note_record(struct scan *scan, struct found_record found)
{
    struct store *store = scan->store;
    store->last_stamp = larger(store->last_stamp, found.label.stamp);
    return push(scan, &scan->records, &found, sizeof found);
}

static struct blob *note_blob(struct scan *scan, const struct label *label)
{
    struct store *store = scan->store;
    store->last_stamp = larger(store->last_stamp, label->stamp);
    struct blob *blob = blob_find(store, label->owner, &label->identity);
    if (blob)
        return blob;
    blob = blob_obtain(store, label->owner, &label->identity, scan->failure);
    if (blob && !push(scan, &scan->blobs, &blob, sizeof(struct blob *))) {
        blob_release(store, blob);
        return NULL;
    }
    return blob;
}

/* ---- The keeper ---- */

static void report_stored(struct scan *scan, const struct stored_fd *stored, int slot,
                          enum label_verdict verdict, const struct failure *why)
{
    struct store *store = scan->store;
    scan->unusable_contents++;
    if (verdict == LABEL_DAMAGED) {
        log_line("warning: discarding stored descriptor %s, which is damaged: %s",
                 quote_name(stored->name).text, why->message);
        keeper_withdraw(&store->keeper, slot);
        store->damaged++;
        return;
    }
    log_line("warning: leaving stored descriptor %s unused: %s", quote_name(stored->name).text,
             why->message);
    scan->recovery->foreign++;
    struct stat file;
    if (fstat(stored->descriptor, &file) == 0)
        store->ledger->foreign_bytes += file.st_size;
}

/* Of two copies, the older stays with the keeper until the names have been copied. */
static bool adopt(struct scan *scan, const struct label *label, int descriptor, int slot)
{
    struct store *store = scan->store;
    struct account *account = ledger_account(store->ledger, label->owner, scan->failure);
    struct blob *blob = account ? note_blob(scan, label) : NULL;
    if (!blob)
        return false;
    int spare = slot;
    if (!blob->content || blob->content->stamp < label->stamp) {
        struct content *content =
            content_adopt(&store->content_context, account, label, descriptor, scan->failure);
        if (!content)
            return false;
        spare = blob->slot;
        blob->slot = KEEPER_NO_SLOT;
        blob_take_kept(store, blob, content, slot);
    }
    return push(scan, &scan->spare_slots, &spare, sizeof spare);
}

static bool scan_stored(struct scan *scan, const struct stored_fd *stored)
{
    struct failure why = {.message = "its name is not one of ours"};
    struct label label;
    int slot = keeper_claim(&scan->store->keeper, stored->name);
    enum label_verdict verdict =
        slot != KEEPER_NO_SLOT ? label_read(&label, stored->descriptor, &why) : LABEL_FOREIGN;
    if (verdict != LABEL_GOOD) {
        report_stored(scan, stored, slot, verdict, &why);
        return true;
    }
    if (!adopt(scan, &label, stored->descriptor, slot))
        return false;
    if (label.version == LABEL_VERSION ||
        label.stamp <= catalog_copied_stamp(&scan->store->catalog))
        return true;
    scan->copied_stamp = larger(scan->copied_stamp, label.stamp);
    label.kind = LABEL_WEIGHT;
    label.content_owner = label.owner;
    return note_record(scan, (struct found_record){.label = label, .line = NO_LINE});
}

static bool scan_line(struct scan *scan, int64_t line)
{
    struct store *store = scan->store;
    struct found_record found = {.line = line};
    struct failure why;
    if (!catalog_read(&store->catalog, line, &found.label, &found.is_retired)) {
        catalog_erase(&store->catalog, line);
        return true;
    }
    enum label_verdict verdict = label_check_record(&found.label, &why);
    if (verdict == LABEL_GOOD)
        return note_record(scan, found);
    log_line("warning: %s a stored name: %s", verdict == LABEL_FOREIGN ? "ignoring" : "discarding",
             why.message);
    if (verdict == LABEL_FOREIGN) {
        scan->recovery->foreign++;
        scan_note_unread(scan);
    } else {
        catalog_erase(&store->catalog, line);
        store->damaged++;
        store->lost_records += !store->archive;
    }
    return true;
}

/* Any journal has been rolled back, so the folder has all its part of a change or none. */
static bool has_folder_committed_staged_change(const struct store *store)
{
    for (int64_t line = CATALOG_FIRST_LINE; line < store->catalog.lines.count; line++) {
        int64_t stamp;
        bool is_addition;
        if (catalog_read_staged(&store->catalog, line, &stamp, &is_addition) &&
            archive_read_label(store->archive, stamp, is_addition ? FILE_RECORD : FILE_RETIRED,
                               &(struct label){0}, &(struct failure){0}) == LABEL_GOOD)
            return true;
    }
    return false;
}

static bool scan_keeper(struct scan *scan, const struct inheritance *inheritance)
{
    for (int i = 0; i < inheritance->count; i++)
        if (!inheritance->stored[i].is_pipe && !scan_stored(scan, &inheritance->stored[i]))
            return false;
    if (scan->store->archive && has_folder_committed_staged_change(scan->store))
        catalog_commit(&scan->store->catalog);
    for (int64_t line = CATALOG_FIRST_LINE; line < scan->store->catalog.lines.count; line++)
        if (!scan_line(scan, line))
            return false;
    return true;
}

/* ---- The state folder ---- */

static void report_file(struct scan *scan, int64_t number, enum file_kind kind,
                        enum label_verdict verdict, const struct failure *why)
{
    struct archive *archive = scan->store->archive;
    archive_complain(archive, "%s %s in the state folder%s: %s",
                     verdict == LABEL_FOREIGN ? "ignoring" : "discarding",
                     folder_name(number, kind).text,
                     verdict == LABEL_FOREIGN ? "" : ", which is damaged", why->message);
    scan->unusable_contents += kind == FILE_CONTENT;
    if (verdict == LABEL_FOREIGN) {
        scan->recovery->foreign++;
        if (kind != FILE_CONTENT)
            scan_note_unread(scan);
    } else {
        scan->store->damaged++;
        archive_delete(archive, number, kind);
    }
}

static bool is_in_catalog(const struct scan *scan, int64_t stamp)
{
    const struct found_record *records = scan->records.items;
    for (size_t i = 0; i < scan->records.count; i++)
        if (records[i].label.stamp == stamp)
            return true;
    return false;
}

/* The label is damaged, so its name is only a guide, and is shown only if it looks like one. */
static void report_lost_record(struct scan *scan, const struct label *label)
{
    scan->store->lost_records++;
    char name[LABEL_NAME_BYTES + 1] = {0};
    memcpy(name, label->name, LABEL_NAME_BYTES);
    json_t *text = name[0] ? json_string(name) : NULL;
    if (text)
        archive_complain(scan->store->archive,
                         "%s has lost its record in the state folder; load it again",
                         quote_name(name).text);
    json_decref(text);
}

/* Of two files with one content, the later was written because the earlier was of no use. */
static bool note_file(struct scan *scan, const struct label *label, int64_t number)
{
    struct archive *archive = scan->store->archive;
    struct blob *blob = note_blob(scan, label);
    if (!blob)
        return false;
    if (blob->file != 0)
        archive_delete(archive, smaller(blob->file, number), FILE_CONTENT);
    if (number > blob->file) {
        blob->file = number;
        archive_set_file_bytes(archive, blob, label_file_bytes(label_payload_bytes(label)));
    }
    return true;
}

static bool scan_file(void *context, int64_t number, enum file_kind kind)
{
    struct scan *scan = context;
    struct store *store = scan->store;
    store->last_stamp = larger(store->last_stamp, number);
    store->archive->last_inherited_file = larger(store->archive->last_inherited_file, number);
    scan->has_unfinished_change |= kind == FILE_RETIRED || (kind == FILE_PARTIAL && number > 0);
    if (kind == FILE_PARTIAL && number > 0)
        return push(scan, &scan->partial_files, &number, sizeof number);
    if (kind == FILE_PARTIAL) /* the roster's, which is soon written again */
        archive_delete(store->archive, number, kind);
    if (kind == FILE_PARTIAL || kind == FILE_HOLDERS || kind == FILE_JOURNAL)
        return true;

    struct label label;
    struct failure why;
    enum label_verdict verdict = archive_read_label(store->archive, number, kind, &label, &why);
    if (verdict != LABEL_GOOD) {
        report_file(scan, number, kind, verdict, &why);
        if (verdict == LABEL_DAMAGED && kind == FILE_RECORD && !is_in_catalog(scan, number))
            report_lost_record(scan, &label);
        return true;
    }
    if (kind == FILE_CONTENT)
        return note_file(scan, &label, number);
    enum disk_state on_disk = kind == FILE_RECORD ? DISK_CURRENT : DISK_RETIRED;
    return note_record(scan, (struct found_record){label, NO_LINE, on_disk, kind == FILE_RETIRED});
}

bool scan_all(struct scan *scan, const struct inheritance *inheritance)
{
    const struct archive *archive = scan->store->archive;
    return scan_keeper(scan, inheritance) &&
           (!archive || folder_list(&archive->folder, scan_file, scan, scan->failure));
}
