/* Turns the IDs and names in a client's messages into the weights that it has a right to. */
#include "daemon/tenant/access.h"

#include <inttypes.h>
#include <unistd.h>

bool access_acts_for(const struct tenant *tenant, uid_t user)
{
    return tenant->account->uid == user || tenant->account->uid == 0;
}

static bool is_transient(const struct weight *weight)
{
    return weight->title.flags & AMXGEMM_TRANSIENT;
}

bool access_may_see(const struct tenant *tenant, const struct weight *weight)
{
    return access_acts_for(tenant, weight->title.owner) || weight->title.flags & AMXGEMM_PUBLIC;
}

bool access_check_change(const struct tenant *tenant, const struct weight *weight,
                         struct failure *failure)
{
    return access_acts_for(tenant, weight->title.owner) ||
           FAIL(failure, AMXGEMM_ERR_DENIED,
                "public weight %016" PRIx64 " can be replaced or dropped only by user %u or root",
                weight->id, weight->title.owner);
}

bool access_check_publish(const struct tenant *tenant, struct failure *failure)
{
    uid_t uid = tenant->account->uid;
    return uid == 0 || uid == geteuid() ||
           FAIL(failure, AMXGEMM_ERR_DENIED,
                "AMXGEMM_PUBLIC is for root and the daemon's own user, not for user %u", uid);
}

bool access_check_health(const struct content *content, struct failure *failure)
{
    return content->health != CONTENT_DAMAGED ||
           FAIL(failure, AMXGEMM_ERR_NOT_FOUND,
                "weight %016" PRIx64 " came through a restart damaged; register it again",
                content->id);
}

struct weight *access_resolve(const struct tenant *tenant, const char *name)
{
    const struct store *store = &tenant->commons->store;
    struct weight *own = store_find_name(store, tenant->account->uid, name);
    return own ? own : store_find_name(store, STORE_PUBLIC_SPACE, name);
}

static struct weight *find_visible(const struct tenant *tenant, amxgemm_weight_id id,
                                   struct failure *failure)
{
    struct weight *weight = store_find_id(&tenant->commons->store, id);
    if (weight && access_may_see(tenant, weight))
        return weight;
    failure_set(failure, AMXGEMM_ERR_NOT_FOUND, "no weight has ID %016" PRIx64, id);
    return NULL;
}

struct weight *access_find_id(const struct tenant *tenant, amxgemm_weight_id id,
                              struct failure *failure)
{
    struct weight *weight = find_visible(tenant, id, failure);
    return weight && access_check_health(weight->content, failure) ? weight : NULL;
}

struct weight *access_find_name(const struct tenant *tenant, const char *name,
                                struct failure *failure)
{
    struct weight *weight = access_resolve(tenant, name);
    if (!weight)
        failure_set(failure, AMXGEMM_ERR_NOT_FOUND, "no weight is named %s", quote_name(name).text);
    return weight && access_check_health(weight->content, failure) ? weight : NULL;
}

bool access_hold(struct tenant *tenant, struct weight *weight, struct failure *failure)
{
    return !is_transient(weight) || hold_take(tenant->holder, weight, failure);
}

bool access_drop(struct tenant *tenant, amxgemm_weight_id id, struct failure *failure)
{
    struct weight *weight = find_visible(tenant, id, failure);
    return weight && access_check_change(tenant, weight, failure) &&
           store_drop(&tenant->commons->store, weight, failure);
}

bool access_release(struct tenant *tenant, amxgemm_weight_id id, struct failure *failure)
{
    struct weight *weight = find_visible(tenant, id, failure);
    if (!weight)
        return false;
    hold_release(tenant->holder, weight, &tenant->commons->store);
    return true;
}

bool access_unregister(struct tenant *tenant, amxgemm_weight_id id, struct failure *failure)
{
    struct weight *weight = find_visible(tenant, id, failure);
    if (!weight || !is_transient(weight))
        return access_drop(tenant, id, failure);
    return hold_release(tenant->holder, weight, &tenant->commons->store) ||
           FAIL(failure, AMXGEMM_ERR_NOT_FOUND,
                "weight %016" PRIx64 " is transient, and this connection does not hold it", id);
}
