/* The header of a packed weight's memfd, which tells a later daemon all about it. The format is in
 * docs/restarts.md, and every later version must read it. */
#ifndef STORE_LABEL_H
#define STORE_LABEL_H

#include "daemon/gemm/stack.h"
#include "daemon/platform/failure.h"

#include <sys/types.h>

enum {
    LABEL_PLAIN_VERSION = 1,
    LABEL_COMPRESSED_VERSION = 2,
    LABEL_HASH_BYTES = 16,
    LABEL_NAME_BYTES = 1024
};

/* Two weights have the same content if all of this is the same. */
struct identity {
    int64_t n, k;
    uint8_t hash[LABEL_HASH_BYTES]; /* zeroes match nothing */
    uint16_t dtype;
    uint16_t experts; /* 0 unless it is a stack, which earlier versions take for an unknown type */
    uint32_t encoding;
};

/* The payload follows at once, with each word of a panel in one aligned pair of cache lines. */
struct label {
    char magic[8];
    uint32_t version;
    uint32_t flags;
    uint64_t checksum; /* of the label, with this as 0 */
    uint64_t payload_checksum;
    amxgemm_weight_id id;
    int64_t stamp; /* rises with each weight that is published, over restarts too */
    struct identity identity;
    uid_t owner;
    uint32_t zero;
    int64_t compressed_bytes; /* of the payload; 0 if it is plain */
    uint8_t zeroes[20];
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

uint32_t label_encoding(struct scaling scaling);
struct packed_weight label_layout(const struct identity *identity);

int64_t label_payload_bytes(const struct label *label);

/* The size of a memfd, in whole pages. */
int64_t label_file_bytes(int64_t payload_bytes);

/* Completes the label, writes it, and seals the memfd. Returns false and sets errno on failure. */
bool label_write(struct label *label, int descriptor);

/* Checks the memfd and its label, but not the payload. Unless they are good, `why` has the cause.
 */
enum label_verdict label_read(struct label *label, int descriptor, struct failure *why);

#endif
