/* A list runs as if in order, in any memory, and either all of it runs or none. */
#include "tests/service/harness/service.h"

static void run_list(amxgemm_client *client, const amxgemm_op *ops, size_t count)
{
    amxgemm_ticket ticket;
    assert_ok(amxgemm_submit(client, ops, count, &ticket));
    assert_ok(amxgemm_wait(client, ticket, -1));
}

/* A matrix within an arena of floats. */
struct view {
    int64_t start, rows, columns, ld;
};

struct step {
    struct view a, c;
    float beta;
};

enum {
    ARENA_FLOATS = 1024,
    MAX_STEPS = 4
};

static struct matrix view_in(const struct matrix *arena, struct view view)
{
    return matrix_view(arena->data + view.start * sizeof(float), AMXGEMM_F32, view.rows,
                       view.columns, view.ld);
}

/* Runs the steps as one list in one arena, and singly in its twin, where each is checked. */
static void check_steps(struct service *service, const struct step *steps, bool shared)
{
    struct matrix arena = matrix_random(&service->random, AMXGEMM_F32, 1, ARENA_FLOATS);
    struct matrix twin = matrix_clone(&arena);
    if (shared)
        move_to_block(service->client, &arena, 0);

    amxgemm_op list[MAX_STEPS];
    size_t count = 0;
    for (const struct step *step = steps; count < MAX_STEPS && step->a.rows; step++, count++) {
        struct matrix w =
            matrix_random(&service->random, AMXGEMM_F32, step->c.columns, step->a.columns);
        struct matrix a = view_in(&twin, step->a);
        struct matrix c = view_in(&twin, step->c);
        struct matrix old_c = matrix_clone(&c);
        amxgemm_op op = op_of(register_matrix(service->client, NULL, &w), &a, &c);
        op.beta = step->beta;
        assert_ok(amxgemm_matmul(service->client, &op));
        assert_true(product_is_right(&(struct product){&a, &w, &c, &old_c, 1, op.beta}));

        list[count] = op;
        list[count].a = view_in(&arena, step->a).data;
        list[count].c = view_in(&arena, step->c).data;
        matrix_destroy(&w);
        matrix_destroy(&old_c);
    }
    run_list(service->client, list, count);
    assert_true(matrix_has_same_bits(&arena, &twin));
    matrix_destroy(&arena);
    matrix_destroy(&twin);
}

static void an_op_sees_what_earlier_ones_wrote(void **state)
{
    /* clang-format off */
    static const struct step lists[][MAX_STEPS] = {
        /* A chain, through a matrix with gaps, and back into the first input. */
        {{{0, 4, 8, 8},     {100, 4, 16, 20}, 0},
         {{100, 4, 16, 20}, {300, 4, 5, 5},   0},
         {{300, 4, 5, 5},   {0, 4, 8, 8},     0}},
        /* Two sums into one C. */
        {{{0, 4, 8, 8},     {100, 4, 6, 9},   0},
         {{50, 4, 8, 8},    {100, 4, 6, 9},   1}},
        /* Two halves of the columns, then read as one. */
        {{{0, 4, 8, 8},     {100, 4, 6, 12},  0},
         {{0, 4, 8, 8},     {106, 4, 6, 12},  0},
         {{100, 4, 12, 12}, {300, 4, 7, 7},   0}},
        /* Read back reshaped, as every other row, and from before its start with its gaps. */
        {{{0, 6, 8, 8},     {100, 6, 10, 12}, 0},
         {{100, 10, 7, 7},  {300, 10, 3, 3},  0},
         {{112, 3, 10, 24}, {400, 3, 4, 4},   0},
         {{91, 5, 17, 19},  {500, 5, 4, 4},   0}},
        /* Written over in part, at another stride. */
        {{{0, 6, 8, 8},     {100, 6, 10, 12}, 0},
         {{50, 5, 8, 8},    {105, 5, 9, 17},  -1},
         {{0, 3, 8, 8},     {96, 3, 6, 31},   0}},
        /* A and C as columns of one matrix, in turn. */
        {{{0, 7, 8, 13},    {8, 7, 5, 13},    0},
         {{8, 7, 5, 13},    {0, 7, 8, 13},    1}},
    };
    /* clang-format on */
    for (size_t i = 0; i < COUNT(lists); i++) {
        check_steps(*state, lists[i], false);
        check_steps(*state, lists[i], true);
    }
}

