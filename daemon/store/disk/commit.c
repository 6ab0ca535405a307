/* Writes and retires records in the state folder, all of a change or none. */
#include "daemon/store/disk/archive_io.h"
#include "daemon/store/disk/journal.h"

#include <errno.h>

struct commit {
    struct archive_io io;
    struct change *change; /* NULL if it only catches up */
    bool needs_journal;

    /* What the change relies on, and somebody may have deleted. */
    struct needed_content {
        struct blob *blob;
        int64_t file;
        bool is_missing;
    } * needed;
    size_t needed_count, missing_count;
    struct label in_place; /* its stamp is 0 if there is none */

    size_t additions, count;
    struct commit_item {
        struct record *record;
        struct label label;
    } items[]; /* the additions, and then the removals */
};

static bool write_record(struct folder *folder, const struct label *label)
{
    const struct writing writing = {.head = label, .head_bytes = sizeof *label, .is_durable = true};
    return folder_write(folder, label->stamp, FILE_RECORD, &writing);
}

static bool write_item(struct commit *commit, size_t index)
{
    struct folder *folder = &commit->io.archive->folder;
    const struct label *label = &commit->items[index].label;
    return index < commit->additions
               ? write_record(folder, label)
               : folder_rename(folder, label->stamp, FILE_RECORD, FILE_RETIRED);
}

static bool has_needed_contents(struct commit *commit)
{
    for (size_t i = 0; i < commit->needed_count; i++) {
        struct needed_content *it = &commit->needed[i];
        it->is_missing = folder_lacks(&commit->io.archive->folder, it->file, FILE_CONTENT);
        commit->missing_count += it->is_missing;
    }
    return commit->missing_count == 0;
}

static bool restore_in_place(const struct commit *commit)
{
    struct folder *folder = &commit->io.archive->folder;
    const struct label *label = &commit->in_place;
    return label->stamp == 0 || !folder_lacks(folder, label->stamp, FILE_RECORD) ||
           (folder_sync(folder) && write_record(folder, label));
}

static struct journal_entry describe_item(const struct commit *commit, size_t index)
{
    return (struct journal_entry){commit->items[index].label.stamp, index < commit->additions};
}

static bool write_journal(const struct commit *commit)
{
    struct journal_entry *entries = calloc(commit->count, sizeof *entries);
    if (!entries)
        return false;
    for (size_t i = 0; i < commit->count; i++)
        entries[i] = describe_item(commit, i);
    bool is_written = journal_write(&commit->io.archive->folder, entries, commit->count);
    int error = errno;
    free(entries);
    errno = error;
    return is_written;
}

/* The first sync is for the names of the contents and the journal. Retiring one record takes no
 * room, so a full disk allows a drop. */
static bool write_items(struct commit *commit)
{
    const struct folder *folder = &commit->io.archive->folder;
    if (commit->needs_journal && !write_journal(commit))
        return false;
    if ((commit->needs_journal || commit->additions > 0) && !folder_sync(folder))
        return false;
    for (size_t i = 0; i < commit->count; i++)
        if (!write_item(commit, i))
            return false;
    return folder_sync(folder) && (!commit->needs_journal || journal_delete(folder));
}

/* A journal that a failed commit could not roll back must not outlast a later commit. */
static void run_commit(struct io_request *request)
{
    struct commit *commit = (struct commit *)request;
    const struct folder *folder = &commit->io.archive->folder;
    if (!has_needed_contents(commit)) {
        commit->io.error = ECANCELED;
        return;
    }
    if (journal_roll_back(folder) && restore_in_place(commit) && write_items(commit))
        return;

    commit->io.error = errno;
    for (size_t i = commit->count; i-- > 0;)
        journal_undo(folder, describe_item(commit, i));
    folder_sync(folder);
    journal_roll_back(folder);
}

static void note_missing(const struct commit *commit)
{
    struct archive *archive = commit->io.archive;
    size_t count = 0;
    for (size_t i = 0; i < commit->needed_count; i++) {
        struct blob *blob = commit->needed[i].blob;
        if (commit->needed[i].is_missing && blob->file_bytes > 0) {
            archive_set_file_bytes(archive, blob, 0);
            count++;
        }
    }
    archive_complain(archive,
                     "%zu contents have been deleted from the state folder, and are being written "
                     "again; load any other models again too",
                     count);
}

static void end_commit(struct io_request *request)
{
    struct commit *commit = (struct commit *)request;
    int error = commit->io.error;
    archive_io_note_outcome(&commit->io);
    if (commit->missing_count > 0)
        note_missing(commit);
    for (size_t i = 0; i < commit->count; i++) {
        struct record *record = commit->items[i].record;
        if (i < commit->additions && error != 0)
            record->on_disk = DISK_ABSENT;
        else if (i >= commit->additions && error == 0 && record->on_disk != DISK_ABSENT)
            record->on_disk = DISK_RETIRED;
        if (error == 0)
            record_set_unsaved(commit->io.archive->store, record, false);
        record_release(commit->io.archive->store, record);
    }
    if (commit->change) {
        commit->change->stage = commit->missing_count > 0 ? CHANGE_PREPARING : CHANGE_COMMITTED;
        commit->change->commit_errno = error;
    }
    free(commit->needed);
    free(commit);
}

