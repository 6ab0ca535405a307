/* Writes and retires records in the state folder, all of a change or none. */
#include "daemon/store/errand.h"

#include <errno.h>

struct commit {
    struct errand errand;
    struct change *change; /* NULL if it only catches up */
    size_t additions, count;
    struct filed {
        struct record *record;
        struct label label;
    } items[]; /* the additions, and then the removals */
};

static bool file_item(struct commit *commit, size_t index)
{
    struct folder *folder = &commit->errand.archive->folder;
    const struct label *label = &commit->items[index].label;
    const struct writing writing = {.head = label, .head_bytes = sizeof *label, .is_durable = true};
    return index < commit->additions
               ? folder_write(folder, label->stamp, FILE_RECORD, &writing)
               : folder_rename(folder, label->stamp, FILE_RECORD, FILE_RETIRED);
}

/* The first sync is for the contents' names. Retiring takes no room, so a full disk allows a drop.
 */
static void run_commit(struct chore *chore)
{
    struct commit *commit = (struct commit *)chore;
    const struct folder *folder = &commit->errand.archive->folder;
    size_t done = 0;
    bool is_filed = commit->additions == 0 || folder_sync(folder);
    while (is_filed && done < commit->count && (is_filed = file_item(commit, done)))
        done++;
    if (is_filed && folder_sync(folder))
        return;

    commit->errand.error = errno;
    while (done-- > 0) {
        int64_t number = commit->items[done].label.stamp;
        if (done < commit->additions)
            folder_delete(folder, number, FILE_RECORD);
        else
            folder_rename(folder, number, FILE_RETIRED, FILE_RECORD);
    }
    folder_sync(folder);
}

static void end_commit(struct chore *chore)
{
    struct commit *commit = (struct commit *)chore;
    int error = commit->errand.error;
    errand_note_outcome(&commit->errand);
    for (size_t i = 0; i < commit->count; i++) {
        struct record *record = commit->items[i].record;
        if (i < commit->additions && error != 0)
            record->filing = FILING_NONE;
        else if (i >= commit->additions && error == 0 && record->filing != FILING_NONE)
            record->filing = FILING_RETIRED;
        record_release(commit->errand.archive->store, record);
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
        commit->errand = errand_for(archive, run_commit, end_commit);
    return commit;
}

static void include(struct commit *commit, struct record *record)
{
    commit->items[commit->count++] = (struct filed){record_hold(record), record_label(record)};
}

/* It counts as filed from now on, so that whatever retires it comes after it in the queue. */
static void include_addition(struct commit *commit, struct record *record)
{
    include(commit, record);
    commit->additions++;
    record->filing = FILING_CURRENT;
}

bool archive_has_record(const struct archive *archive, const struct record *record)
{
    return !archive || !title_is_lasting(record->title) || record->filing != FILING_NONE;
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
        if (record->filing == FILING_CURRENT)
            include(commit, record);

    commit->change = change;
    change->stage = CHANGE_COMMITTING;
    if (most > 0 && commit->count == 0) /* all of it is transient */
        end_commit(&commit->errand.chore);
    else
        scribe_submit(&archive->quick, &commit->errand.chore);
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
        count += record->filing == FILING_NONE;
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
        if (is_due(record) && record->filing == FILING_NONE)
            include_addition(commit, record);
    scribe_submit(&archive->quick, &commit->errand.chore);
    return true;
}

int64_t archive_count_unsaved(const struct archive *archive)
{
    int64_t count = 0;
    const struct record *record;
    TAILQ_FOREACH (record, &archive->store->records, in_store) {
        if (!is_due(record))
            continue;
        bool is_filed = record->filing != FILING_NONE && record->references == 1;
        for (const struct part *part = record->parts; part < record->parts + record->count; part++)
            count += part->blob && (!is_filed || blob_needs_saving(part->blob));
    }
    return count;
}
