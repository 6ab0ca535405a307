/* Keeps the two indexes of weights, and the keeper, in step. */
#include "daemon/store/store.h"

#include "daemon/platform/clock.h"
#include "daemon/store/hold.h"

#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

static int compare_ids(const void *left, const void *right)
{
    amxgemm_weight_id a = ((const struct weight *)left)->id;
    amxgemm_weight_id b = ((const struct weight *)right)->id;
    return (a > b) - (a < b);
}

static int compare_names(const void *left, const void *right)
{
    struct title a = ((const struct weight *)left)->title;
    struct title b = ((const struct weight *)right)->title;
    if (title_space(a) != title_space(b))
        return title_space(a) > title_space(b) ? 1 : -1;
    return strcmp(a.name, b.name);
}

void store_init(struct store *store, pthread_mutex_t *lock, struct reaper *reaper)
{
    store->lock = lock;
    store->depot.reaper = reaper;
    TAILQ_INIT(&store->weights);
}

void store_clear(struct store *store)
{
    for (struct weight *weight = TAILQ_FIRST(&store->weights), *next; weight; weight = next) {
        next = TAILQ_NEXT(weight, in_store);
        store_remove(store, weight);
    }
}

struct weight *store_find_id(const struct store *store, amxgemm_weight_id id)
{
    struct weight **found = tfind(&(struct weight){.id = id}, &store->by_id, compare_ids);
    return found ? *found : NULL;
}

struct weight *store_find_name(const struct store *store, uid_t space, const char *name)
{
    struct weight key = {.title = {.owner = space, .name = name}};
    struct weight **found = name ? tfind(&key, &store->by_name, compare_names) : NULL;
    return found ? *found : NULL;
}

static struct weight *insert(struct store *store, struct title title, struct content *content,
                             int slot, struct failure *failure)
{
    size_t name_bytes = title.name ? strlen(title.name) + 1 : 0;
    struct weight *weight = failure_calloc(sizeof *weight + name_bytes, failure);
    if (!weight)
        return NULL;
    title.name = title.name ? memcpy(weight->name_storage, title.name, name_bytes) : NULL;
    weight->title = title;
    weight->id = content->id;
    weight->serial = ++store->last_serial;
    weight->content = content_hold(content);
    store->count++;
    TAILQ_INSERT_TAIL(&store->weights, weight, in_store);

    pthread_mutex_lock(store->lock);
    bool indexed = tsearch(weight, &store->by_id, compare_ids) &&
                   (!title.name || tsearch(weight, &store->by_name, compare_names));
    pthread_mutex_unlock(store->lock);
    if (!indexed) {
        failure_from_errno(failure, "index the weight");
        store_remove(store, weight);
        return NULL;
    }
    weight->slot = slot;
    return weight;
}

/* The old copy leaves the keeper last. After a crash in between, the stamps tell which is which. */
static void replace(struct store *store, struct weight *weight, struct title title,
                    struct content *content, int slot)
{
    struct content *old = weight->content;
    content->usage = (struct usage){old->usage.ops, old->usage.rows, old->usage.compute_ns};
    pthread_mutex_lock(store->lock);
    weight->content = content_hold(content);
    weight->title.flags = title.flags;
    pthread_mutex_unlock(store->lock);
    content_release(old);

    if (!(title.flags & AMXGEMM_TRANSIENT))
        hold_forget_weight(weight);
    keeper_withdraw(&store->keeper, weight->slot);
    weight->slot = slot;
}

struct weight *store_install(struct store *store, struct title title, struct content *content,
                             int slot, struct failure *failure)
{
    content->packed.scope = title_space(title);
    content->is_kept = slot != KEEPER_NO_SLOT;
    store->last_stamp = larger(store->last_stamp, content->stamp);
    struct weight *namesake = store_find_name(store, title_space(title), title.name);
    struct weight *same_id = store_find_id(store, content->id);
    if (namesake && namesake == same_id && namesake->title.owner == title.owner) {
        replace(store, namesake, title, content, slot);
        return namesake;
    }

    /* These can be left by a daemon that passed over another version's weights. */
    if (namesake)
        store_remove(store, namesake);
    if (same_id && same_id != namesake)
        store_remove(store, same_id);
    return insert(store, title, content, slot, failure);
}

/* Random, so that an ID from another daemon, or of a lost weight, finds nothing here. */
static amxgemm_weight_id choose_id(const struct store *store)
{
    amxgemm_weight_id id = 0;
    do {
        if (getrandom(&id, sizeof id, 0) < 0 && errno != EINTR)
            abort(); /* only a seccomp filter can refuse it */
    } while (id == 0 || store_find_id(store, id));
    return id;
}

static bool seal(const struct store *store, struct title title, struct content *content,
                 struct failure *failure)
{
    const struct weight *namesake = store_find_name(store, title_space(title), title.name);
    struct label label = {
        .flags = title.flags,
        .id = namesake ? namesake->id : choose_id(store),
        .stamp = larger(clock_now_ns(), store->last_stamp + 1),
        .owner = title.owner,
        .name_bytes = title.name ? strlen(title.name) : 0,
    };
    if (title.name)
        memcpy(label.name, title.name, label.name_bytes);
    return content_seal(content, &label, failure);
}

/* Stamps must rise in the order of publishing, so a content is sealed only when its turn has come.
 */
struct weight *store_publish(struct store *store, struct title title, struct content *content,
                             struct failure *failure)
{
    int slot = KEEPER_NO_SLOT;
    if ((title.name && !keeper_check_ready(&store->keeper, failure)) ||
        (content->id == 0 && !seal(store, title, content, failure)) ||
        (title.name && !keeper_deposit(&store->keeper, content->descriptor, &slot, failure)))
        return NULL;
    content_close_file(content);

    struct weight *weight = store_install(store, title, content, slot, failure);
    if (weight)
        store->packings++;
    else
        keeper_withdraw(&store->keeper, slot);
    return weight;
}

void store_remove(struct store *store, struct weight *weight)
{
    pthread_mutex_lock(store->lock);
    tdelete(weight, &store->by_id, compare_ids);
    if (weight->title.name)
        tdelete(weight, &store->by_name, compare_names);
    pthread_mutex_unlock(store->lock);

    TAILQ_REMOVE(&store->weights, weight, in_store);
    store->count--;
    hold_forget_weight(weight);
    keeper_withdraw(&store->keeper, weight->slot);
    content_release(weight->content);
    free(weight);
}

bool store_drop(struct store *store, struct weight *weight, struct failure *failure)
{
    if (!keeper_withdraw_now(&store->keeper, weight->slot, failure))
        return false;
    weight->slot = KEEPER_NO_SLOT;
    store_remove(store, weight);
    return true;
}

struct quoted_name quote_name(const char *name)
{
    struct quoted_name quoted;
    int bytes = (int)strnlen(name, sizeof quoted.text - sizeof "\"...\"");
    while (bytes > 0 && (name[bytes] & 0xC0) == 0x80) /* inside a UTF-8 character */
        bytes--;
    snprintf(quoted.text, sizeof quoted.text, "\"%.*s%s\"", bytes, name, name[bytes] ? "..." : "");
    return quoted;
}
