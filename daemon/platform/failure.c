/* Builds failures. */
#include "daemon/platform/failure.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void failure_set(struct failure *failure, amxgemm_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure->message, sizeof failure->message, format, arguments);
    va_end(arguments);
    failure->status = status;
    failure->is_shortage = false;
}

void failure_from_errno(struct failure *failure, const char *what)
{
    const char *limit = errno == EMFILE || errno == ENFILE ? "open files (ulimit -n)"
                        : errno == EFBIG                   ? "the size of a file (ulimit -f)"
                                                           : NULL;
    if (limit)
        failure_set(failure, AMXGEMM_ERR_LIMIT,
                    "the daemon cannot %s: %m; have the operator raise its limit on %s", what,
                    limit);
    else
        failure_set(failure, AMXGEMM_ERR_NO_MEMORY, "the daemon cannot %s: %m", what);
}

void *failure_calloc(size_t bytes, struct failure *failure)
{
    void *object = calloc(1, bytes);
    if (!object)
        failure_from_errno(failure, "allocate memory");
    return object;
}
