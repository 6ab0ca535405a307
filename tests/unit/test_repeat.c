/* A list that is called safe to repeat gives the same memory wherever it was cut short. */
#include "client/lib/encode.h"
#include "tests/support/check.h"
#include "tests/support/random.h"

enum {
    MAX_OPS = 5,
    SEGMENT = 1,
    CELLS = 48,
    ROUNDS = 200000
};

struct list {
    size_t count;
    struct wire_routed_op ops[MAX_OPS];
    struct footprint footprints[MAX_OPS];
};

static struct extent extent_of(int64_t rows, int64_t row_bytes, int64_t stride_bytes)
{
    return (struct extent){rows, row_bytes, stride_bytes, (rows - 1) * stride_bytes + row_bytes};
}

static void add(struct list *list, uint64_t a, struct extent a_extent, uint64_t c,
                struct extent c_extent, float beta)
{
    list->ops[list->count].op =
        (struct wire_op){.a = {SEGMENT, a, 0}, .c = {SEGMENT, c, 0}, .beta = beta};
    list->footprints[list->count++] = (struct footprint){{a_extent, c_extent}};
}

static bool is_safe_with_lease(struct list *list, uint64_t segment)
{
    return op_list_can_repeat(&(struct op_list){
        list->count, list->ops, list->footprints, {.lease.segment = segment}, sizeof *list->ops});
}

static bool is_safe(struct list *list)
{
    return is_safe_with_lease(list, 0);
}

static uint64_t *cell_of(uint64_t *memory, uint64_t offset, const struct extent *extent, int64_t i)
{
    return &memory[offset + i / extent->row_bytes * extent->stride_bytes + i % extent->row_bytes];
}

/* A byte stands for a value that depends on all that went into it. */
static void run(const struct list *list, size_t count, uint64_t *memory)
{
    const uint64_t odd = 0x9E3779B97F4A7C15;
    for (size_t op = 0; op < count; op++) {
        const struct footprint *footprint = &list->footprints[op];
        uint64_t value = op + 1;
        for (int64_t i = 0; i < footprint->of[ROLE_A].rows * footprint->of[ROLE_A].row_bytes; i++)
            value =
                (value + *cell_of(memory, list->ops[op].op.a.offset, &footprint->of[ROLE_A], i)) *
                odd;
        for (int64_t i = 0; i < footprint->of[ROLE_C].rows * footprint->of[ROLE_C].row_bytes; i++) {
            uint64_t *cell = cell_of(memory, list->ops[op].op.c.offset, &footprint->of[ROLE_C], i);
            *cell = (value + i + (list->ops[op].op.beta != 0 ? *cell : 0)) * odd;
        }
    }
}

static void run_after(const struct list *list, size_t interrupted_at, uint64_t *memory)
{
    for (int i = 0; i < CELLS; i++)
        memory[i] = i;
    run(list, interrupted_at, memory);
    run(list, list->count, memory);
}

static struct extent random_extent(struct random *random)
{
    int64_t row_bytes = 2 * random_between(random, 1, 2);
    return extent_of(random_between(random, 1, 2), row_bytes,
                     row_bytes + 2 * random_between(random, 0, 1));
}

static void whatever_is_called_safe_is(void **state)
{
    (void)state;
    struct random random = random_seeded(31);
    int safe = 0;
    for (int round = 0; round < ROUNDS; round++) {
        struct list list = {0};
        for (int64_t left = random_between(&random, 1, MAX_OPS); left > 0; left--) {
            struct extent a = random_extent(&random);
            struct extent c = random_extent(&random);
            uint64_t a_offset = 4 * random_between(&random, 0, 8);
            uint64_t c_offset = 4 * random_between(&random, 0, 8);
            add(&list, a_offset, a, c_offset, c, (float)(random_between(&random, 0, 3) == 0));
        }
        if (!is_safe(&list))
            continue;
        safe++;
        uint64_t once[CELLS];
        uint64_t again[CELLS];
        run_after(&list, 0, once);
        for (size_t cut = 1; cut <= list.count; cut++) {
            run_after(&list, cut, again);
            assert_memory_equal(once, again, sizeof once);
        }
    }
    assert_in_range(safe, ROUNDS / 10, ROUNDS / 2);
}

static void a_chain_through_two_buffers_is_safe_until_it_overwrites_its_input(void **state)
{
    (void)state;
    const struct extent buffer = extent_of(2, 4, 4);
    struct list list = {0};
    add(&list, 0, buffer, 8, buffer, 0);
    add(&list, 8, buffer, 16, buffer, 0);
    add(&list, 16, buffer, 8, buffer, 0);
    add(&list, 0, buffer, 8, buffer, 1);
    assert_true(is_safe(&list));
    add(&list, 8, buffer, 0, buffer, 0);
    assert_false(is_safe(&list));
    assert_true(is_safe_with_lease(&list, SEGMENT));
}

static void every_input_counts_and_not_only_a(void **state)
{
    (void)state;
    const struct extent buffer = extent_of(2, 4, 4);
    for (enum role role = ROLE_A_SCALES; role < ROLES; role++) {
        struct list list = {0};
        add(&list, 0, buffer, 8, buffer, 0);
        add(&list, 0, buffer, 16, buffer, 0);
        *wire_op_matrix(&list.ops[0].op, role) = (struct wire_matrix){SEGMENT, 24, 0};
        list.footprints[0].of[role] = buffer;
        assert_true(is_safe(&list));
        wire_op_matrix(&list.ops[0].op, role)->offset = 16;
        assert_false(is_safe(&list));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(whatever_is_called_safe_is),
        cmocka_unit_test(a_chain_through_two_buffers_is_safe_until_it_overwrites_its_input),
        cmocka_unit_test(every_input_counts_and_not_only_a),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
