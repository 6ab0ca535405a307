/* Lines for the operator, on standard error. Any thread may log. */
#ifndef PLATFORM_LOG_H
#define PLATFORM_LOG_H

#include <stdbool.h>

void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* From now on logging never waits for a reader. Lines that it leaves unread for too long are
 * dropped, and counted in a later one. Returns false and sets errno on failure. */
bool log_start(void);

/* Before exiting: gives the reader a moment to take the last lines. */
void log_flush(void);

#endif
