/* Sends the dispatcher one short submission at a time. */
#include "daemon/server/audit.h"

#include "daemon/platform/log.h"
#include "daemon/server/server.h"

#include <inttypes.h>

enum {
    /* Naming a damaged content takes a search of the whole store. */
    MAX_DAMAGE_NAMED = 100
};

static void check_some(struct submission *submission, struct pool *pool)
{
    content_check_some(((struct audit *)submission)->content, pool);
}

static void name_damage(const struct store *store, const struct blob *blob)
{
    const struct record *record;
    TAILQ_FOREACH (record, &store->records, in_store)
        for (const struct part *part = record->parts; part < record->parts + record->count; part++)
            if (part->blob == blob) {
                log_line("warning: %s%s%s of user %u is damaged and will not be used",
                         part->entry ? quote_name(part->entry->name).text : "",
                         part->entry ? " in " : "", quote_name(record->title.name).text,
                         record->title.owner);
                break;
            }
}

/* Its names and IDs stay, so that registering it again mends it for all its users. */
static void review(struct store *store, struct blob *blob)
{
    if (blob_review(store, blob) && store->damaged <= MAX_DAMAGE_NAMED)
        name_damage(store, blob);
}

void audit_review(struct server *server, const struct content *content)
{
    struct store *store = &server->commons.store;
    struct blob *blob = blob_find(store, content->account->uid, &content->identity);
    if (blob)
        review(store, blob);
}

static void carry_on(struct submission *submission)
{
    struct audit *audit = (struct audit *)submission;
    content_release(audit->content);
    audit->content = NULL;
    audit_start(audit->server);
}

void audit_start(struct server *server)
{
    struct audit *audit = &server->audit;
    struct store *store = &server->commons.store;
    for (struct blob *blob;
         !audit->content && !server->is_stopping && (blob = TAILQ_FIRST(&store->unchecked));) {
        if (blob_health(blob) != CONTENT_UNCHECKED) {
            review(store, blob);
            continue;
        }
        audit->server = server;
        audit->content = content_hold(blob->content);
        audit->submission = (struct submission){
            .kind = SUBMISSION_FUNCTION, .function = check_some, .on_return = carry_on};
        mailbox_submit(&server->mailbox, &audit->queue, &audit->submission);
    }
}

bool audit_keeps_dropped_weight(const struct server *server)
{
    return server->audit.content && server->audit.content->references == 1;
}
