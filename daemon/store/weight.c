/* Keeps the indexes of IDs and of names. */
#include "daemon/store/weight.h"

#include "daemon/platform/containers.h"
#include "daemon/store/record.h"

#include <xxhash.h>

enum {
    FIRST_CHAINS = 256
};

/* ---- Names ---- */

static int compare_names(const void *left, const void *right)
{
    const struct name *a = left;
    const struct name *b = right;
    return a->space != b->space ? COMPARE(a->space, b->space) : strcmp(a->text, b->text);
}

static struct name *find_name(const struct store *store, uid_t space, const char *text)
{
    return tree_find(&store->names, &(struct name){.space = space, .text = text}, compare_names);
}

static struct name *obtain_name(struct store *store, uid_t space, const char *text,
                                struct failure *failure)
{
    struct name *name = find_name(store, space, text);
    if (!name) {
        size_t bytes = strlen(text) + 1;
        if (!(name = failure_calloc(sizeof *name + bytes, failure)))
            return NULL;
        name->space = space;
        name->text = memcpy(name->storage, text, bytes);
        if (!tree_add(&store->names, name, compare_names, failure))
            return NULL;
    }
    name->references++;
    return name;
}

static void release_name(struct store *store, struct name *name)
{
    if (!name || --name->references > 0)
        return;
    tdelete(name, &store->names, compare_names);
    free(name);
}

struct weight *weight_find_name(const struct store *store, uid_t space, const char *name)
{
    const struct name *found = name ? find_name(store, space, name) : NULL;
    return found ? found->weight : NULL;
}

/* ---- IDs ---- */

/* Every op comes through here, so it is a hash table and not a tree. A user can steer its IDs, but
 * does not know the salt. */
static struct weight **chain_of(const struct store *store, amxgemm_weight_id id)
{
    return &store->ids.chains[(id * (store->salt | 1) >> 32) & (store->ids.chain_count - 1)];
}

static struct weight *find_even_if_vacant(const struct store *store, amxgemm_weight_id id)
{
    struct weight *weight = store->ids.count > 0 ? *chain_of(store, id) : NULL;
    while (weight && weight->id != id)
        weight = weight->next_by_id;
    return weight;
}

static void link_id(struct store *store, struct weight *weight)
{
    struct weight **chain = chain_of(store, weight->id);
    weight->next_by_id = *chain;
    *chain = weight;
}

/* These two are called with the store's lock held. */
static bool index_id(struct store *store, struct weight *weight)
{
    const struct id_table old = store->ids;
    if (old.count == old.chain_count) {
        size_t chain_count = old.count ? 2 * old.count : FIRST_CHAINS;
        struct weight **chains = calloc(chain_count, sizeof(struct weight *));
        if (!chains)
            return false;
        store->ids = (struct id_table){chains, chain_count, old.count};
        for (size_t i = 0; i < old.chain_count; i++)
            for (struct weight *moved = old.chains[i], *next; moved; moved = next) {
                next = moved->next_by_id;
                link_id(store, moved);
            }
        free(old.chains);
    }
    link_id(store, weight);
    store->ids.count++;
    return true;
}

static void unindex_id(struct store *store, const struct weight *weight)
{
    struct weight **link = chain_of(store, weight->id);
    while (*link != weight)
        link = &(*link)->next_by_id;
    *link = weight->next_by_id;
    store->ids.count--;
}

struct weight *weight_find_id(const struct store *store, amxgemm_weight_id id)
{
    struct weight *weight = find_even_if_vacant(store, id);
    return weight && weight->blob ? weight : NULL;
}

amxgemm_weight_id weight_fresh_id(uid_t space, const char *name, const struct identity *identity)
{
    uint64_t seed = XXH3_64bits_withSeed(name, strlen(name), space);
    return id_from_hash(space, XXH3_64bits_withSeed(identity, sizeof *identity, seed));
}

amxgemm_weight_id weight_choose_id(const struct store *store, uid_t space, const char *name,
                                   const struct identity *identity)
{
    const struct weight *namesake = weight_find_name(store, space, name);
    if (namesake && identity_has_same_shape(&namesake->blob->identity, identity))
        return namesake->id;
    return weight_fresh_id(space, name, identity);
}

/* `wanted` has what tells one weight from another: its name, or else its blob and flags. */
static bool is_like(const struct weight *weight, const struct weight *wanted)
{
    if (wanted->is_pinned)
        return weight->is_pinned && weight->blob == wanted->blob &&
               weight->title.flags == wanted->title.flags;
    return wanted->name && weight->name == wanted->name;
}

