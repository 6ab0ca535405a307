/* Keeps the index of contents, the keeper and the archive in step. */
#include "daemon/store/blob.h"

#include "daemon/platform/containers.h"
#include "daemon/store/disk/archive.h"

#include <xxhash.h>

static int compare_blobs(const void *left, const void *right)
{
    const struct blob *a = left;
    const struct blob *b = right;
    return a->owner != b->owner ? COMPARE(a->owner, b->owner)
                                : memcmp(&a->identity, &b->identity, sizeof a->identity);
}

struct blob *blob_find(const struct store *store, uid_t owner, const struct identity *identity)
{
    return tree_find(&store->blobs, &(struct blob){.owner = owner, .identity = *identity},
                     compare_blobs);
}

_Static_assert(offsetof(struct identity, hash) == 2 * sizeof(int64_t),
               "n and k come first, so the tree is in the order of compare_sizes too");

static int compare_sizes(const void *left, const void *right)
{
    const struct blob *a = left;
    const struct blob *b = right;
    return a->owner != b->owner
               ? COMPARE(a->owner, b->owner)
               : memcmp(&a->identity, &b->identity, offsetof(struct identity, hash));
}

bool blob_has_lookalike(const struct store *store, uid_t owner, const struct identity *identity)
{
    return tree_find(&store->blobs, &(struct blob){.owner = owner, .identity = *identity},
                     compare_sizes) != NULL;
}

static struct blob *create(struct store *store, uid_t owner, const struct identity *identity,
                           struct failure *failure)
{
    struct blob *blob = failure_calloc(sizeof *blob, failure);
    if (blob)
        *blob = (struct blob){.owner = owner,
                              .identity = *identity,
                              .number = ++store->last_serial,
                              .fingerprint = XXH3_64bits(identity, sizeof *identity),
                              .uses = 1};
    return blob;
}

struct blob *blob_obtain(struct store *store, uid_t owner, const struct identity *identity,
                         struct failure *failure)
{
    struct blob *blob = blob_find(store, owner, identity);
    if (blob)
        return blob_use(blob);
    blob = create(store, owner, identity, failure);
    if (!blob || !tree_add(&store->blobs, blob, compare_blobs, failure))
        return NULL;
    blob->is_indexed = true;
    return blob;
}

void blob_count_lasting(struct store *store, struct blob *blob, int64_t change)
{
    blob->lasting_uses += change;
    bool is_unsaved = blob->lasting_uses > 0 && blob_needs_saving(blob);
    store->unsaved_blobs += is_unsaved - blob->is_unsaved;
    blob->is_unsaved = is_unsaved;
}

static void end_wait_for_review(struct store *store, struct blob *blob)
{
    if (!blob->awaits_review)
        return;
    blob->awaits_review = false;
    TAILQ_REMOVE(&store->unchecked, blob, in_unchecked);
    store->unchecked_count--;
}

/* Takes over the reference. The old copy leaves the keeper last; after a crash in between, the
 * stamps tell which is which. */
static void set_content(struct store *store, struct blob *blob, struct content *content, int slot)
{
    if (content) {
        content->packed.scope = blob->owner;
        content->as_public = content->packed;
        content->as_public.scope = STORE_PUBLIC_SPACE;
    }
    struct content *old = blob->content;
    pthread_mutex_lock(store->lock);
    store->unloaded -= blob->is_unloaded;
    blob->is_unloaded = false;
    blob->content = content;
    pthread_mutex_unlock(store->lock);
    content_release(old);
    blob_count_lasting(store, blob, 0);
    end_wait_for_review(store, blob);
    keeper_withdraw(&store->keeper, blob->slot);
    blob->slot = slot;
}

static bool deposit(struct store *store, struct content *content, bool is_spare, int *slot,
                    struct failure *failure)
{
    *slot = KEEPER_NO_SLOT;
    if (store->keeper.notifier && (!content_seal(content, failure) ||
                                   !(is_spare ? keeper_deposit_spare : keeper_deposit)(
                                       &store->keeper, content->descriptor, slot, failure)))
        return false;
    content->is_kept = *slot != KEEPER_NO_SLOT;
    content_close_file(content);
    return true;
}

/* An unchecked content gives way too, since the new one is known to be sound. */
struct blob *blob_admit(struct store *store, struct content *content, struct failure *failure)
{
    if (content->stamp == 0)
        content->stamp = store_next_stamp(store);
    identity_make_unique(&content->identity, content->stamp);
    struct blob *blob = blob_obtain(store, content->account->uid, &content->identity, failure);
    if (!blob || blob_health(blob) == CONTENT_SOUND)
        return blob;

    int slot;
    if (!deposit(store, content, false, &slot, failure)) {
        blob_release(store, blob);
        return NULL;
    }
    store->damaged += blob->awaits_review && blob_health(blob) == CONTENT_DAMAGED;
    set_content(store, blob, content_hold(content), slot);
    archive_invalidate(store->archive, blob);
    return blob;
}

struct blob *blob_admit_apart(struct store *store, struct content *content, struct failure *failure)
{
    struct blob *blob = create(store, content->account->uid, &content->identity, failure);
    content_close_file(content);
    if (blob)
        set_content(store, blob, content_hold(content), KEEPER_NO_SLOT);
    return blob;
}

void blob_take_kept(struct store *store, struct blob *blob, struct content *content, int slot)
{
    set_content(store, blob, content, slot);
    blob->awaits_review = true;
    TAILQ_INSERT_HEAD(&store->unchecked, blob, in_unchecked);
    store->unchecked_count++;
}

/* A content from the state folder that the keeper cannot take is merely read again next time. A
 * damaged file stays until it is mended or dropped, since the fault may have been in reading it. */
bool blob_review(struct store *store, struct blob *blob)
{
    if (!blob->awaits_review || blob_health(blob) == CONTENT_UNCHECKED)
        return false;
    struct content *content = blob->content;
    end_wait_for_review(store, blob);
    if (content->health == CONTENT_SOUND) {
        if (content->descriptor >= 0 &&
            !deposit(store, content, true, &blob->slot, &(struct failure){0}))
            content_close_file(content);
        return false;
    }
    if (content->file)
        archive_report_damage(store->archive, blob);
    set_content(store, blob, NULL, KEEPER_NO_SLOT);
    store->damaged++;
    return blob->file_bytes == 0 || !store->archive ||
           !archive_load(store->archive, blob, &(struct failure){0});
}

struct blob *blob_use(struct blob *blob)
{
    blob->uses++;
    return blob;
}

void blob_release(struct store *store, struct blob *blob)
{
    if (!blob || --blob->uses > 0)
        return;
    if (blob->is_indexed)
        tdelete(blob, &store->blobs, compare_blobs);
    archive_forget(store->archive, blob);
    set_content(store, blob, NULL, KEEPER_NO_SLOT);
    free(blob);
}