static void a_list_holds_1_to_1024_ops(void **state)
{
    const struct service *service = *state;
    static amxgemm_op ops[1025];
    static float counts[COUNT(ops) + 1];
    struct matrix column = matrix_view(counts, AMXGEMM_F32, COUNT(counts), 1, 0);
    matrix_fill(&column, 1);
    struct matrix one = matrix_rows(&column, 0, 1);
    amxgemm_weight_id weight = register_matrix(service->client, NULL, &one);
    for (int i = 0; i < (int)COUNT(ops); i++) {
        struct matrix previous = matrix_rows(&column, i, 1);
        struct matrix next = matrix_rows(&column, i + 1, 1);
        ops[i] = op_of(weight, &previous, &next);
        ops[i].beta = 1;
    }

    amxgemm_ticket ticket;
    assert_fails(amxgemm_submit(service->client, ops, 0, &ticket), INVALID, "count is 0");
    assert_fails(amxgemm_submit(service->client, ops, 1025, &ticket), LIMIT, "limit of 1024");
    assert_fails(amxgemm_matmul_list(service->client, ops, 0), INVALID, "count is 0");
    assert_ok(amxgemm_matmul_list(service->client, ops, 1024));
    for (int i = 0; i <= 1024; i++)
        assert_true(counts[i] == (float)(i + 1));
}

static void a_refused_list_runs_nothing(void **state)
{
    static const struct mistake mistakes[] = {
        /* One that the library notices, and one that only the daemon does. */
        MISTAKE(amxgemm_op, lda, 1, INVALID, "op 2: lda 1 is less than k 24"),
        MISTAKE(amxgemm_op, a_dtype, AMXGEMM_S8, UNSUPPORTED, "op 2: a_dtype s8"),
    };
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    problem_share(service->client, &problem);
    for (const struct mistake *m = mistakes; m < mistakes + COUNT(mistakes); m++) {
        amxgemm_op ops[] = {problem.op, problem.op, problem.op};
        mistake_make(m, &ops[2]);
        amxgemm_ticket ticket = 1;
        assert_refused_for(amxgemm_submit(service->client, ops, COUNT(ops), &ticket), m);
        assert_int_equal(ticket, 0);
        assert_refused_for(amxgemm_matmul_list(service->client, ops, COUNT(ops)), m);
    }
    assert_serves(service->client); /* by now, anything queued would have run */
    assert_true(problem_is_untouched(&problem));
    problem_destroy(&problem);
}

static void ops_from_a_later_header_work_while_its_fields_are_zero(void **state)
{
    struct service *service = *state;
    struct problem problems[] = {service_small_problem(service), service_small_problem(service)};
    struct {
        amxgemm_op op;
        int64_t appended[2];
    } later[] = {{.op = problems[0].op}, {.op = problems[1].op}};
    later[0].op.struct_size = sizeof later[0];
    amxgemm_ticket ticket;
    assert_fails(amxgemm_submit(service->client, &later[0].op, 2, &ticket), INVALID,
                 "op 1: struct_size 120 differs from the first op's 136");

    later[1].op.struct_size = sizeof later[1];
    later[1].appended[1] = 1;
    assert_fails(amxgemm_submit(service->client, &later[0].op, 2, &ticket), UNSUPPORTED,
                 "op 1: the amxgemm_op sets a field at offset 128");

    later[1].appended[1] = 0;
    run_list(service->client, &later[0].op, 2);
    for (size_t i = 0; i < COUNT(problems); i++) {
        assert_true(problem_is_solved(&problems[i]));
        problem_destroy(&problems[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(an_op_sees_what_earlier_ones_wrote),
        SERVICE_TEST(a_list_holds_1_to_1024_ops),
        SERVICE_TEST(a_refused_list_runs_nothing),
        SERVICE_TEST(ops_from_a_later_header_work_while_its_fields_are_zero),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
