/* Watches a process, a socket or the clock for each absent holder. */
#include "daemon/server/absentee.h"

#include "daemon/server/server.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

struct absentee {
    struct holder holder;
    struct server *server;
    LIST_ENTRY(absentee) link;
    int descriptor; /* a pidfd or a socket, which `poll` watches; or -1, and `timer` runs */
    union {
        uv_handle_t handle;
        uv_poll_t poll;
        uv_timer_t timer;
    };
};

static void on_closed(uv_handle_t *handle)
{
    struct absentee *absentee = handle->data;
    if (absentee->descriptor >= 0)
        close(absentee->descriptor);
    free(absentee);
}

static void dismiss(struct absentee *absentee)
{
    hold_release_all(&absentee->holder, &absentee->server->commons.store);
    if (!absentee->holder.is_absent)
        account_add(absentee->holder.account, RESOURCE_CONNECTIONS, -1);
    LIST_REMOVE(absentee, link);
    uv_close(&absentee->handle, on_closed);
}

static void on_ended(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    dismiss(poll->data);
}

static void on_grace_over(uv_timer_t *timer)
{
    dismiss(timer->data);
}

/* Takes over the descriptor. Without one, the absentee lasts for `timeout_ms`. */
static struct absentee *create(struct server *server, struct holder holder, int descriptor,
                               int events, uint64_t timeout_ms)
{
    struct absentee *absentee = calloc(1, sizeof *absentee);
    if (!absentee ||
        (descriptor >= 0 && uv_poll_init(&server->loop, &absentee->poll, descriptor))) {
        close(descriptor);
        free(absentee);
        return NULL;
    }
    if (descriptor >= 0) {
        uv_poll_start(&absentee->poll, events, on_ended);
    } else {
        uv_timer_init(&server->loop, &absentee->timer);
        uv_timer_start(&absentee->timer, on_grace_over, timeout_ms, 0);
    }
    LIST_INIT(&holder.holds);
    absentee->holder = holder;
    absentee->server = server;
    absentee->descriptor = descriptor;
    absentee->handle.data = absentee;
    LIST_INSERT_HEAD(&server->absentees, absentee, link);
    return absentee;
}

/* The socket is readable for good, so it is watched for an event that it never has. A hang-up is
 * reported all the same. */
void absentee_await_return(struct server *server, struct holder *holder, int socket)
{
    int descriptor = LIST_EMPTY(&holder->holds) ? -1 : fcntl(socket, F_DUPFD_CLOEXEC, 0);
    struct absentee *absentee =
        descriptor < 0 ? NULL : create(server, *holder, descriptor, UV_PRIORITIZED, 0);
    if (!absentee)
        return;
    account_add(holder->account, RESOURCE_CONNECTIONS, 1);
    hold_move_all(holder, &absentee->holder);
}

/* A process that has ended is let go as soon as the loop runs. */
static struct absentee *find_process(struct server *server, struct roster_line line,
                                     struct failure *failure)
{
    struct absentee *absentee;
    LIST_FOREACH (absentee, &server->absentees, link)
        if (absentee->holder.pid == line.pid && absentee->holder.account->uid == line.uid)
            return absentee;

    struct commons *commons = &server->commons;
    struct holder holder = {.account = ledger_account(&commons->ledger, line.uid, failure),
                            .roster = &commons->roster,
                            .pid = line.pid,
                            .is_absent = true};
    if (!holder.account)
        return NULL;
    int pidfd = (int)syscall(SYS_pidfd_open, line.pid, 0);
    bool has_ended = pidfd < 0 && errno == ESRCH;
    absentee = create(server, holder, pidfd, UV_READABLE,
                      has_ended ? 0 : server->config.grace_seconds * UINT64_C(1000));
    if (!absentee)
        failure_from_errno(failure, "watch the holder of a kept weight");
    return absentee;
}

static bool restore(struct server *server, struct weight *weight, struct roster_line line,
                    int64_t index, struct failure *failure)
{
    struct absentee *absentee = find_process(server, line, failure);
    return absentee && hold_restore(&absentee->holder, weight, index, failure);
}

bool absentees_restore(struct server *server, struct failure *failure)
{
    struct store *store = &server->commons.store;
    struct roster *roster = &server->commons.roster;
    for (int64_t index = 0; index < roster->lines; index++) {
        struct roster_line line = roster_read(roster, index);
        struct weight *weight = store_find_id(store, line.weight);
        if (!weight || !(weight->title.flags & AMXGEMM_TRANSIENT))
            roster_erase(roster, index);
        else if (!restore(server, weight, line, index, failure))
            return false;
    }

    struct weight *weight;
    TAILQ_FOREACH (weight, &store->weights, in_store) {
        if (!(weight->title.flags & AMXGEMM_TRANSIENT) || !LIST_EMPTY(&weight->holds))
            continue;
        struct roster_line unknown = {weight->id, ROSTER_UNKNOWN_PID, weight->title.owner};
        int64_t index;
        roster_add(roster, unknown, &index, failure); /* or the next daemon comes here too */
        if (!restore(server, weight, unknown, index, failure))
            return false;
    }
    return true;
}

void absentees_clear(struct server *server)
{
    while (!LIST_EMPTY(&server->absentees))
        dismiss(LIST_FIRST(&server->absentees));
}
