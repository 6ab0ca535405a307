/* How a library that is preloaded into the daemon shares memory with its test. */
#ifndef SUPPORT_PRELOADED_H
#define SUPPORT_PRELOADED_H

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Maps the file that an environment variable names, or aborts. */
static inline void *preloaded_map(const char *variable, size_t bytes)
{
    const char *path = getenv(variable);
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    void *shared = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED)
        abort();
    close(file);
    return shared;
}

#endif
