/* The calling thread's latest failure, as amxgemm_last_error reports it. */
#ifndef LIB_ERROR_H
#define LIB_ERROR_H

#include "amxgemm.h"

enum {
    ERROR_BYTES = 640
};

/* This thread's ERROR_BYTES of text. */
char *error_text(void);

void error_set(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Sets the text and yields the status, for `return ERROR(INVALID, ...)`. */
#define ERROR(status, ...) (error_set(__VA_ARGS__), AMXGEMM_ERR_##status)

/* For a system call that set errno while trying to do `what`. */
amxgemm_status error_from_errno(const char *what);

/* Puts something before the text, such as which op of a list it is about. */
void error_prefix(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
