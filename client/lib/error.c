/* Describes failures. */
#include "client/lib/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

char *error_text(void)
{
    static _Thread_local char text[ERROR_BYTES];
    return text;
}

void error_set(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error_text(), ERROR_BYTES, format, arguments);
    va_end(arguments);
}

amxgemm_status error_from_errno(const char *what)
{
    if (errno == EMFILE || errno == ENFILE || errno == ETOOMANYREFS)
        return ERROR(LIMIT, "cannot %s: %m", what);
    if (errno == EPIPE || errno == ECONNRESET || errno == ENOTCONN)
        return ERROR(UNAVAILABLE, "cannot %s: the daemon has closed the connection", what);
    return ERROR(NO_MEMORY, "cannot %s: %m", what);
}

void error_prefix(const char *format, ...)
{
    char context[ERROR_BYTES];
    char cause[ERROR_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    memcpy(cause, error_text(), sizeof cause);
    error_set("%s: %s", context, cause);
}

const char *amxgemm_last_error(void)
{
    return error_text();
}

const char *amxgemm_strerror(amxgemm_status status)
{
    static const char *const descriptions[] = {
        [AMXGEMM_OK] = "success",
        [AMXGEMM_ERR_INVALID] = "invalid argument",
        [AMXGEMM_ERR_UNSUPPORTED] = "not supported",
        [AMXGEMM_ERR_NOT_FOUND] = "no such weight",
        [AMXGEMM_ERR_EXISTS] = "the name holds other content",
        [AMXGEMM_ERR_DENIED] = "permission denied",
        [AMXGEMM_ERR_LIMIT] = "over a limit",
        [AMXGEMM_ERR_BUSY] = "the queue is full",
        [AMXGEMM_ERR_NO_MEMORY] = "out of memory",
        [AMXGEMM_ERR_TIMEOUT] = "still running",
        [AMXGEMM_ERR_UNAVAILABLE] = "no daemon answers",
        [AMXGEMM_ERR_INTERRUPTED] = "the daemon was lost during the work",
    };
    size_t count = sizeof descriptions / sizeof descriptions[0];
    return (size_t)status < count ? descriptions[status] : "unknown status";
}
