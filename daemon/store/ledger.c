/* The table of limits, and the sums that are held to them. */
#include "daemon/store/ledger.h"

#include "daemon/store/budget.h"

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
 * rest. These limits add up to more than the memory; it is the budget that bounds their sum. */
static const struct terms {
    const char *name, *unit, *way_out;
    int64_t daemon, daemon_percent, user, user_percent;
} terms[RESOURCE_LIMITED] = {
    [RESOURCE_CONNECTIONS] = {"connections", "connections", "share one connection between threads",
                              .daemon = UNLIMITED, .user = 4096},
    [RESOURCE_BLOCKS] = {"blocks", "shared blocks", "use fewer and larger ones",
                         .daemon = LEDGER_MAX_BLOCKS, .user_percent = 75},
    [RESOURCE_BLOCK_BYTES] = {"block-bytes", "bytes of shared memory",
                              "free some blocks or collect some tickets", .daemon_percent = 50,
                              .user_percent = 75},
    [RESOURCE_WEIGHTS] = {"weights", "weights", "drop some", .daemon = LEDGER_MAX_WEIGHTS,
                          .user_percent = 75},
    [RESOURCE_WEIGHT_BYTES] = {"weight-bytes", "bytes of weights", "drop some weights",
                               .daemon_percent = 80, .user_percent = 100},
    [RESOURCE_OPS] = {"ops", "unfinished ops", "collect a ticket and retry", .daemon = UNLIMITED,
                      .user = 1 << 20},
    [RESOURCE_HOLDS] = {"holds", "holds on weights", "release some transient weights",
                        .daemon = UNLIMITED, .user = 1 << 22},
    [RESOURCE_NAMES] = {"names", "names and entries of models", "drop some weights or models",
                        .daemon = UNLIMITED, .user = 1 << 20},
};

const char *resource_name(enum resource resource)
{
    return terms[resource].name;
}

const char *resource_unit(enum resource resource)
{
    return terms[resource].unit;
}

const char *resource_way_out(enum resource resource)
{
    return terms[resource].way_out;
}

static int64_t percent_of(int64_t whole, int64_t percent)
{
    return whole / 100 * percent + whole % 100 * percent / 100;
}

void limits_complete(struct limits *limits, struct budget *budget)
{
    limits->budget = budget;
    for (enum resource r = 0; r < RESOURCE_LIMITED; r++) {
        int64_t usual = terms[r].daemon + percent_of(budget->bytes, terms[r].daemon_percent);
        if (r == RESOURCE_WEIGHT_BYTES)
            usual = smaller(usual, budget_most_weight_bytes(budget));
        if (limits->daemon[r] == 0)
            limits->daemon[r] = usual;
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

int64_t claim_own_use(const struct claim *claim, enum resource resource)
{
    return claim->account->used[resource] - (claim->waived ? claim->waived->own[resource] : 0);
}

int64_t claim_all_use(const struct claim *claim, enum resource resource)
{
    return claim->account->ledger->used[resource] -
           (claim->waived ? claim->waived->all[resource] : 0);
}

/* The user is told to give something up only if that would be enough. */
static const char *advise(enum resource resource, int64_t own, int64_t amount, int64_t excess)
{
    if (own >= excess)
        return terms[resource].way_out;
    return amount > 1 ? "ask for less" : "try when other users have fewer";
}

static bool refuse(const struct claim *claim, enum resource resource, int64_t amount,
                   bool by_daemon, struct failure *failure)
{
    const struct account *account = claim->account;
    const struct ledger *ledger = account->ledger;
    int64_t own = claim_own_use(claim, resource);
    int64_t used = by_daemon ? claim_all_use(claim, resource) : own;
    int64_t limit = (by_daemon ? ledger->limits.daemon : ledger->limits.user)[resource];
    int64_t excess = amount - (limit - used);
    char others[64] = "";
    char option[64] = "";
    if (used > own)
        snprintf(others, sizeof others, " and other users %" PRId64, used - own);
    if (!by_daemon)
        snprintf(option, sizeof option, ", or have the operator raise --user-limit %s",
                 terms[resource].name);
    else if (resource == RESOURCE_WEIGHT_BYTES)
        snprintf(option, sizeof option, ", or have the operator raise --memory-limit");

    bool will_pass = resource == RESOURCE_OPS && amount <= limit;
    failure_set(failure, will_pass ? AMXGEMM_ERR_BUSY : AMXGEMM_ERR_LIMIT,
                "user %u has %" PRId64 " %s%s, and %" PRId64 " more would be %" PRId64
                " over the limit of %" PRId64 "%s; %s%s",
                account->uid, own, terms[resource].unit, others, amount, excess, limit,
                by_daemon ? " for all users" : "", advise(resource, own, amount, excess), option);
    failure->is_shortage = true;
    return false;
}

static bool check_limits(const struct claim *claim, enum resource resource, int64_t amount,
                         struct failure *failure)
{
    const struct limits *limits = &claim->account->ledger->limits;
    bool by_daemon = amount > limits->daemon[resource] - claim_all_use(claim, resource);
    if (by_daemon || amount > limits->user[resource] - claim_own_use(claim, resource))
        return refuse(claim, resource, amount, by_daemon, failure);
    return true;
}

static bool fits(const struct claim *claim, struct failure *failure)
{
    struct budget *budget = claim->account->ledger->limits.budget;
    return (!claim->is_item || check_limits(claim, claim->resource - 1, 1, failure)) &&
           check_limits(claim, claim->resource, claim->amount, failure) &&
           (!budget || claim->is_prepaid || budget_admit(budget, claim, failure));
}

/* Evicts one cache, if the claim would fit without them all. The user's own go first, so its own
 * limit never costs another user anything. */
static bool make_room(struct claim claim, struct failure *failure)
{
    const struct idle_caches *caches = &claim.account->ledger->caches;
    struct amounts idle = caches->count(caches->context, claim.account);
    claim.waived = &idle;
    return idle.all[RESOURCE_BLOCKS] > 0 && fits(&claim, failure) &&
           caches->evict_one(caches->context, claim.account);
}

/* Only ops are charged by two threads, whose race can pass the limit by one list. */
bool claim_charge(struct claim claim, struct failure *failure)
{
    struct failure refusal; /* `failure` is left alone if room is made */
    while (!fits(&claim, &refusal)) {
        if (claim.is_hurried || !make_room(claim, &refusal)) {
            *failure = refusal;
            return false;
        }
    }
    if (claim.is_item)
        account_add(claim.account, claim.resource - 1, 1);
    account_add(claim.account, claim.resource, claim.amount);
    return true;
}

bool account_charge(struct account *account, enum resource resource, int64_t amount,
                    struct failure *failure)
{
    return claim_charge((struct claim){account, resource, .amount = amount}, failure);
}

bool account_charge_item(struct account *account, enum resource items, int64_t bytes,
                         struct failure *failure)
{
    return claim_charge((struct claim){account, items + 1, bytes, .is_item = true}, failure);
}
