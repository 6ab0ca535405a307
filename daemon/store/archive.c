/* Opens the archive, reports its faults, tidies it, and copies the roster. saving.c has the
 * contents, and commit.c the records. */
#include "daemon/store/archive.h"

#include "daemon/platform/clock.h"
#include "daemon/platform/log.h"
#include "daemon/store/errand.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#define MOST_ROSTER_BYTES (64 * MIB)
#define COPY_PATIENCE_NS NS_PER_SECOND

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
        !scribe_start(&archive->quick, wake, context) ||
        !scribe_start(&archive->copier, wake, context))
        return FAIL(failure, AMXGEMM_ERR_LIMIT, "cannot start the state folder's threads: %m");
    store->archive = archive;
    store->depot.folder = &archive->folder;
    return true;
}

void archive_collect(struct archive *archive)
{
    scribe_collect(&archive->bulk);
    scribe_collect(&archive->quick);
    scribe_collect(&archive->copier);
}

void archive_close(struct archive *archive)
{
    scribe_stop(&archive->copier);
    if (archive->folder.descriptor >= 0)
        archive_copy_roster(archive);
    scribe_stop(&archive->quick);
    scribe_stop(&archive->bulk);
    folder_close(&archive->folder);
}

/* ---- Faults ---- */

void archive_complain(struct archive *archive, const char *format, ...)
{
    struct failure complaint = {0};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(complaint.message, sizeof complaint.message, format, arguments);
    va_end(arguments);
    log_line("warning: %s", complaint.message);
    if (archive) {
        archive->complaint = complaint;
        archive->errors++;
    }
}

bool archive_busy(struct failure *failure)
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
void errand_note_outcome(const struct errand *errand)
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
        errand_note_outcome((struct errand *)chore);
    free(chore);
}

/* Without memory, it is left to the next daemon. Deleting a large file is slow too. */
static void tidy(struct archive *archive, int64_t number, enum file_kind kind, bool retires)
{
    struct tidying *tidying = malloc(sizeof *tidying);
    if (!tidying)
        return;
    *tidying =
        (struct tidying){errand_for(archive, run_tidying, end_errand), number, kind, retires};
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

void archive_erase_file(struct archive *archive, int64_t stamp, enum filing filing)
{
    if (archive && filing == FILING_CURRENT)
        tidy(archive, stamp, FILE_RECORD, archive->has_unread_records);
    else if (archive && filing == FILING_RETIRED && !archive->has_unread_records)
        tidy(archive, stamp, FILE_RETIRED, false);
}

void archive_erase(struct archive *archive, struct record *record)
{
    archive_erase_file(archive, record->stamp, record->filing);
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

/* ---- The roster ---- */

struct copying {
    struct errand errand;
    int64_t changes;
};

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

/* One that has failed is not tried again until the next change. */
static void end_copying(struct chore *chore)
{
    const struct copying *copying = (struct copying *)chore;
    struct archive *archive = copying->errand.archive;
    archive->store->roster.copied_changes = copying->changes;
    archive->copying_since_ns = 0;
    end_errand(chore);
}

void archive_copy_roster(struct archive *archive)
{
    const struct roster *roster = &archive->store->roster;
    if (roster->changes == roster->copied_changes || archive->copying_since_ns != 0)
        return;
    struct copying *copying = malloc(sizeof *copying);
    if (!copying)
        return;
    *copying = (struct copying){errand_for(archive, run_copying, end_copying), roster->changes};
    archive->copying_since_ns = clock_now_ns();
    scribe_submit(&archive->copier, &copying->errand.chore);
}

bool archive_delays_hold(const struct archive *archive, const struct holder *holder, uint64_t id)
{
    return archive && hold_awaits_copy(holder, id) &&
           (archive->copying_since_ns == 0 ||
            clock_now_ns() - archive->copying_since_ns < COPY_PATIENCE_NS);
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
