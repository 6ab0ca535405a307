/* Who may do what with a weight. Its owner and root may use, replace and drop it. Others may use it
 * if it is public; if not, to them it does not exist.
 *
 * For the loop's thread; access_find_id also for admission. */
#ifndef TENANT_ACCESS_H
#define TENANT_ACCESS_H

#include "daemon/tenant/tenant.h"

/* Whether the tenant is that user, or root. */
bool access_acts_for(const struct tenant *tenant, uid_t user);

bool access_may_see(const struct tenant *tenant, const struct weight *weight);
bool access_check_change(const struct tenant *tenant, const struct weight *weight,
                         struct failure *failure);
bool access_check_publish(const struct tenant *tenant, struct failure *failure);

/* What a name means to the tenant: its user's own weight, else a public one, else NULL. */
struct weight *access_resolve(const struct tenant *tenant, const char *name);

/* Both find a weight that is fit for use. */
struct weight *access_find_id(const struct tenant *tenant, amxgemm_weight_id id,
                              struct failure *failure);
struct weight *access_find_name(const struct tenant *tenant, const char *name,
                                struct failure *failure);

/* Keeps a transient weight for as long as the tenant wants it. Any other is left as it is. */
bool access_hold(struct tenant *tenant, struct weight *weight, struct failure *failure);

/* Releasing gives up the tenant's hold, if it has one, and dropping is for everyone. Unregistering
 * is the former for a transient weight, and else the latter. */
bool access_release(struct tenant *tenant, amxgemm_weight_id id, struct failure *failure);
bool access_unregister(struct tenant *tenant, amxgemm_weight_id id, struct failure *failure);
bool access_drop(struct tenant *tenant, amxgemm_weight_id id, struct failure *failure);

/* Fails if the content is known to be damaged. */
bool access_check_health(const struct content *content, struct failure *failure);

#endif
