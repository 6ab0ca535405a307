/* What the daemon's code finds around it: one thread's pool, low limits, and nothing left to
 * chance. IDs, and the numbers of uploads and drafts, count from 1 in each input, so that a script
 * can name them, and the clock moves only when it is read or told to. */
#ifndef FUZZ_DAEMON_WORLD_H
#define FUZZ_DAEMON_WORLD_H

#include "daemon/tenant/tenant.h"

enum {
    WORLD_ROOT = 0,
    WORLD_USER = 60001,
    WORLD_OTHER_USER = 60002
};

struct pool *world_pool(void);

/* An input runs between these two. The second requires that all has been given back. */
void world_begin(struct commons *commons);
void world_end(struct commons *commons);

/* With a name, and no values. */
void world_add_weight(struct commons *commons, struct title title, const struct identity *identity);

/* Requires that the store's indexes, claims, holds and accounts agree. */
void world_check_store(const struct store *store);

void world_pass_time(int64_t ns);

/* Returns a memfd of zeroes. */
int world_memfd(int64_t bytes, int seals);

#endif
