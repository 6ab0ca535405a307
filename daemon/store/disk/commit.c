/* Writes and retires records in the state folder, all of a change or none. */
#include "daemon/store/disk/archive_io.h"

#include <errno.h>

struct commit {
    struct archive_io io;
    struct change *change; /* NULL if it only catches up */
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

/* The first sync is for the contents' names. Retiring takes no room, so a full disk allows a drop.
 */
static void run_commit(struct io_request *request)
{
    struct commit *commit = (struct commit *)request;
    const struct folder *folder = &commit->io.archive->folder;
    size_t done = 0;
    bool is_written = commit->additions == 0 || folder_sync(folder);
    while (is_written && done < commit->count) {
        is_written = write_item(commit, done);
        if (is_written)
            done++;
    }
    if (is_written && folder_sync(folder))
        return;

    commit->io.error = errno;
    while (done-- > 0) {
        int64_t number = commit->items[done].label.stamp;
        if (done < commit->additions)
            folder_delete(folder, number, FILE_RECORD);
        else
            folder_rename(folder, number, FILE_RETIRED, FILE_RECORD);
    }
    folder_sync(folder);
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
    TAILQ_FOREACH (record, &archive->store->records, in_store)
        if (is_due(record) && record->on_disk == DISK_ABSENT)
            include_addition(commit, record);
    io_thread_submit(&archive->quick, &commit->io.request);
    return true;
}

int64_t archive_count_unsaved(const struct archive *archive)
{
    int64_t count = 0;
    const struct record *record;
    TAILQ_FOREACH (record, &archive->store->records, in_store) {
        if (!is_due(record))
            continue;
        bool is_written = record->on_disk != DISK_ABSENT && record->references == 1;
        for (const struct part *part = record->parts; part < record->parts + record->count; part++)
            count += part->blob && (!is_written || blob_needs_saving(part->blob));
    }
    return count;
}
