/* Two queues under one lock. */
#include "daemon/store/disk/io_thread.h"

#include "daemon/platform/arithmetic.h"

#include <errno.h>

static void *work(void *context)
{
    struct io_thread *io = context;
    pthread_setname_np(pthread_self(), "disk");
    pthread_mutex_lock(&io->lock);
    for (struct io_request *request; (request = TAILQ_FIRST(&io->waiting)) || !io->is_stopping;) {
        if (!request) {
            pthread_cond_wait(&io->has_work, &io->lock);
            continue;
        }
        TAILQ_REMOVE(&io->waiting, request, link);
        request->is_waiting = false;
        io->round = larger(io->round, request->round);
        pthread_mutex_unlock(&io->lock);
        request->run(request);
        pthread_mutex_lock(&io->lock);
        TAILQ_INSERT_TAIL(&io->done, request, link);
        io->wake(io->context);
    }
    pthread_mutex_unlock(&io->lock);
    return NULL;
}

bool io_thread_start(struct io_thread *io, void (*wake)(void *context), void *context)
{
    *io = (struct io_thread){.wake = wake,
                             .context = context,
                             .lock = PTHREAD_MUTEX_INITIALIZER,
                             .has_work = PTHREAD_COND_INITIALIZER};
    TAILQ_INIT(&io->waiting);
    TAILQ_INIT(&io->done);
    errno = pthread_create(&io->thread, NULL, work, io);
    io->is_running = errno == 0;
    return io->is_running;
}

void io_thread_stop(struct io_thread *io)
{
    if (!io->is_running)
        return;
    pthread_mutex_lock(&io->lock);
    io->is_stopping = true;
    pthread_cond_signal(&io->has_work);
    pthread_mutex_unlock(&io->lock);
    pthread_join(io->thread, NULL);
    io->is_running = false;
    io_thread_collect(io);
}

static int64_t next_round(struct io_thread *io, uid_t user)
{
    const struct io_request *other;
    TAILQ_FOREACH_REVERSE(other, &io->waiting, io_queue, link)
    if (other->user == user)
        return larger(other->round, io->round) + 1;
    return io->round + 1;
}

/* The queue is in the order of the rounds. */
static void enqueue(struct io_thread *io, struct io_request *request)
{
    request->round = request->goes_first ? 0 : next_round(io, request->user);
    request->is_waiting = true;
    struct io_request *before = request->goes_first ? NULL : TAILQ_LAST(&io->waiting, io_queue);
    while (before && before->round > request->round)
        before = TAILQ_PREV(before, io_queue, link);
    if (before)
        TAILQ_INSERT_AFTER(&io->waiting, before, request, link);
    else
        TAILQ_INSERT_HEAD(&io->waiting, request, link);
}

void io_thread_submit(struct io_thread *io, struct io_request *request)
{
    if (!io->is_running) {
        request->run(request);
        request->on_return(request);
        return;
    }
    pthread_mutex_lock(&io->lock);
    enqueue(io, request);
    pthread_cond_signal(&io->has_work);
    pthread_mutex_unlock(&io->lock);
}

bool io_thread_withdraw(struct io_thread *io, struct io_request *request)
{
    pthread_mutex_lock(&io->lock);
    bool is_waiting = request->is_waiting;
    if (is_waiting)
        TAILQ_REMOVE(&io->waiting, request, link);
    request->is_waiting = false;
    pthread_mutex_unlock(&io->lock);
    return is_waiting;
}

void io_thread_collect(struct io_thread *io)
{
    for (;;) {
        pthread_mutex_lock(&io->lock);
        struct io_request *request = TAILQ_FIRST(&io->done);
        if (request)
            TAILQ_REMOVE(&io->done, request, link);
        pthread_mutex_unlock(&io->lock);
        if (!request)
            return;
        request->on_return(request);
    }
}
