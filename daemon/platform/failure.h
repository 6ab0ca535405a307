/* A refusal on its way to whoever asked: a status, and a sentence that names the cause. */
#ifndef PLATFORM_FAILURE_H
#define PLATFORM_FAILURE_H

#include "amxgemm.h"

#include <stdbool.h>

struct failure {
    amxgemm_status status;
    char message[512];
    bool is_shortage; /* of room under a limit or in the budget, which freeing something may cure */
};

void failure_set(struct failure *failure, amxgemm_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Fills in a failure and yields false, for `return FAIL(...)`. */
#define FAIL(failure, ...) (failure_set(failure, __VA_ARGS__), false)

/* For a system call that set errno while trying to do `what`. */
void failure_from_errno(struct failure *failure, const char *what);

/* Like calloc for one object, but explains a null result. */
void *failure_calloc(size_t bytes, struct failure *failure);

#endif
