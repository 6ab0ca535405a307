/* A file's times tell of every change but one: a write through a shared mapping moves them only if
 * it faults, and a page that is writable already does not. Writing a file back to its disk protects
 * its pages again. A file that is only in memory is never written back, and so is hashed instead.
 */
#include "client/ctl/readers/watch.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static struct watched {
    struct watched *next;
    struct stat status;
    bool is_hashed;
    uint64_t hash;
    char path[];
} * watched_files;

static bool is_same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* A file's times move in ticks, so a write within the tick of the last one would go unseen. */
static void await_next_tick(struct timespec changed)
{
    struct timespec now, tick;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    clock_getres(CLOCK_REALTIME_COARSE, &tick);
    if (is_same_time(now, changed))
        nanosleep(&tick, NULL);
}

static bool hash_file(int descriptor, uint64_t *hash)
{
    static char piece[128 * 1024];
    ssize_t bytes;
    *hash = 0;
    for (off_t at = 0; (bytes = pread(descriptor, piece, sizeof piece, at)) > 0; at += bytes)
        *hash = XXH3_64bits_withSeed(piece, bytes, *hash);
    return bytes == 0;
}

/* A lease is refused while anybody has the file open or mapped for writing, and to all but its
 * owner and root. Opening it for writing meanwhile would signal us, and SIGURG does nothing. */
static bool has_surely_no_writer(int descriptor)
{
    return fcntl(descriptor, F_SETSIG, SIGURG) == 0 &&
           fcntl(descriptor, F_SETLEASE, F_RDLCK) == 0 &&
           fcntl(descriptor, F_SETLEASE, F_UNLCK) == 0;
}

/* A file that has just been downloaded is spared the wait for its disk, if that is safe. In an
 * overlay a mapping is of the file beneath, which a lease does not see. A sync that fails has
 * either protected the pages all the same, or found a read-only file system. */
static bool expose_mapped_writes(struct watched *file, int descriptor)
{
    struct statfs system = {0};
    fstatfs(descriptor, &system);
    const bool is_in_memory = system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC ||
                              system.f_type == HUGETLBFS_MAGIC;
    const bool is_overlay = system.f_type == OVERLAYFS_SUPER_MAGIC;
    if (!is_in_memory && (is_overlay || !has_surely_no_writer(descriptor)))
        fdatasync(descriptor);
    file->is_hashed = is_in_memory || is_overlay; /* which may be volatile, or lie on a tmpfs */
    return !file->is_hashed || hash_file(descriptor, &file->hash);
}

static bool is_as_it_was(const struct stat *then, const struct stat *now)
{
    return now->st_dev == then->st_dev && now->st_ino == then->st_ino &&
           now->st_size == then->st_size && is_same_time(now->st_mtim, then->st_mtim) &&
           is_same_time(now->st_ctim, then->st_ctim);
}

bool watch_add(int descriptor, const char *path, const struct stat *status, struct problem *problem)
{
    for (const struct watched *file = watched_files; file; file = file->next)
        if (is_as_it_was(&file->status, status) && strcmp(file->path, path) == 0)
            return true;

    struct watched *file = malloc(sizeof *file + strlen(path) + 1);
    if (!file)
        return OUT_OF_MEMORY(problem);
    *file = (struct watched){.next = watched_files, .status = *status};
    memcpy(file->path, path, strlen(path) + 1);
    watched_files = file;
    await_next_tick(status->st_ctim);
    return expose_mapped_writes(file, descriptor) || PROBLEM(problem, "%m");
}

static bool has_same_hash(const struct watched *file)
{
    const int descriptor = open(file->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    uint64_t hash;
    const bool is_same = hash_file(descriptor, &hash) && hash == file->hash;
    close(descriptor);
    return is_same;
}

bool watch_check_unchanged(struct problem *problem)
{
    for (const struct watched *file = watched_files; file; file = file->next) {
        struct stat now;
        if (stat(file->path, &now) != 0 || !is_as_it_was(&file->status, &now) ||
            (file->is_hashed && !has_same_hash(file)))
            return PROBLEM(problem, "%s: " WATCH_CHANGED, file->path);
    }
    return true;
}
