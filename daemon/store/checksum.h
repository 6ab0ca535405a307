/* The checksum of a payload: the sum of its pieces' XXH3-64, each seeded with its number. So it can
 * be taken by many threads, and a part at a time. */
#ifndef STORE_CHECKSUM_H
#define STORE_CHECKSUM_H

#include "daemon/platform/pool.h"

/* Starts from zeroes. */
struct checksum {
    _Atomic uint64_t sum;
    int64_t pieces;
};

/* Adds what it still lacks of the payload's first `ready` bytes, as the pool's leader. A part of a
 * piece is left for later, unless the payload ends with it. */
void checksum_advance(struct checksum *checksum, const char *payload, int64_t bytes, int64_t ready,
                      struct pool *pool);

/* All of it, on the calling thread. */
uint64_t checksum_of_payload(const char *payload, int64_t bytes);

#endif
