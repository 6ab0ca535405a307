/* Makes up ops on stacks, and does what docs/experts.md says that they do. */
#include "tests/service/harness/routed.h"

#include "tests/service/harness/layer.h"

#include <math.h>

static struct matrix random_biases(struct random *random, const struct known_stack *stack)
{
    struct matrix table = matrix_create(AMXGEMM_F32, stack->count, stack->n, 0, 0);
    matrix_randomise(&table, random);
    return table;
}

struct routed routed_create(struct random *random, struct stacks stacks, int64_t m, int64_t per_row)
{
    const struct known_stack *last = stacks.down ? stacks.down : stacks.gate;
    struct routed routed = {.stacks = stacks, .routing = amxgemm_routing_init()};
    routed.a = matrix_random(random, random_floating_dtype(random), m, stacks.gate->k);
    /* Quantised weights are large enough to overflow f16. */
    routed.c = matrix_random(random, random_below(random, 3) ? AMXGEMM_F32 : AMXGEMM_BF16,
                             stacks.down ? m : m * per_row, last->n);
    routed.old_c = matrix_clone(&routed.c);
    routed.experts = matrix_random(random, AMXGEMM_S32, m, per_row);
    for (int64_t i = 0; i < m * per_row; i++)
        matrix_set(&routed.experts, i / per_row, i % per_row,
                   (double)(random_size(random, last->count) - 1));
    routed.factors = matrix_random(random, AMXGEMM_F32, m, per_row);
    routed.bias = random_biases(random, stacks.gate);
    routed.up_bias = random_biases(random, stacks.gate);
    routed.down_bias = random_biases(random, last);

    routed.op = op_of(stacks.gate->id, &routed.a, &routed.c);
    routed.routing.per_row = per_row;
    routed.routing.experts = (const int32_t *)routed.experts.data;
    routed.routing.ldexperts = routed.experts.ld;
    routed.routing.up = stacks.up ? stacks.up->id : 0;
    routed.routing.down = stacks.down ? stacks.down->id : 0;
    return routed;
}

static const float *perhaps(struct random *random, const struct matrix *matrix)
{
    return random_below(random, 3) ? (const float *)matrix->data : NULL;
}

void routed_vary(struct routed *routed, struct random *random)
{
    const struct stacks stacks = routed->stacks;
    routed->op.alpha = random_below(random, 2) ? 1 : -2.5F;
    routed->op.activation = random_between(random, AMXGEMM_ACT_NONE, AMXGEMM_ACT_SILU);
    routed->op.bias = perhaps(random, &routed->bias);
    if (!stacks.down)
        return;
    routed->op.beta = (float)random_below(random, 3);
    routed->routing.factors = perhaps(random, &routed->factors);
    routed->routing.ldfactors = routed->factors.ld;
    routed->routing.up_bias = stacks.up ? perhaps(random, &routed->up_bias) : NULL;
    routed->routing.down_bias = perhaps(random, &routed->down_bias);
    if (stacks.gate->n > stacks.down->k)
        routed->routing.flags = random_below(random, 2) ? AMXGEMM_INTERLEAVED : 0;
}

void routed_share(struct routed *routed, amxgemm_client *client)
{
    move_to_block(client, &routed->experts, 0);
    move_to_block(client, &routed->c, 0);
    routed->routing.experts = (const int32_t *)routed->experts.data;
    routed->op.c = routed->c.data;
}

const amxgemm_op *routed_op(struct routed *routed)
{
    routed->op.routing = &routed->routing;
    return &routed->op;
}

/* ---- The oracle ---- */

struct visit {
    amxgemm_client *client;
    int64_t expert;
};

static amxgemm_op plain_op(struct visit visit, const struct known_stack *stack, const float *biases,
                           const struct matrix *a, const struct matrix *c)
{
    amxgemm_op op = op_of(stack->experts[visit.expert].id, a, c);
    op.bias = biases ? biases + visit.expert * stack->n : NULL;
    return op;
}

static struct matrix project(struct visit visit, const struct known_stack *stack,
                             const float *biases, const struct matrix *a,
                             amxgemm_activation activation)
{
    struct matrix c = matrix_create(AMXGEMM_F32, 1, stack->n, 0, 0);
    amxgemm_op op = plain_op(visit, stack, biases, a, &c);
    op.activation = activation;
    assert_ok(amxgemm_matmul(visit.client, &op));
    return c;
}

