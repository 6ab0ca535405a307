/* Turns the IDs and names in a client's messages into the things that it has a right to. */
#include "daemon/tenant/access.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

enum {
    MAX_ALIAS_STEPS = 8 /* one for each restart that found a weight replaced */
};

/* ---- Rights ---- */

bool access_acts_for(const struct tenant *tenant, uid_t user)
{
    return tenant->account->uid == user || tenant->account->uid == 0;
}

bool access_may_see(const struct tenant *tenant, struct title title)
{
    return title_is_visible(title, tenant->account->uid);
}

bool access_check_record(const struct tenant *tenant, const struct record *record,
                         struct failure *failure)
{
    if (access_acts_for(tenant, record->title.owner))
        return true;
    if (record->model)
        return FAIL(failure, AMXGEMM_ERR_DENIED,
                    "public model %s can be changed or dropped only by user %u or root",
                    quote_name(record->title.name).text, record->title.owner);
    return FAIL(failure, AMXGEMM_ERR_DENIED,
                "public weight %016" PRIx64 " can be replaced or dropped only by user %u or root",
                record->id, record->title.owner);
}

bool access_check_change(const struct tenant *tenant, const struct weight *weight,
                         struct failure *failure)
{
    const struct part *claim;
    LIST_FOREACH (claim, &weight->claims, in_weight)
        if (!access_check_record(tenant, claim->record, failure))
            return false;
    return true;
}

bool access_check_publish(const struct tenant *tenant, struct failure *failure)
{
    uid_t uid = tenant->account->uid;
    return uid == 0 || uid == geteuid() ||
           FAIL(failure, AMXGEMM_ERR_DENIED,
                "AMXGEMM_PUBLIC is for root and the daemon's own user, not for user %u", uid);
}

/* ---- Finding ---- */

static void explain_loss(const struct blob *blob, const char *what, struct failure *failure)
{
    failure_set(failure, AMXGEMM_ERR_NOT_FOUND, "%s %s", what,
                blob->is_unloaded
                    ? "is in the state folder, but the daemon had no room for it when "
                      "it started; make room, and load it again or restart the daemon"
                    : ACCESS_DAMAGE_ADVICE);
}

static struct weight *if_fit(struct weight *weight, struct failure *failure)
{
    if (!weight || blob_health(weight->blob) != CONTENT_DAMAGED)
        return weight;
    char what[sizeof "weight 0123456789abcdef"];
    snprintf(what, sizeof what, "weight %016" PRIx64, weight->id);
    explain_loss(weight->blob, what, failure);
    return NULL;
}

struct weight *access_resolve(const struct tenant *tenant, const char *name)
{
    const struct store *store = &tenant->commons->store;
    struct weight *own = weight_find_name(store, tenant->account->uid, name);
    return own ? own : weight_find_name(store, STORE_PUBLIC_SPACE, name);
}

static struct weight *find_visible(const struct tenant *tenant, uint64_t id, bool is_bytes,
                                   struct failure *failure)
{
    uint64_t meant = id;
    for (int steps = 0; meant != 0 && steps <= MAX_ALIAS_STEPS; steps++) {
        struct weight *weight = weight_find_id(&tenant->commons->store, meant);
        if (weight && access_may_see(tenant, weight->title) &&
            identity_is_bytes(&weight->blob->identity) == is_bytes)
            return weight;
        meant = tenant_follow_alias(tenant, meant);
    }
    failure_set(failure, AMXGEMM_ERR_NOT_FOUND,
                "no %s has ID %016" PRIx64
                "; if it was dropped, or lost with an earlier daemon, load it again%s",
                is_bytes ? "tensor" : "weight", id, is_bytes ? "" : " and look it up");
    return NULL;
}

struct weight *access_find_id(const struct tenant *tenant, amxgemm_weight_id id,
                              struct failure *failure)
{
    return if_fit(find_visible(tenant, id, false, failure), failure);
}

struct weight *access_find_bytes(const struct tenant *tenant, uint64_t id, struct failure *failure)
{
    return if_fit(find_visible(tenant, id, true, failure), failure);
}

struct weight *access_find_name(const struct tenant *tenant, const char *name,
                                struct failure *failure)
{
    struct weight *weight = access_resolve(tenant, name);
    if (!weight)
        failure_set(failure, AMXGEMM_ERR_NOT_FOUND, "no weight is named %s", quote_name(name).text);
    return if_fit(weight, failure);
}

