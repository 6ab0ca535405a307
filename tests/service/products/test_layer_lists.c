/* In a list, bias, a_scales and mul order the ops as A and C do, on every variant. */
#include "tests/service/harness/layer.h"
#include "tests/service/harness/variant.h"

enum {
    MAX_OPS = 6
};

/* Ops whose matrices all lie in the one arena. */
struct list {
    struct matrix arena;
    size_t count;
    amxgemm_op ops[MAX_OPS];
    const struct known_weight *weights[MAX_OPS];
};

static struct list list_create(struct service *service, amxgemm_dtype dtype, int64_t rows,
                               int64_t columns, bool shared)
{
    struct list list = {.arena = matrix_create(dtype, rows, columns, 0, 0)};
    matrix_randomise(&list.arena, &service->random);
    if (shared)
        move_to_block(service->client, &list.arena, 0);
    return list;
}

static void *row_of(const struct list *list, int64_t row)
{
    return matrix_rows(&list->arena, row, 1).data;
}

/* A and C start at these rows of the arena, and have its stride. */
static amxgemm_op *list_add(struct list *list, const struct known_weight *w, int64_t m,
                            int64_t a_row, int64_t c_row)
{
    require(list->count < MAX_OPS);
    struct matrix a = matrix_view(row_of(list, a_row), list->arena.dtype, m, w->k, list->arena.ld);
    struct matrix c = matrix_view(row_of(list, c_row), list->arena.dtype, m, w->n, list->arena.ld);
    list->weights[list->count] = w;
    list->ops[list->count] = op_of(w->id, &a, &c);
    return &list->ops[list->count++];
}

static void set_mul(const struct list *list, amxgemm_op *op, int64_t row)
{
    op->mul = row_of(list, row);
    op->ldmul = list->arena.ld;
}

/* Checks the ops singly, and then that one submission leaves the same arena. Destroys the list. */
static void list_check(amxgemm_client *client, struct list *list)
{
    struct matrix before = matrix_clone(&list->arena);
    for (size_t i = 0; i < list->count; i++)
        assert_op_is_right(client, list->weights[i], &list->ops[i]);
    struct matrix after = matrix_clone(&list->arena);

    memcpy(list->arena.data, before.data, matrix_bytes(&before));
    amxgemm_ticket ticket;
    assert_ok(amxgemm_submit(client, list->ops, list->count, &ticket));
    assert_ok(amxgemm_wait(client, ticket, -1));
    assert_true(matrix_has_same_bits(&list->arena, &after));
    matrix_destroy(&before);
    matrix_destroy(&after);
    matrix_destroy(&list->arena);
}

/* x += down(silu(gate(x)) * up(x)) */
static void check_feed_forward(struct service *service, struct weight_kind kind, bool shared)
{
    enum {
        M = 5,
        MODEL = 136,
        HIDDEN = 200,
        X = 0,
        GATE = M,
        UP = 2 * M
    };
    struct known_weight gate = service_weight(service, kind, HIDDEN, MODEL);
    struct known_weight up = service_weight(service, kind, HIDDEN, MODEL);
    struct known_weight down = service_weight(service, kind, MODEL, HIDDEN);
    float alpha = is_floating(kind.dtype) ? 0.25F : 0.005F;
    amxgemm_dtype dtype = random_floating_dtype(&service->random);
    struct list list = list_create(service, dtype, 3 * M, HIDDEN, shared);
    int64_t product = random_between(&service->random, 0, 1) ? GATE : UP;

    list_add(&list, &gate, M, X, GATE)->activation = AMXGEMM_ACT_SILU;
    set_mul(&list, list_add(&list, &up, M, X, product), GATE);
    list_add(&list, &down, M, product, X)->beta = 1;
    for (size_t i = 0; i < list.count; i++)
        list.ops[i].alpha = alpha;
    list_check(service->client, &list);
    known_weight_destroy(&gate);
    known_weight_destroy(&up);
    known_weight_destroy(&down);
}

static void a_gated_feed_forward_layer_with_its_residual_is_one_submission(void **state)
{
    for (size_t i = 0; i < weight_kinds_count; i++) {
        check_feed_forward(*state, weight_kinds[i], false);
        check_feed_forward(*state, weight_kinds[i], true);
    }
}

enum {
    SIDE = 40,
    ROWS = 4,
    SLOTS = 8
};

enum part {
    A_SCALES,
    BIAS,
    MUL,
    PARTS
};

static void set_part(const struct list *list, amxgemm_op *op, enum part part, int64_t slot)
{
    /* The vectors are the last that the slot holds, and so share no starting address with it. */
    const float *last_row = row_of(list, (slot + 1) * ROWS - 1);
    if (part == A_SCALES)
        op->a_scales = last_row + SIDE - ROWS;
    else if (part == BIAS)
        op->bias = last_row;
    else
        set_mul(list, op, slot * ROWS);
}

/* Two ops with only that part in common. The first also waits for its A, so the second would
 * overtake it if it seemed to be free. */
static void check_pair(struct service *service, const struct known_weight *w, enum part part,
                       bool writer_first, bool shared)
{
    struct list list = list_create(service, AMXGEMM_F32, SLOTS * ROWS, SIDE, shared);
    list_add(&list, w, ROWS, 4 * ROWS, writer_first ? 0 : 2 * ROWS);
    if (writer_first)
        list_add(&list, w, ROWS, 0, ROWS);
    set_part(&list, list_add(&list, w, ROWS, 2 * ROWS, 3 * ROWS), part, 1);
    if (!writer_first)
        list_add(&list, w, ROWS, 0, ROWS);
    list_check(service->client, &list);
}

static void a_part_sees_earlier_outputs_and_not_later_ones(void **state)
{
    struct known_weight w = service_weight(*state, weight_kinds[0], SIDE, SIDE);
    for (enum part part = 0; part < PARTS; part++)
        for (int way = 0; way < 4; way++)
            check_pair(*state, &w, part, way % 2, way / 2);
    known_weight_destroy(&w);
}

static int64_t slot_other_than(struct random *random, int64_t slot)
{
    return (slot + random_between(random, 1, SLOTS - 1)) % SLOTS;
}

static void random_lists_run_as_if_in_order(void **state)
{
    struct service *service = *state;
    struct random *random = &service->random;
    struct known_weight weights[] = {
        service_weight(service, (struct weight_kind){.dtype = AMXGEMM_F16}, SIDE, SIDE),
        service_weight(service, (struct weight_kind){AMXGEMM_S4, 32, true, false}, SIDE, SIDE),
    };
    for (int round = 0; round < 30; round++) {
        struct list list = list_create(service, AMXGEMM_F32, SLOTS * ROWS, SIDE, round % 2);
        while (list.count < MAX_OPS) {
            const struct known_weight *w = &weights[random_between(random, 0, 1)];
            int64_t c = random_between(random, 0, SLOTS - 1);
            amxgemm_op *op = list_add(&list, w, ROWS, slot_other_than(random, c) * ROWS, c * ROWS);
            op->alpha = 0.1F;
            for (enum part part = 0; part < PARTS; part++)
                if (random_between(random, 0, 2) == 0)
                    set_part(&list, op, part, slot_other_than(random, c));
        }
        list_check(service->client, &list);
    }
    known_weight_destroy(&weights[0]);
    known_weight_destroy(&weights[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(a_gated_feed_forward_layer_with_its_residual_is_one_submission),
        SERVICE_TEST(a_part_sees_earlier_outputs_and_not_later_ones),
        SERVICE_TEST(random_lists_run_as_if_in_order),
    };
    return variant_run_tests(tests, COUNT(tests));
}
