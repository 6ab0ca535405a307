/* A step is a write, a sync, a change of a name, or a message to the service manager. */
#include "tests/faults/faults.h"

#include "tests/support/preloaded.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static struct faults *faults;
static _Thread_local bool has_unsynced_writes;

__attribute__((constructor)) static void map_orders(void)
{
    faults = preloaded_map("FAULTS_FILE", sizeof *faults);
}

/* A step that is not on the disk cannot fail, and counts only towards a kill. */
static bool fails(bool is_on_disk)
{
    if (faults->countdown <= 0 || (faults->error && !is_on_disk) || --faults->countdown != 0)
        return false;
    if (!faults->error)
        raise(SIGKILL);
    errno = faults->error;
    return true;
}

static int refuse(void)
{
    errno = EIO;
    return -1;
}

static bool sync_fails(void)
{
    faults->syncs_waiting++;
    while (faults->is_paused)
        usleep(1000);
    faults->syncs_waiting--;
    return fails(true);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

/* Of the daemon's files, only those on the disk are opened just for writing. */
ssize_t pwrite(int file, const void *data, size_t bytes, off_t offset)
{
    bool is_on_disk = (fcntl(file, F_GETFL) & O_ACCMODE) == O_WRONLY;
    has_unsynced_writes |= is_on_disk;
    return fails(is_on_disk) ? -1 : REAL(pwrite)(file, data, bytes, offset);
}

/* Labels are read from offset 0. */
ssize_t pread(int file, void *data, size_t bytes, off_t offset)
{
    if (faults && faults->fails_payload_reads && offset > 0)
        return refuse();
    return REAL(pread)(file, data, bytes, offset);
}

/* Neither really syncs, since no test cuts the power. */
int fdatasync(int file)
{
    (void)file;
    has_unsynced_writes = false;
    return sync_fails() ? -1 : 0;
}

int fsync(int folder)
{
    (void)folder;
    if (sync_fails())
        return -1;
    faults->unsynced_names = 0;
    return 0;
}

int renameat(int folder, const char *from, int same_folder, const char *to)
{
    if (faults->fails_content_writes && strstr(to, ".content"))
        return refuse();
    if (fails(true))
        return -1;
    if (!strstr(to, ".holders")) {
        faults->premature_renames += has_unsynced_writes && strstr(from, ".partial");
        faults->unsynced_names++;
    }
    has_unsynced_writes = false;
    return REAL(renameat)(folder, from, same_folder, to);
}

int unlinkat(int folder, const char *name, int flags)
{
    if (faults->fails_deletions)
        return refuse();
    return fails(false) ? -1 : REAL(unlinkat)(folder, name, flags);
}

ssize_t sendmsg(int socket, const struct msghdr *message, int flags)
{
    return message->msg_name && fails(false) ? -1 : REAL(sendmsg)(socket, message, flags);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
