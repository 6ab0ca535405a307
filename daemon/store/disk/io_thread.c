/* Two queues under one lock. */
#include "daemon/store/disk/io_thread.h"

#include <errno.h>

static void *work(void *context)
{
    struct io_thread *io = context;
    pthread_setname_np(pthread_self(), "disk");
    pthread_mutex_lock(&io->lock);
    for (struct io_request *request; (request = STAILQ_FIRST(&io->waiting)) || !io->is_stopping;) {
        if (!request) {
            pthread_cond_wait(&io->has_work, &io->lock);
            continue;
        }
        STAILQ_REMOVE_HEAD(&io->waiting, link);
        pthread_mutex_unlock(&io->lock);
        request->run(request);
        pthread_mutex_lock(&io->lock);
        STAILQ_INSERT_TAIL(&io->done, request, link);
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
    STAILQ_INIT(&io->waiting);
    STAILQ_INIT(&io->done);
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

void io_thread_submit(struct io_thread *io, struct io_request *request)
{
    if (!io->is_running) {
        request->run(request);
        request->on_return(request);
        return;
    }
    pthread_mutex_lock(&io->lock);
    STAILQ_INSERT_TAIL(&io->waiting, request, link);
    pthread_cond_signal(&io->has_work);
    pthread_mutex_unlock(&io->lock);
}

void io_thread_collect(struct io_thread *io)
{
    for (;;) {
        pthread_mutex_lock(&io->lock);
        struct io_request *request = STAILQ_FIRST(&io->done);
        if (request)
            STAILQ_REMOVE_HEAD(&io->done, link);
        pthread_mutex_unlock(&io->lock);
        if (!request)
            return;
        request->on_return(request);
    }
}
