/* What a row group on a stack has besides: which experts each row visits, and perhaps the rest of
 * an expert layer. amxgemm_routing describes it. The group's bias has a row for each expert. */
#ifndef GEMM_EXPERTS_ROUTING_H
#define GEMM_EXPERTS_ROUTING_H

#include "daemon/gemm/stack.h"

struct routing {
    int64_t per_row;
    const char *experts, *factors; /* client memory, which may change at any time */
    int64_t experts_stride_bytes, factors_stride_bytes;

    /* The groups of a job agree in these. Without `down`, it is a product and not a layer. */
    const struct packed_weight *up, *down;

    const char *up_bias, *down_bias; /* like factors, each may be NULL */
    bool is_interleaved;
    float limit, slope, up_offset;

    /* The job sets this at an index that is out of range, and does no more for the group. */
    struct routing_fault {
        bool is_set;
        int32_t expert;
        int64_t row, choice;
    } fault;
};

/* Whether a layer has an up projection, in a stack of its own or fused with the gate. */
static inline bool routing_has_up(const struct routing *routing, const struct packed_weight *gate)
{
    return routing->up || gate->n > routing->down->k;
}

/* The products that a row takes for each of its experts, in multiplications. */
static inline double routing_visit_size(const struct routing *routing,
                                        const struct packed_weight *stack)
{
    return (double)(stack->n * stack->k) * (routing->up ? 2 : 1) +
           (routing->down ? (double)(routing->down->n * routing->down->k) : 0);
}

#endif
