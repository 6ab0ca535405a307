/* What drafts need of registration. */
#ifndef LIB_REGISTER_H
#define LIB_REGISTER_H

#include "client/lib/offer.h"

/* Imports a caller's desc, or the first of its experts'. */
amxgemm_status register_import(amxgemm_weight_desc *ours, const amxgemm_weight_desc *theirs);

/* For a draft, these return the pinned ID. `experts` is 0 unless it is a stack. */
amxgemm_status register_weight(amxgemm_client *client, struct destination destination,
                               const amxgemm_weight_desc *desc, size_t experts, uint64_t *id);
amxgemm_status register_bytes(amxgemm_client *client, struct destination destination,
                              const void *data, int64_t bytes, uint64_t *id);

#endif
