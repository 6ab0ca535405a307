/* A small stand-in for systemd, for tests and benchmarks: it holds a daemon's listening socket and
 * its descriptor store, and listens to sd_notify on a thread. */
#ifndef MANAGER_MANAGER_H
#define MANAGER_MANAGER_H

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    MANAGER_MAX_STORED = 2048,
    MANAGER_MAX_OTHERS = 256
};

struct stored {
    int descriptor;
    char name[16];
    bool is_polled; /* so it is dropped once it hangs up */
};

/* What the daemons have said. */
struct notices {
    int stored, others; /* descriptors: weights, and the rest */
    int readies, stoppings, pings;
    char status[256];
};

struct manager {
    int listener, notifications;
    pthread_t thread;
    sem_t thread_started;
    pthread_mutex_t lock;
    atomic_bool is_deaf;
    struct notices notices;

    /* The caller's to change between manager_hear and the next daemon. */
    struct stored stored[MANAGER_MAX_STORED], others[MANAGER_MAX_OTHERS];
    int capacity; /* as FileDescriptorStoreMax= */
    bool ignores_removals;
};

/* Returns NULL and sets errno on failure. */
struct manager *manager_create(const char *socket_path);
void manager_destroy(struct manager *manager);

/* Takes in all that has been sent so far. */
struct notices manager_hear(struct manager *manager);

/* Stops reading, with a queue that is full of others' messages, or starts again. */
void manager_set_deaf(struct manager *manager, bool is_deaf);

/* In a child that is about to become the daemon, forked after manager_hear: puts the descriptors
 * and the environment in place, over any other descriptors from 3 up. */
void manager_bequeath(const struct manager *manager);

#endif
