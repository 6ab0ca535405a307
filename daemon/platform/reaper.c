/* Queues mappings through a pipe, whose small writes are atomic. */
#include "daemon/platform/reaper.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    READ_END,
    WRITE_END
};

struct reaper {
    int pipe[2];
    pthread_t thread;
    _Atomic int64_t pending_bytes;
    pthread_mutex_t lock; /* held to lower that, so that no waiter misses it */
    pthread_cond_t has_closed;
};

static void close_pending(struct reaper *reaper, struct mapping *mapping)
{
    int64_t bytes = mapping->bytes;
    mapping_close(mapping);
    pthread_mutex_lock(&reaper->lock);
    reaper->pending_bytes -= bytes;
    pthread_cond_broadcast(&reaper->has_closed);
    pthread_mutex_unlock(&reaper->lock);
}

static void *reap(void *context)
{
    struct reaper *reaper = context;
    struct mapping mapping;
    while (TEMP_FAILURE_RETRY(read(reaper->pipe[READ_END], &mapping, sizeof mapping)) > 0)
        close_pending(reaper, &mapping);
    return NULL;
}

struct reaper *reaper_create(void)
{
    struct reaper *reaper = malloc(sizeof *reaper);
    if (!reaper)
        return NULL;
    *reaper =
        (struct reaper){.lock = PTHREAD_MUTEX_INITIALIZER, .has_closed = PTHREAD_COND_INITIALIZER};
    if (pipe2(reaper->pipe, O_CLOEXEC) == 0) {
        fcntl(reaper->pipe[WRITE_END], F_SETPIPE_SZ, (int)MIB); /* for a whole model at once */
        errno = pthread_create(&reaper->thread, NULL, reap, reaper);
        if (errno == 0)
            return reaper;
        close(reaper->pipe[READ_END]);
        close(reaper->pipe[WRITE_END]);
    }
    free(reaper);
    return NULL;
}

void reaper_destroy(struct reaper *reaper)
{
    if (!reaper)
        return;
    close(reaper->pipe[WRITE_END]);
    pthread_join(reaper->thread, NULL);
    close(reaper->pipe[READ_END]);
    free(reaper);
}

void reaper_take(struct reaper *reaper, struct mapping *mapping)
{
    if (!mapping->base)
        return;
    reaper->pending_bytes += mapping->bytes;
    if (write(reaper->pipe[WRITE_END], mapping, sizeof *mapping) < 0)
        close_pending(reaper, mapping);
    *mapping = (struct mapping){0};
}

int64_t reaper_pending_bytes(const struct reaper *reaper)
{
    return reaper->pending_bytes;
}

void reaper_await(struct reaper *reaper, int64_t pending_bytes)
{
    if (reaper->pending_bytes <= pending_bytes)
        return;
    pthread_mutex_lock(&reaper->lock);
    while (reaper->pending_bytes > pending_bytes)
        pthread_cond_wait(&reaper->has_closed, &reaper->lock);
    pthread_mutex_unlock(&reaper->lock);
}
