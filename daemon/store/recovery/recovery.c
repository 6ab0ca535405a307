/* Adds the records in the order of their stamps, so that a replacement wins as it did the first
 * time, and then settles what is left over. */
#include "daemon/store/recovery/recovery.h"

#include "daemon/platform/log.h"
#include "daemon/store/disk/archive.h"
#include "daemon/store/recovery/scan.h"

#include <inttypes.h>

/* ---- Adding the records ---- */

/* Fails if it has no room or cannot be read, and so may be sound. If the keeper's copy is damaged,
 * its review brings the folder's.
 */
static bool read_manifest(struct store *store, struct blob *blob, struct failure *why)
{
    if (!blob->content && blob->file_bytes > 0 && !archive_load(store->archive, blob, why))
        return false;
    while (blob->content && blob->awaits_review) {
        content_check_whole(blob->content);
        int error = blob->content->file ? blob->content->read_errno : 0;
        blob_review(store, blob);
        if (error != 0)
            return FAIL(why, AMXGEMM_ERR_INVALID, "it cannot be read: %s", strerror(error));
    }
    return true;
}

static const char *find_fault(const struct blob *blob)
{
    if (!blob || !blob->content)
        return "it is damaged or missing";
    if (!identity_is_manifest(&blob->identity))
        return "it is something else";
    return manifest_check((const struct manifest *)blob->content->packed.data, blob->identity.n);
}

/* Its line and its file. */
static void erase(struct store *store, const struct found_record *found)
{
    catalog_erase(&store->catalog, found->line);
    archive_erase_file(store->archive, found->label.stamp, found->on_disk);
}

/* Returns whether the version can be added. One that is lost is erased, unless what it lacks may
 * be among the things that this daemon cannot read. */
static bool check_version(struct scan *scan, const struct found_record *found, struct title title,
                          struct blob *manifest)
{
    struct store *store = scan->store;
    struct failure why;
    int64_t damaged = store->damaged;
    bool is_read = !manifest || read_manifest(store, manifest, &why);
    const char *fault = is_read ? find_fault(manifest) : why.message;
    if (!fault)
        return true;
    if (found->label.kind == LABEL_MODEL) {
        archive_complain(store->archive,
                         "model %s of user %u is left out, for want of its table of entries: %s",
                         quote_name(title.name).text, title.owner, fault);
        bool is_counted = store->damaged > damaged || scan->unusable_contents > 0;
        store->lost_records += is_read;
        if (!is_read)
            store->unloaded++;
        else if (!is_counted)
            store->damaged++;
    }
    if (is_read && scan->recovery->foreign == 0)
        erase(store, found);
    else
        scan_note_unread(scan);
    return false;
}

static struct record *prepare_weight(struct store *store, struct title title,
                                     const struct label *label, struct failure *failure)
{
    struct blob *blob = blob_obtain(store, label->content_owner, &label->identity, failure);
    struct record *record = blob ? record_of_weight(store, title, blob, label, failure) : NULL;
    blob_release(store, blob);
    return record;
}

/* The current record of that name and sort. It can outlast its successor only by a fault. */
static struct record *find_older(const struct store *store, struct title title,
                                 const struct label *label)
{
    if (label->kind != LABEL_WEIGHT)
        return model_find_current(store, title_space(title), title.name);
    const struct weight *namesake = weight_find_name(store, title_space(title), title.name);
    return namesake ? record_find_loose(namesake) : NULL;
}

static bool add_record(struct scan *scan, struct found_record *found)
{
    struct store *store = scan->store;
    struct label *label = &found->label;
    char name[LABEL_NAME_BYTES + 1] = {0};
    memcpy(name, label->name, label->name_bytes);
    struct title title = {label->owner, label->flags, name};
    bool is_retired = found->is_retired || label->kind == LABEL_RETIRED;

    struct record *older = is_retired ? find_older(store, title, label) : NULL;
    if (older)
        record_retire(store, older);

    struct record *record;
    if (label->kind == LABEL_WEIGHT) {
        if (is_retired) {
            erase(store, found);
            return true;
        }
        record = prepare_weight(store, title, label, scan->failure);
    } else {
        struct blob *manifest = blob_find(store, label->content_owner, &label->identity);
        label->kind = is_retired ? LABEL_RETIRED : LABEL_MODEL;
        if (!check_version(scan, found, title, manifest))
            return true;
        record = model_prepare_kept(store, title, manifest, label, scan->failure);
    }
    if (!record)
        return false;

    bool has_line =
        found->line != NO_LINE || catalog_reserve(&store->catalog, &found->line, scan->failure);
    record->line = found->line;
    record->on_disk = found->on_disk;
    if (has_line && is_retired)
        record_install_retired(store, record);
    else if (has_line)
        record_install(store, record);
    if (is_retired)
        archive_retire(store->archive, record);
    record_release(store, record);
    return has_line;
}

