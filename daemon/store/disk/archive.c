/* Opens the archive, reports its faults, cleans it up, and copies the roster. saving.c has the
 * contents, and commit.c the records. */
#include "daemon/store/disk/archive.h"

#include "daemon/platform/clock.h"
#include "daemon/platform/log.h"
#include "daemon/store/disk/archive_io.h"
#include "daemon/store/disk/journal.h"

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
    if (!journal_roll_back(&archive->folder))
        return FAIL(failure, AMXGEMM_ERR_INVALID, "cannot undo the unfinished change in %s/%s: %s",
                    path, folder_name(JOURNAL_NUMBER, FILE_JOURNAL).text,
                    errno == EBADMSG
                        ? "it is damaged; delete it, and check the models that were last changed"
                        : strerror(errno));
    if (!io_thread_start(&archive->bulk, wake, context) ||
        !io_thread_start(&archive->quick, wake, context) ||
        !io_thread_start(&archive->copier, wake, context))
        return FAIL(failure, AMXGEMM_ERR_LIMIT, "cannot start the state folder's threads: %m");
    store->archive = archive;
    store->content_context.folder = &archive->folder;
    return true;
}

void archive_collect(struct archive *archive)
{
    io_thread_collect(&archive->bulk);
    io_thread_collect(&archive->quick);
    io_thread_collect(&archive->copier);
}

void archive_close(struct archive *archive)
{
    io_thread_stop(&archive->copier);
    if (archive->folder.descriptor >= 0)
        archive_copy_roster(archive);
    io_thread_stop(&archive->quick);
    io_thread_stop(&archive->bulk);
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
void archive_io_note_outcome(const struct archive_io *io)
{
    struct archive *archive = io->archive;
    if (io->error == ECANCELED)
        return;
    if (io->error != 0 && io->error != archive->latest_errno)
        archive_complain(archive, "cannot write to the state folder: %s", strerror(io->error));
    else if (io->error != 0)
        archive->errors++;
    archive->latest_errno = io->error;
}

/* ---- Cleaning up ---- */

typedef bool cleanup_action(const struct folder *folder, int64_t number, enum file_kind kind);

struct cleanup {
    struct archive_io io;
    int64_t number;
    enum file_kind kind;
    cleanup_action *act;
};

static bool retire(const struct folder *folder, int64_t number, enum file_kind kind)
{
    return folder_rename(folder, number, kind, FILE_RETIRED);
}

/* A disk that has no room even for this must still allow a drop, and the next write reports it. */
static bool mark(const struct folder *folder, int64_t number, enum file_kind kind)
{
    folder_touch(folder, number, kind);
    return true;
}

static void run_cleanup(struct io_request *request)
{
    struct cleanup *cleanup = (struct cleanup *)request;
    const struct folder *folder = &cleanup->io.archive->folder;
    cleanup->io.error = cleanup->act(folder, cleanup->number, cleanup->kind) ? 0 : errno;
}

static void end_io(struct io_request *request)
{
    if (((struct archive_io *)request)->error != 0)
        archive_io_note_outcome((struct archive_io *)request);
    free(request);
}

/* Without memory, it is left to the next daemon. */
static void clean_up(struct archive *archive, struct io_thread *thread, cleanup_action *act,
                     int64_t number, enum file_kind kind)
{
    struct cleanup *cleanup = malloc(sizeof *cleanup);
    if (!cleanup)
        return;
    *cleanup = (struct cleanup){archive_io_for(archive, run_cleanup, end_io), number, kind, act};
    cleanup->io.request.goes_first = thread == &archive->bulk; /* what waits may need the room */
    io_thread_submit(thread, &cleanup->io.request);
}

/* Deleting a large file is slow too. */
void archive_delete(struct archive *archive, int64_t number, enum file_kind kind)
{
    clean_up(archive, kind == FILE_CONTENT ? &archive->bulk : &archive->quick, folder_delete,
             number, kind);
}

/* Markers take their turn with the records, and so does a manifest that has one. */
void archive_review_marker(struct archive *archive, struct blob *blob)
{
    if (!archive || !identity_is_manifest(&blob->identity))
        return;
    const bool needs_marker = blob->file != 0 && blob->lasting_uses == 0;
    if (needs_marker && blob->marker == 0) {
        blob->marker = store_next_stamp(archive->store);
        clean_up(archive, &archive->quick, mark, blob->marker, FILE_PARTIAL);
    } else if (!needs_marker && blob->marker != 0) {
        archive_delete(archive, blob->marker, FILE_PARTIAL);
        blob->marker = 0;
    }
}

void archive_delete_content(struct archive *archive, int64_t number, int64_t marker)
{
    clean_up(archive, marker ? &archive->quick : &archive->bulk, folder_delete, number,
             FILE_CONTENT);
    if (marker)
        archive_delete(archive, marker, FILE_PARTIAL);
}

void archive_retire(struct archive *archive, struct record *record)
{
    if (!archive || record->on_disk != DISK_CURRENT)
        return;
    clean_up(archive, &archive->quick, retire, record->stamp, FILE_RECORD);
    record->on_disk = DISK_RETIRED;
}

void archive_erase_file(struct archive *archive, int64_t stamp, enum disk_state on_disk)
{
    if (archive && on_disk == DISK_CURRENT)
        clean_up(archive, &archive->quick, archive->has_unread_records ? retire : folder_delete,
                 stamp, FILE_RECORD);
    else if (archive && on_disk == DISK_RETIRED && !archive->has_unread_records)
        archive_delete(archive, stamp, FILE_RETIRED);
}

void archive_erase(struct archive *archive, struct record *record)
{
    archive_erase_file(archive, record->stamp, record->on_disk);
    record->on_disk = DISK_ABSENT;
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
    struct archive_io io;
    int64_t changes;
};

/* A line that changes meanwhile is copied again. It only has to outlast the process, so it is not
 * synced. */
static void run_copying(struct io_request *request)
{
    struct archive_io *io = (struct archive_io *)request;
    struct archive *archive = io->archive;
    int roster = archive->store->roster.descriptor;
    struct stat status = {0};
    fstat(roster, &status);
    char *lines = malloc(status.st_size + 1);
    const struct writing writing = {archive->boot, lines, sizeof archive->boot,
                                    .body_bytes = status.st_size};
    if (!lines || !folder_read(roster, lines, status.st_size, 0) ||
        !folder_write(&archive->folder, 0, FILE_HOLDERS, &writing))
        io->error = errno;
    free(lines);
}

/* One that has failed is not tried again until the next change. */
static void end_copying(struct io_request *request)
{
    const struct copying *copying = (struct copying *)request;
    struct archive *archive = copying->io.archive;
    archive->store->roster.copied_changes = copying->changes;
    archive->copying_since_ns = 0;
    end_io(request);
}

void archive_copy_roster(struct archive *archive)
{
    const struct roster *roster = &archive->store->roster;
    if (roster->changes == roster->copied_changes || archive->copying_since_ns != 0)
        return;
    struct copying *copying = malloc(sizeof *copying);
    if (!copying)
        return;
    *copying = (struct copying){archive_io_for(archive, run_copying, end_copying), roster->changes};
    archive->copying_since_ns = clock_now_ns();
    io_thread_submit(&archive->copier, &copying->io.request);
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
