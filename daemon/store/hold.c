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

/* The lifeline goes to the keeper before the first line that names it. */
static bool record(struct holder *holder, const struct weight *weight, int64_t *line,
                   struct failure *failure)
{
    *line = ROSTER_NO_LINE;
    if (!weight->title.name)
        return true;
    if (holder->lifeline >= 0 && holder->slot == KEEPER_NO_SLOT &&
        !keeper_deposit_later(holder->roster->keeper, holder->lifeline, &holder->slot, failure))
        return false;
    struct roster_line text = {weight->id, holder->inode, holder->account->uid};
    return roster_add(holder->roster, text, line, failure);
}

bool hold_take(struct holder *holder, struct weight *weight, struct failure *failure)
{
    bool is_lasting = weight->title.name && !(weight->title.flags & AMXGEMM_TRANSIENT);
    if (is_lasting || find(holder, weight))
        return true;
    if (!account_charge(holder->account, RESOURCE_HOLDS, 1, failure))
        return false;
    int64_t line;
    if (record(holder, weight, &line, failure))
        return insert(holder, weight, line, failure);
    account_add(holder->account, RESOURCE_HOLDS, -1);
    return false;
}

bool hold_restore(struct holder *holder, struct weight *weight, int64_t line,
                  struct failure *failure)
{
    if (find(holder, weight)) {
        roster_erase(holder->roster, line);
        return true;
    }
    if (line == ROSTER_NO_LINE)
        record(holder, weight, &line, failure);
    account_add(holder->account, RESOURCE_HOLDS, 1);
    return insert(holder, weight, line, failure);
}

static void forget(struct hold *hold)
{
    roster_erase(hold->holder->roster, hold->line);
    account_add(hold->holder->account, RESOURCE_HOLDS, -1);
    LIST_REMOVE(hold, in_weight);
    LIST_REMOVE(hold, in_holder);
    free(hold);
}

bool hold_move_all(struct holder *from, struct holder *to, struct failure *failure)
{
    for (struct hold *hold = LIST_FIRST(&from->holds), *next; hold; hold = next) {
        next = LIST_NEXT(hold, in_holder);
        if (!hold_restore(to, hold->weight, ROSTER_NO_LINE, failure))
            return false;
        forget(hold);
    }
    return true;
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
