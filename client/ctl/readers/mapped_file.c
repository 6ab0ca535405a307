/* Maps files, and lets go of their pages. */
#include "client/ctl/readers/mapped_file.h"

#include "client/ctl/readers/watch.h"
#include "client/ctl/terminal.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Every file that the program has mapped, the latest first. They are kept until it ends. */
static struct opened {
    struct opened *next;
    struct bytes mapping; /* the addresses may be a later file's by now */
    char path[];
} * opened_files;

/* The fault comes from this thread's own read of the file, at which it holds no lock of stdio's.
 * Nothing needs undoing: the daemon discards a draft whose client has gone. */
static void end_for_fault(int number, siginfo_t *fault, void *context)
{
    (void)context;
    for (const struct opened *file = opened_files; file; file = file->next) {
        if ((uintptr_t)fault->si_addr - (uintptr_t)file->mapping.start < file->mapping.count) {
            TELL("%s: its disk failed, or " WATCH_CHANGED, file->path);
            _exit(EXIT_FAILURE);
        }
    }
    raise(number);
}

static bool remember(struct bytes mapping, const char *path)
{
    struct opened *file = malloc(sizeof *file + strlen(path) + 1);
    if (!file)
        return false;
    *file = (struct opened){opened_files, mapping};
    memcpy(file->path, path, strlen(path) + 1);
    if (!opened_files)
        sigaction(SIGBUS,
                  &(struct sigaction){.sa_sigaction = end_for_fault,
                                      .sa_flags = (int)(SA_SIGINFO | SA_RESETHAND)},
                  NULL);
    opened_files = file;
    return true;
}

static bool map(struct bytes *file, int descriptor, const char *path, bool is_watched,
                struct problem *problem)
{
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return PROBLEM(problem, "%m");
    if (S_ISDIR(status.st_mode))
        return PROBLEM(problem, "this is a folder, not a file");
    if (!S_ISREG(status.st_mode))
        return PROBLEM(problem, "this is a pipe or a device; save its content to a file first");
    if (is_watched && !watch_add(descriptor, path, &status, problem))
        return false;

    const char *start =
        status.st_size ? mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0) : "";
    if (start == MAP_FAILED)
        return PROBLEM(problem, "cannot map the file: %m");
    const struct bytes mapping = {start, status.st_size};
    if (!remember(mapping, path)) {
        mapped_file_close(mapping);
        return OUT_OF_MEMORY(problem);
    }
    *file = mapping;
    return true;
}

bool mapped_file_open(struct bytes *file, const char *path, struct problem *problem)
{
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return PROBLEM(problem, "%m");
    bool mapped = map(file, descriptor, path, true, problem);
    close(descriptor);
    return mapped;
}

bool mapped_file_open_own(struct bytes *file, int descriptor, const char *name,
                          struct problem *problem)
{
    return map(file, descriptor, name, false, problem);
}

void mapped_file_release(struct bytes part)
{
    size_t lead = (uintptr_t)part.start % getpagesize();
    if (part.count > 0)
        madvise((char *)part.start - lead, lead + part.count, MADV_DONTNEED);
}

void mapped_file_close(struct bytes file)
{
    if (file.count > 0)
        munmap((char *)file.start, file.count);
}
