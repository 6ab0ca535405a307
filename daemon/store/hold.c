/* Each hold is in two lists, its weight's and its holder's, and if the weight has a name, in the
 * roster. */
#include "daemon/store/hold.h"

#include <stdlib.h>

struct hold {
    struct weight *weight;
    struct holder *holder;
    int64_t line;
    LIST_ENTRY(hold) in_weight, in_holder;
};

static struct hold *find(const struct holder *holder, const struct weight *weight)
{
    struct hold *hold;
    LIST_FOREACH (hold, &weight->holds, in_weight)
        if (hold->holder == holder)
            break;
    return hold;
}

static bool insert(struct holder *holder, struct weight *weight, int64_t line,
                   struct failure *failure)
{
    struct hold *hold = failure_calloc(sizeof *hold, failure);
    if (!hold) {
        roster_erase(holder->roster, line);
        account_add(holder->account, RESOURCE_HOLDS, -1);
        return false;
    }
    *hold = (struct hold){.weight = weight, .holder = holder, .line = line};
    LIST_INSERT_HEAD(&weight->holds, hold, in_weight);
    LIST_INSERT_HEAD(&holder->holds, hold, in_holder);
    return true;
}

bool hold_take(struct holder *holder, struct weight *weight, struct failure *failure)
{
    bool is_lasting = weight->title.name && !(weight->title.flags & AMXGEMM_TRANSIENT);
    if (is_lasting || find(holder, weight))
        return true;
    if (!account_charge(holder->account, RESOURCE_HOLDS, 1, failure))
        return false;
    struct roster_line record = {weight->id, holder->pid, holder->account->uid};
    int64_t line = ROSTER_NO_LINE;
    if (!weight->title.name || roster_add(holder->roster, record, &line, failure))
        return insert(holder, weight, line, failure);
    account_add(holder->account, RESOURCE_HOLDS, -1);
    return false;
}

bool hold_restore(struct holder *holder, struct weight *weight, int64_t line,
                  struct failure *failure)
{
    account_add(holder->account, RESOURCE_HOLDS, 1);
    return insert(holder, weight, line, failure);
}

/* Between holders of one process and account, so neither the roster nor the ledger changes. */
static void move(struct hold *hold, struct holder *to)
{
    LIST_REMOVE(hold, in_holder);
    LIST_INSERT_HEAD(&to->holds, hold, in_holder);
    hold->holder = to;
}

void hold_resume(struct holder *holder, struct weight *weight)
{
    if (holder->pid == ROSTER_UNKNOWN_PID || find(holder, weight))
        return;
    struct hold *hold;
    LIST_FOREACH (hold, &weight->holds, in_weight) {
        const struct holder *kept = hold->holder;
        if (kept->is_absent && kept->pid == holder->pid && kept->account == holder->account) {
            move(hold, holder);
            return;
        }
    }
}

void hold_move_all(struct holder *from, struct holder *to)
{
    while (!LIST_EMPTY(&from->holds))
        move(LIST_FIRST(&from->holds), to);
}

static void forget(struct hold *hold)
{
    roster_erase(hold->holder->roster, hold->line);
    account_add(hold->holder->account, RESOURCE_HOLDS, -1);
    LIST_REMOVE(hold, in_weight);
    LIST_REMOVE(hold, in_holder);
    free(hold);
}

static void release(struct hold *hold, struct store *store)
{
    struct weight *weight = hold->weight;
    forget(hold);
    if (LIST_EMPTY(&weight->holds))
        store_remove(store, weight);
}

bool hold_release(struct holder *holder, struct weight *weight, struct store *store)
{
    struct hold *hold = find(holder, weight);
    if (!hold)
        return false;
    release(hold, store);
    return true;
}

/* A weight leaves the store only with its last hold, so that takes none of the others away. */
void hold_release_all(struct holder *holder, struct store *store)
{
    for (struct hold *hold = LIST_FIRST(&holder->holds), *next; hold; hold = next) {
        next = LIST_NEXT(hold, in_holder);
        release(hold, store);
    }
}

void hold_forget_weight(struct weight *weight)
{
    for (struct hold *hold = LIST_FIRST(&weight->holds), *next; hold; hold = next) {
        next = LIST_NEXT(hold, in_weight);
        forget(hold);
    }
}
