/* The table of a model's entries. A client sends one to publish it, and reads one when it opens it;
 * and the daemon keeps it in this form, which docs/restarts.md freezes.
 *
 * It is a struct manifest and then its entries, in the byte order of their names. Each name is
 * terminated, and each part is padded with zeroes to a multiple of 8 bytes. */
#ifndef PROTO_MANIFEST_H
#define PROTO_MANIFEST_H

#include "proto/wire.h"

enum {
    MANIFEST_MAX_BYTES = 256 * 1024 * 1024,

    /* A tensor or metadata of up to this size follows its entry's name, and takes no page, mapping
     * or descriptor of its own. */
    MANIFEST_INLINE_BYTES = 4096,
    MANIFEST_TYPE_BYTES = 23 /* with the terminator */
};

/* Two contents of one user are the same if all of this is. */
struct identity {
    int64_t n, k;
    uint8_t hash[WIRE_HASH_BYTES]; /* zeroes match nothing */
    uint16_t dtype;
    uint16_t experts; /* 0 unless it is a stack, which earlier versions take for an unknown type */
    uint32_t encoding;
};

struct manifest {
    uint32_t count, prefix_bytes;
    char prefix[];
};

struct manifest_entry {
    uint64_t id; /* the pinned ID of its content; 0 if that is inline */

    /* The daemon fills these in. */
    uint64_t named_id; /* of a weight's flat name; 0 if it has none */
    struct identity identity;
    uint32_t owner; /* of the content */

    uint16_t name_bytes;
    uint8_t kind, layout;
    uint64_t bytes; /* as amxgemm_entry has them */
    uint8_t rank;
    char type[MANIFEST_TYPE_BYTES];
    int64_t shape[AMXGEMM_MAX_RANK];
    char name[];
};

_Static_assert(sizeof(struct manifest_entry) == 160, "the entry is frozen");

/* Returns NULL if so many bytes, at a multiple of 8, are a manifest; or else what is wrong. */
const char *manifest_check(const struct manifest *manifest, size_t bytes);

static inline size_t manifest_pad(size_t bytes)
{
    return (bytes + 7) / 8 * 8;
}

static inline size_t manifest_head_bytes(size_t prefix_bytes)
{
    return sizeof(struct manifest) + manifest_pad(prefix_bytes + 1);
}

/* With its name, and what is inline. */
static inline size_t manifest_entry_bytes(const struct manifest_entry *entry)
{
    return sizeof *entry + manifest_pad(entry->name_bytes + 1) +
           (entry->id ? 0 : manifest_pad(entry->bytes));
}

static inline char *manifest_inline(const struct manifest_entry *entry)
{
    return (char *)entry->name + manifest_pad(entry->name_bytes + 1);
}

static inline struct manifest_entry *manifest_first(const struct manifest *manifest)
{
    return (struct manifest_entry *)((char *)manifest +
                                     manifest_head_bytes(manifest->prefix_bytes));
}

static inline struct manifest_entry *manifest_next(const struct manifest_entry *entry)
{
    return (struct manifest_entry *)((char *)entry + manifest_entry_bytes(entry));
}

/* The name under which amxgemm_lookup finds a weight of the model. */
struct flat_name {
    char text[WIRE_MAX_NAME_BYTES + 1];
};
struct flat_name manifest_flat_name(const char *prefix, const char *name);

#endif
