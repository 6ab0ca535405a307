/* A preloaded library that counts a process's allocations, in the file that $CENSUS_FILE names. */
#include "tests/support/preloaded.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>

/* glibc's own, under the second names that it exports them by. */
void *real_malloc(size_t bytes) __asm__("__libc_malloc");
void *real_calloc(size_t count, size_t bytes) __asm__("__libc_calloc");
void *real_realloc(void *old, size_t bytes) __asm__("__libc_realloc");
void *real_memalign(size_t alignment, size_t bytes) __asm__("__libc_memalign");

static _Atomic int64_t before_start;
static _Atomic int64_t *allocations = &before_start;

__attribute__((constructor)) static void start(void)
{
    allocations = preloaded_map("CENSUS_FILE", sizeof *allocations);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
void *malloc(size_t bytes)
{
    ++*allocations;
    return real_malloc(bytes);
}

void *calloc(size_t count, size_t bytes)
{
    ++*allocations;
    return real_calloc(count, bytes);
}

void *realloc(void *old, size_t bytes)
{
    ++*allocations;
    return real_realloc(old, bytes);
}

void *aligned_alloc(size_t alignment, size_t bytes)
{
    ++*allocations;
    return real_memalign(alignment, bytes);
}

int posix_memalign(void **out, size_t alignment, size_t bytes)
{
    *out = aligned_alloc(alignment, bytes);
    return *out ? 0 : ENOMEM;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
