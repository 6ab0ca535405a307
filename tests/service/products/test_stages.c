/* A list's independent ops share a pass, and any list gives what its ops would one at a time. */
#include "tests/service/harness/service.h"

enum {
    SIDE = 8, /* K and N of every weight */
    WEIGHTS = 5,
    SLOTS = 16,
    ROWS = 3,
    ARENA_FLOATS = SLOTS * ROWS * SIDE,
    MAX_OPS = 150
};

struct table {
    amxgemm_client *client;
    amxgemm_weight_id weights[WEIGHTS];
    float *arena;
};

static struct table table_create(struct service *service)
{
    struct table table = {.client = service->client};
    for (int i = 0; i < WEIGHTS; i++) {
        struct matrix w = matrix_random(&service->random, AMXGEMM_F32, SIDE, SIDE);
        table.weights[i] = register_matrix(table.client, NULL, &w);
        matrix_destroy(&w);
    }
    assert_ok(amxgemm_alloc(table.client, ARENA_FLOATS * sizeof(float), (void **)&table.arena));
    return table;
}

static void run_list(const struct table *table, const amxgemm_op *ops, size_t count)
{
    amxgemm_ticket ticket;
    assert_ok(amxgemm_submit(table->client, ops, count, &ticket));
    assert_ok(amxgemm_wait(table->client, ticket, -1));
}

/* A slot is a dense matrix of its own, or a range of columns of the whole arena. */
static struct matrix slot(const struct table *table, int64_t index, bool as_columns)
{
    float *start = table->arena + index * (as_columns ? SIDE : ROWS * SIDE);
    return matrix_view(start, AMXGEMM_F32, ROWS, SIDE, as_columns ? SLOTS * SIDE : SIDE);
}

static void each_list_takes_as_few_passes_as_its_dependencies_allow(void **state)
{
    static const struct {
        const char *name;
        int64_t passes, gemms;
        size_t count;
        int ops[6][3]; /* the weight, and the slots of A and C */
    } lists[] = {
        {"Q, K and V", 1, 3, 3, {{0, 0, 1}, {1, 0, 2}, {2, 0, 3}}},
        {"one weight twice", 1, 2, 3, {{0, 0, 1}, {1, 0, 2}, {0, 4, 3}}},
        {"a chain", 3, 3, 3, {{0, 0, 1}, {1, 1, 2}, {2, 2, 3}}},
        {"two experts, one by one", 2, 4, 4, {{0, 0, 1}, {1, 1, 2}, {2, 0, 3}, {3, 3, 4}}},
        {"one C twice", 2, 2, 2, {{0, 0, 1}, {1, 2, 1}}},
        {"a write after a read", 2, 2, 2, {{0, 0, 1}, {1, 2, 0}}},
    };
    struct service *service = *state;
    struct table table = table_create(service);
    for (size_t i = 0; i < 2 * COUNT(lists); i++) {
        amxgemm_op ops[COUNT(lists->ops)];
        for (size_t j = 0; j < lists[i / 2].count; j++) {
            const int *op = lists[i / 2].ops[j];
            struct matrix a = slot(&table, op[1], i % 2);
            struct matrix c = slot(&table, op[2], i % 2);
            ops[j] = op_of(table.weights[op[0]], &a, &c);
        }
        int64_t passes = daemon_figure(&service->daemon, "passes");
        int64_t merged = daemon_figure(&service->daemon, "merged_ops");
        run_list(&table, ops, lists[i / 2].count);
        passes = daemon_figure(&service->daemon, "passes") - passes;
        merged = daemon_figure(&service->daemon, "merged_ops") - merged;
        if (passes != lists[i / 2].passes ||
            (int64_t)lists[i / 2].count - merged != lists[i / 2].gemms)
            fail_with("%s took %ld passes, with %ld ops merged", lists[i / 2].name, passes, merged);
    }
}

static struct matrix anywhere(const struct table *table, struct random *random, int64_t rows)
{
    int64_t ld = SIDE * random_between(random, 1, 3);
    int64_t start = random_between(random, 0, ARENA_FLOATS - (rows - 1) * ld - SIDE);
    return matrix_view(table->arena + start, AMXGEMM_F32, rows, SIDE, ld);
}

/* Runs ops at random places one at a time, and keeps those whose C is clear of their own A. */
static void run_random_ops(const struct table *table, struct random *random, amxgemm_op *ops,
                           size_t count)
{
    for (size_t i = 0; i < count;) {
        int64_t rows = random_between(random, 1, ROWS);
        struct matrix a = anywhere(table, random, rows);
        struct matrix c = anywhere(table, random, rows);
        ops[i] = op_of(table->weights[random_between(random, 0, WEIGHTS - 1)], &a, &c);
        ops[i].beta = (float)random_between(random, 0, 1);
        if (amxgemm_matmul(table->client, &ops[i]) == AMXGEMM_OK)
            i++;
        else
            assert_contains(amxgemm_last_error(), "overlaps");
    }
}

static void a_tangled_list_gives_the_bits_of_its_ops_in_order(void **state)
{
    struct service *service = *state;
    struct table table = table_create(service);
    struct matrix whole = matrix_view(table.arena, AMXGEMM_F32, 1, ARENA_FLOATS, 0);
    for (int round = 0; round < 200; round++) {
        float before[ARENA_FLOATS], in_order[ARENA_FLOATS];
        matrix_randomise(&whole, &service->random);
        memcpy(before, table.arena, sizeof before);
        amxgemm_op ops[MAX_OPS];
        size_t count = random_size(&service->random, MAX_OPS);
        run_random_ops(&table, &service->random, ops, count);
        memcpy(in_order, table.arena, sizeof in_order);

        memcpy(table.arena, before, sizeof before);
        run_list(&table, ops, count);
        assert_memory_equal(table.arena, in_order, sizeof in_order);
    }
    assert_true(daemon_figure(&service->daemon, "merged_ops") > 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(each_list_takes_as_few_passes_as_its_dependencies_allow),
        SERVICE_TEST(a_tangled_list_gives_the_bits_of_its_ops_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