static struct commit *create_commit(struct archive *archive, size_t most, struct failure *failure)
{
    struct commit *commit = failure_calloc(sizeof *commit + most * sizeof *commit->items, failure);
    if (commit)
        commit->io = archive_io_for(archive, run_commit, end_commit);
    return commit;
}

static void include(struct commit *commit, struct record *record)
{
    commit->items[commit->count++] =
        (struct commit_item){record_hold(record), record_label(record)};
}

/* It counts as written from now on, so that whatever retires it comes after it in the queue. */
static void include_addition(struct commit *commit, struct record *record)
{
    include(commit, record);
    commit->additions++;
    record->on_disk = DISK_CURRENT;
}

/* An unchecked content has yet to be read from its file, so it could not be written again. */
static void need_content(struct commit *commit, struct blob *blob)
{
    if (blob && blob->file_bytes > 0 && blob_health(blob) == CONTENT_SOUND)
        commit->needed[commit->needed_count++] =
            (struct needed_content){.blob = blob, .file = blob->file};
}

static void need_contents_of(struct commit *commit, const struct record *record)
{
    if (!title_is_lasting(record->title))
        return;
    if (record->model)
        need_content(commit, record_blob(record));
    for (size_t i = 0; i < record->count; i++)
        need_content(commit, record->parts[i].blob);
}

static bool list_needs(struct commit *commit, const struct change *change, struct failure *failure)
{
    size_t most = 1 + (change->in_place ? change->in_place->count : 0);
    const struct record *record;
    STAILQ_FOREACH (record, &change->additions, in_change)
        most += record->count + 1;
    if (!(commit->needed = failure_calloc(most * sizeof *commit->needed, failure)))
        return false;
    STAILQ_FOREACH (record, &change->additions, in_change)
        need_contents_of(commit, record);
    if (change->in_place) {
        need_contents_of(commit, change->in_place);
        commit->in_place = record_label(change->in_place);
    }
    return true;
}

bool archive_has_record(const struct archive *archive, const struct record *record)
{
    return !archive || !title_is_lasting(record->title) || record->on_disk != DISK_ABSENT;
}

bool archive_commit(struct archive *archive, struct change *change, struct failure *failure)
{
    size_t most = 0;
    struct record *record;
    STAILQ_FOREACH (record, &change->additions, in_change)
        most++;
    STAILQ_FOREACH (record, &change->removals, in_change)
        most++;
    struct commit *commit = create_commit(archive, most, failure);
    if (!commit || !list_needs(commit, change, failure)) {
        free(commit);
        return false;
    }
    STAILQ_FOREACH (record, &change->additions, in_change)
        if (title_is_lasting(record->title))
            include_addition(commit, record);
    STAILQ_FOREACH (record, &change->removals, in_change)
        if (record->on_disk == DISK_CURRENT)
            include(commit, record);

    commit->change = change;
    commit->needs_journal = commit->count > 1 && change_is_compound(change);
    change->stage = CHANGE_COMMITTING;
    if (most > 0 && commit->count == 0 && !change->in_place) /* all of it is transient */
        end_commit(&commit->io.request);
    else
        io_thread_submit(&archive->quick, &commit->io.request);
    return true;
}

static bool is_due(const struct record *record)
{
    return record->state == RECORD_CURRENT && title_is_lasting(record->title);
}

/* The records cannot wait for their contents, or a drop might overtake them. Until those are
 * written too, a reboot finds them missing. */
bool archive_catch_up(struct archive *archive, struct failure *failure)
{
    size_t count = 0;
    struct record *record;
    TAILQ_FOREACH (record, &archive->store->records, in_store) {
        if (!is_due(record))
            continue;
        count += record->on_disk == DISK_ABSENT;
        archive_save(archive, record_blob(record));
        for (size_t i = 0; i < record->count; i++)
            archive_save(archive, record->parts[i].blob);
    }
    if (count == 0)
        return true;
    struct commit *commit = create_commit(archive, count, failure);
    if (!commit)
        return false;
    TAILQ_FOREACH (record, &archive->store->records, in_store) {
        if (is_due(record) && record->on_disk == DISK_ABSENT) {
            include_addition(commit, record);
            record_set_unsaved(archive->store, record, true);
        }
    }
    io_thread_submit(&archive->quick, &commit->io.request);
    return true;
}

/* A loose weight may lack both its content and its record, and is not to count twice. */
int64_t archive_count_unsaved(const struct archive *archive)
{
    return larger(archive->store->unsaved_blobs, archive->store->unsaved_records);
}
