/* Hands a payload's pieces to the pool. */
#include "daemon/store/checksum.h"

#include "daemon/platform/arithmetic.h"

#include <xxhash.h>

#define PIECE_BYTES (256 * KIB)

struct summing {
    struct checksum *checksum;
    const char *payload;
    int64_t bytes;
};

static void add_piece(void *context, int64_t piece, int thread)
{
    (void)thread;
    const struct summing *summing = context;
    int64_t start = piece * PIECE_BYTES;
    summing->checksum->sum += XXH3_64bits_withSeed(
        summing->payload + start, smaller(PIECE_BYTES, summing->bytes - start), piece);
}

void checksum_advance(struct checksum *checksum, const char *payload, int64_t bytes, int64_t ready,
                      struct pool *pool)
{
    struct pool_work work = {
        .run_item = add_piece,
        .context = &(struct summing){checksum, payload, bytes},
        .first = checksum->pieces,
        .end = ready < bytes ? ready / PIECE_BYTES : divide_up(bytes, PIECE_BYTES),
    };
    checksum->pieces = pool_run(pool, &work);
}

uint64_t checksum_of_payload(const char *payload, int64_t bytes)
{
    struct checksum checksum = {0};
    for (int64_t piece = 0; piece * PIECE_BYTES < bytes; piece++)
        add_piece(&(struct summing){&checksum, payload, bytes}, piece, 0);
    return checksum.sum;
}
