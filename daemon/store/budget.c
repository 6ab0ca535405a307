/* Prices the ledger's amounts in memory, finds what room is left, and explains a lack of it. */
#include "daemon/store/budget.h"

#include "daemon/platform/clock.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdio.h>

#define BASE_BYTES (8 * MIB) /* the loop's tables, and the code in use */
#define LEAST_SPARE_BYTES (16 * MIB)
#define MOST_SPARE_BYTES (2048 * MIB)
#define HURRIED_MEASURING_NS (10 * NS_PER_MS) /* the least time between the dispatcher's */

enum {
    SPARE_PART = 32,     /* of the memory, on top of the least */
    WORKSPACE_PART = 16, /* of the memory */
    MEASURING_PART = 16, /* of the spare: the growth after which others are measured again */
    LAST_ROOM_PART = 8,  /* of the spare: see work_shortfall */

    /* Shared memory has page tables in two processes, and the kernel's index: 1/512 each. */
    PAGE_OVERHEAD_PART = 128
};

enum use {
    USE_WEIGHTS,
    USE_BLOCKS,
    USE_OPS,
    USE_CONNECTIONS,
    USE_HOLDS,
    USE_COUNT
};

static const struct {
    const char *name;
    enum resource resource; /* whose advice applies */
} uses[USE_COUNT] = {
    [USE_WEIGHTS] = {"weights", RESOURCE_WEIGHT_BYTES},
    [USE_BLOCKS] = {"shared blocks", RESOURCE_BLOCK_BYTES},
    [USE_OPS] = {"unfinished ops", RESOURCE_OPS},
    [USE_CONNECTIONS] = {"connections", RESOURCE_CONNECTIONS},
    [USE_HOLDS] = {"holds", RESOURCE_HOLDS},
};

/* A client can fill its socket both ways without another request being admitted, so a connection
 * pays in advance for two buffers of 208 KiB, the reply that overshoots one, and its structs. A
 * block or weight has an inode, a mapping, a page table and a struct. An op may be alone in its
 * request, and has a place in a pass. A name has a line of the catalog, or two weights' structs. */
static const struct {
    int64_t bytes;
    enum use use;
    bool is_paged;
} prices[RESOURCE_COUNT] = {
    [RESOURCE_CONNECTIONS] = {512 * KIB, USE_CONNECTIONS, false},
    [RESOURCE_BUFFER_BYTES] = {2, USE_CONNECTIONS, false}, /* malloc can double a small reply */
    [RESOURCE_BLOCKS] = {8 * KIB, USE_BLOCKS, false},
    [RESOURCE_BLOCK_BYTES] = {1, USE_BLOCKS, true},
    [RESOURCE_WEIGHTS] = {8 * KIB, USE_WEIGHTS, false},
    [RESOURCE_WEIGHT_BYTES] = {1, USE_WEIGHTS, true},
    [RESOURCE_OPS] = {1280, USE_OPS, false},
    [RESOURCE_HOLDS] = {256, USE_HOLDS, false},
    [RESOURCE_NAMES] = {2 * KIB, USE_WEIGHTS, false},
};

/* The memory of one user, or of all. */
struct bill {
    int64_t uses[USE_COUNT];
    int64_t total;
};

static int64_t price_of(enum resource resource, int64_t amount)
{
    return amount * prices[resource].bytes +
           (prices[resource].is_paged ? amount / PAGE_OVERHEAD_PART : 0);
}

static int64_t cost_of(const struct claim *claim)
{
    return price_of(claim->resource, claim->amount) +
           (claim->is_item ? price_of(claim->resource - 1, 1) : 0);
}

static struct bill bill_for(const _Atomic int64_t used[RESOURCE_COUNT], const int64_t *waived,
                            int64_t foreign_bytes)
{
    struct bill bill = {.uses[USE_WEIGHTS] = foreign_bytes, .total = foreign_bytes};
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++) {
        int64_t bytes = price_of(resource, used[resource] - (waived ? waived[resource] : 0));
        bill.uses[prices[resource].use] += bytes;
        bill.total += bytes;
    }
    return bill;
}

