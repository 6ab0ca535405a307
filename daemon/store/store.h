/* The registered weights, by ID and by name. Only the loop changes them. */
#ifndef STORE_STORE_H
#define STORE_STORE_H

#include "daemon/store/content.h"
#include "daemon/store/keeper.h"

#include <pthread.h>
#include <sys/queue.h>

/* Each user has a space of names, and public weights share one more. */
#define STORE_PUBLIC_SPACE ((uid_t)-1)

/* Whose a weight is, and what it is called. */
struct title {
    uid_t owner;
    uint32_t flags;   /* AMXGEMM_PUBLIC and AMXGEMM_TRANSIENT */
    const char *name; /* NULL if unnamed */
};

LIST_HEAD(hold_list, hold);

struct weight {
    struct title title;
    amxgemm_weight_id id;
    uint64_t serial; /* rises in the order of registration, from 1 */
    struct content *content;
    int slot;
    struct hold_list holds; /* see hold.h */
    TAILQ_ENTRY(weight) in_store;
    char name_storage[];
};

struct store {
    pthread_mutex_t *lock; /* taken for changes, so that another thread can find weights by ID */
    struct depot depot;
    struct keeper keeper;
    TAILQ_HEAD(, weight) weights; /* by serial */
    void *by_id, *by_name;        /* tsearch trees */
    int64_t count;
    uint64_t last_serial;
    int64_t last_stamp;
    int64_t packings; /* contents ever completed */
};

/* Starts from zeroes. */
void store_init(struct store *store, pthread_mutex_t *lock, struct reaper *reaper);
void store_clear(struct store *store);

/* Both return NULL if there is no such weight. */
struct weight *store_find_id(const struct store *store, amxgemm_weight_id id);
struct weight *store_find_name(const struct store *store, uid_t space, const char *name);

/* Seals a full content, hands it to the keeper if it has a name, and gives it to the weight of that
 * name, which keeps its ID, or else to a new weight. Takes its own reference. If the
 * keeper is BUSY, nothing has changed and it may be tried again. */
struct weight *store_publish(struct store *store, struct title title, struct content *content,
                             struct failure *failure);

/* The last step of that, for a content that has its label and slot already. */
struct weight *store_install(struct store *store, struct title title, struct content *content,
                             int slot, struct failure *failure);

/* The first may tell the keeper later. The second tells it now, or fails as the keeper does. */
void store_remove(struct store *store, struct weight *weight);
bool store_drop(struct store *store, struct weight *weight, struct failure *failure);

static inline uid_t title_space(struct title title)
{
    return title.flags & AMXGEMM_PUBLIC ? STORE_PUBLIC_SPACE : title.owner;
}

/* A name in quotes, cut short if need be to leave room in a message for the cause. */
struct quoted_name {
    char text[256];
};
struct quoted_name quote_name(const char *name);

#endif
