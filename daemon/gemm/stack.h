/* A *stack* is some packed weights of one shape, its *experts*, one after another. It is described
 * as its first. To these functions, any other weight is a stack of one. */
#ifndef GEMM_STACK_H
#define GEMM_STACK_H

#include "daemon/gemm/packed_weight.h"

static inline int64_t stack_channels(const struct packed_weight *stack)
{
    return larger(stack->experts, 1) * stack->n;
}

/* Where in `data` an expert starts. */
static inline int64_t stack_offset(const struct packed_weight *stack, int64_t expert)
{
    return expert * round_up(packed_weight_bytes(stack, stack->n), PANEL_WORD_BYTES);
}

/* As packed_weight_bytes, for at least one channel, counted through all the experts. */
static inline int64_t stack_bytes(const struct packed_weight *stack, int64_t channels)
{
    const int64_t last = (channels - 1) / stack->n;
    return stack_offset(stack, last) + packed_weight_bytes(stack, channels - last * stack->n);
}

static inline struct packed_weight stack_expert(const struct packed_weight *stack, int64_t expert)
{
    struct packed_weight view = *stack;
    view.data += stack_offset(stack, expert);
    view.experts = 0;
    return view;
}

#endif