static struct bill bill_for_all(const struct ledger *ledger, const struct amounts *waived)
{
    return bill_for(ledger->used, waived ? waived->all : NULL, ledger->foreign_bytes);
}

int64_t budget_workspace_bytes(int64_t memory_bytes)
{
    return memory_bytes / WORKSPACE_PART;
}

void budget_init(struct budget *budget, struct memory *memory, struct reaper *reaper,
                 int64_t engine_bytes)
{
    memory_bound_by_addresses(memory);
    int64_t bytes = memory_tightest(memory)->bytes;
    *budget = (struct budget){
        .memory = memory,
        .reaper = reaper,
        .bytes = bytes,
        .own_bytes = engine_bytes + BASE_BYTES,
        .spare_bytes = smaller(LEAST_SPARE_BYTES + bytes / SPARE_PART, MOST_SPARE_BYTES),
    };
}

/* For weights and work together. */
static int64_t capacity(const struct budget *budget, int64_t others_bytes)
{
    return budget->bytes - budget->own_bytes - budget->spare_bytes - others_bytes;
}

int64_t budget_most_weight_bytes(const struct budget *budget)
{
    int64_t bytes = capacity(budget, 0) - budget->spare_bytes;
    return larger(round_down(bytes - bytes / PAGE_OVERHEAD_PART, MIB), 0);
}

/* ---- Measuring ---- */

/* What the ledger refunds must really be free, and malloc keeps the pages of a long queue. */
static void trim_heap(struct budget *budget, const struct ledger *ledger, const struct bill *all)
{
    int64_t bytes = all->uses[USE_OPS] + all->uses[USE_HOLDS] +
                    price_of(RESOURCE_BUFFER_BYTES, ledger->used[RESOURCE_BUFFER_BYTES]);
    bool has_shrunk = budget->most_heap_bytes - bytes > budget->spare_bytes / LAST_ROOM_PART;
    if (has_shrunk)
        malloc_trim(0);
    if (has_shrunk || bytes > budget->most_heap_bytes)
        budget->most_heap_bytes = bytes;
}

/* What other programs have, but for so much of their shared memory. Our own is read first, so that
 * what is freed meanwhile is not taken for theirs. */
static int64_t measure_others(const struct budget *budget, const struct ledger *ledger,
                              int64_t exempt_bytes)
{
    int64_t shared_bytes = ledger->used[RESOURCE_WEIGHT_BYTES] + ledger->foreign_bytes -
                           ledger->used[RESOURCE_UNFILLED_BYTES] - ledger->private_bytes +
                           ledger->used[RESOURCE_BLOCK_BYTES];
    shared_bytes += reaper_pending_bytes(budget->reaper);
    return budget->bytes - memory_measure(budget->memory, shared_bytes + exempt_bytes);
}

static void measure(struct budget *budget, const struct ledger *ledger)
{
    budget->others_bytes = measure_others(budget, ledger, 0);
    budget->measured_ns = clock_now_ns();
    struct bill all = bill_for_all(ledger, NULL);
    budget->least_use_bytes = all.total;
    trim_heap(budget, ledger, &all);
}

void budget_note_drop(struct budget *budget, int64_t bytes)
{
    int64_t second = clock_now_ns() / NS_PER_SECOND;
    struct drops *drops = &budget->drops[second % 2];
    if (atomic_exchange(&drops->second, second) != second)
        drops->bytes = 0;
    drops->bytes += bytes;
}

static int64_t count_dropped_bytes(const struct budget *budget)
{
    int64_t second = clock_now_ns() / NS_PER_SECOND;
    int64_t bytes = 0;
    for (int i = 0; i < 2; i++)
        bytes += budget->drops[i].second >= second - 1 ? budget->drops[i].bytes : 0;
    return bytes;
}

