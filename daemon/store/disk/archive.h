/* Keeps the state folder in step with the store. A content is written as soon as it is packed, and
 * a record only when all its contents are durable. So after a crash, the worst that the folder can
 * have is files that nothing refers to.
 *
 * For the loop's thread only. Every function that takes a blob or a record allows an archive of
 * NULL, for a daemon without a state folder. */
#ifndef STORE_ARCHIVE_H
#define STORE_ARCHIVE_H

#include "daemon/store/change.h"
#include "daemon/store/disk/io_thread.h"
#include "daemon/store/hold.h"

struct archive {
    struct store *store;
    struct folder folder;

    /* Contents can keep the first busy for minutes. The second has the records, whose order matters
     * and for which callers wait. The third copies the roster, and waits for no sync. */
    struct io_thread bulk, quick, copier;
    int64_t copying_since_ns; /* 0 unless a copy is under way */
    char boot[48];            /* tells this boot of the machine from others */

    /* Such a record may need any older content, and may have been superseded by any retired record.
     * So neither is deleted, until a daemon has read them all. */
    bool has_unread_records;
    int64_t last_inherited_file;

    /* For reports. */
    int64_t bytes;            /* of the contents */
    int64_t cancelled_writes; /* contents that have gone, but whose writing has yet to stop */
    int64_t errors;
    int latest_errno;         /* 0 after a success */
    struct failure complaint; /* the latest */
};

/* `wake` is called on any thread when there is something to collect. Close it even if this fails.
 */
bool archive_open(struct archive *archive, struct store *store, const char *path,
                  void (*wake)(void *context), void *context, struct failure *failure);
void archive_collect(struct archive *archive);

/* Waits for what is being written. */
void archive_close(struct archive *archive);

/* Logs a fault, and unless the archive is NULL, counts it. */
void archive_complain(struct archive *archive, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Both set the failure, and return false: BUSY for a change that must wait, and for one that the
 * disk has refused, the cause. */
bool archive_busy(struct failure *failure);
bool archive_refuse(const struct archive *archive, int error, struct failure *failure);

/* For a file that nothing in the store stands for. */
void archive_delete(struct archive *archive, int64_t number, enum file_kind kind);

/* ---- Reading, which waits for the disk: for the start, and for after damage ---- */

/* A file that cannot be read counts as foreign, so that it is left alone. */
enum label_verdict archive_read_label(const struct archive *archive, int64_t number,
                                      enum file_kind kind, struct label *label,
                                      struct failure *why);

/* Gives a blob that is in the folder an unchecked content, if there is room. */
bool archive_load(struct archive *archive, struct blob *blob, struct failure *why);

/* ---- Contents ---- */

/* For a blob whose file was there at the start. */
void archive_set_file_bytes(struct archive *archive, struct blob *blob, int64_t bytes);

/* Starts to write it, unless that has been done. */
void archive_save(struct archive *archive, struct blob *blob);

/* Whether it is in the folder, or has no content to put there. If not, it is being written and the
 * failure is BUSY; or that has failed since the last call. */
bool archive_await(struct archive *archive, struct blob *blob, bool is_urgent,
                   struct failure *failure);

/* For a blob that has a new content, which is to take the place of any in its file. */
void archive_invalidate(struct archive *archive, struct blob *blob);

/* For one whose content has been read from its file, and is damaged. */
void archive_report_damage(struct archive *archive, struct blob *blob);

/* For one that is going. */
void archive_forget(struct archive *archive, struct blob *blob);

/* A manifest that is in the folder with no record tells the next daemon that a record has been
 * deleted. So for as long as it is rightly so, before its first record and after its last, it has a
 * marker: an empty partial file. This brings that up to date, and allows any blob. */
void archive_review_marker(struct archive *archive, struct blob *blob);

/* ---- Records ---- */

/* Whether the folder has it, or has no need to. */
bool archive_has_record(const struct archive *archive, const struct record *record);

/* Starts to write a change's records, all or none, and moves its stage on as it goes. */
bool archive_commit(struct archive *archive, struct change *change, struct failure *failure);

/* Starts to write whatever lasts that the folder lacks. */
bool archive_catch_up(struct archive *archive, struct failure *failure);

/* These may happen later: the next daemon can tell that a record has been superseded. */
void archive_retire(struct archive *archive, struct record *record);
void archive_erase(struct archive *archive, struct record *record);
void archive_erase_file(struct archive *archive, int64_t stamp, enum disk_state on_disk);

/* The named contents and records that last, and that the folder does not have yet. */
int64_t archive_count_unsaved(const struct archive *archive);

/* ---- The roster ---- */

/* Starts to copy it, if it has changed. */
void archive_copy_roster(struct archive *archive);

/* Whether a caller should wait for the copy to have its hold. A slow disk is not waited for long.
 */
bool archive_delays_hold(const struct archive *archive, const struct holder *holder, uint64_t id);

/* A new table with the copy, if that is from this boot; or else -1. */
int archive_read_roster(struct archive *archive);

#endif
