/* What is to become of a weight that a client offers. For the loop's thread only. */
#ifndef TENANT_OFFER_H
#define TENANT_OFFER_H

#include "daemon/tenant/tenant.h"

struct offer {
    struct identity identity;
    struct weight *match; /* that has this content already; or NULL, and it is to be uploaded... */
    struct title title;   /* ...and published under this */
    bool needs_check;     /* the match is a kept weight, which may yet prove damaged */
};

/* `name` may be NULL, and the title borrows it. */
bool offer_consider(struct offer *offer, const struct tenant *tenant,
                    const struct wire_register *request, const char *name, struct failure *failure);

#endif
