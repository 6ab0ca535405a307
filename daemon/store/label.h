/* A label tells a later daemon all about something that is kept. It either heads a content, or
 * stands alone for a record (see store.h). The formats are in docs/restarts.md, and every later
 * version must read them. */
#ifndef STORE_LABEL_H
#define STORE_LABEL_H

#include "daemon/gemm/stack.h"
#include "daemon/platform/failure.h"
#include "proto/manifest.h"

#include <sys/types.h>

enum {
    /* In these two, a content's label is also the record of its one name. */
    LABEL_PLAIN_VERSION = 1,
    LABEL_COMPRESSED_VERSION = 2,

    LABEL_VERSION = 3,
    LABEL_NAME_BYTES = 1024
};

#define TITLE_FLAGS ((uint32_t)(AMXGEMM_PUBLIC | AMXGEMM_TRANSIENT))

enum label_kind {
    LABEL_CONTENT,
    LABEL_WEIGHT, /* a name, for the content of that identity */
    LABEL_MODEL,  /* the current version, whose manifest has that identity */
    LABEL_RETIRED /* a version that is kept only because it is open */
};

/* The payload follows at once, with each word of a panel in one aligned pair of cache lines. */
struct label {
    char magic[8];
    uint32_t version;
    uint32_t flags;
    uint64_t checksum; /* of the label, with this as 0 */
    uint64_t payload_checksum;
    uint64_t id;   /* of a record: its weight's, or its model's version */
    int64_t stamp; /* rises with each label, over restarts too */
    struct identity identity;
    uid_t owner;
    uint32_t kind;
    int64_t compressed_bytes; /* of the payload; 0 if it is plain */
    uid_t content_owner;      /* of a record */
    uint8_t zeroes[16];
    uint32_t name_bytes;
    char name[LABEL_NAME_BYTES];
};

_Static_assert(sizeof(struct label) == 1152, "the label is frozen");

enum label_verdict {
    LABEL_GOOD,
    LABEL_DAMAGED,
    LABEL_FOREIGN /* sound, as far as can be told, but of a format that only another version knows
                   */
};

/* ---- Identities ---- */

/* Plain bytes have the type AMXGEMM_U8, a k of 1, and one of these encodings. Only the daemon makes
 * the second, so no client's hash can pass for a manifest's. */
enum {
    ENCODING_BYTES = 1,
    ENCODING_MANIFEST
};

#define IDENTITY_MAX_BYTES (INT64_C(1) << 40)

static inline bool identity_is_bytes(const struct identity *identity)
{
    return identity->dtype == AMXGEMM_U8;
}

static inline bool identity_is_manifest(const struct identity *identity)
{
    return identity_is_bytes(identity) && identity->encoding == ENCODING_MANIFEST;
}

static inline bool identity_equals(const struct identity *a, const struct identity *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

static inline bool identity_has_same_shape(const struct identity *a, const struct identity *b)
{
    return a->dtype == b->dtype && a->n == b->n && a->k == b->k && a->experts == b->experts;
}

bool identity_has_hash(const struct identity *identity);

/* If it has no hash, gives it one that matches nothing else, so that a record can refer to it. */
void identity_make_unique(struct identity *identity, int64_t stamp);

uint32_t label_encoding(struct scaling scaling);
struct scaling label_scaling(const struct identity *identity);

/* For plain bytes, it has no format. */
struct packed_weight label_layout(const struct identity *identity);

/* ---- Labels ---- */

int64_t label_payload_bytes(const struct label *label);

/* The size of a content's memfd, in whole pages. */
int64_t label_file_bytes(int64_t payload_bytes);

/* Sets the magic, the version and the checksum. */
void label_complete(struct label *label);

/* Writes a complete label, and seals the memfd. Returns false and sets errno on failure. */
bool label_write(const struct label *label, int descriptor);

/* Unless the verdict is good, `why` has the cause. */

enum label_verdict label_check_record(const struct label *label, struct failure *why);

/* These check a content's file or memfd and its label, but not the payload. */
enum label_verdict label_read_file(struct label *label, int descriptor, struct failure *why);
enum label_verdict label_read(struct label *label, int descriptor, struct failure *why);

#endif
