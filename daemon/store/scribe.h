/* A thread that waits for the disk, so that neither the loop nor the pool does. It runs its jobs in
 * order, and hands each back to the loop. */
#ifndef STORE_SCRIBE_H
#define STORE_SCRIBE_H

#include <pthread.h>
#include <stdbool.h>
#include <sys/queue.h>

/* The first member of a struct that holds whatever the work needs. */
struct chore {
    void (*run)(struct chore *chore);       /* on the scribe's thread */
    void (*on_return)(struct chore *chore); /* on the loop's */
    STAILQ_ENTRY(chore) link;
};

struct scribe {
    pthread_t thread;
    bool is_running;
    void (*wake)(void *context); /* called on its thread when a chore is done */
    void *context;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t has_work;
    STAILQ_HEAD(, chore) waiting, done;
    bool is_stopping;
};

/* It must then stay where it is. Returns false and sets errno on failure. */
bool scribe_start(struct scribe *scribe, void (*wake)(void *context), void *context);

/* Returns once it has run every chore, and they have been collected. One that is submitted later
 * runs at once, on the caller's thread. It does nothing to a scribe of zeroes. */
void scribe_stop(struct scribe *scribe);

void scribe_submit(struct scribe *scribe, struct chore *chore);

/* Calls on_return for each chore that is done. */
void scribe_collect(struct scribe *scribe);

#endif