static int compare_stamps(const void *left, const void *right)
{
    return COMPARE(((const struct found_record *)left)->label.stamp,
                   ((const struct found_record *)right)->label.stamp);
}

/* One stamp is one record. If either place has it as retired, it is. */
static void merge(struct store *store, struct found_record *into, const struct found_record *other)
{
    if (into->line == NO_LINE)
        into->line = other->line;
    else
        catalog_erase(&store->catalog, other->line);
    into->on_disk = larger(into->on_disk, other->on_disk);
    into->is_retired |= other->is_retired ||
                        (other->label.kind == LABEL_RETIRED && into->label.kind == LABEL_MODEL);
}

static bool add_records(struct scan *scan)
{
    struct found_record *records = scan->records.items;
    size_t count = scan->records.count;
    if (count > 0)
        qsort(records, count, sizeof *records, compare_stamps);
    for (size_t i = 0, next; i < count; i = next) {
        for (next = i + 1; next < count && compare_stamps(&records[i], &records[next]) == 0;)
            merge(scan->store, &records[i], &records[next++]);
        if (!add_record(scan, &records[i]))
            return false;
    }
    if (scan->copied_stamp > 0)
        catalog_set_copied_stamp(&scan->store->catalog, scan->copied_stamp);
    return true;
}

bool recovery_begin(struct recovery *recovery, const struct inheritance *inheritance,
                    struct store *store, struct failure *failure)
{
    struct archive *archive = store->archive;
    bool has_roster = inheritance->roster >= 0 || !archive;
    catalog_open(&store->catalog, &store->keeper, inheritance->catalog);
    roster_open(&store->roster, &store->keeper,
                has_roster ? inheritance->roster : archive_read_roster(archive));
    store->roster.is_in_use = store->keeper.notifier || archive;
    store->is_recovering = true;

    struct scan *scan = recovery->scan = failure_calloc(sizeof *scan, failure);
    if (!scan)
        return false;
    *scan = (struct scan){.store = store, .recovery = recovery, .failure = failure};
    return scan_all(scan, inheritance) && add_records(scan);
}

/* ---- Settling ---- */

/* A draft leaves such contents when its daemon dies. But a manifest that has neither
 * a record nor a marker means that somebody deleted the record. */
static void report_unreferenced(const struct scan *scan)
{
    struct store *store = scan->store;
    struct blob *const *blobs = scan->blobs.items;
    int64_t count = 0;
    int64_t bytes = 0;
    bool has_manifest = false;
    for (size_t i = 0; !scan->has_unread_records && i < scan->blobs.count; i++) {
        const struct blob *blob = blobs[i];
        if (blob->uses > 1 || blob->file == 0)
            continue;
        count++;
        bytes += blob->file_bytes;
        has_manifest |= identity_is_manifest(&blob->identity);
    }
    if (count > 0)
        log_line("deleting %" PRId64 " contents, of %" PRId64
                 " bytes, that no record in the state folder refers to",
                 count, bytes);
    if (has_manifest && !scan->has_unfinished_change && store->lost_records == 0) {
        store->lost_records++;
        log_line("warning: a model in the state folder has lost its record; if it is wanted, load "
                 "it again");
    }
}

/* A review can discard another record too, so each is held until its turn. */
static void review_records(struct scan *scan)
{
    struct store *store = scan->store;
    struct record_list all = STAILQ_HEAD_INITIALIZER(all);
    struct record *record;
    TAILQ_FOREACH (record, &store->records, in_store) {
        record_hold(record);
        STAILQ_INSERT_TAIL(&all, record, in_change);
    }
    store->is_recovering = false;
    while ((record = STAILQ_FIRST(&all))) {
        STAILQ_REMOVE_HEAD(&all, in_change);
        record_review(store, record);
        record_release(store, record);
    }
}

