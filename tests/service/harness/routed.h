/* An op on stacks, and the matrices that it points to. */
#ifndef SERVICE_ROUTED_H
#define SERVICE_ROUTED_H

#include "tests/service/harness/known_stack.h"

/* The stacks are the caller's. A product has only the first. */
struct stacks {
    const struct known_stack *gate, *up, *down;
};

struct routed {
    struct stacks stacks;
    struct matrix a, c, old_c;
    struct matrix experts, factors, bias, up_bias, down_bias; /* whether or not the op uses them */
    amxgemm_routing routing;
    amxgemm_op op; /* with no routing, so that this struct can move: see routed_op */
};

/* Of random types, strides and indexes, in ordinary memory, and with no options. */
struct routed routed_create(struct random *random, struct stacks stacks, int64_t m,
                            int64_t per_row);

/* Turns each option that can be checked bit for bit on or off. */
void routed_vary(struct routed *routed, struct random *random);

/* Moves the indexes and C to blocks, which are left to the client. */
void routed_share(struct routed *routed, amxgemm_client *client);

const amxgemm_op *routed_op(struct routed *routed);

/* What C should become, from a plain op for each expert of each row. The caller destroys it. */
struct matrix routed_expect(amxgemm_client *client, const struct routed *routed);

/* Runs it from its old C, and checks the bits of the result and the gaps around it. */
void assert_routed_is_right(amxgemm_client *client, struct routed *routed);

void routed_destroy(struct routed *routed);

#endif
