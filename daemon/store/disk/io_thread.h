/* A thread that waits for the disk, so that neither the loop nor the pool does. It runs each user's
 * requests in order, with the users taking turns, and hands each request back to the loop. */
#ifndef STORE_IO_THREAD_H
#define STORE_IO_THREAD_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>
#include <sys/types.h>

/* The first member of a struct that holds whatever the work needs. */
struct io_request {
    void (*run)(struct io_request *request);       /* on the I/O thread */
    void (*on_return)(struct io_request *request); /* on the loop's */
    uid_t user;
    bool goes_first; /* before all that wait, whoever's they are */

    /* The thread's. */
    int64_t round; /* in which it runs; each user has one request in each */
    bool is_waiting;
    TAILQ_ENTRY(io_request) link;
};

struct io_thread {
    pthread_t thread;
    bool is_running;
    void (*wake)(void *context); /* called on its thread when a request is done */
    void *context;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t has_work;
    TAILQ_HEAD(io_queue, io_request) waiting, done;
    int64_t round; /* that has been reached */
    bool is_stopping;
};

/* It must then stay where it is. Returns false and sets errno on failure. */
bool io_thread_start(struct io_thread *io, void (*wake)(void *context), void *context);

/* Returns once it has run every request, and they have been collected. One that is submitted later
 * runs at once, on the caller's thread. It does nothing to one of zeroes. */
void io_thread_stop(struct io_thread *io);

void io_thread_submit(struct io_thread *io, struct io_request *request);

/* Takes a submitted request back, unless it has begun. */
bool io_thread_withdraw(struct io_thread *io, struct io_request *request);

/* Calls on_return for each request that is done. */
void io_thread_collect(struct io_thread *io);

#endif
