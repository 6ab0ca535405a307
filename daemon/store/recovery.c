/* Gathers the labels from both places, and then adds their records in the order of their stamps, so
 * that a replacement wins as it did the first time. */
#include "daemon/store/recovery.h"

#include "daemon/platform/log.h"
#include "daemon/store/archive.h"

#include <inttypes.h>
#include <sys/stat.h>

/* A record, as it was found in one place. */
struct survivor {
    struct label label;
    int64_t line;
    enum filing filing;
};

/* A growing array. */
struct pile {
    void *items;
    size_t count, capacity;
};

struct leftovers {
    struct store *store;
    struct recovery *recovery;
    struct failure *failure;
    struct pile survivors, blobs; /* it has a use of each blob */
    struct pile spare_slots;      /* of second copies */
    int64_t copied_stamp;         /* see catalog_copied_stamp */
    int64_t unusable_contents;    /* that have been reported, and will be found missing */
    bool has_unread_records;      /* so a content that seems unused may not be */
};

static bool push(struct leftovers *leftovers, struct pile *pile, const void *item, size_t bytes)
{
    if (pile->count == pile->capacity) {
        size_t capacity = 2 * pile->capacity + 16;
        void *grown = reallocarray(pile->items, capacity, bytes);
        if (!grown) {
            failure_from_errno(leftovers->failure, "list what was kept");
            return false;
        }
        *pile = (struct pile){grown, pile->count, capacity};
    }
    memcpy((char *)pile->items + pile->count++ * bytes, item, bytes);
    return true;
}

static bool note_record(struct leftovers *leftovers, struct survivor survivor)
{
    struct store *store = leftovers->store;
    store->last_stamp = larger(store->last_stamp, survivor.label.stamp);
    return push(leftovers, &leftovers->survivors, &survivor, sizeof survivor);
}

static struct blob *note_blob(struct leftovers *leftovers, const struct label *label)
{
    struct store *store = leftovers->store;
    store->last_stamp = larger(store->last_stamp, label->stamp);
    struct blob *blob = blob_find(store, label->owner, &label->identity);
    if (blob)
        return blob;
    blob = blob_obtain(store, label->owner, &label->identity, leftovers->failure);
    if (blob && !push(leftovers, &leftovers->blobs, &blob, sizeof(struct blob *))) {
        blob_release(store, blob);
        return NULL;
    }
    return blob;
}

/* ---- The keeper ---- */

static void report_stored(struct leftovers *leftovers, const struct stored_fd *stored, int slot,
                          enum label_verdict verdict, const struct failure *why)
{
    struct store *store = leftovers->store;
    leftovers->unusable_contents++;
    if (verdict == LABEL_DAMAGED) {
        log_line("warning: discarding stored descriptor %s, which is damaged: %s",
                 quote_name(stored->name).text, why->message);
        keeper_withdraw(&store->keeper, slot);
        store->damaged++;
        return;
    }
    log_line("warning: leaving stored descriptor %s unused: %s", quote_name(stored->name).text,
             why->message);
    leftovers->recovery->foreign++;
    struct stat file;
    if (fstat(stored->descriptor, &file) == 0)
        store->ledger->foreign_bytes += file.st_size;
}

/* Of two copies, the older stays with the keeper until the names have been copied. */
static bool adopt(struct leftovers *leftovers, const struct label *label, int descriptor, int slot)
{
    struct store *store = leftovers->store;
    struct account *account = ledger_account(store->ledger, label->owner, leftovers->failure);
    struct blob *blob = account ? note_blob(leftovers, label) : NULL;
    if (!blob)
        return false;
    int spare = slot;
    if (!blob->content || blob->content->stamp < label->stamp) {
        struct content *content =
            content_adopt(&store->depot, account, label, descriptor, leftovers->failure);
        if (!content)
            return false;
        spare = blob->slot;
        blob->slot = KEEPER_NO_SLOT;
        blob_take_kept(store, blob, content, slot);
    }
    return push(leftovers, &leftovers->spare_slots, &spare, sizeof spare);
}

