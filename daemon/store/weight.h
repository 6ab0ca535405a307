/* An ID, and what it means just now. A weight is of one of two sorts:
 *
 *     pinned    It means one blob for life, and lasts while a draft or a version has that. Plain
 *               bytes have such IDs too.
 *     claimed   It means the blob of the records that claim it, which all have the same identity.
 *               With a name, it follows that name for as long as the shape stays the same. While
 *               nothing claims it, it is vacant, and nobody finds it.
 *
 * A record gets its weights beforehand, so that claiming them cannot fail. */
#ifndef STORE_WEIGHT_H
#define STORE_WEIGHT_H

#include "daemon/store/blob.h"

struct name {
    uid_t space;
    const char *text;
    struct weight *weight;            /* that has it now; or NULL */
    const struct part *pending_claim; /* while a model that will claim it is being prepared */
    int64_t references;
    char storage[];
};

struct weight {
    amxgemm_weight_id id;
    struct weight *next_by_id;
    struct title title; /* it is transient if all its claims are */
    struct blob *blob;  /* NULL if it is vacant */
    bool is_pinned;
    int64_t references;

    struct name *name;
    LIST_HEAD(, part) claims; /* the latest first */
    uint64_t serial;          /* rises in the order in which they were first claimed, from 1 */
    struct {
        int64_t ops, rows, compute_ns;
    } usage_offset; /* from its content's */
    TAILQ_ENTRY(weight) in_store;
};

/* Both return NULL if there is no such weight. */
struct weight *weight_find_id(const struct store *store, amxgemm_weight_id id);
struct weight *weight_find_name(const struct store *store, uid_t space, const char *name);

/* The ID that a name gets for this content when it is new. */
amxgemm_weight_id weight_fresh_id(uid_t space, const char *name, const struct identity *identity);

/* The same, unless the name has an ID for this shape already. */
amxgemm_weight_id weight_choose_id(const struct store *store, uid_t space, const char *name,
                                   const struct identity *identity);

/* These find or create a weight, and give one reference. It has the ID that is wished for, unless
 * something else has that. For a pinned or unnamed weight, a wish of 0 leaves the choice. */
struct weight *weight_pin(struct store *store, struct blob *blob, bool is_public,
                          amxgemm_weight_id wish, struct failure *failure);
struct weight *weight_prepare(struct store *store, struct title title, amxgemm_weight_id wish,
                              struct failure *failure);

struct weight *weight_hold(struct weight *weight);
void weight_release(struct store *store, struct weight *weight); /* NULL is allowed */

/* For when its claims have changed, with the store's lock held. */
void weight_follow_claims(struct store *store, struct weight *weight);

/* What ops on it see. Its content must exist. */
static inline const struct packed_weight *weight_view(const struct weight *weight)
{
    const struct content *content = weight->blob->content;
    return weight->title.flags & AMXGEMM_PUBLIC ? &content->as_public : &content->packed;
}

/* The work done on its content while it has had that, and on those that it had before. */
struct usage weight_usage(const struct weight *weight);

#endif
