/* Works only through the folder's descriptor, and follows no link inside it. */
#include "daemon/store/disk/folder.h"

#include "daemon/platform/arithmetic.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define PIECE_BYTES (8 * MIB)

enum {
    /* A daemon that has been killed has the lock until its memory has been freed. */
    LOCK_PATIENCE_MS = 2000,
    LOCK_RETRY_MS = 5
};

static const char *const suffixes[FILE_KINDS] = {
    [FILE_CONTENT] = "content", [FILE_RECORD] = "record",   [FILE_RETIRED] = "retired",
    [FILE_HOLDERS] = "holders", [FILE_JOURNAL] = "journal", [FILE_PARTIAL] = "partial",
};

/* ---- The folder ---- */

static bool lock(const struct folder *folder, struct failure *failure)
{
    for (int ms = 0; flock(folder->descriptor, LOCK_EX | LOCK_NB) != 0; ms += LOCK_RETRY_MS) {
        if (errno != EWOULDBLOCK)
            return FAIL(failure, AMXGEMM_ERR_INVALID, "cannot lock the state folder %s: %m",
                        folder->path);
        if (ms >= LOCK_PATIENCE_MS)
            return FAIL(failure, AMXGEMM_ERR_BUSY,
                        "another daemon is using the state folder %s; give each its own",
                        folder->path);
        usleep(LOCK_RETRY_MS * 1000);
    }
    return true;
}

/* Whoever could write to it could put weights in any user's name. */
static bool make_private(const struct folder *folder, struct failure *failure)
{
    struct stat status;
    if (fstat(folder->descriptor, &status) != 0)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "cannot examine the state folder %s: %m",
                    folder->path);
    if (status.st_uid != geteuid() || status.st_mode & S_ISVTX)
        return FAIL(failure, AMXGEMM_ERR_DENIED,
                    "the state folder %s is shared, or belongs to a user other than %u; name a new "
                    "folder inside it, or chown -R it",
                    folder->path, geteuid());
    return (status.st_mode & ACCESSPERMS) == S_IRWXU || fchmod(folder->descriptor, S_IRWXU) == 0 ||
           FAIL(failure, AMXGEMM_ERR_DENIED, "cannot make the state folder %s private: %m",
                folder->path);
}

/* A parent that cannot be read is left to the file system's own time. */
static void sync_parent(const struct folder *folder)
{
    int parent = openat(folder->descriptor, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (parent < 0)
        return;
    fsync(parent);
    close(parent);
}

bool folder_open(struct folder *folder, const char *path, struct failure *failure)
{
    *folder = (struct folder){.path = path, .descriptor = -1};
    bool is_new = mkdir(path, S_IRWXU) == 0;
    if (!is_new && errno != EEXIST)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "cannot create the state folder %s: %m", path);
    folder->descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder->descriptor < 0)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "cannot open the state folder %s: %m", path);
    if (is_new)
        sync_parent(folder);
    if (make_private(folder, failure) && lock(folder, failure))
        return true;
    folder_close(folder);
    return false;
}

void folder_close(struct folder *folder)
{
    if (folder->descriptor >= 0)
        close(folder->descriptor);
    folder->descriptor = -1;
}

bool folder_sync(const struct folder *folder)
{
    return fsync(folder->descriptor) == 0;
}

/* ---- Names ---- */

struct file_name folder_name(int64_t number, enum file_kind kind)
{
    struct file_name name;
    snprintf(name.text, sizeof name.text, "%016" PRIx64 ".%s", number, suffixes[kind]);
    return name;
}

static bool visit_if_ours(const char *name, file_visitor *visit, void *context)
{
    int64_t number = strtoll(name, NULL, 16);
    if (number < 0 || number >= INT64_MAX / 2)
        return true;
    for (enum file_kind kind = 0; kind < FILE_KINDS; kind++) {
        bool allows_zero = kind == FILE_HOLDERS || kind == FILE_PARTIAL;
        if ((number > 0 || allows_zero) && strcmp(name, folder_name(number, kind).text) == 0)
            return visit(context, number, kind);
    }
    return true;
}

