/* Maps files, and lets go of their pages. */
#include "client/ctl/readers/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static bool map(struct bytes *file, int descriptor, struct problem *problem)
{
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return PROBLEM(problem, "%m");
    if (S_ISDIR(status.st_mode))
        return PROBLEM(problem, "this is a folder, not a file");
    if (!S_ISREG(status.st_mode))
        return PROBLEM(problem, "this is a pipe or a device; save its content to a file first");

    const char *start =
        status.st_size ? mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0) : "";
    if (start == MAP_FAILED)
        return PROBLEM(problem, "cannot map the file: %m");
    *file = (struct bytes){start, status.st_size};
    return true;
}

bool mapped_file_open(struct bytes *file, const char *path, struct problem *problem)
{
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return PROBLEM(problem, "%m");
    bool mapped = map(file, descriptor, problem);
    close(descriptor);
    return mapped;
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
