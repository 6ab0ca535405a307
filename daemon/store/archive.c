/* Each chore carries copies of what it needs, or holds it, since the store goes on changing. */
#include "daemon/store/archive.h"

#include "daemon/platform/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#define MOST_ROSTER_BYTES (64 * MIB)

/* What every chore starts with. */
struct errand {
    struct chore chore;
    struct archive *archive;
    int error; /* an errno */
};

/* Without it, the roster's copy is believed after a reboot too, for the grace period. */
static void read_boot(struct archive *archive)
{
    int file = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return;
    folder_read(file, archive->boot, sizeof archive->boot, 0);
    close(file);
}

bool archive_open(struct archive *archive, struct store *store, const char *path,
                  void (*wake)(void *context), void *context, struct failure *failure)
{
    *archive = (struct archive){.store = store};
    read_boot(archive);
    if (!folder_open(&archive->folder, path, failure))
        return false;
    if (!scribe_start(&archive->bulk, wake, context) ||
        !scribe_start(&archive->quick, wake, context))
        return FAIL(failure, AMXGEMM_ERR_LIMIT, "cannot start the state folder's threads: %m");
    store->archive = archive;
    store->depot.folder = &archive->folder;
    return true;
}

void archive_collect(struct archive *archive)
{
    scribe_collect(&archive->bulk);
    scribe_collect(&archive->quick);
}

void archive_close(struct archive *archive)
{
    scribe_stop(&archive->quick);
    scribe_stop(&archive->bulk);
    folder_close(&archive->folder);
}

/* ---- Faults ---- */

void archive_complain(struct archive *archive, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(archive->complaint.message, sizeof archive->complaint.message, format, arguments);
    va_end(arguments);
    archive->errors++;
    log_line("warning: %s", archive->complaint.message);
}

bool archive_put_off(struct failure *failure)
{
    return FAIL(failure, AMXGEMM_ERR_BUSY, "the disk of the state folder has made no progress");
}

bool archive_refuse(const struct archive *archive, int error, struct failure *failure)
{
    bool is_full = error == ENOSPC || error == EDQUOT || error == EFBIG;
    return FAIL(failure, is_full ? AMXGEMM_ERR_LIMIT : AMXGEMM_ERR_UNAVAILABLE,
                "the daemon cannot write to its state folder %.300s: %s; nothing was changed%s",
                archive->folder.path, strerror(error),
                is_full ? ". Drop a model, or have the operator make room" : "");
}

/* A full disk fails every file of a model, and is logged once. */
static void note_outcome(const struct errand *errand)
{
    struct archive *archive = errand->archive;
    if (errand->error == ECANCELED)
        return;
    if (errand->error != 0 && errand->error != archive->latest_errno)
        archive_complain(archive, "cannot write to the state folder: %s", strerror(errand->error));
    else if (errand->error != 0)
        archive->errors++;
    archive->latest_errno = errand->error;
}

/* ---- Tidying ---- */

struct tidying {
    struct errand errand;
    int64_t number;
    enum file_kind kind;
    bool retires; /* or else deletes */
};

static void run_tidying(struct chore *chore)
{
    struct tidying *tidying = (struct tidying *)chore;
    const struct folder *folder = &tidying->errand.archive->folder;
    bool is_done = tidying->retires
                       ? folder_rename(folder, tidying->number, tidying->kind, FILE_RETIRED)
                       : folder_delete(folder, tidying->number, tidying->kind);
    tidying->errand.error = is_done ? 0 : errno;
}

static void end_errand(struct chore *chore)
{
    if (((struct errand *)chore)->error != 0)
        note_outcome((struct errand *)chore);
    free(chore);
}

/* Without memory, it is left to the next daemon. Deleting a large file is slow too. */
static void tidy(struct archive *archive, int64_t number, enum file_kind kind, bool retires)
{
    struct tidying *tidying = malloc(sizeof *tidying);
    if (!tidying)
        return;
    *tidying = (struct tidying){
        {.chore = {.run = run_tidying, .on_return = end_errand}, .archive = archive},
        number,
        kind,
        retires};
    scribe_submit(kind == FILE_CONTENT ? &archive->bulk : &archive->quick, &tidying->errand.chore);
}

