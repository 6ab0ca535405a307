/* Sends the dispatcher one short submission at a time. */
#include "daemon/server/audit.h"

#include "daemon/platform/log.h"
#include "daemon/server/server.h"

#include <inttypes.h>
#include <stdlib.h>

static void check_some(struct submission *submission, struct pool *pool)
{
    content_check_some(((struct audit *)submission)->content, pool);
}

/* The weight keeps its name and ID, so that registering it again mends it for all its users. */
void audit_review(struct server *server, amxgemm_weight_id id)
{
    struct weight *weight = store_find_id(&server->commons.store, id);
    if (!weight || weight->content->health != CONTENT_DAMAGED || weight->slot == KEEPER_NO_SLOT)
        return;
    log_line("warning: weight %016" PRIx64 ", %s of user %u, is damaged and will not be used",
             weight->id, quote_name(weight->title.name).text, weight->title.owner);
    keeper_withdraw(&server->commons.store.keeper, weight->slot);
    weight->slot = KEEPER_NO_SLOT;
    server->recovery.damaged++;
}

static void carry_on(struct submission *submission)
{
    struct audit *audit = (struct audit *)submission;
    struct server *server = audit->server;
    content_release(audit->content);
    audit->content = NULL;

    for (; audit->count > 0 && !server->is_stopping; audit->count--) {
        struct weight *weight = store_find_id(&server->commons.store, audit->ids[audit->count - 1]);
        if (weight && weight->content->health == CONTENT_UNCHECKED) {
            audit->content = content_hold(weight->content);
            *submission = (struct submission){
                .kind = SUBMISSION_FUNCTION, .function = check_some, .on_return = carry_on};
            mailbox_submit(&server->mailbox, &audit->queue, submission);
            return;
        }
        audit_review(server, audit->ids[audit->count - 1]);
    }
}

bool audit_keeps_dropped_weight(const struct server *server)
{
    return server->audit.content && server->audit.content->references == 1;
}

bool audit_start(struct audit *audit, struct server *server, struct failure *failure)
{
    const struct store *store = &server->commons.store;
    *audit = (struct audit){.server = server};
    audit->ids = failure_calloc((store->count + 1) * sizeof *audit->ids, failure);
    if (!audit->ids)
        return false;
    const struct weight *weight;
    TAILQ_FOREACH (weight, &store->weights, in_store)
        audit->ids[audit->count++] = weight->id;

    carry_on(&audit->submission);
    return true;
}

void audit_clear(struct audit *audit)
{
    free(audit->ids);
}