struct budget_summary budget_summarise(struct budget *budget, const struct ledger *ledger)
{
    measure(budget, ledger);
    struct bill all = bill_for_all(ledger, NULL);
    return (struct budget_summary){
        .reserved = budget->own_bytes + budget->spare_bytes,
        .others = budget->others_bytes,
        .weights = all.uses[USE_WEIGHTS],
        .work = all.total - all.uses[USE_WEIGHTS],
    };
}

/* ---- Judging ---- */

/* Weights stay, so they must leave room for the work that uses them. */
static int64_t weight_shortfall(const struct budget *budget, const struct claim *claim,
                                const struct bill *all, int64_t others_bytes)
{
    int64_t work = all->total - all->uses[USE_WEIGHTS];
    int64_t to_leave = larger(budget->spare_bytes - work, budget->spare_bytes / 2);
    return all->total + cost_of(claim) + to_leave - capacity(budget, others_bytes);
}

/* Kept weights and other programs can take more than there is, and work then has half of the spare:
 * enough to go on serving, or to connect and drop something.
 *
 * Near the end, each use by each user must leave as much as it has, so that none shuts out the
 * rest. A large block must leave about its own size too. It often stands for a C in ordinary
 * memory, whose pages the client will get only when the result is copied out. A block that has its
 * pages already, as after a restart, needs to leave nothing. */
static int64_t work_shortfall(const struct budget *budget, const struct claim *claim,
                              const struct bill *all, int64_t others_bytes)
{
    int64_t weights = all->uses[USE_WEIGHTS];
    int64_t room = larger(capacity(budget, others_bytes) - weights, budget->spare_bytes / 2);
    int64_t held = price_of(claim->resource, claim_own_use(claim, claim->resource));
    int64_t fresh = price_of(claim->resource, claim->amount - claim->resident_bytes);
    int64_t to_leave = fresh > 0 ? smaller(held + fresh, budget->spare_bytes / LAST_ROOM_PART) : 0;
    to_leave = larger(to_leave, fresh - budget->spare_bytes);
    return all->total - weights + cost_of(claim) + to_leave - room;
}

/* Positive if the claim does not fit, even once the reaper has caught up. */
static int64_t shortfall(const struct budget *budget, const struct claim *claim,
                         const struct bill *all, int64_t others_bytes)
{
    return prices[claim->resource].use == USE_WEIGHTS
               ? weight_shortfall(budget, claim, all, others_bytes)
               : work_shortfall(budget, claim, all, others_bytes);
}

/* Ops end by themselves. And a dropped weight that the service manager has yet to close looks like
 * another program's shared memory. */
static bool will_pass(const struct budget *budget, const struct claim *claim,
                      const struct bill *all, int64_t missing_bytes)
{
    if (claim->resource == RESOURCE_OPS && missing_bytes <= all->uses[USE_OPS])
        return true;
    int64_t dropped_bytes = count_dropped_bytes(budget);
    if (dropped_bytes < missing_bytes || claim->is_hurried)
        return dropped_bytes >= missing_bytes;
    int64_t others_bytes =
        measure_others(budget, claim->account->ledger, claim->resident_bytes + dropped_bytes);
    return shortfall(budget, claim, all, others_bytes) <= 0;
}

/* ---- Explaining ---- */

static enum use largest_use(const struct bill *bill)
{
    enum use largest = 0;
    for (enum use use = 0; use < USE_COUNT; use++)
        if (bill->uses[use] > bill->uses[largest])
            largest = use;
    return largest;
}

struct phrase {
    char text[96];
};

static struct phrase describe(const struct bill *bill)
{
    struct phrase phrase = {"none"};
    enum use largest = largest_use(bill);
    if (bill->total > 0)
        snprintf(phrase.text, sizeof phrase.text, "%" PRId64 " MiB (%" PRId64 " in %s)",
                 divide_up(bill->total, MIB), divide_up(bill->uses[largest], MIB),
                 uses[largest].name);
    return phrase;
}

