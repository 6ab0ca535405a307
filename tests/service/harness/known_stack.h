/* A stack of known weights. Each is also registered by itself, for comparison. */
#ifndef SERVICE_KNOWN_STACK_H
#define SERVICE_KNOWN_STACK_H

#include "tests/service/harness/known_weight.h"

enum {
    KNOWN_MAX_EXPERTS = 12
};

struct known_stack {
    int64_t count, n, k;
    struct known_weight experts[KNOWN_MAX_EXPERTS];
    amxgemm_weight_id id;
};

/* Unnamed, with the fixture's client. The shape's m is the number of experts. */
struct known_stack service_stack(struct service *service, struct weight_kind kind,
                                 struct shape shape);

/* Registers it again, with each expert in a random layout. */
amxgemm_status known_stack_register(struct service *service, const struct known_stack *stack,
                                    const char *name, uint32_t flags, amxgemm_weight_id *id);

/* Leaves the daemon's copies to the client. */
void known_stack_destroy(struct known_stack *stack);

#endif
