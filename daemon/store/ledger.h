/* What each user, and the daemon as a whole, holds and may hold. Only the loop opens accounts; any
 * thread may charge and refund. */
#ifndef STORE_LEDGER_H
#define STORE_LEDGER_H

#include "daemon/platform/failure.h"

#include <sys/types.h>

enum resource {
    RESOURCE_CONNECTIONS,
    RESOURCE_BLOCKS,
    RESOURCE_BLOCK_BYTES,
    RESOURCE_WEIGHTS, /* contents */
    RESOURCE_WEIGHT_BYTES,
    RESOURCE_OPS, /* unfinished */
    RESOURCE_HOLDS,
    RESOURCE_NAMES,   /* and models' entries, which may share their contents */
    RESOURCE_LIMITED, /* those above have limits of their own */

    /* The heap that a connection keeps beyond its ops, such as unsent replies. It cannot be
     * refused, so it is only added, and leaves less for the rest. */
    RESOURCE_BUFFER_BYTES = RESOURCE_LIMITED,
    RESOURCE_UNFILLED_BYTES, /* those of the weights' bytes that uploads have yet to get pages for
                              */
    RESOURCE_COUNT
};

enum {
    /* Each is a mapping. With RESIDENCE_MAX_COPIES, they stay below the kernel's usual 65,530. */
    LEDGER_MAX_BLOCKS = 24576,
    LEDGER_MAX_WEIGHTS = 32768
};

struct user_share {
    uid_t uid;
    double share;
};

struct limits {
    int64_t daemon[RESOURCE_LIMITED], user[RESOURCE_LIMITED];
    int stall_seconds;         /* how long a silent uploader or service manager is waited for */
    struct budget *budget;     /* borrowed; with NULL, only the limits above apply */
    struct user_share *shares; /* borrowed; a user's last entry counts, and without one it is 1 */
    size_t share_count;
};

/* An amount of each resource: one user's, and that of all. */
struct amounts {
    int64_t own[RESOURCE_COUNT], all[RESOURCE_COUNT];
};

struct account;

/* How the ledger gets at the blocks that clients keep only for reuse. For the loop. */
struct idle_caches {
    void *context;
    struct amounts (*count)(void *context, const struct account *account);
    bool (*evict_one)(void *context, const struct account *account); /* its own, if it has any */
};

struct ledger {
    struct limits limits;
    _Atomic int64_t used[RESOURCE_COUNT];
    int64_t foreign_bytes;         /* of kept weights that this version cannot open */
    _Atomic int64_t private_bytes; /* of the weights' bytes, those that are not shared memory */
    struct idle_caches caches;
    void *accounts; /* a tsearch tree */
};

struct account {
    uid_t uid;
    double share; /* of the pool, against the other busy users' */
    struct ledger *ledger;
    _Atomic int64_t used[RESOURCE_COUNT];
};

/* What is asked for, and by whom. */
struct claim {
    struct account *account;
    enum resource resource;
    int64_t amount;
    bool is_item;           /* the amount is the bytes of one more block or weight */
    int64_t resident_bytes; /* of the amount: shared memory that passes for another program's */
    bool is_hurried;        /* it comes from the dispatcher, which evicts nothing */
    bool is_prepaid;        /* its memory is in the price of its connection */
    const struct amounts *waived; /* if not NULL, it is judged as though these were free */
};

/* What the claim's user, or everyone, has of a resource, less what is waived. */
int64_t claim_own_use(const struct claim *claim, enum resource resource);
int64_t claim_all_use(const struct claim *claim, enum resource resource);

/* As --user-limit spells it. */
const char *resource_name(enum resource resource);

/* For refusals: what its amounts count, and how a user comes to have less of it. */
const char *resource_unit(enum resource resource);
const char *resource_way_out(enum resource resource);

/* Gives each limit that is 0 its default, to suit the budget. */
void limits_complete(struct limits *limits, struct budget *budget);

/* Finds or opens an account, which lasts until ledger_clear. */
struct account *ledger_account(struct ledger *ledger, uid_t uid, struct failure *failure);
void ledger_clear(struct ledger *ledger);

/* Charges the user and the daemon, or neither, within their limits and the budget. Idle caches
 * are evicted if that makes the claim fit, and only then. */
bool claim_charge(struct claim claim, struct failure *failure);

/* Its usual forms: for an amount, and for one block or weight and its bytes. */
bool account_charge(struct account *account, enum resource resource, int64_t amount,
                    struct failure *failure);
bool account_charge_item(struct account *account, enum resource items, int64_t bytes,
                         struct failure *failure);

/* These change the totals whatever the limits, by amounts of either sign. */
void account_add(struct account *account, enum resource resource, int64_t amount);
void account_add_items(struct account *account, enum resource items, int64_t count, int64_t bytes);

#endif
