/* Undoing can be repeated, so a crash during a rollback does no harm. */
#include "daemon/store/disk/journal.h"

#include <errno.h>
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

bool journal_roll_back(const struct folder *folder)
{
    int file = folder_open_file(folder, JOURNAL_NUMBER, FILE_JOURNAL);
    if (file < 0)
        return errno == ENOENT;
    struct journal_entry entry;
    int64_t offset = 0;
    while (folder_read(file, &entry, sizeof entry, offset) && journal_undo(folder, entry))
        offset += sizeof entry;
    int error = errno;
    close(file);
    errno = error;
    return error == ENODATA && folder_sync(folder) && journal_delete(folder);
}
