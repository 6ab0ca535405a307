/* What a user has asked the store to hold: a loose weight, or a version of a model. It has a part
 * for each of its entries, which uses a blob and, while the record is current, may claim a weight.
 */
#ifndef STORE_RECORD_H
#define STORE_RECORD_H

#include "daemon/store/weight.h"

struct part {
    struct record *record;
    const struct manifest_entry *entry; /* NULL in a loose weight */
    struct blob *blob;                  /* NULL if the entry is inline */
    struct weight *pinned, *named;      /* either may be NULL */
    bool is_claiming;                   /* `named`; another record can take that away */
    LIST_ENTRY(part) in_weight;
};

enum record_state {
    RECORD_PREPARED,
    RECORD_CURRENT,
    RECORD_RETIRED, /* a version that lasts only while it is held */
    RECORD_GONE
};

/* In the state folder. */
enum disk_state {
    DISK_ABSENT,
    DISK_CURRENT,
    DISK_RETIRED
};

struct record {
    struct title title;
    uint64_t id;   /* its weight's, or its version */
    int64_t stamp; /* which also numbers its file */
    enum record_state state;
    int64_t references;
    struct anchor *anchor;
    struct account *account; /* which pays for so many names */
    int64_t charge;

    /* Of a version. */
    struct model *model;
    struct weight *manifest; /* pinned */
    struct content *text;    /* its content, into which the parts point */
    uint8_t digest[WIRE_HASH_BYTES];
    int64_t bytes;

    int64_t line; /* in the catalog */
    enum disk_state on_disk;
    bool is_unsaved; /* only the descriptor store has it, and the state folder should */
    bool is_in_change;
    TAILQ_ENTRY(record) in_store;
    LIST_ENTRY(record) in_model;
    STAILQ_ENTRY(record) in_change, in_displaced;

    size_t count;
    struct part parts[];
};

STAILQ_HEAD(record_list, record);

/* The versions that have one name. It lasts as long as any does. */
struct model {
    uid_t space;
    const char *name;
    uint64_t serial;        /* rises in the order of creation, from 1 */
    struct record *current; /* NULL if it has been dropped */
    LIST_HEAD(, record) versions;
    int64_t references;
    TAILQ_ENTRY(model) in_store;
    char storage[];
};

/* Gives one reference to a prepared record with empty parts, for the caller to fill. An ID or a
 * stamp that an earlier daemon gave comes in `kept`, which is otherwise NULL. */
struct record *record_create(struct store *store, struct title title, size_t count,
                             const struct label *kept, struct failure *failure);

/* Then settles its ID and charges for its parts, or else releases it and returns NULL. With
 * `is_forced`, no limit applies. */
struct record *record_complete(struct store *store, struct record *record, uint64_t id,
                               bool is_forced, struct failure *failure);

/* Both at once, for a loose weight. Its name may be NULL. */
struct record *record_of_weight(struct store *store, struct title title, struct blob *blob,
                                const struct label *kept, struct failure *failure);

struct record *record_hold(struct record *record);
void record_release(struct store *store, struct record *record); /* NULL is allowed */

/* In one step for all who look, makes some prepared records current, each in place of whatever
 * stands in its way, and retires some others. The lists are linked by `in_change`. */
void records_switch(struct store *store, const struct record_list *additions,
                    const struct record_list *removals);

/* The same for one, which needs no change: it is not kept, or was kept so already. */
void record_install(struct store *store, struct record *record);
void record_retire(struct store *store, struct record *record);
void record_install_retired(struct store *store, struct record *record);

/* Takes it out of the store at once, whoever holds it. */
void record_discard(struct store *store, struct record *record);

/* Discards what lasts only while it is held, if that is over. NULL is allowed. */
void record_review(struct store *store, struct record *record);

void record_set_unsaved(struct store *store, struct record *record, bool is_unsaved);

/* The loose record that claims a weight, or NULL. */
struct record *record_find_loose(const struct weight *weight);

/* What its label refers to: its one blob, or its manifest's. */
static inline struct blob *record_blob(const struct record *record)
{
    return record->model ? record->manifest->blob : record->parts[0].blob;
}

struct label record_label(const struct record *record);

#endif