/* The caller is told to give up something only if it has enough of that. */
static const char *advise(const struct claim *claim, const struct bill *own,
                          const struct bill *other_users, int64_t missing_bytes)
{
    enum use use = prices[claim->resource].use;
    if (own->uses[use] < missing_bytes)
        use = largest_use(own);
    if (own->uses[use] >= missing_bytes)
        return resource_way_out(uses[use].resource);
    if (claim->resource == RESOURCE_OPS && other_users->uses[USE_OPS] >= missing_bytes)
        return "retry when other users' ops have run";
    return claim->amount > 1 ? "ask for less" : "try later";
}

static bool refuse(const struct budget *budget, const struct claim *claim, const struct bill *all,
                   int64_t missing_bytes, struct failure *failure)
{
    struct bill own = bill_for(claim->account->used, claim->waived ? claim->waived->own : NULL, 0);
    struct bill other_users = {.total = all->total - own.total};
    for (enum use use = 0; use < USE_COUNT; use++)
        other_users.uses[use] = all->uses[use] - own.uses[use];

    failure_set(failure,
                will_pass(budget, claim, all, missing_bytes) ? AMXGEMM_ERR_BUSY : AMXGEMM_ERR_LIMIT,
                "the daemon is %" PRId64 " MiB short of memory for %" PRId64
                " more %s: of %s, %" PRId64
                " MiB, user %u has %s, other users %s and other programs %" PRId64
                " MiB, and %" PRId64 " MiB are reserved; %s, or have the operator add memory",
                divide_up(missing_bytes, MIB), claim->amount, resource_unit(claim->resource),
                memory_tightest(budget->memory)->name, budget->bytes / MIB, claim->account->uid,
                describe(&own).text, describe(&other_users).text, budget->others_bytes / MIB,
                (budget->own_bytes + budget->spare_bytes) / MIB,
                advise(claim, &own, &other_users, missing_bytes));
    failure->is_shortage = true;
    return false;
}

/* A flood of refused ops must not take the dispatcher from everyone's work. */
static bool may_measure_again(const struct budget *budget, const struct claim *claim)
{
    return !claim->is_hurried || clock_now_ns() - budget->measured_ns >= HURRIED_MEASURING_NS;
}

/* Measuring takes system calls, so a steady flow of ops goes without. */
static bool should_measure(struct budget *budget, const struct claim *claim, const struct bill *all)
{
    if (all->total < budget->least_use_bytes)
        budget->least_use_bytes = all->total;
    if (shortfall(budget, claim, all, budget->others_bytes) > 0)
        return may_measure_again(budget, claim);
    int64_t growth = all->total + cost_of(claim) - budget->least_use_bytes;
    return growth > budget->spare_bytes / MEASURING_PART;
}

/* What the reaper has yet to close may have lost its pages already, and then hides as much of other
 * programs' memory. So a claim that waits for the reaper is judged again.
 *
 * Two threads that race here can pass the budget by one list of ops, which the spare covers. */
bool budget_admit(struct budget *budget, const struct claim *claim, struct failure *failure)
{
    const struct ledger *ledger = claim->account->ledger;
    struct bill all = bill_for_all(ledger, claim->waived);
    for (bool is_stale = should_measure(budget, claim, &all);; is_stale = true) {
        int64_t pending_bytes = reaper_pending_bytes(budget->reaper);
        if (is_stale) {
            measure(budget, ledger);
            all = bill_for_all(ledger, claim->waived);
        }
        int64_t others_bytes = claim->resident_bytes > 0
                                   ? measure_others(budget, ledger, claim->resident_bytes)
                                   : budget->others_bytes;
        int64_t missing_bytes = shortfall(budget, claim, &all, others_bytes);
        if (missing_bytes > 0)
            return refuse(budget, claim, &all, missing_bytes, failure);
        if (pending_bytes <= -missing_bytes)
            return true;
        reaper_await(budget->reaper, -missing_bytes);
    }
}
