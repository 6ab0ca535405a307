/* Admits what an op on a stack has beyond a plain one. For op.c. */
#ifndef TENANT_ROUTING_H
#define TENANT_ROUTING_H

#include "daemon/tenant/op.h"

/* For an op that has its weight. It takes the other stacks, and sets all of the routing but its
 * matrices. The indexes are not looked at: the engine checks its own copy of them. */
bool routing_admit(struct admitted_op *admitted, const struct tenant *tenant,
                   const struct wire_routed_op *op, struct failure *failure);

/* Fails if the engine found an index out of range. */
bool routing_was_sound(const struct admitted_op *op, struct failure *failure);

#endif