void archive_delete(struct archive *archive, int64_t number, enum file_kind kind)
{
    tidy(archive, number, kind, false);
}

void archive_retire(struct archive *archive, struct record *record)
{
    if (!archive || record->filing != FILING_CURRENT)
        return;
    tidy(archive, record->stamp, FILE_RECORD, true);
    record->filing = FILING_RETIRED;
}

void archive_erase(struct archive *archive, struct record *record)
{
    if (archive && record->filing != FILING_NONE)
        tidy(archive, record->stamp, record->filing == FILING_CURRENT ? FILE_RECORD : FILE_RETIRED,
             false);
    record->filing = FILING_NONE;
}

/* ---- Reading ---- */

enum label_verdict archive_read_label(const struct archive *archive, int64_t number,
                                      enum file_kind kind, struct label *label, struct failure *why)
{
    *label = (struct label){0};
    int file = folder_open_file(&archive->folder, number, kind);
    enum label_verdict verdict = LABEL_FOREIGN;
    if (file < 0 || pread(file, label, sizeof *label, 0) < 0)
        failure_set(why, AMXGEMM_ERR_INVALID, "it cannot be read: %m");
    else if (kind == FILE_CONTENT)
        verdict = label_read_file(label, file, why);
    else
        verdict = label_check_record(label, why);
    if (file >= 0)
        close(file);
    if (verdict != LABEL_GOOD || kind == FILE_CONTENT || label->stamp == number)
        return verdict;
    failure_set(why, AMXGEMM_ERR_INVALID, "its name does not match its label");
    return LABEL_DAMAGED;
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
    struct content *content = content_expect(&store->depot, account, &label, blob->file, why);
    if (!content)
        return false;
    if (!store->keeper.notifier)
        content_close_file(content);
    blob_take_kept(store, blob, content, KEEPER_NO_SLOT);
    return true;
}

/* ---- Contents ---- */

struct saving {
    struct errand errand;
    struct blob *blob; /* NULL once it has gone */
    struct content *content;
    struct label label;
    int64_t file;
    bool is_awaited;
    atomic_bool is_cancelled;
};

void archive_set_file_bytes(struct archive *archive, struct blob *blob, int64_t bytes)
{
    archive->bytes += bytes - blob->file_bytes;
    blob->file_bytes = bytes;
}

static void run_saving(struct chore *chore)
{
    struct saving *saving = (struct saving *)chore;
    const struct content *content = saving->content;
    const struct writing writing = {
        .head = &saving->label,
        .head_bytes = sizeof saving->label,
        .body = content->packed.data,
        .body_bytes = content->payload_bytes,
        .file_bytes = content->bytes,
        .is_durable = true,
        .is_cancelled = &saving->is_cancelled,
    };
    if (saving->is_cancelled)
        saving->errand.error = ECANCELED;
    else if (!folder_write(&saving->errand.archive->folder, saving->file, FILE_CONTENT, &writing))
        saving->errand.error = errno;
}

static void end_saving(struct chore *chore)
{
    struct saving *saving = (struct saving *)chore;
    struct archive *archive = saving->errand.archive;
    struct blob *blob = saving->blob;
    archive->farewells -= !blob;
    note_outcome(&saving->errand);
    if (!blob) {
        if (archive->store->archive)
            tidy(archive, saving->file, FILE_CONTENT, false);
    } else if (blob->content == saving->content) {
        blob->saving = NULL;
        blob->save_errno = saving->is_awaited ? saving->errand.error : 0;
        archive_set_file_bytes(archive, blob,
                               saving->errand.error == 0 ? saving->content->bytes : 0);
    } else {
        blob->saving = NULL;
    }
    content_release(saving->content);
    free(saving);
}

static bool needs_saving(const struct blob *blob)
{
    return blob->file_bytes == 0 && blob_health(blob) != CONTENT_DAMAGED;
}