static struct record *find_current(const struct tenant *tenant, const char *name,
                                   struct failure *failure)
{
    const struct store *store = &tenant->commons->store;
    struct record *current = model_find_current(store, tenant->account->uid, name);
    if (!current && !(current = model_find_current(store, STORE_PUBLIC_SPACE, name)))
        failure_set(failure, AMXGEMM_ERR_NOT_FOUND, "no model is named %s", quote_name(name).text);
    return current;
}

static struct record *find_numbered(const struct tenant *tenant, const char *name, uint64_t number,
                                    struct failure *failure)
{
    struct record *version = anchor_find_record(&tenant->commons->store, number);
    if (version && version->model && access_may_see(tenant, version->title) &&
        strcmp(version->title.name, name) == 0)
        return version;
    failure_set(failure, AMXGEMM_ERR_NOT_FOUND,
                "version %016" PRIx64 " of model %s is neither current nor open", number,
                quote_name(name).text);
    return NULL;
}

struct record *access_find_version(const struct tenant *tenant, const char *name, uint64_t version,
                                   struct failure *failure)
{
    struct record *found = version ? find_numbered(tenant, name, version, failure)
                                   : find_current(tenant, name, failure);
    const struct part *damaged = found ? model_find_damage(found) : NULL;
    if (!damaged)
        return found;
    char what[2 * sizeof(struct quoted_name) + sizeof " in model "];
    snprintf(what, sizeof what, "%s in model %s", quote_name(damaged->entry->name).text,
             quote_name(name).text);
    explain_loss(damaged->blob, what, failure);
    return NULL;
}

uint64_t access_name_version(const struct tenant *tenant, const char *name, struct failure *failure)
{
    const struct record *current = find_current(tenant, name, failure);
    return current ? current->id : 0;
}

/* ---- Holding and dropping ---- */

bool access_hold(struct tenant *tenant, const struct weight *weight, struct failure *failure)
{
    const struct record *loose = record_find_loose(weight);
    return !loose || !(loose->title.flags & AMXGEMM_TRANSIENT) ||
           hold_take(tenant->holder, loose->id, true, failure);
}

bool access_hold_result(struct tenant *tenant, struct change *change, struct failure *failure)
{
    if (hold_is_taken(tenant->holder, change->result))
        return true;
    change->new_hold = change->result;
    return hold_take(tenant->holder, change->result, true, failure);
}

bool access_release(struct tenant *tenant, uint64_t id, struct failure *failure)
{
    if (hold_release(tenant->holder, id))
        return true;
    const struct weight *weight = find_visible(tenant, id, false, failure);
    if (weight)
        hold_release(tenant->holder, weight->id);
    return weight != NULL;
}

static bool drop_weight(struct tenant *tenant, struct weight *weight, struct change *change,
                        struct failure *failure)
{
    struct store *store = &tenant->commons->store;
    if (weight->is_pinned)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "weight %016" PRIx64 " is part of a version of a model, which never changes; "
                    "drop the model, and close it",
                    weight->id);
    if (!access_check_change(tenant, weight, failure))
        return false;
    if (weight->name)
        return change_begin(change, store, failure) && change_unbind(change, weight, failure);
    record_discard(store, record_find_loose(weight));
    return true;
}

bool access_drop(struct tenant *tenant, uint64_t id, struct change *change, struct failure *failure)
{
    struct store *store = &tenant->commons->store;
    struct record *version = anchor_find_record(store, id);
    if (!version || !version->model || !access_may_see(tenant, version->title)) {
        struct weight *weight = find_visible(tenant, id, false, failure);
        return weight && drop_weight(tenant, weight, change, failure);
    }
    if (version->state != RECORD_CURRENT)
        return FAIL(failure, AMXGEMM_ERR_NOT_FOUND,
                    "version %016" PRIx64 " is not current, and lasts only while it is open", id);
    if (!access_check_record(tenant, version, failure) || !change_begin(change, store, failure))
        return false;
    change_remove(change, version);
    return true;
}

bool access_unregister(struct tenant *tenant, amxgemm_weight_id id, struct change *change,
                       struct failure *failure)
{
    struct weight *weight = find_visible(tenant, id, false, failure);
    if (!weight || !(weight->title.flags & AMXGEMM_TRANSIENT))
        return weight && drop_weight(tenant, weight, change, failure);
    return hold_release(tenant->holder, weight->id) ||
           FAIL(failure, AMXGEMM_ERR_NOT_FOUND,
                "weight %016" PRIx64 " is transient, and this connection does not hold it", id);
}

bool access_refuse_taken_name(const char *kind, const char *name, struct failure *failure)
{
    return FAIL(failure, AMXGEMM_ERR_EXISTS,
                "%s%s already holds other content; drop or replace it, or use another name", kind,
                quote_name(name).text);
}
