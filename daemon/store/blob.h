/* A content's place in the store. Equal contents of one user are one blob, which lasts for as long
 * as anything uses it, and keeps its users when a damaged content is mended.
 *
 * An identity's hash is a client's word. So it is only ever compared with those of the same user.
 */
#ifndef STORE_BLOB_H
#define STORE_BLOB_H

#include "daemon/store/store.h"

struct blob {
    uid_t owner;
    struct identity identity;
    uint64_t number;         /* for reports, which it tells nothing but that two blobs are one */
    uint64_t fingerprint;    /* of its identity */
    struct content *content; /* NULL if it was lost, or is unloaded */
    bool is_unloaded;        /* its file may be sound, but there was no room for it */
    bool is_missed;          /* its loss has been reported */
    bool is_indexed;         /* or else it is an unnamed weight's, and is neither shared nor kept */
    int64_t uses;
    int64_t parts, part_bytes; /* the uses that are records'; and its size when there was one */
    int64_t lasting_uses;      /* by records that are not transient */
    bool is_unsaved;           /* as the store counts it */
    int slot;                  /* with the keeper */

    /* The archive's. */
    int64_t file;       /* its number in the state folder, or 0 */
    int64_t file_bytes; /* 0 unless that file has the content */
    struct saving *saving;
    int save_errno; /* for whoever awaited the saving */
    int64_t marker; /* the number of its marker, or 0; see archive_review_marker */

    bool awaits_review;
    TAILQ_ENTRY(blob) in_unchecked;
};

/* NULL if there is none. */
struct blob *blob_find(const struct store *store, uid_t owner, const struct identity *identity);

/* Whether the user has any with this n and k. */
bool blob_has_lookalike(const struct store *store, uid_t owner, const struct identity *identity);

/* These three give one use. */

/* Finds it, or adds it with no content. */
struct blob *blob_obtain(struct store *store, uid_t owner, const struct identity *identity,
                         struct failure *failure);

/* For a full content, of which it takes its own reference unless the blob has a sound one already.
 * If the keeper is BUSY, nothing has changed and it may be tried again. */
struct blob *blob_admit(struct store *store, struct content *content, struct failure *failure);

/* The same for an unnamed weight. */
struct blob *blob_admit_apart(struct store *store, struct content *content,
                              struct failure *failure);

struct blob *blob_use(struct blob *blob);
void blob_release(struct store *store, struct blob *blob); /* NULL is allowed */

/* Adds to its lasting uses, and brings the count of unsaved blobs up to date. */
void blob_count_lasting(struct store *store, struct blob *blob, int64_t change);

/* Takes over a content that an earlier daemon left, in place of any that the blob has. */
void blob_take_kept(struct store *store, struct blob *blob, struct content *content, int slot);

/* Acts on the outcome of checking such a content, if that is known and has not been acted on.
 * Returns whether it has just been found damaged, and there is no other copy to try. */
bool blob_review(struct store *store, struct blob *blob);

static inline enum content_health blob_health(const struct blob *blob)
{
    return blob->content ? blob->content->health : CONTENT_DAMAGED;
}

/* As against one that is of no use only for want of memory. */
static inline bool blob_is_damaged(const struct blob *blob)
{
    return blob_health(blob) == CONTENT_DAMAGED && !blob->is_unloaded;
}

static inline bool blob_needs_saving(const struct blob *blob)
{
    return blob->file_bytes == 0 && blob_health(blob) != CONTENT_DAMAGED;
}

static inline int64_t blob_bytes(const struct blob *blob)
{
    return blob->content ? blob->content->bytes : 0;
}

#endif
