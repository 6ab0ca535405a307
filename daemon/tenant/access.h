/* Who may do what with a weight or a model. Its owner and root may use, replace and drop it. Others
 * may use it if it is public; if not, to them it does not exist.
 *
 * For the loop's thread; access_find_id also for admission. */
#ifndef TENANT_ACCESS_H
#define TENANT_ACCESS_H

#include "daemon/store/change.h"
#include "daemon/tenant/tenant.h"

#define ACCESS_DAMAGE_ADVICE "came through a restart damaged; register it again, or load its model"

/* Whether the tenant is that user, or root. */
bool access_acts_for(const struct tenant *tenant, uid_t user);

bool access_may_see(const struct tenant *tenant, struct title title);
bool access_check_publish(const struct tenant *tenant, struct failure *failure);

/* For a record, and for all those that claim a weight. */
bool access_check_record(const struct tenant *tenant, const struct record *record,
                         struct failure *failure);
bool access_check_change(const struct tenant *tenant, const struct weight *weight,
                         struct failure *failure);

/* What a name means to the tenant: its user's own weight, else a public one, else NULL. */
struct weight *access_resolve(const struct tenant *tenant, const char *name);

/* These find something that is fit for use. */
struct weight *access_find_id(const struct tenant *tenant, amxgemm_weight_id id,
                              struct failure *failure);
struct weight *access_find_name(const struct tenant *tenant, const char *name,
                                struct failure *failure);
struct weight *access_find_bytes(const struct tenant *tenant, uint64_t id, struct failure *failure);

/* The current version, if `version` is 0. */
struct record *access_find_version(const struct tenant *tenant, const char *name, uint64_t version,
                                   struct failure *failure);

/* Keeps a loose, transient weight for as long as the tenant wants it. Any other is left as it is.
 */
bool access_hold(struct tenant *tenant, const struct weight *weight, struct failure *failure);

/* Holds the result of a change that has been prepared. */
bool access_hold_result(struct tenant *tenant, struct change *change, struct failure *failure);

/* Gives up the tenant's hold on a weight or a version, if it has one. */
bool access_release(struct tenant *tenant, uint64_t id, struct failure *failure);

/* These begin and prepare a change, if one is needed. Dropping is for everyone, and takes the ID of
 * a weight or of a model's current version. Unregistering a transient weight only releases it. */
bool access_drop(struct tenant *tenant, uint64_t id, struct change *change,
                 struct failure *failure);
bool access_unregister(struct tenant *tenant, amxgemm_weight_id id, struct change *change,
                       struct failure *failure);

/* The ID by which to drop the model that this name means to the tenant; or 0. */
uint64_t access_name_version(const struct tenant *tenant, const char *name,
                             struct failure *failure);

/* Fails with EXISTS, for a name that has other content. `kind` goes before the name. */
bool access_refuse_taken_name(const char *kind, const char *name, struct failure *failure);

#endif
