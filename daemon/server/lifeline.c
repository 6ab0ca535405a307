/* Knows each lifeline by its pipe's inode, and lets go of its holds when the pipe is readable. */
#include "daemon/server/lifeline.h"

#include "daemon/store/record.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

struct lifeline {
    struct holder holder; /* first, so that a tenant's leads here */
    struct lifelines *lifelines;
    LIST_ENTRY(lifeline) link;
    int tenants;
    bool is_cut;
    uv_poll_t poll;
};

static void on_closed(uv_handle_t *handle)
{
    struct lifeline *lifeline = handle->data;
    close(lifeline->holder.lifeline);
    free(lifeline);
}

static void destroy(struct lifeline *lifeline)
{
    struct store *store = &lifeline->lifelines->commons->store;
    hold_release_all(&lifeline->holder);
    keeper_withdraw(&store->keeper, lifeline->holder.slot);
    LIST_REMOVE(lifeline, link);
    uv_close((uv_handle_t *)&lifeline->poll, on_closed);
}

static void destroy_if_needless(struct lifeline *lifeline)
{
    if (lifeline->tenants == 0 && (lifeline->is_cut || LIST_EMPTY(&lifeline->holder.holds)))
        destroy(lifeline);
}

static void on_cut(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct lifeline *lifeline = poll->data;
    lifeline->is_cut = true;
    uv_poll_stop(poll);
    destroy_if_needless(lifeline);
}

/* Returns 0 unless it is the reading end of a pipe. Nothing here waits for a file system. */
static uint32_t inode_of(int pipe)
{
    struct statx file;
    bool is_pipe = fcntl(pipe, F_GETPIPE_SZ) > 0 &&
                   (fcntl(pipe, F_GETFL) & O_ACCMODE) == O_RDONLY &&
                   statx(pipe, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, &file) == 0;
    return is_pipe ? (uint32_t)file.stx_ino : 0;
}

static struct lifeline *create(struct lifelines *lifelines, int pipe, struct failure *failure)
{
    struct lifeline *lifeline = failure_calloc(sizeof *lifeline, failure);
    if (!lifeline)
        return NULL;
    int copy = fcntl(pipe, F_DUPFD_CLOEXEC, 0);
    if (copy < 0 || (errno = -uv_poll_init(lifelines->loop, &lifeline->poll, copy))) {
        failure_from_errno(failure, "watch the holder of a weight");
        close(copy);
        free(lifeline);
        return NULL;
    }
    lifeline->holder = (struct holder){
        .store = &lifelines->commons->store, .lifeline = copy, .inode = inode_of(pipe)};
    lifeline->lifelines = lifelines;
    lifeline->poll.data = lifeline;
    uv_poll_start(&lifeline->poll, UV_READABLE, on_cut);
    LIST_INSERT_HEAD(&lifelines->all, lifeline, link);
    return lifeline;
}

/* ---- Clients -------------------------------------------------------------------------------- */

/* A lifeline outlasts its connections, so a user's are counted apart, against the same limit. */
static struct lifeline *find_or_create(struct lifelines *lifelines, struct account *account,
                                       int pipe, struct failure *failure)
{
    uint32_t inode = inode_of(pipe);
    if (inode == 0) {
        failure_set(failure, AMXGEMM_ERR_INVALID, "a lifeline must be the reading end of a pipe");
        return NULL;
    }
    int64_t count = 0;
    struct lifeline *lifeline;
    LIST_FOREACH (lifeline, &lifelines->all, link) {
        if (lifeline->holder.account == account && lifeline->holder.inode == inode)
            return lifeline;
        count += lifeline->holder.account == account;
    }
    if (count >= account->ledger->limits.user[RESOURCE_CONNECTIONS]) {
        failure_set(failure, AMXGEMM_ERR_LIMIT,
                    "user %u has its limit of %" PRId64
                    " clients that hold weights; disconnect one",
                    account->uid, count);
        return NULL;
    }
    lifeline = create(lifelines, pipe, failure);
    if (lifeline)
        lifeline->holder.account = account;
    return lifeline;
}

bool lifeline_attach(struct lifelines *lifelines, struct tenant *tenant, int pipe,
                     struct failure *failure)
{
    struct lifeline *lifeline = find_or_create(lifelines, tenant->account, pipe, failure);
    if (!lifeline)
        return false;
    lifeline->tenants++;
    lifeline_detach(tenant);
    tenant->holder = &lifeline->holder;
    return hold_move_all(&tenant->own_holder, tenant->holder, failure) &&
           hold_reclaim(&lifelines->unknown, tenant->holder, failure);
}

