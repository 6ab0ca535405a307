/* Writes and retires records in the state folder, all of a change or none. */
#include "daemon/store/disk/archive_io.h"
#include "daemon/store/disk/journal.h"

#include <errno.h>

struct commit {
    struct archive_io io;
    struct change *change; /* NULL if it only catches up */
    bool needs_journal;
    size_t additions, count;
    struct commit_item {
        struct record *record;
        struct label label;
    } items[]; /* the additions, and then the removals */
};

static bool write_item(struct commit *commit, size_t index)
{
    struct folder *folder = &commit->io.archive->folder;
    const struct label *label = &commit->items[index].label;
    const struct writing writing = {.head = label, .head_bytes = sizeof *label, .is_durable = true};
    return index < commit->additions
               ? folder_write(folder, label->stamp, FILE_RECORD, &writing)
               : folder_rename(folder, label->stamp, FILE_RECORD, FILE_RETIRED);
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
    if (journal_roll_back(folder) && write_items(commit))
        return;

    commit->io.error = errno;
    for (size_t i = commit->count; i-- > 0;)
        journal_undo(folder, describe_item(commit, i));
    folder_sync(folder);
    journal_roll_back(folder);
}

static void end_commit(struct io_request *request)
{
    struct commit *commit = (struct commit *)request;
    int error = commit->io.error;
    archive_io_note_outcome(&commit->io);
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
        commit->change->stage = CHANGE_COMMITTED;
        commit->change->commit_errno = error;
    }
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
    if (!commit)
        return false;
    STAILQ_FOREACH (record, &change->additions, in_change)
        if (title_is_lasting(record->title))
            include_addition(commit, record);
    STAILQ_FOREACH (record, &change->removals, in_change)
        if (record->on_disk == DISK_CURRENT)
            include(commit, record);

    commit->change = change;
    commit->needs_journal = commit->count > 1 && change_is_compound(change);
    change->stage = CHANGE_COMMITTING;
    if (most > 0 && commit->count == 0) /* all of it is transient */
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
