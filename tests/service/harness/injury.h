/* Damage to a content in the descriptor store. */
#ifndef SERVICE_INJURY_H
#define SERVICE_INJURY_H

#include "tests/service/harness/service.h"

/* From docs/restarts.md. */
enum {
    AT_VERSION = 8,
    AT_FLAGS = 12,
    AT_CHECKSUM = 16,
    AT_N = 48,
    AT_ENCODING = 84,
    AT_NAME = 128,
    AT_PAYLOAD = 1152
};

struct memfd_injury {
    const char *cause;
    off_t at;          /* this byte... */
    uint8_t bits;      /* ...has these bits flipped */
    bool is_disguised; /* by a new checksum for the label */
    int missing_seals;
    off_t shrinkage;
};

void stored_injure(struct stored *stored, struct memfd_injury injury);

#endif
