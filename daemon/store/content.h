/* One packed copy of a weight's values, in a memfd. It outlives its name and ID for as long as
 * accepted work holds it.
 *
 * The loop creates and seals contents, the dispatcher fills, checks and reads them, and both hold
 * and release. */
#ifndef STORE_CONTENT_H
#define STORE_CONTENT_H

#include "daemon/gemm/compression.h"
#include "daemon/platform/reaper.h"
#include "daemon/store/checksum.h"
#include "daemon/store/label.h"
#include "daemon/store/ledger.h"
#include "daemon/store/usage.h"

/* Of the whole huge pages that memory has room for, the bytes that were asked for and granted. */
struct huge_pages {
    _Atomic int64_t asked_bytes, granted_bytes;
};

/* What all contents have in common. */
struct depot {
    struct reaper *reaper;
    struct compression_policy compression;
    uint64_t last_serial;
    struct huge_pages huge;
    atomic_int huge_errno; /* of the latest refusal */
};

enum content_health {
    CONTENT_SOUND,
    CONTENT_UNCHECKED, /* an earlier daemon packed it */
    CONTENT_DAMAGED
};

struct content {
    struct identity identity;
    struct depot *depot;
    struct account *account;
    int64_t bytes; /* charged to the account; while it is being filled, for the plain size */
    int64_t payload_bytes;
    uint64_t serial; /* rises in the order of creation, from 1 */
    _Atomic int64_t references;
    struct usage usage;
    struct packed_weight packed;
    struct mapping mapping;

    /* From its label, once it has one. */
    amxgemm_weight_id id;
    int64_t stamp;
    uint64_t labelled_checksum;
    bool is_kept; /* the service manager has had a copy */

    /* How far filling or checking has come. */
    int descriptor; /* -1 once published */
    _Atomic enum content_health health;
    int64_t filled_channels, populated_pages;
    int64_t unfilled_bytes; /* as the account has them */
    struct huge_pages huge;
    struct checksum checksum;
    struct compressor compressor;
};

/* Both give one reference. An empty content must fit the account's limits, but one that an earlier
 * daemon left, with a good label, is never evicted. Its descriptor stays the caller's. */
struct content *content_create(struct depot *depot, struct account *account,
                               const struct identity *identity, struct failure *failure);
struct content *content_adopt(struct depot *depot, struct account *account,
                              const struct label *label, int descriptor, struct failure *failure);

struct content *content_hold(struct content *content);
void content_release(struct content *content);

/* Packs the next strip, as the pool's leader. The last one settles the size, and makes the mapping
 * read-only. */
bool content_fill(struct content *content, const struct weight_strip *strip, struct pool *pool,
                  struct failure *failure);

/* Completes and attaches the label of a full content, which can happen only once. */
bool content_seal(struct content *content, struct label *label, struct failure *failure);

/* For when the keeper has its own copy of the descriptor, or needs none. */
void content_close_file(struct content *content);

/* Spends a few milliseconds on an unchecked content, as the pool's leader, and returns its health.
 */
enum content_health content_check_some(struct content *content, struct pool *pool);

#endif
