/* Each hold is in two lists, its anchor's and its holder's, and if it is kept, in the roster. */
#include "daemon/store/hold.h"

#include "daemon/platform/containers.h"
#include "daemon/store/record.h"

struct hold {
    struct anchor *anchor;
    struct holder *holder;
    struct roster_line text;
    bool is_kept;
    bool is_doubted; /* on a version, from an earlier daemon, and not yet taken again */
    int64_t line;
    int64_t change; /* of the roster, with which that was written */
    LIST_ENTRY(hold) in_anchor, in_holder;
};

/* ---- Anchors ---- */

static int compare_anchors(const void *left, const void *right)
{
    return COMPARE(((const struct anchor *)left)->id, ((const struct anchor *)right)->id);
}

static struct anchor *find_anchor(const struct store *store, uint64_t id)
{
    return tree_find(&store->anchors, &(struct anchor){.id = id}, compare_anchors);
}

struct anchor *anchor_obtain(struct store *store, uint64_t id, struct failure *failure)
{
    struct anchor *anchor = find_anchor(store, id);
    if (!anchor) {
        if (!(anchor = failure_calloc(sizeof *anchor, failure)))
            return NULL;
        anchor->id = id;
        if (!tree_add(&store->anchors, anchor, compare_anchors, failure))
            return NULL;
    }
    anchor->references++;
    return anchor;
}

void anchor_release(struct store *store, struct anchor *anchor)
{
    if (!anchor || --anchor->references > 0)
        return;
    tdelete(anchor, &store->anchors, compare_anchors);
    free(anchor);
}

struct record *anchor_find_record(const struct store *store, uint64_t id)
{
    const struct anchor *anchor = find_anchor(store, id);
    return anchor ? anchor->record : NULL;
}

/* ---- Taking ---- */

static struct hold *find(const struct holder *holder, uint64_t id)
{
    const struct anchor *anchor = find_anchor(holder->store, id);
    struct hold *hold = anchor ? LIST_FIRST(&anchor->holds) : NULL;
    while (hold && hold->holder != holder)
        hold = LIST_NEXT(hold, in_anchor);
    return hold;
}

bool hold_is_taken(const struct holder *holder, uint64_t id)
{
    return find(holder, id) != NULL;
}

bool hold_awaits_copy(const struct holder *holder, uint64_t id)
{
    const struct hold *hold = find(holder, id);
    return hold && hold->change > holder->store->roster.copied_changes;
}

/* Takes over the charge and the line. */
static bool insert(struct hold fields, struct failure *failure)
{
    struct holder *holder = fields.holder;
    struct hold *hold = failure_calloc(sizeof *hold, failure);
    if (!hold || !(fields.anchor = anchor_obtain(holder->store, fields.text.id, failure))) {
        free(hold);
        roster_erase(&holder->store->roster, fields.line);
        account_add(holder->account, RESOURCE_HOLDS, -1);
        return false;
    }
    *hold = fields;
    LIST_INSERT_HEAD(&hold->anchor->holds, hold, in_anchor);
    LIST_INSERT_HEAD(&holder->holds, hold, in_holder);
    return true;
}

static struct hold describe(struct holder *holder, uint64_t id, bool is_kept)
{
    return (struct hold){.holder = holder,
                         .text = {id, holder->inode, holder->account->uid},
                         .is_kept = is_kept,
                         .line = NO_LINE};
}

/* The lifeline goes to the keeper before the first line that names it. */
static bool write_down(struct hold *hold, struct failure *failure)
{
    struct holder *holder = hold->holder;
    if (!hold->is_kept)
        return true;
    if (holder->lifeline >= 0 && holder->slot == KEEPER_NO_SLOT &&
        !keeper_deposit_later(&holder->store->keeper, holder->lifeline, &holder->slot, failure))
        return false;
    bool is_written = roster_add(&holder->store->roster, hold->text, &hold->line, failure);
    hold->change = holder->store->roster.changes;
    return is_written;
}

bool hold_take(struct holder *holder, uint64_t id, bool is_kept, struct failure *failure)
{
    struct hold *taken = find(holder, id);
    if (taken) {
        taken->is_doubted = false;
        return true;
    }
    if (!account_charge(holder->account, RESOURCE_HOLDS, 1, failure))
        return false;
    struct hold hold = describe(holder, id, is_kept);
    if (write_down(&hold, failure))
        return insert(hold, failure);
    account_add(holder->account, RESOURCE_HOLDS, -1);
    return false;
}

