/* One packed copy of a weight's values, or some plain bytes, in a memfd. It outlives its place in
 * the store for as long as accepted work holds it.
 *
 * The loop creates and seals contents, the dispatcher fills, checks and reads them, and both hold
 * and release. */
#ifndef STORE_CONTENT_H
#define STORE_CONTENT_H

#include "daemon/gemm/compression.h"
#include "daemon/platform/reaper.h"
#include "daemon/store/checksum.h"
#include "daemon/store/disk/folder.h"
#include "daemon/store/label.h"
#include "daemon/store/ledger.h"
#include "daemon/store/residence.h"
#include "daemon/store/usage.h"

#define CONTENT_PAYLOAD_OFFSET ((int64_t)sizeof(struct label))

/* What all contents have in common. */
struct content_context {
    struct reaper *reaper;
    struct compression_policy compression;
    const struct folder *folder; /* NULL without a state folder */
    uint64_t last_serial;
    struct page_state page_state;
};

enum content_health {
    CONTENT_SOUND,
    CONTENT_UNCHECKED, /* an earlier daemon packed it */
    CONTENT_DAMAGED
};

struct content {
    struct identity identity;
    struct content_context *context;
    struct account *account;
    int64_t bytes; /* charged to the account; while it is being filled, for the plain size */
    int64_t payload_bytes;
    uint64_t serial; /* rises in the order of creation, from 1 */
    _Atomic int64_t references;
    struct usage usage;
    struct packed_weight packed;
    struct packed_weight as_public; /* the same, in the scope that all users may see */
    struct mapping mapping;         /* of the memfd, unless a slab has taken its place */
    struct residence residence;

    /* From its label, once it has one. */
    int64_t stamp;
    uint64_t labelled_checksum;
    bool is_sealed;
    bool is_kept;    /* the service manager has had a copy */
    bool is_unnamed; /* so it never will; its creator sets this before filling it */

    /* How far filling or checking has come. */
    int descriptor; /* -1 once the keeper needs it no more */
    _Atomic enum content_health health;
    int64_t filled_channels, populated_pages;
    int64_t unfilled_bytes; /* as the account has them */
    struct checksum checksum;
    struct compressor compressor;

    /* For one that is read from the state folder as it is checked. */
    int64_t file;           /* its number there; or 0 */
    atomic_int pinned_file; /* -1, or a descriptor that outlasts the file's name */
    atomic_int read_errno;
};

/* Each gives one reference, and all but the last must fit the account's limits. */

struct content *content_create(struct content_context *context, struct account *account,
                               const struct identity *identity, struct failure *failure);

/* Has memory for a file of the state folder with this good label, but has yet to read it. */
struct content *content_expect(struct content_context *context, struct account *account,
                               const struct label *label, int64_t file, struct failure *failure);

/* Full, with a copy of a manifest. With `is_forced`, no limit applies. */
struct content *content_of_manifest(struct content_context *context, struct account *account,
                                    const struct identity *identity, const void *manifest,
                                    bool is_forced, struct failure *failure);

/* Maps a memfd that an earlier daemon left with this good label. It stays the caller's. */
struct content *content_adopt(struct content_context *context, struct account *account,
                              const struct label *label, int descriptor, struct failure *failure);

struct content *content_hold(struct content *content);
void content_release(struct content *content);

/* Packs the next strip, as the pool's leader. The last one settles the size, and makes the mapping
 * read-only. */
bool content_fill(struct content *content, const struct weight_strip *strip, struct pool *pool,
                  struct failure *failure);

/* Unlike packed.data, this may be read while the content is being checked. */
const char *content_payload(const struct content *content);

/* Of a content that is full, and has its stamp. */
struct label content_label(const struct content *content);

/* Attaches that label to the memfd, unless it has it already. */
bool content_seal(struct content *content, struct failure *failure);

/* For when the keeper has its own copy of the descriptor, or needs none. */
void content_close_file(struct content *content);

/* Spends a few milliseconds on an unchecked content, as the pool's leader, and returns its health.
 */
enum content_health content_check_some(struct content *content, struct pool *pool);

/* The same for all of a manifest, on the calling thread. */
enum content_health content_check_whole(struct content *content);

/* For before its file is deleted: lets accepted work still read it. */
void content_pin_file(struct content *content);

#endif
