/* Two queues under one lock. */
#include "daemon/store/scribe.h"

#include <errno.h>

static void *work(void *context)
{
    struct scribe *scribe = context;
    pthread_setname_np(pthread_self(), "scribe");
    pthread_mutex_lock(&scribe->lock);
    for (struct chore *chore; (chore = STAILQ_FIRST(&scribe->waiting)) || !scribe->is_stopping;) {
        if (!chore) {
            pthread_cond_wait(&scribe->has_work, &scribe->lock);
            continue;
        }
        STAILQ_REMOVE_HEAD(&scribe->waiting, link);
        pthread_mutex_unlock(&scribe->lock);
        chore->run(chore);
        pthread_mutex_lock(&scribe->lock);
        STAILQ_INSERT_TAIL(&scribe->done, chore, link);
        scribe->wake(scribe->context);
    }
    pthread_mutex_unlock(&scribe->lock);
    return NULL;
}

bool scribe_start(struct scribe *scribe, void (*wake)(void *context), void *context)
{
    *scribe = (struct scribe){.wake = wake,
                              .context = context,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .has_work = PTHREAD_COND_INITIALIZER};
    STAILQ_INIT(&scribe->waiting);
    STAILQ_INIT(&scribe->done);
    errno = pthread_create(&scribe->thread, NULL, work, scribe);
    scribe->is_running = errno == 0;
    return scribe->is_running;
}

void scribe_stop(struct scribe *scribe)
{
    if (!scribe->is_running)
        return;
    pthread_mutex_lock(&scribe->lock);
    scribe->is_stopping = true;
    pthread_cond_signal(&scribe->has_work);
    pthread_mutex_unlock(&scribe->lock);
    pthread_join(scribe->thread, NULL);
    scribe->is_running = false;
    scribe_collect(scribe);
}

void scribe_submit(struct scribe *scribe, struct chore *chore)
{
    if (!scribe->is_running) {
        chore->run(chore);
        chore->on_return(chore);
        return;
    }
    pthread_mutex_lock(&scribe->lock);
    STAILQ_INSERT_TAIL(&scribe->waiting, chore, link);
    pthread_cond_signal(&scribe->has_work);
    pthread_mutex_unlock(&scribe->lock);
}

void scribe_collect(struct scribe *scribe)
{
    for (;;) {
        pthread_mutex_lock(&scribe->lock);
        struct chore *chore = STAILQ_FIRST(&scribe->done);
        if (chore)
            STAILQ_REMOVE_HEAD(&scribe->done, link);
        pthread_mutex_unlock(&scribe->lock);
        if (!chore)
            return;
        chore->on_return(chore);
    }
}
