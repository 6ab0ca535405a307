/* What one connection owns. For the loop's thread, and for admission. */
#ifndef TENANT_TENANT_H
#define TENANT_TENANT_H

#include "daemon/store/hold.h"
#include "daemon/tenant/segment.h"
#include "proto/extent.h"
#include "proto/wire.h"

#include <pthread.h>

enum {
    TENANT_MAX_SEGMENTS = 8192,

    /* Unfinished, by both transports. An item is an op, or its like in the memory that it takes. */
    TENANT_MAX_REQUESTS = 4096,
    TENANT_MAX_ITEMS = 65536,

    TENANT_PREPAID_OPS = 4, /* of a lone list on its ring, whose memory a connection pays for */

    TENANT_STATUSES = AMXGEMM_ERR_INTERRUPTED + 1
};

/* What all tenants have in common. */
struct commons {
    /* Only the loop changes the store or a tenant's segments and aliases, and holds this meanwhile.
     * The dispatcher holds it to look things up and take references. */
    pthread_mutex_t lock;
    struct store store;
    struct ledger ledger;
    struct reaper *reaper;
    TAILQ_HEAD(, segment) caches; /* the segments with WIRE_ATTACH_CACHE, oldest first */
    LIST_HEAD(, upload) uploads;
    uint64_t last_upload_id; /* drafts are numbered with them */
    counter ring_requests;
    _Atomic int64_t refusals[TENANT_STATUSES]; /* by status, over both transports */
};

struct tenant {
    struct commons *commons;
    struct account *account; /* its user's */
    void *segments;          /* a tsearch tree */
    int segment_count;
    int64_t segment_bytes;
    struct holder *holder; /* of new holds: its lifeline, or else its own */
    struct holder own_holder;
    LIST_HEAD(, draft) drafts;
    void *aliases; /* a tsearch tree of wire_recalled_ids */
    int64_t alias_count;
    _Atomic int64_t queued_requests, queued_items;
};

/* A checked matrix. It holds a reference to its segment, unless it has no rows. */
struct operand {
    struct segment *segment;
    char *data;
    int64_t stride_bytes;
};

/* Starts from zeroes. Clearing leaves the keeper as it is. */
void commons_init(struct commons *commons, const struct limits *limits, struct reaper *reaper);
void commons_clear(struct commons *commons);

/* Fails if the user has too many connections. */
bool tenant_init(struct tenant *tenant, struct commons *commons, uid_t uid,
                 struct failure *failure);

/* Gives up the tenant's segments and own holds. Accepted work keeps what it uses. */
void tenant_clear(struct tenant *tenant);

bool tenant_attach(struct tenant *tenant, const struct wire_attach *attach, int descriptor,
                   struct failure *failure);
bool tenant_detach(struct tenant *tenant, uint64_t segment_id, struct failure *failure);

/* Takes a client's word for what it held, and for what its IDs may have become. */
bool tenant_recall(struct tenant *tenant, struct wire_recalled_id recalled,
                   struct failure *failure);

/* The ID to try if nothing has this one; or 0. */
uint64_t tenant_follow_alias(const struct tenant *tenant, uint64_t id);

/* Frees and detaches one cache that has been idle since before the last ageing. Returns its size,
 * or 0 if there is none. */
int64_t commons_evict_stale_cache(struct commons *commons);
void commons_age_caches(struct commons *commons);

/* Counts a request until it is finished, or refuses it with BUSY. It is the dispatcher that calls
 * for a ring, and so no cache is evicted then. */
bool tenant_enqueue(struct tenant *tenant, int64_t items, bool by_ring, struct failure *failure);
void tenant_dequeue(struct tenant *tenant, int64_t items);

/* Finds a matrix in the tenant's segments. shape.ld is taken from `matrix`. */
bool tenant_resolve(const struct tenant *tenant, const struct wire_matrix *matrix,
                    struct matrix_shape shape, struct operand *operand, struct failure *failure);

/* The same for a strip or for rows read back, which nothing can interrupt and so must be small. */
bool tenant_resolve_transfer(const struct tenant *tenant, const struct wire_matrix *matrix,
                             struct matrix_shape shape, struct operand *operand,
                             struct failure *failure);

#endif
