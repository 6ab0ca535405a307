/* Makes up stacks. */
#include "tests/service/harness/known_stack.h"

struct known_stack service_stack(struct service *service, struct weight_kind kind,
                                 struct shape shape)
{
    struct known_stack stack = {.count = shape.m, .n = shape.n, .k = shape.k};
    require(stack.count <= KNOWN_MAX_EXPERTS);
    for (int64_t e = 0; e < stack.count; e++)
        stack.experts[e] = service_weight(service, kind, stack.n, stack.k);
    assert_ok(known_stack_register(service, &stack, NULL, 0, &stack.id));
    return stack;
}

amxgemm_status known_stack_register(struct service *service, const struct known_stack *stack,
                                    const char *name, uint32_t flags, amxgemm_weight_id *id)
{
    amxgemm_weight_desc descs[KNOWN_MAX_EXPERTS];
    struct matrix memory[KNOWN_MAX_EXPERTS];
    const int64_t count = stack->count;
    for (int64_t e = 0; e < count; e++) {
        amxgemm_layout layout = random_between(&service->random, AMXGEMM_NK, AMXGEMM_KN);
        descs[e] = known_weight_describe(&stack->experts[e], &service->random, layout, &memory[e]);
    }
    descs->name = name;
    descs->flags = flags;
    amxgemm_status status = amxgemm_register_stack(service->client, descs, count, id);
    for (int64_t e = 0; e < count; e++)
        matrix_destroy(&memory[e]);
    return status;
}

void known_stack_destroy(struct known_stack *stack)
{
    for (int64_t e = 0; e < stack->count; e++)
        known_weight_destroy(&stack->experts[e]);
}