static bool gather_stored(struct leftovers *leftovers, const struct stored_fd *stored)
{
    struct failure why = {.message = "its name is not one of ours"};
    struct label label;
    int slot = keeper_claim(&leftovers->store->keeper, stored->name);
    enum label_verdict verdict =
        slot != KEEPER_NO_SLOT ? label_read(&label, stored->descriptor, &why) : LABEL_FOREIGN;
    if (verdict != LABEL_GOOD) {
        report_stored(leftovers, stored, slot, verdict, &why);
        return true;
    }
    if (!adopt(leftovers, &label, stored->descriptor, slot))
        return false;
    if (label.version == LABEL_VERSION ||
        label.stamp <= catalog_copied_stamp(&leftovers->store->catalog))
        return true;
    leftovers->copied_stamp = larger(leftovers->copied_stamp, label.stamp);
    label.kind = LABEL_WEIGHT;
    label.content_owner = label.owner;
    return note_record(leftovers, (struct survivor){label, NO_LINE, FILING_NONE});
}

static bool gather_line(struct leftovers *leftovers, int64_t line)
{
    struct store *store = leftovers->store;
    struct survivor survivor = {.line = line};
    struct failure why;
    if (!catalog_read(&store->catalog, line, &survivor.label)) {
        catalog_erase(&store->catalog, line);
        return true;
    }
    enum label_verdict verdict = label_check_record(&survivor.label, &why);
    if (verdict == LABEL_GOOD)
        return note_record(leftovers, survivor);
    log_line("warning: %s a stored name: %s", verdict == LABEL_FOREIGN ? "ignoring" : "discarding",
             why.message);
    if (verdict == LABEL_FOREIGN) {
        leftovers->recovery->foreign++;
        leftovers->has_unread_records = true;
    } else {
        catalog_erase(&store->catalog, line);
        store->damaged++;
    }
    return true;
}

static bool gather_from_keeper(struct leftovers *leftovers, const struct inheritance *inheritance)
{
    for (int i = 0; i < inheritance->count; i++)
        if (!inheritance->stored[i].is_pipe && !gather_stored(leftovers, &inheritance->stored[i]))
            return false;
    for (int64_t line = CATALOG_FIRST_LINE; line < leftovers->store->catalog.lines.count; line++)
        if (!gather_line(leftovers, line))
            return false;
    return true;
}

/* ---- The state folder ---- */

static void report_file(struct leftovers *leftovers, int64_t number, enum file_kind kind,
                        enum label_verdict verdict, const struct failure *why)
{
    struct archive *archive = leftovers->store->archive;
    archive_complain(archive, "%s %s in the state folder%s: %s",
                     verdict == LABEL_FOREIGN ? "ignoring" : "discarding",
                     folder_name(number, kind).text,
                     verdict == LABEL_FOREIGN ? "" : ", which is damaged", why->message);
    leftovers->unusable_contents += kind == FILE_CONTENT;
    if (verdict == LABEL_FOREIGN) {
        leftovers->recovery->foreign++;
        leftovers->has_unread_records |= kind != FILE_CONTENT;
    } else {
        leftovers->store->damaged++;
        archive_delete(archive, number, kind);
    }
}