void lifeline_detach(struct tenant *tenant)
{
    if (tenant->holder == &tenant->own_holder)
        return;
    struct lifeline *lifeline = (struct lifeline *)tenant->holder;
    tenant->holder = &tenant->own_holder;
    lifeline->tenants--;
    destroy_if_needless(lifeline);
}

/* ---- From one daemon to the next ------------------------------------------------------------ */

static bool inherit(struct lifelines *lifelines, const struct inheritance *inheritance,
                    struct failure *failure)
{
    for (int i = 0; i < inheritance->count; i++) {
        const struct stored_fd *stored = &inheritance->stored[i];
        if (!stored->is_pipe)
            continue;
        struct lifeline *lifeline = create(lifelines, stored->descriptor, failure);
        if (!lifeline)
            return false;
        lifeline->holder.slot = keeper_claim(&lifelines->commons->store.keeper, stored->name);
    }
    return true;
}

/* A lifeline is missing if there is no service manager, or its daemon died before that had heard of
 * it. Two users who share a pipe have a lifeline each. */
static struct holder *holder_of(struct lifelines *lifelines, struct roster_line line,
                                struct failure *failure)
{
    struct lifeline *lifeline;
    LIST_FOREACH (lifeline, &lifelines->all, link) {
        struct holder *holder = &lifeline->holder;
        if (line.pipe == 0 || line.pipe != holder->inode ||
            (holder->account && holder->account->uid != line.uid))
            continue;
        if (!holder->account)
            holder->account = ledger_account(&lifelines->commons->ledger, line.uid, failure);
        return holder->account ? holder : NULL;
    }
    return &lifelines->unknown;
}

static bool restore_holds(struct lifelines *lifelines, struct failure *failure)
{
    struct store *store = &lifelines->commons->store;
    struct roster *roster = &store->roster;
    for (int64_t index = 0; index < roster->lines.count; index++) {
        struct roster_line line = roster_read(roster, index);
        const struct record *record = anchor_find_record(store, line.id);
        if (!record || (!record->model && title_is_lasting(record->title))) {
            roster_erase(roster, index);
            continue;
        }
        struct holder *holder = holder_of(lifelines, line, failure);
        if (!holder || !hold_restore(holder, line, index, failure))
            return false;
    }

    const struct record *record;
    TAILQ_FOREACH (record, &store->records, in_store)
        if (!record->model && !title_is_lasting(record->title) && !hold_exists(record) &&
            !hold_restore(&lifelines->unknown,
                          (struct roster_line){.id = record->id, .uid = record->title.owner},
                          NO_LINE, failure))
            return false;
    return true;
}

static void end_grace(uv_timer_t *timer)
{
    struct lifelines *lifelines = timer->data;
    hold_release_all(&lifelines->unknown);
}

bool lifelines_open(struct lifelines *lifelines, uv_loop_t *loop, struct commons *commons,
                    const struct inheritance *inheritance, uint64_t grace_ms,
                    struct failure *failure)
{
    lifelines->loop = loop;
    lifelines->commons = commons;
    lifelines->unknown = (struct holder){
        .account = ledger_account(&commons->ledger, geteuid(), failure),
        .store = &commons->store,
        .lifeline = -1,
    };
    uv_timer_init(loop, &lifelines->grace);
    lifelines->grace.data = lifelines;
    if (!lifelines->unknown.account || !inherit(lifelines, inheritance, failure) ||
        !restore_holds(lifelines, failure))
        return false;

    for (struct lifeline *lifeline = LIST_FIRST(&lifelines->all), *next; lifeline;
         lifeline = next) {
        next = LIST_NEXT(lifeline, link);
        destroy_if_needless(lifeline);
    }
    if (!LIST_EMPTY(&lifelines->unknown.holds))
        uv_timer_start(&lifelines->grace, end_grace, grace_ms, 0);
    return true;
}

void lifelines_close(struct lifelines *lifelines)
{
    if (!lifelines->commons)
        return;
    while (!LIST_EMPTY(&lifelines->all))
        destroy(LIST_FIRST(&lifelines->all));
    end_grace(&lifelines->grace);
    uv_close((uv_handle_t *)&lifelines->grace, NULL);
}
