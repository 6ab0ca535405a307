/* Writes contents to the state folder, and finds memory for those that are there. */
#include "daemon/store/disk/archive_io.h"

#include <errno.h>

struct saving {
    struct archive_io io;
    struct blob *blob; /* NULL once it has gone */
    struct content *content;
    struct label label;
    int64_t file;
    int64_t marker; /* of a blob that has gone */
    struct io_thread *thread;
    bool is_awaited;
    atomic_bool is_cancelled;
};

void archive_set_file_bytes(struct archive *archive, struct blob *blob, int64_t bytes)
{
    archive->bytes += bytes - blob->file_bytes;
    blob->file_bytes = bytes;
    blob_count_lasting(archive->store, blob, 0);
}

static void run_saving(struct io_request *request)
{
    struct saving *saving = (struct saving *)request;
    const struct content *content = saving->content;
    const struct writing writing = {
        .head = &saving->label,
        .head_bytes = sizeof saving->label,
        .body = content_payload(content),
        .body_bytes = content->payload_bytes,
        .file_bytes = content->bytes,
        .is_durable = true,
        .is_cancelled = &saving->is_cancelled,
    };
    if (saving->is_cancelled)
        saving->io.error = ECANCELED;
    else if (!folder_write(&saving->io.archive->folder, saving->file, FILE_CONTENT, &writing))
        saving->io.error = errno;
}

static void end_saving(struct io_request *request)
{
    struct saving *saving = (struct saving *)request;
    struct archive *archive = saving->io.archive;
    struct blob *blob = saving->blob;
    archive_io_note_outcome(&saving->io);
    if (!blob) {
        archive->cancelled_writes--;
        if (archive->store->archive)
            archive_delete_content(archive, saving->file, saving->marker);
    } else if (blob->content == saving->content) {
        blob->saving = NULL;
        blob->save_errno = saving->is_awaited ? saving->io.error : 0;
        archive_set_file_bytes(archive, blob, saving->io.error == 0 ? saving->content->bytes : 0);
    } else {
        blob->saving = NULL;
    }
    content_release(saving->content);
    free(saving);
}

/* An unchecked content goes with the checksum that it came with, so no damage is hidden. */
static void start_saving(struct archive *archive, struct blob *blob, struct io_thread *io)
{
    struct saving *saving = blob->saving ? NULL : malloc(sizeof *saving);
    if (!saving)
        return;
    if (blob->file == 0)
        blob->file = store_next_stamp(archive->store);
    archive_review_marker(archive, blob);
    *saving = (struct saving){
        .io = archive_io_for(archive, run_saving, end_saving),
        .blob = blob,
        .content = content_hold(blob->content),
        .label = content_label(blob->content),
        .file = blob->file,
        .thread = io,
    };
    if (io == &archive->bulk) /* the other keeps to one order */
        saving->io.request.user = blob->owner;
    blob->saving = saving;
    blob->save_errno = 0;
    io_thread_submit(io, &saving->io.request);
}

static void hurry(struct archive *archive, struct saving *saving)
{
    if (saving->thread != &archive->bulk ||
        !io_thread_withdraw(&archive->bulk, &saving->io.request))
        return;
    saving->thread = &archive->quick;
    saving->io.request.user = 0;
    io_thread_submit(saving->thread, &saving->io.request);
}

void archive_save(struct archive *archive, struct blob *blob)
{
    if (archive && blob && blob_needs_saving(blob))
        start_saving(archive, blob, &archive->bulk);
}

bool archive_await(struct archive *archive, struct blob *blob, bool is_urgent,
                   struct failure *failure)
{
    if (!archive || !blob_needs_saving(blob))
        return true;
    int error = blob->save_errno;
    blob->save_errno = 0;
    if (error != 0)
        return archive_refuse(archive, error, failure);
    if (is_urgent && blob->saving)
        hurry(archive, blob->saving);
    start_saving(archive, blob, is_urgent ? &archive->quick : &archive->bulk);
    if (blob->saving)
        blob->saving->is_awaited = true;
    return archive_busy(failure);
}

void archive_invalidate(struct archive *archive, struct blob *blob)
{
    if (!archive || blob->file == 0)
        return;
    archive_set_file_bytes(archive, blob, 0);
    archive_save(archive, blob);
}

void archive_report_damage(struct archive *archive, struct blob *blob)
{
    if (!archive)
        return;
    int error = blob->content->read_errno;
    archive_complain(archive, "%s in the state folder is damaged: %s",
                     folder_name(blob->file, FILE_CONTENT).text,
                     error ? strerror(error) : "it has the wrong checksum");
    archive_set_file_bytes(archive, blob, 0);
}

void archive_forget(struct archive *archive, struct blob *blob)
{
    if (blob->saving) {
        blob->saving->io.archive->cancelled_writes++;
        blob->saving->blob = NULL;
        blob->saving->marker = blob->marker;
        blob->saving->is_cancelled = true;
    }
    if (!archive || blob->file == 0)
        return;
    archive_set_file_bytes(archive, blob, 0);
    if (blob->content)
        content_pin_file(blob->content);
    bool may_be_needed = archive->has_unread_records && blob->file <= archive->last_inherited_file;
    if (!blob->saving && !may_be_needed)
        archive_delete_content(archive, blob->file, blob->marker);
}

/* Without a keeper, the memory needs no descriptor. */
bool archive_load(struct archive *archive, struct blob *blob, struct failure *why)
{
    struct store *store = archive->store;
    struct label label;
    struct account *account = ledger_account(store->ledger, blob->owner, why);
    if (!account ||
        archive_read_label(archive, blob->file, FILE_CONTENT, &label, why) != LABEL_GOOD)
        return false;
    if (!identity_equals(&label.identity, &blob->identity))
        return FAIL(why, AMXGEMM_ERR_INVALID, "its file has changed");
    struct content *content =
        content_expect(&store->content_context, account, &label, blob->file, why);
    if (!content)
        return false;
    if (!store->keeper.notifier)
        content_close_file(content);
    blob_take_kept(store, blob, content, KEEPER_NO_SLOT);
    return true;
}