/* A content that only a later version's records may refer to is forgotten, but stays where it is.
 */
static void release_blobs(struct scan *scan)
{
    struct store *store = scan->store;
    struct blob **blobs = scan->blobs.items;
    for (size_t i = 0; i < scan->blobs.count; i++) {
        struct blob *blob = blobs[i];
        archive_review_marker(store->archive, blob);
        if (blob->uses == 1 && scan->has_unread_records) {
            store->ledger->foreign_bytes += blob->slot != KEEPER_NO_SLOT ? blob_bytes(blob) : 0;
            blob->slot = KEEPER_NO_SLOT;
            blob->file = 0;
        }
        blob_release(store, blob);
    }
}

/* Some are markers, which must stay until this daemon has made its own. */
static void delete_partial_files(const struct scan *scan)
{
    const int64_t *numbers = scan->partial_files.items;
    for (size_t i = 0; i < scan->partial_files.count; i++)
        archive_delete(scan->store->archive, numbers[i], FILE_PARTIAL);
}

static void provide_for(struct scan *scan, const struct part *part)
{
    struct store *store = scan->store;
    struct blob *blob = part->blob;
    if (!blob || blob->content || blob->is_unloaded || blob->is_missed)
        return;
    struct failure why;
    if (blob->file_bytes > 0 && archive_load(store->archive, blob, &why))
        return;
    const struct title title = part->record->title;
    if (blob->file_bytes > 0) {
        blob->is_unloaded = true;
        if (store->unloaded++ == 0)
            archive_complain(store->archive, "%s is left in the state folder, unused: %s",
                             quote_name(title.name).text, why.message);
        return;
    }
    if (part->record->state == RECORD_RETIRED) /* its files were being deleted */
        return;
    blob->is_missed = true;
    archive_complain(store->archive, "%s%s%s of user %u has lost its content; load it again",
                     part->entry ? quote_name(part->entry->name).text : "",
                     part->entry ? " in " : "", quote_name(title.name).text, title.owner);
    if (scan->unusable_contents > 0) /* it is most likely one of those, which are counted */
        scan->unusable_contents--;
    else
        store->damaged++;
}

/* What is current gets memory first. */
static void provide_for_all(struct scan *scan)
{
    for (enum record_state state = RECORD_CURRENT; state <= RECORD_RETIRED; state++) {
        const struct record *record;
        TAILQ_FOREACH (record, &scan->store->records, in_store)
            for (size_t i = 0; record->state == state && i < record->count; i++)
                provide_for(scan, &record->parts[i]);
    }
}

static void announce(const struct store *store)
{
    int64_t bytes = store->ledger->used[RESOURCE_WEIGHT_BYTES];
    if (store->count > 0 || store->model_count > 0)
        log_line("took over %" PRId64 " weights and %" PRId64 " models, in %" PRId64 " bytes",
                 store->count, store->model_count, bytes);
    if (bytes > store->ledger->limits.daemon[RESOURCE_WEIGHT_BYTES])
        log_line("warning: that is over the memory limit; no more can be registered");
}

bool recovery_end(struct recovery *recovery, struct store *store, bool has_succeeded,
                  struct failure *failure)
{
    struct scan *scan = recovery->scan;
    if (!has_succeeded)
        store_stop_keeping(store);
    if (!scan)
        return false;
    if (has_succeeded)
        report_unreferenced(scan);
    review_records(scan);
    release_blobs(scan);
    for (size_t i = 0; i < scan->spare_slots.count; i++)
        keeper_withdraw(&store->keeper, ((int *)scan->spare_slots.items)[i]);
    if (has_succeeded) {
        delete_partial_files(scan);
        provide_for_all(scan);
        recovery->kept = store->count;
        announce(store);
    }
    free(scan->records.items);
    free(scan->blobs.items);
    free(scan->spare_slots.items);
    free(scan->partial_files.items);
    free(scan);
    recovery->scan = NULL;
    return has_succeeded && (!store->archive || archive_catch_up(store->archive, failure));
}