bool folder_list(const struct folder *folder, file_visitor *visit, void *context,
                 struct failure *failure)
{
    struct dirent **entries;
    int count = scandirat(folder->descriptor, ".", &entries, NULL, NULL);
    if (count < 0)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "cannot list the state folder %s: %m",
                    folder->path);
    bool goes_on = true;
    for (int i = 0; i < count; i++) {
        goes_on = goes_on && visit_if_ours(entries[i]->d_name, visit, context);
        free(entries[i]);
    }
    free(entries);
    return goes_on;
}

bool folder_lacks(const struct folder *folder, int64_t number, enum file_kind kind)
{
    return faccessat(folder->descriptor, folder_name(number, kind).text, F_OK, 0) != 0 &&
           errno == ENOENT;
}

bool folder_rename(const struct folder *folder, int64_t number, enum file_kind from,
                   enum file_kind to)
{
    return renameat(folder->descriptor, folder_name(number, from).text, folder->descriptor,
                    folder_name(number, to).text) == 0 ||
           errno == ENOENT;
}

bool folder_delete(const struct folder *folder, int64_t number, enum file_kind kind)
{
    return unlinkat(folder->descriptor, folder_name(number, kind).text, 0) == 0 || errno == ENOENT;
}

/* ---- Reading and writing ---- */

int folder_open_file(const struct folder *folder, int64_t number, enum file_kind kind)
{
    int file = openat(folder->descriptor, folder_name(number, kind).text,
                      O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    if (file < 0 ||
        (fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_uid == geteuid()))
        return file;
    close(file);
    errno = EPERM;
    return -1;
}

bool folder_read(int file, void *out, int64_t bytes, int64_t offset)
{
    for (int64_t done = 0, count; done < bytes; done += count) {
        count = TEMP_FAILURE_RETRY(pread(file, (char *)out + done, bytes - done, offset + done));
        if (count == 0)
            errno = ENODATA;
        if (count <= 0)
            return false;
    }
    return true;
}

/* Each piece is sent to the disk at once, and awaited after the next. So dirty pages never crowd
 * the memory, and `progress` is the disk's own. */
static bool write_all(struct folder *folder, int file, const char *data, int64_t bytes,
                      int64_t offset, const struct writing *writing)
{
    for (int64_t done = 0, count; done < bytes; done += count, folder->progress++) {
        if (writing->is_cancelled && *writing->is_cancelled) {
            errno = ECANCELED;
            return false;
        }
        count = TEMP_FAILURE_RETRY(
            pwrite(file, data + done, smaller(bytes - done, PIECE_BYTES), offset + done));
        if (count < 0 ||
            (writing->is_durable && done + count < bytes &&
             sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE) &&
             errno != ENOSYS))
            return false;
    }
    return true;
}

static bool fill(struct folder *folder, int file, const struct writing *writing)
{
    return write_all(folder, file, writing->head, writing->head_bytes, 0, writing) &&
           write_all(folder, file, writing->body, writing->body_bytes, writing->head_bytes,
                     writing) &&
           (writing->file_bytes <= writing->head_bytes + writing->body_bytes ||
            ftruncate(file, writing->file_bytes) == 0) &&
           (!writing->is_durable || fdatasync(file) == 0);
}

static int create_file(const struct folder *folder, int64_t number, enum file_kind kind)
{
    return openat(folder->descriptor, folder_name(number, kind).text,
                  O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
}

bool folder_touch(const struct folder *folder, int64_t number, enum file_kind kind)
{
    int file = create_file(folder, number, kind);
    return file >= 0 && close(file) == 0;
}

bool folder_write(struct folder *folder, int64_t number, enum file_kind kind,
                  const struct writing *writing)
{
    const struct file_name partial = folder_name(number, FILE_PARTIAL);
    folder_delete(folder, number, FILE_PARTIAL);
    int file = create_file(folder, number, FILE_PARTIAL);
    if (file < 0)
        return false;
    int error = fill(folder, file, writing) ? 0 : errno;
    if (close(file) != 0 && error == 0)
        error = errno;
    if (error == 0 && renameat(folder->descriptor, partial.text, folder->descriptor,
                               folder_name(number, kind).text) != 0)
        error = errno;
    if (error != 0)
        folder_delete(folder, number, FILE_PARTIAL);
    errno = error;
    return error == 0;
}