/* An unchecked content goes with the checksum that it came with, so no damage is hidden. */
static void start_saving(struct archive *archive, struct blob *blob, struct scribe *scribe)
{
    struct saving *saving = blob->saving ? NULL : malloc(sizeof *saving);
    if (!saving)
        return;
    if (blob->file == 0)
        blob->file = store_next_stamp(archive->store);
    *saving = (struct saving){
        .errand = {.chore = {.run = run_saving, .on_return = end_saving}, .archive = archive},
        .blob = blob,
        .content = content_hold(blob->content),
        .label = content_label(blob->content),
        .file = blob->file,
    };
    blob->saving = saving;
    blob->save_errno = 0;
    scribe_submit(scribe, &saving->errand.chore);
}

void archive_save(struct archive *archive, struct blob *blob)
{
    if (archive && blob && needs_saving(blob))
        start_saving(archive, blob, &archive->bulk);
}

bool archive_await(struct archive *archive, struct blob *blob, bool is_urgent,
                   struct failure *failure)
{
    if (!archive || !needs_saving(blob))
        return true;
    int error = blob->save_errno;
    blob->save_errno = 0;
    if (error != 0)
        return archive_refuse(archive, error, failure);
    start_saving(archive, blob, is_urgent ? &archive->quick : &archive->bulk);
    if (blob->saving)
        blob->saving->is_awaited = true;
    return archive_put_off(failure);
}

void archive_doubt(struct archive *archive, struct blob *blob)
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
        blob->saving->errand.archive->farewells++;
        blob->saving->blob = NULL;
        blob->saving->is_cancelled = true;
    }
    if (!archive || blob->file == 0)
        return;
    archive_set_file_bytes(archive, blob, 0);
    if (blob->content)
        content_pin_file(blob->content);
    if (!blob->saving)
        tidy(archive, blob->file, FILE_CONTENT, false);
}

/* ---- Records ---- */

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
    while (is_filed && done < commit->count)
        done += is_filed = file_item(commit, done);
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
    note_outcome(&commit->errand);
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
        commit->errand = (struct errand){.chore = {.run = run_commit, .on_return = end_commit},
                                         .archive = archive};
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
            count += part->blob && (!is_filed || needs_saving(part->blob));
    }
    return count;
}

/* ---- The roster ---- */

/* A line that changes meanwhile is copied again. It only has to outlast the process, so it is not
 * synced. */
static void run_copying(struct chore *chore)
{
    struct errand *errand = (struct errand *)chore;
    struct archive *archive = errand->archive;
    int roster = archive->store->roster.descriptor;
    struct stat status = {0};
    fstat(roster, &status);
    char *lines = malloc(status.st_size + 1);
    const struct writing writing = {archive->boot, lines, sizeof archive->boot,
                                    .body_bytes = status.st_size};
    if (!lines || !folder_read(roster, lines, status.st_size, 0) ||
        !folder_write(&archive->folder, 0, FILE_HOLDERS, &writing))
        errand->error = errno;
    free(lines);
}

static void end_copying(struct chore *chore)
{
    ((struct errand *)chore)->archive->is_copying_roster = false;
    end_errand(chore);
}

void archive_copy_roster(struct archive *archive)
{
    struct roster *roster = &archive->store->roster;
    if (!roster->has_changed || roster->descriptor < 0 || archive->is_copying_roster)
        return;
    struct errand *errand = malloc(sizeof *errand);
    if (!errand)
        return;
    *errand = (struct errand){.chore = {.run = run_copying, .on_return = end_copying},
                              .archive = archive};
    roster->has_changed = false;
    archive->is_copying_roster = true;
    scribe_submit(&archive->quick, &errand->chore);
}

int archive_read_roster(struct archive *archive)
{
    int file = folder_open_file(&archive->folder, 0, FILE_HOLDERS);
    if (file < 0)
        return -1;
    char boot[sizeof archive->boot];
    off_t offset = sizeof boot;
    int roster = -1;
    if (folder_read(file, boot, sizeof boot, 0) && memcmp(boot, archive->boot, sizeof boot) == 0)
        roster = keeper_create_table(&archive->store->keeper, ROSTER_NAME);
    if (roster >= 0)
        sendfile(roster, file, &offset, MOST_ROSTER_BYTES);
    close(file);
    return roster;
}
