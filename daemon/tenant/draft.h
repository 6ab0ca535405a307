/* A model that a client is building. The daemon only keeps its contents, under their pinned IDs;
 * the client has the entries, and sends them all when it publishes. For the loop's thread only. */
#ifndef TENANT_DRAFT_H
#define TENANT_DRAFT_H

#include "daemon/store/change.h"
#include "daemon/tenant/tenant.h"

struct draft {
    LIST_ENTRY(draft) link;
    uint64_t number;
    uint32_t flags;
    struct weight **pins;
    size_t pin_count, pin_capacity;

    /* Of one that waits to be published. */
    struct manifest *manifest;
    int64_t manifest_items; /* what that is charged as */
    struct new_entry *entries;
    size_t saved_pins; /* that are known to be in the state folder */
    bool opens;

    char name[];
};

struct draft *draft_begin(struct tenant *tenant, const char *name, uint64_t flags,
                          struct failure *failure);

/* It is INTERRUPTED if there is none, since it went with an earlier connection. */
struct draft *draft_find(const struct tenant *tenant, uint64_t number, struct failure *failure);

/* Keeps a blob for as long as the draft lasts, and returns its pinned ID, or 0. */
uint64_t draft_pin(struct tenant *tenant, struct draft *draft, struct blob *blob,
                   struct failure *failure);

/* The same for the content of one of the user's weights. */
uint64_t draft_pin_weight(struct tenant *tenant, struct draft *draft, amxgemm_weight_id id,
                          struct failure *failure);

/* Begins another draft, with a copy of a client's manifest and all that it refers to. So a request
 * that is repeated to the next daemon succeeds if the last one had carried it out. */
struct draft *draft_complete(struct tenant *tenant, const char *name,
                             const struct wire_publish *request, struct failure *failure);

/* Begins and prepares the change that publishes such a draft. After BUSY it may be tried again. */
bool draft_publish(struct tenant *tenant, uint64_t number, struct change *change,
                   struct failure *failure);

/* One that has already ended is no error. */
void draft_discard(struct tenant *tenant, uint64_t number);
void draft_discard_all(struct tenant *tenant);

#endif
