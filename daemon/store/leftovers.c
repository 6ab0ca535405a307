/* Reads each descriptor, line and file. */
#include "daemon/store/leftovers.h"

#include "daemon/platform/log.h"
#include "daemon/store/archive.h"

#include <sys/stat.h>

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

void leftovers_note_unread(struct leftovers *leftovers)
{
    leftovers->has_unread_records = true;
    if (leftovers->store->archive)
        leftovers->store->archive->has_unread_records = true;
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
        leftovers_note_unread(leftovers);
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
        if (kind != FILE_CONTENT)
            leftovers_note_unread(leftovers);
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
    store->archive->last_inherited_file = larger(store->archive->last_inherited_file, number);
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

bool leftovers_gather(struct leftovers *leftovers, const struct inheritance *inheritance)
{
    const struct archive *archive = leftovers->store->archive;
    return gather_from_keeper(leftovers, inheritance) &&
           (!archive || folder_list(&archive->folder, gather_file, leftovers, leftovers->failure));
}