/* A holder with no lifeline stands for many, and may have an ID once for each. */
bool hold_restore(struct holder *holder, struct roster_line text, int64_t line,
                  struct failure *failure)
{
    if (holder->lifeline >= 0 && find(holder, text.id)) {
        roster_erase(&holder->store->roster, line);
        return true;
    }
    account_add(holder->account, RESOURCE_HOLDS, 1);
    const struct record *record = anchor_find_record(holder->store, text.id);
    struct hold hold = {.holder = holder, .text = text, .is_kept = true, .line = line};
    hold.is_doubted = record && record->model;
    return insert(hold, failure);
}

/* ---- Giving up ---- */

static void forget(struct hold *hold)
{
    struct store *store = hold->holder->store;
    roster_erase(&store->roster, hold->line);
    account_add(hold->holder->account, RESOURCE_HOLDS, -1);
    LIST_REMOVE(hold, in_anchor);
    LIST_REMOVE(hold, in_holder);
    anchor_release(store, hold->anchor);
    free(hold);
}

/* No limit applies, and if its line cannot be written it goes without. */
static bool move(struct hold *hold, struct holder *to, struct failure *failure)
{
    if (!find(to, hold->text.id)) {
        struct hold moved = describe(to, hold->text.id, hold->is_kept);
        moved.is_doubted = hold->is_doubted;
        write_down(&moved, &(struct failure){0});
        account_add(to->account, RESOURCE_HOLDS, 1);
        if (!insert(moved, failure))
            return false;
    }
    forget(hold);
    return true;
}

bool hold_move_all(struct holder *from, struct holder *to, struct failure *failure)
{
    for (struct hold *hold = LIST_FIRST(&from->holds), *next; hold; hold = next) {
        next = LIST_NEXT(hold, in_holder);
        if (!move(hold, to, failure))
            return false;
    }
    return true;
}

bool hold_reclaim(struct holder *from, struct holder *to, struct failure *failure)
{
    for (struct hold *hold = LIST_FIRST(&from->holds), *next; hold; hold = next) {
        next = LIST_NEXT(hold, in_holder);
        if (hold->text.pipe == to->inode && hold->text.uid == to->account->uid &&
            !move(hold, to, failure))
            return false;
    }
    return true;
}

static void release(struct hold *hold)
{
    struct store *store = hold->holder->store;
    struct record *record = hold->anchor->record;
    forget(hold);
    record_review(store, record);
}

bool hold_release(struct holder *holder, uint64_t id)
{
    struct hold *hold = find(holder, id);
    if (!hold)
        return false;
    release(hold);
    return true;
}

void hold_release_doubted(struct holder *holder)
{
    for (struct hold *hold = LIST_FIRST(&holder->holds), *next; hold; hold = next) {
        next = LIST_NEXT(hold, in_holder);
        if (hold->is_doubted)
            release(hold);
    }
}

void hold_release_all(struct holder *holder)
{
    while (!LIST_EMPTY(&holder->holds))
        release(LIST_FIRST(&holder->holds)); // NOLINT(clang-analyzer-unix.Malloc)
}

void hold_forget_all(struct anchor *anchor)
{
    for (struct hold *hold = LIST_FIRST(&anchor->holds), *next; hold; hold = next) {
        next = LIST_NEXT(hold, in_anchor);
        forget(hold);
    }
}

/* ---- Asking ---- */

static const struct hold *next_that_counts(const struct hold *hold, const struct record *record)
{
    while (hold && !title_is_visible(record->title, hold->text.uid))
        hold = LIST_NEXT(hold, in_anchor);
    return hold;
}

bool hold_exists(const struct record *record)
{
    return next_that_counts(LIST_FIRST(&record->anchor->holds), record) != NULL;
}

int64_t hold_count(const struct record *record)
{
    int64_t count = 0;
    for (const struct hold *hold = LIST_FIRST(&record->anchor->holds);
         (hold = next_that_counts(hold, record)); hold = LIST_NEXT(hold, in_anchor))
        count++;
    return count;
}