/* Of two files with one content, the later was written because the earlier was of no use. */
static bool note_file(struct leftovers *leftovers, const struct label *label, int64_t number)
{
    struct archive *archive = leftovers->store->archive;
    struct blob *blob = note_blob(leftovers, label);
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

static bool gather_file(void *context, int64_t number, enum file_kind kind)
{
    struct leftovers *leftovers = context;
    struct store *store = leftovers->store;
    store->last_stamp = larger(store->last_stamp, number);
    if (kind == FILE_PARTIAL)
        archive_delete(store->archive, number, kind);
    if (kind == FILE_PARTIAL || kind == FILE_HOLDERS)
        return true;

    struct label label;
    struct failure why;
    enum label_verdict verdict = archive_read_label(store->archive, number, kind, &label, &why);
    if (verdict != LABEL_GOOD) {
        report_file(leftovers, number, kind, verdict, &why);
        return true;
    }
    if (kind == FILE_CONTENT)
        return note_file(leftovers, &label, number);
    enum filing filing = kind == FILE_RECORD ? FILING_CURRENT : FILING_RETIRED;
    return note_record(leftovers, (struct survivor){label, NO_LINE, filing});
}

/* ---- Adding the records ---- */

/* Fails only for a lack of room. If the keeper's copy is damaged, its review brings the folder's.
 */
static bool read_manifest(struct store *store, struct blob *blob, struct failure *why)
{
    if (!blob->content && blob->file_bytes > 0 && !archive_load(store->archive, blob, why))
        return false;
    while (blob->awaits_review) {
        content_check_whole(blob->content);
        blob_review(store, blob);
    }
    return true;
}

static const char *find_fault(const struct blob *blob)
{
    if (!blob || !blob->content)
        return "it is damaged or missing";
    if (!identity_is_bytes(&blob->identity) || blob->identity.encoding != ENCODING_MANIFEST)
        return "it is something else";
    return manifest_check((const struct manifest *)blob->content->packed.data, blob->identity.n);
}

/* Its line and its file. */
static void erase(struct store *store, const struct survivor *survivor)
{
    catalog_erase(&store->catalog, survivor->line);
    if (survivor->filing != FILING_NONE)
        archive_delete(store->archive, survivor->label.stamp,
                       survivor->filing == FILING_CURRENT ? FILE_RECORD : FILE_RETIRED);
}

/* Returns whether the version can be added. One that is lost is erased, unless what it lacks may
 * be among the things that this daemon cannot read. */
static bool check_version(struct leftovers *leftovers, const struct survivor *survivor,
                          struct title title, struct blob *manifest)
{
    struct store *store = leftovers->store;
    struct failure why;
    int64_t damaged = store->damaged;
    bool has_room = !manifest || read_manifest(store, manifest, &why);
    const char *fault = has_room ? find_fault(manifest) : why.message;
    if (!fault)
        return true;
    if (survivor->label.kind == LABEL_MODEL) {
        log_line("warning: model %s of user %u is left out, for want of its table of entries: %s",
                 quote_name(title.name).text, title.owner, fault);
        store->unloaded += !has_room;
        store->damaged += has_room && store->damaged == damaged && !leftovers->unusable_contents;
    }
    if (has_room && leftovers->recovery->foreign == 0)
        erase(store, survivor);
    else
        leftovers->has_unread_records = true;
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

static bool add_record(struct leftovers *leftovers, struct survivor *survivor)
{
    struct store *store = leftovers->store;
    struct label *label = &survivor->label;
    char name[LABEL_NAME_BYTES + 1] = {0};
    memcpy(name, label->name, label->name_bytes);
    struct title title = {label->owner, label->flags, name};
    bool is_retired = survivor->filing == FILING_RETIRED || label->kind == LABEL_RETIRED;

    struct record *record;
    if (label->kind == LABEL_WEIGHT) {
        if (is_retired) {
            erase(store, survivor);
            return true;
        }
        record = prepare_weight(store, title, label, leftovers->failure);
    } else {
        struct blob *manifest = blob_find(store, label->content_owner, &label->identity);
        label->kind = is_retired ? LABEL_RETIRED : LABEL_MODEL;
        if (!check_version(leftovers, survivor, title, manifest))
            return true;
        record = model_prepare_kept(store, title, manifest, label, leftovers->failure);
    }
    if (!record)
        return false;

    bool has_line = survivor->line != NO_LINE ||
                    catalog_reserve(&store->catalog, &survivor->line, leftovers->failure);
    record->line = survivor->line;
    record->filing = survivor->filing;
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
    return COMPARE(((const struct survivor *)left)->label.stamp,
                   ((const struct survivor *)right)->label.stamp);
}

/* One stamp is one record. If either place has it as retired, it is. */
static void merge(struct store *store, struct survivor *into, const struct survivor *other)
{
    if (into->line == NO_LINE)
        into->line = other->line;
    else
        catalog_erase(&store->catalog, other->line);
    into->filing = larger(into->filing, other->filing);
    if (other->label.kind == LABEL_RETIRED && into->label.kind == LABEL_MODEL)
        into->label.kind = LABEL_RETIRED;
}

static bool add_records(struct leftovers *leftovers)
{
    struct survivor *survivors = leftovers->survivors.items;
    size_t count = leftovers->survivors.count;
    if (count > 0)
        qsort(survivors, count, sizeof *survivors, compare_stamps);
    for (size_t i = 0, next; i < count; i = next) {
        for (next = i + 1; next < count && compare_stamps(&survivors[i], &survivors[next]) == 0;)
            merge(leftovers->store, &survivors[i], &survivors[next++]);
        if (!add_record(leftovers, &survivors[i]))
            return false;
    }
    if (leftovers->copied_stamp > 0)
        catalog_set_copied_stamp(&leftovers->store->catalog, leftovers->copied_stamp);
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

    struct leftovers *leftovers = recovery->leftovers = failure_calloc(sizeof *leftovers, failure);
    if (!leftovers)
        return false;
    *leftovers = (struct leftovers){.store = store, .recovery = recovery, .failure = failure};
    return gather_from_keeper(leftovers, inheritance) &&
           (!archive || folder_list(&archive->folder, gather_file, leftovers, failure)) &&
           add_records(leftovers);
}

/* ---- Settling ---- */

/* A review can discard another record too, so each is held until its turn. */
static void review_records(struct leftovers *leftovers)
{
    struct store *store = leftovers->store;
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
static void release_blobs(struct leftovers *leftovers)
{
    struct store *store = leftovers->store;
    struct blob **blobs = leftovers->blobs.items;
    for (size_t i = 0; i < leftovers->blobs.count; i++) {
        struct blob *blob = blobs[i];
        if (blob->uses == 1 && leftovers->has_unread_records) {
            store->ledger->foreign_bytes += blob->slot != KEEPER_NO_SLOT ? blob_bytes(blob) : 0;
            blob->slot = KEEPER_NO_SLOT;
            blob->file = 0;
        }
        blob_release(store, blob);
    }
}

static void provide_for(struct leftovers *leftovers, const struct part *part)
{
    struct store *store = leftovers->store;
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
    blob->is_missed = true;
    log_line("warning: %s%s%s of user %u has lost its content; load it again",
             part->entry ? quote_name(part->entry->name).text : "", part->entry ? " in " : "",
             quote_name(title.name).text, title.owner);
    store->damaged += leftovers->unusable_contents-- <= 0;
}

/* What is current gets memory first. */
static void provide_for_all(struct leftovers *leftovers)
{
    for (enum record_state state = RECORD_CURRENT; state <= RECORD_RETIRED; state++) {
        const struct record *record;
        TAILQ_FOREACH (record, &leftovers->store->records, in_store)
            for (size_t i = 0; record->state == state && i < record->count; i++)
                provide_for(leftovers, &record->parts[i]);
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
    struct leftovers *leftovers = recovery->leftovers;
    if (!has_succeeded)
        store_stop_keeping(store);
    if (!leftovers)
        return false;
    review_records(leftovers);
    release_blobs(leftovers);
    for (size_t i = 0; i < leftovers->spare_slots.count; i++)
        keeper_withdraw(&store->keeper, ((int *)leftovers->spare_slots.items)[i]);
    if (has_succeeded) {
        provide_for_all(leftovers);
        recovery->kept = store->count;
        announce(store);
    }
    free(leftovers->survivors.items);
    free(leftovers->blobs.items);
    free(leftovers->spare_slots.items);
    free(leftovers);
    recovery->leftovers = NULL;
    return has_succeeded && (!store->archive || archive_catch_up(store->archive, failure));
}
