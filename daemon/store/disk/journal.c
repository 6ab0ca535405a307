/* Undoing can be repeated, so a crash during a rollback does no harm. */
#include "daemon/store/disk/journal.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

bool journal_write(struct folder *folder, const struct journal_entry *entries, size_t count)
{
    const struct writing writing = {
        .head = entries, .head_bytes = (int64_t)(count * sizeof *entries), .is_durable = true};
    return folder_write(folder, JOURNAL_NUMBER, FILE_JOURNAL, &writing);
}

bool journal_delete(const struct folder *folder)
{
    return folder_delete(folder, JOURNAL_NUMBER, FILE_JOURNAL) && folder_sync(folder);
}

bool journal_undo(const struct folder *folder, struct journal_entry entry)
{
    return entry.is_addition ? folder_delete(folder, entry.stamp, FILE_RECORD)
                             : folder_rename(folder, entry.stamp, FILE_RETIRED, FILE_RECORD);
}

static bool check_entry(const struct folder *folder, struct journal_entry entry)
{
    (void)folder;
    errno = EBADMSG;
    return entry.stamp > 0 && (entry.is_addition == 0 || entry.is_addition == 1);
}

static bool visit_entries(const struct folder *folder, int file,
                          bool (*visit)(const struct folder *, struct journal_entry))
{
    struct stat status;
    struct journal_entry entry;
    if (fstat(file, &status) != 0)
        return false;
    if (status.st_size % sizeof entry != 0) {
        errno = EBADMSG;
        return false;
    }
    for (int64_t offset = 0; offset < status.st_size; offset += sizeof entry)
        if (!folder_read(file, &entry, sizeof entry, offset) || !visit(folder, entry))
            return false;
    return true;
}

bool journal_roll_back(const struct folder *folder)
{
    int file = folder_open_file(folder, JOURNAL_NUMBER, FILE_JOURNAL);
    if (file < 0)
        return errno == ENOENT;
    const bool is_undone =
        visit_entries(folder, file, check_entry) && visit_entries(folder, file, journal_undo);
    int error = errno;
    close(file);
    errno = error;
    return is_undone && folder_sync(folder) && journal_delete(folder);
}
