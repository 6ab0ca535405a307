/* Writes each log line in one piece, so that threads and daemons sharing a journal do not mix. */
#include "daemon/platform/log.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    LINE_BYTES = 1024,
    ESCAPE_BYTES = 4,
    QUEUE_BYTES = 64 * 1024,
    FLUSH_SECONDS = 1
};

/* A thread does the waiting. O_NONBLOCK would affect every process that shares the pipe. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool has_writer;
    int64_t dropped_lines;
    size_t bytes;
    char text[QUEUE_BYTES]; /* a line leaves only once it is written */
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

/* How many bytes of UTF-8 here make a control character: one for C0 and DEL, and two for C1. */
static int control_bytes(const unsigned char *text)
{
    if (text[0] == 0xC2 && (text[1] & 0xE0) == 0x80)
        return 2;
    return text[0] < ' ' || text[0] == 0x7F;
}

/* A line may quote a user's text, which must neither start another line nor drive a terminal. */
static void escape(char *to, const unsigned char *from)
{
    while (*from) {
        int bytes = control_bytes(from);
        if (bytes == 0)
            *to++ = (char)*from++;
        while (bytes-- > 0)
            to += snprintf(to, ESCAPE_BYTES + 1, "\\x%02X", *from++);
    }
    *to = '\0';
}

/* Returns false if the queue has no room. */
static bool enqueue(const char *line)
{
    size_t room = sizeof queue.text - queue.bytes;
    size_t bytes = snprintf(queue.text + queue.bytes, room, "amxgemmd: %s\n", line);
    queue.bytes += bytes < room ? bytes : 0;
    return bytes < room;
}

static void *write_lines(void *unused)
{
    pthread_mutex_lock(&queue.lock);
    for (;;) {
        while (queue.bytes == 0)
            pthread_cond_wait(&queue.changed, &queue.lock);
        size_t bytes = strcspn(queue.text, "\n") + 1;
        pthread_mutex_unlock(&queue.lock);
        ssize_t written = TEMP_FAILURE_RETRY(write(STDERR_FILENO, queue.text, bytes));
        pthread_mutex_lock(&queue.lock);

        bytes = written > 0 ? (size_t)written : bytes;
        queue.bytes -= bytes;
        memmove(queue.text, queue.text + bytes, queue.bytes);
        if (queue.bytes == 0 && queue.dropped_lines > 0) {
            char line[LINE_BYTES];
            snprintf(line, sizeof line,
                     "warning: dropped %" PRId64 " lines, as the log was not read",
                     queue.dropped_lines);
            enqueue(line);
            queue.dropped_lines = 0;
        }
        pthread_cond_broadcast(&queue.changed);
    }
    return unused;
}

/* A file has no reader to wait for, and written directly it misses no line before a crash. */
bool log_start(void)
{
    struct stat file;
    if (fstat(STDERR_FILENO, &file) == 0 && S_ISREG(file.st_mode))
        return true;
    pthread_t writer;
    errno = pthread_create(&writer, NULL, write_lines, NULL);
    if (errno != 0)
        return false;
    pthread_detach(writer);
    queue.has_writer = true;
    return true;
}

void log_flush(void)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += FLUSH_SECONDS;
    pthread_mutex_lock(&queue.lock);
    while (queue.bytes > 0 && pthread_cond_timedwait(&queue.changed, &queue.lock, &deadline) == 0)
        continue;
    pthread_mutex_unlock(&queue.lock);
}

void log_line(const char *format, ...)
{
    char line[LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);

    char escaped[LINE_BYTES * ESCAPE_BYTES];
    escape(escaped, (const unsigned char *)line);
    if (!queue.has_writer) {
        fprintf(stderr, "amxgemmd: %s\n", escaped);
        return;
    }
    pthread_mutex_lock(&queue.lock);
    queue.dropped_lines += queue.dropped_lines > 0 || !enqueue(escaped);
    pthread_cond_broadcast(&queue.changed);
    pthread_mutex_unlock(&queue.lock);
}
