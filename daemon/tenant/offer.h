/* What is to become of a weight that a client offers. For the loop's thread only. */
#ifndef TENANT_OFFER_H
#define TENANT_OFFER_H

#include "daemon/tenant/draft.h"

struct offer {
    struct identity identity;
    uint32_t flags;     /* as asked for, or the draft's */
    struct title title; /* under which it is to be published */

    /* A weight with this name and content, which needs no new record. It may be damaged. */
    struct weight *match;
};

/* `name` and `draft` may be NULL, and the title borrows the name. */
bool offer_consider(struct offer *offer, const struct tenant *tenant,
                    const struct wire_register *request, const char *name,
                    const struct draft *draft, struct failure *failure);

/* Settles the title and the match of a loose weight again, as the store is now. */
bool offer_reconsider(struct offer *offer, const struct tenant *tenant, struct failure *failure);

#endif
