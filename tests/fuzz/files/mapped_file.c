/* Stands in for client/ctl/readers/mapped_file.c. A real mapping forgives a read past the file's
 * end, up to the end of the page. Here the file ends at a guard page, which also stops Jansson,
 * whose reads the sanitizer does not see. */
#include "client/ctl/readers/mapped_file.h"

#include "daemon/platform/mapping.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* What lies before the file is poisoned, and never empty. */
static size_t lead_bytes(size_t file_bytes)
{
    return round_up(file_bytes, PAGE_BYTES) - file_bytes + PAGE_BYTES;
}

bool mapped_file_open(struct bytes *file, const char *path, struct problem *problem)
{
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return PROBLEM(problem, "this is not a file");
    size_t bytes = status.st_size;
    size_t lead = lead_bytes(bytes);
    char *base = mmap(NULL, lead + bytes + PAGE_BYTES, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(base != MAP_FAILED);
    REQUIRE(mprotect(base + lead + bytes, PAGE_BYTES, PROT_NONE) == 0);
    ASAN_POISON_MEMORY_REGION(base, lead);

    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    REQUIRE(read(descriptor, base + lead, bytes) == (ssize_t)bytes);
    close(descriptor);
    *file = (struct bytes){base + lead, bytes};
    return true;
}

/* Only a converter's output comes this way. */
bool mapped_file_open_own(struct bytes *file, int descriptor, const char *name,
                          struct problem *problem)
{
    (void)file, (void)descriptor, (void)name;
    return PROBLEM(problem, "no file is converted here");
}

void mapped_file_release(struct bytes part)
{
    (void)part;
}

void mapped_file_close(struct bytes file)
{
    if (!file.start)
        return;
    size_t lead = lead_bytes(file.count);
    char *base = (char *)file.start - lead;
    ASAN_UNPOISON_MEMORY_REGION(base, lead);
    REQUIRE(munmap(base, lead + file.count + PAGE_BYTES) == 0);
}
