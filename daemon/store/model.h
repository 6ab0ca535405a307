/* Models by name, and the making of their versions. */
#ifndef STORE_MODEL_H
#define STORE_MODEL_H

#include "daemon/store/record.h"

/* An entry of a version that is to be made. It borrows what it points to. */
struct new_entry {
    const struct manifest_entry *entry; /* whose IDs and identity are ignored */
    struct weight *pinned;              /* NULL if it is inline */
    bool has_flat_name;
};

/* The manifest of such a version. */
struct new_manifest {
    struct manifest *manifest; /* the caller's to free */
    size_t bytes;
    uint8_t digest[WIRE_HASH_BYTES]; /* of what clients can see of its entries, but for IDs */
};

/* NULL unless some version has the name. It may have no current one. */
struct model *model_find(const struct store *store, uid_t space, const char *name);
struct record *model_find_current(const struct store *store, uid_t space, const char *name);

void model_release(struct store *store, struct model *model); /* NULL is allowed */

static inline const struct manifest *model_manifest(const struct record *version)
{
    return (const struct manifest *)version->text->packed.data;
}

static inline struct new_entry model_copy_entry(const struct part *part)
{
    return (struct new_entry){part->entry, part->pinned, part->is_claiming};
}

/* The entries are in the order of their names. */
bool model_build_manifest(struct new_manifest *built, const struct store *store, uid_t space,
                          const char *prefix, const struct new_entry *entries, size_t count,
                          struct failure *failure);

/* Gives a prepared version. With `is_forced`, no limit applies. If the keeper is BUSY, it may be
 * tried again. */
struct record *model_prepare(struct store *store, struct title title,
                             const struct new_manifest *built, bool is_forced,
                             struct failure *failure);

/* The same from a kept label, and the blob of a sound and well-formed manifest. Its entries' blobs
 * are added with no content if the store lacks them. */
struct record *model_prepare_kept(struct store *store, struct title title, struct blob *manifest,
                                  const struct label *kept, struct failure *failure);

/* The first of its parts that is known to be of no use, or NULL. */
const struct part *model_find_damage(const struct record *version);

#endif
