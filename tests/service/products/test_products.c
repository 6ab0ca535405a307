/* Products through the daemon are right, and keep their bits, on every variant. */
#include "tests/service/harness/variant.h"

#include <math.h>

enum {
    ROUNDS = 12
};

static struct shape random_shape(struct random *random)
{
    int64_t m = random_size(random, 70);
    int64_t k = random_size(random, 1200);
    return (struct shape){m, k, random_size(random, 200)};
}

/* Each of A and C goes into a block or stays, at random. */
static void scatter(struct service *service, struct problem *problem)
{
    struct random *random = &service->random;
    if (random_between(random, 0, 1))
        move_to_block(service->client, &problem->a, random_between(random, 0, 63));
    if (random_between(random, 0, 1))
        move_to_block(service->client, &problem->c, random_between(random, 0, 63));
    problem->op = op_of(problem->op.weight, &problem->a, &problem->c);
}

static void random_products_are_right_in_any_memory(void **state)
{
    static const float scalings[][2] = {{1, 0}, {-0.75f, 0}, {1, 1}, {0.5f, -2.25f}, {0, 3}};
    struct service *service = *state;
    for (size_t i = 0; i < ROUNDS * all_types_count; i++) {
        struct types types = all_types[i / ROUNDS];
        struct problem problem = problem_create(service->client, &service->random, types,
                                                random_shape(&service->random));
        scatter(service, &problem);
        if (types.c != AMXGEMM_S32) {
            problem.op.alpha = scalings[i % COUNT(scalings)][0];
            problem.op.beta = scalings[i % COUNT(scalings)][1];
        }
        assert_ok(amxgemm_matmul(service->client, &problem.op));
        assert_true(problem_is_solved(&problem));
        problem_destroy(&problem);
    }
}

static void old_output_is_not_read_when_beta_is_zero(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    problem_share(service->client, &problem);
    matrix_fill(&problem.c, NAN);
    assert_ok(amxgemm_matmul(service->client, &problem.op));
    assert_true(problem_is_solved(&problem));
    problem_destroy(&problem);
}

static void no_rows_write_nothing_and_need_no_memory(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    problem_share(service->client, &problem);
    problem.op.m = 0;
    assert_ok(amxgemm_matmul(service->client, &problem.op));
    assert_true(problem_is_untouched(&problem));

    problem.op.a = problem.op.c = NULL;
    assert_ok(amxgemm_matmul(service->client, &problem.op));
    problem_destroy(&problem);
}

static void the_layout_decides_the_orientation(void **state)
{
    const struct service *service = *state;
    static const float expected[][2] = {[AMXGEMM_NK] = {1, 3}, [AMXGEMM_KN] = {1, 2}};
    struct matrix w = matrix_view((float[]){1, 2, 3, 4}, AMXGEMM_F32, 2, 2, 0);
    struct matrix a = matrix_view((float[]){1, 0}, AMXGEMM_F32, 1, 2, 0);
    struct matrix c = matrix_view((float[2]){0}, AMXGEMM_F32, 1, 2, 0);
    for (amxgemm_layout layout = AMXGEMM_NK; layout <= AMXGEMM_KN; layout++) {
        amxgemm_op op = op_of(register_desc(service->client, desc_of(NULL, &w, layout)), &a, &c);
        assert_ok(amxgemm_matmul(service->client, &op));
        assert_memory_equal(c.data, expected[layout], sizeof expected[layout]);
    }
}

/* Several segments of K and several tiles each way, all with tails. */
static struct problem solve_for_comparison(struct service *service, struct types types)
{
    struct problem problem =
        problem_create(service->client, &service->random, types, (struct shape){53, 1100, 130});
    assert_ok(amxgemm_matmul(service->client, &problem.op));
    assert_true(problem_is_solved(&problem));
    return problem;
}

static void a_row_has_the_same_bits_in_any_batch(void **state)
{
    struct service *service = *state;
    for (size_t i = 0; i < all_types_count; i++) {
        struct problem whole = solve_for_comparison(service, all_types[i]);
        struct matrix pieces = matrix_create(whole.c.dtype, whole.c.rows, whole.c.columns, 0, 0);
        for (int64_t first = 0, rows; first < pieces.rows; first += rows) {
            rows = random_size(&service->random, pieces.rows - first);
            struct matrix a = matrix_rows(&whole.a, first, rows);
            struct matrix c = matrix_rows(&pieces, first, rows);
            amxgemm_op op = op_of(whole.op.weight, &a, &c);
            assert_ok(amxgemm_matmul(service->client, &op));
        }
        assert_true(matrix_has_same_bits(&pieces, &whole.c));
        matrix_destroy(&pieces);
        problem_destroy(&whole);
    }
}

static void compare_with_threads(struct service *service, const char *threads)
{
    struct daemon daemon = daemon_start(daemon_setup_with(service->setup, "--threads", threads));
    amxgemm_client *client = daemon_connect(&daemon);
    for (size_t i = 0; i < all_types_count; i++) {
        struct problem ours = solve_for_comparison(service, all_types[i]);
        struct matrix theirs = matrix_clone(&ours.old_c);
        amxgemm_op op = op_of(register_matrix(client, NULL, &ours.w), &ours.a, &theirs);
        assert_ok(amxgemm_matmul(client, &op));
        assert_true(matrix_has_same_bits(&theirs, &ours.c));
        matrix_destroy(&theirs);
        problem_destroy(&ours);
    }
    amxgemm_disconnect(client);
    daemon_stop(&daemon);
}

static void the_thread_count_changes_no_bit(void **state)
{
    compare_with_threads(*state, "1");
    compare_with_threads(*state, "5");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(random_products_are_right_in_any_memory),
        SERVICE_TEST(old_output_is_not_read_when_beta_is_zero),
        SERVICE_TEST(no_rows_write_nothing_and_need_no_memory),
        SERVICE_TEST(the_layout_decides_the_orientation),
        SERVICE_TEST(a_row_has_the_same_bits_in_any_batch),
        SERVICE_TEST(the_thread_count_changes_no_bit),
    };
    return variant_run_tests(tests, COUNT(tests));
}