static struct weight *obtain(struct store *store, struct weight wanted, struct failure *failure)
{
    struct weight *weight;
    for (; (weight = find_even_if_vacant(store, wanted.id));
         wanted.id = id_after(title_space(wanted.title), wanted.id))
        if (is_like(weight, &wanted))
            return weight_hold(weight);

    if (!(weight = failure_calloc(sizeof *weight, failure)))
        return NULL;
    *weight = wanted;
    pthread_mutex_lock(store->lock);
    bool is_indexed = index_id(store, weight);
    pthread_mutex_unlock(store->lock);
    if (!is_indexed) {
        failure_from_errno(failure, "index the weight");
        free(weight);
        return NULL;
    }
    if (weight->is_pinned)
        blob_use(weight->blob);
    if (weight->name)
        weight->name->references++;
    return weight_hold(weight);
}

struct weight *weight_pin(struct store *store, struct blob *blob, bool is_public,
                          amxgemm_weight_id wish, struct failure *failure)
{
    struct title title = {blob->owner, is_public ? AMXGEMM_PUBLIC : 0, NULL};
    if (wish == 0)
        wish =
            id_from_hash(title_space(title),
                         XXH3_64bits_withSeed(&blob->identity, sizeof blob->identity, blob->owner));
    return obtain(store,
                  (struct weight){.id = wish, .title = title, .blob = blob, .is_pinned = true},
                  failure);
}

/* An unnamed weight's ID is as good as random, so that one from another daemon finds nothing. */
struct weight *weight_prepare(struct store *store, struct title title, amxgemm_weight_id wish,
                              struct failure *failure)
{
    struct name *name = NULL;
    if (title.name && !(name = obtain_name(store, title_space(title), title.name, failure)))
        return NULL;
    if (wish == 0)
        wish = id_from_hash(
            title_space(title),
            XXH3_64bits_withSeed(&store->last_stamp, sizeof store->last_stamp, store->salt));
    title.name = name ? name->text : NULL;
    struct weight *weight =
        obtain(store, (struct weight){.id = wish, .title = title, .name = name}, failure);
    release_name(store, name);
    return weight;
}

struct weight *weight_hold(struct weight *weight)
{
    weight->references++;
    return weight;
}

void weight_release(struct store *store, struct weight *weight)
{
    if (!weight || --weight->references > 0)
        return;
    pthread_mutex_lock(store->lock);
    unindex_id(store, weight);
    pthread_mutex_unlock(store->lock);
    if (weight->is_pinned)
        blob_release(store, weight->blob);
    release_name(store, weight->name);
    free(weight);
}

/* ---- Following claims ---- */

static void offset_usage(struct weight *weight, const struct blob *blob, int64_t sign)
{
    if (!blob || !blob->content)
        return;
    const struct usage *usage = &blob->content->usage;
    weight->usage_offset.ops += sign * usage->ops;
    weight->usage_offset.rows += sign * usage->rows;
    weight->usage_offset.compute_ns += sign * usage->compute_ns;
}

struct usage weight_usage(const struct weight *weight)
{
    static const struct usage none;
    const struct content *content = weight->blob ? weight->blob->content : NULL;
    const struct usage *own = content ? &content->usage : &none;
    return (struct usage){weight->usage_offset.ops + own->ops,
                          weight->usage_offset.rows + own->rows,
                          weight->usage_offset.compute_ns + own->compute_ns};
}

static void occupy(struct store *store, struct weight *weight)
{
    weight->serial = ++store->last_serial;
    TAILQ_INSERT_TAIL(&store->weights, weight, in_store);
    store->count++;
    if (weight->name)
        weight->name->weight = weight;
}

static void vacate(struct store *store, struct weight *weight)
{
    TAILQ_REMOVE(&store->weights, weight, in_store);
    store->count--;
    if (weight->name && weight->name->weight == weight)
        weight->name->weight = NULL;
}

void weight_follow_claims(struct store *store, struct weight *weight)
{
    const struct part *latest = LIST_FIRST(&weight->claims);
    struct blob *blob = latest ? latest->blob : NULL;
    if (blob != weight->blob) {
        if (!weight->blob)
            occupy(store, weight);
        else if (!blob)
            vacate(store, weight);
        offset_usage(weight, weight->blob, 1);
        offset_usage(weight, blob, -1);
        weight->blob = blob;
    }
    if (!latest)
        return;
    weight->title.owner = latest->record->title.owner;
    weight->title.flags = latest->record->title.flags;
    for (const struct part *claim = latest; claim && weight->title.flags & AMXGEMM_TRANSIENT;
         claim = LIST_NEXT(claim, in_weight))
        weight->title.flags = claim->record->title.flags;
}
