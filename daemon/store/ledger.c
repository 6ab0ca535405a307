/* The table of limits, and the sums that are held to them. */
#include "daemon/store/ledger.h"

#include <inttypes.h>
#include <search.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define UNLIMITED (INT64_MAX / 2)

_Static_assert(RESOURCE_BLOCK_BYTES == RESOURCE_BLOCKS + 1 &&
                   RESOURCE_WEIGHT_BYTES == RESOURCE_WEIGHTS + 1,
               "the bytes of an item follow its count");

/* A default is a number, or else a percentage: for the daemon, of its memory, and for a user, of
 * the daemon's limit.
 *
 * Weights leave some memory for the clients themselves, but one user's model may well fill the
 * rest. Blocks are normally charged to their clients, so their limit only stops a runaway. */
static const struct terms {
    const char *name, *unit, *way_out;
    int64_t daemon, daemon_percent, user, user_percent;
} terms[RESOURCE_LIMITED] = {
    [RESOURCE_CONNECTIONS] = {"connections", "connections", "share one between threads",
                              .daemon = UNLIMITED, .user = 4096},
    [RESOURCE_BLOCKS] = {"blocks", "shared blocks", "use fewer and larger ones",
                         .daemon = LEDGER_MAX_BLOCKS, .user_percent = 75},
    [RESOURCE_BLOCK_BYTES] = {"block-bytes", "bytes of shared memory", "free some blocks",
                              .daemon_percent = 50, .user_percent = 75},
    [RESOURCE_WEIGHTS] = {"weights", "weights", "drop some", .daemon = LEDGER_MAX_WEIGHTS,
                          .user_percent = 75},
    [RESOURCE_WEIGHT_BYTES] = {"weight-bytes", "bytes of weights", "drop some",
                               .daemon_percent = 80, .user_percent = 100},
    [RESOURCE_OPS] = {"ops", "unfinished ops", "collect a ticket and retry", .daemon = UNLIMITED,
                      .user = 1 << 20},
    [RESOURCE_HOLDS] = {"holds", "holds on weights", "release some", .daemon = UNLIMITED,
                        .user = 1 << 22},
};

const char *resource_name(enum resource resource)
{
    return terms[resource].name;
}

static int64_t percent_of(int64_t whole, int64_t percent)
{
    return whole / 100 * percent + whole % 100 * percent / 100;
}

void limits_complete(struct limits *limits, int64_t memory_bytes)
{
    for (enum resource r = 0; r < RESOURCE_LIMITED; r++) {
        if (limits->daemon[r] == 0)
            limits->daemon[r] = terms[r].daemon + percent_of(memory_bytes, terms[r].daemon_percent);
        if (limits->user[r] == 0)
            limits->user[r] = terms[r].user + percent_of(limits->daemon[r], terms[r].user_percent);
    }
}

static int compare_users(const void *left, const void *right)
{
    uid_t a = ((const struct account *)left)->uid;
    uid_t b = ((const struct account *)right)->uid;
    return (a > b) - (a < b);
}

struct account *ledger_account(struct ledger *ledger, uid_t uid, struct failure *failure)
{
    struct account *fresh = failure_calloc(sizeof *fresh, failure);
    if (!fresh)
        return NULL;
    *fresh = (struct account){.uid = uid, .share = 1, .ledger = ledger};
    for (size_t i = 0; i < ledger->limits.share_count; i++)
        if (ledger->limits.shares[i].uid == uid)
            fresh->share = ledger->limits.shares[i].share;
    struct account **found = tsearch(fresh, &ledger->accounts, compare_users);
    if (!found)
        failure_from_errno(failure, "open an account for the user");
    if (!found || *found != fresh)
        free(fresh);
    return found ? *found : NULL;
}

void ledger_clear(struct ledger *ledger)
{
    tdestroy(ledger->accounts, free);
    ledger->accounts = NULL;
}

void account_add(struct account *account, enum resource resource, int64_t amount)
{
    atomic_fetch_add_explicit(&account->used[resource], amount, memory_order_relaxed);
    atomic_fetch_add_explicit(&account->ledger->used[resource], amount, memory_order_relaxed);
}

void account_add_items(struct account *account, enum resource items, int64_t count, int64_t bytes)
{
    account_add(account, items, count);
    account_add(account, items + 1, bytes);
}

static bool refuse(const struct account *account, enum resource resource, int64_t amount,
                   bool by_daemon, struct failure *failure)
{
    const struct ledger *ledger = account->ledger;
    int64_t used = by_daemon ? ledger->used[resource] : account->used[resource];
    int64_t limit = (by_daemon ? ledger->limits.daemon : ledger->limits.user)[resource];
    char whose[32] = "the daemon";
    char option[64] = "";
    if (!by_daemon) {
        snprintf(whose, sizeof whose, "user %u", account->uid);
        snprintf(option, sizeof option, ", or raise --user-limit %s", terms[resource].name);
    } else if (resource == RESOURCE_WEIGHT_BYTES) {
        snprintf(option, sizeof option, ", or raise --memory-limit");
    }
    bool will_pass = resource == RESOURCE_OPS && amount <= limit;
    return FAIL(failure, will_pass ? AMXGEMM_ERR_BUSY : AMXGEMM_ERR_LIMIT,
                "%s has %" PRId64 " %s, and %" PRId64 " more would be %" PRId64
                " over the limit of %" PRId64 "; %s%s",
                whose, used, terms[resource].unit, amount, amount - (limit - used), limit,
                terms[resource].way_out, option);
}

/* Only ops are charged by two threads, whose race can pass the limit by one list. */
bool account_charge(struct account *account, enum resource resource, int64_t amount,
                    struct failure *failure)
{
    const struct ledger *ledger = account->ledger;
    bool by_daemon = amount > ledger->limits.daemon[resource] - ledger->used[resource];
    if (by_daemon || amount > ledger->limits.user[resource] - account->used[resource])
        return refuse(account, resource, amount, by_daemon, failure);
    account_add(account, resource, amount);
    return true;
}

bool account_charge_item(struct account *account, enum resource items, int64_t bytes,
                         struct failure *failure)
{
    if (!account_charge(account, items, 1, failure))
        return false;
    if (account_charge(account, items + 1, bytes, failure))
        return true;
    account_add(account, items, -1);
    return false;
}