static struct matrix hidden_row(struct visit visit, const struct routed *routed,
                                const struct matrix *a)
{
    const struct stacks stacks = routed->stacks;
    const int64_t hidden = stacks.down->k;
    const bool is_fused = stacks.gate->n > hidden;
    const int64_t step = routed->routing.flags & AMXGEMM_INTERLEAVED ? 2 : 1;
    const int64_t first_up = !is_fused ? 0 : step == 2 ? 1 : hidden;
    struct matrix gates = project(visit, stacks.gate, routed->op.bias, a, routed->op.activation);
    struct matrix ups = project(visit, stacks.up ? stacks.up : stacks.gate,
                                stacks.up ? routed->routing.up_bias : routed->op.bias, a, 0);
    struct matrix row = matrix_create(AMXGEMM_F32, 1, hidden, 0, 0);
    for (int64_t j = 0; j < hidden; j++) {
        float up = stacks.up || is_fused ? (float)matrix_get(&ups, 0, first_up + j * step) : 1;
        matrix_set(&row, 0, j, (float)matrix_get(&gates, 0, j * step) * up);
    }
    matrix_destroy(&gates);
    matrix_destroy(&ups);
    return row;
}

static void expect_layer_row(amxgemm_client *client, const struct routed *routed, int64_t i,
                             const struct matrix *c)
{
    const struct matrix a = matrix_rows(&routed->a, i, 1);
    float *sums = calloc(c->columns, sizeof *sums);
    require(sums);
    for (int64_t s = 0; s < routed->routing.per_row; s++) {
        const struct visit visit = {client, (int64_t)matrix_get(&routed->experts, i, s)};
        struct matrix hidden = hidden_row(visit, routed, &a);
        struct matrix y =
            project(visit, routed->stacks.down, routed->routing.down_bias, &hidden, 0);
        float factor = routed->routing.factors ? (float)matrix_get(&routed->factors, i, s) : 1;
        for (int64_t j = 0; j < c->columns; j++)
            sums[j] += factor * (float)matrix_get(&y, 0, j);
        matrix_destroy(&hidden);
        matrix_destroy(&y);
    }
    for (int64_t j = 0; j < c->columns; j++) {
        float value = routed->op.alpha * sums[j];
        if (routed->op.beta != 0)
            value += routed->op.beta * (float)matrix_get(c, i, j);
        matrix_set(c, i, j, oracle_round(c->dtype, value));
    }
    free(sums);
}

static void expect_product_row(amxgemm_client *client, const struct routed *routed, int64_t index,
                               const struct matrix *c)
{
    const int64_t i = index / routed->routing.per_row;
    const struct visit visit = {
        client, (int64_t)matrix_get(&routed->experts, i, index % routed->routing.per_row)};
    const struct matrix a = matrix_rows(&routed->a, i, 1);
    const struct matrix row = matrix_rows(c, index, 1);
    amxgemm_op op = plain_op(visit, routed->stacks.gate, routed->op.bias, &a, &row);
    op.alpha = routed->op.alpha;
    op.activation = routed->op.activation;
    assert_ok(amxgemm_matmul(client, &op));
}

struct matrix routed_expect(amxgemm_client *client, const struct routed *routed)
{
    struct matrix c = matrix_clone(&routed->old_c);
    for (int64_t row = 0; row < c.rows; row++)
        (routed->stacks.down ? expect_layer_row : expect_product_row)(client, routed, row, &c);
    assert_true(c.rows == 0 || isfinite(matrix_get(&c, 0, 0)));
    return c;
}

void assert_routed_is_right(amxgemm_client *client, struct routed *routed)
{
    struct matrix expected = routed_expect(client, routed);
    memcpy(routed->c.data, routed->old_c.data, matrix_bytes(&routed->c));
    assert_ok(amxgemm_matmul(client, routed_op(routed)));
    assert_true(matrix_has_same_bits(&routed->c, &expected));
    assert_true(matrix_gaps_are_untouched(&routed->c));
    matrix_destroy(&expected);
}

void routed_destroy(struct routed *routed)
{
    struct matrix *all[] = {&routed->a,       &routed->c,    &routed->old_c,   &routed->experts,
                            &routed->factors, &routed->bias, &routed->up_bias, &routed->down_bias};
    for (size_t i = 0; i < COUNT(all); i++)
        matrix_destroy(all[i]);
}
