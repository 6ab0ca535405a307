/* A bad op gets a status and a message that names the cause. Nothing is written. */
#include "tests/service/harness/layer.h"
#include "tests/service/harness/service.h"

#define OP(field, value, status, cause) MISTAKE(amxgemm_op, field, value, status, cause)
#define WILD_POINTER 4096 /* below the lowest address that Linux maps */

/* Tries each mistake in both ways of submitting, and then the op as it should be. */
static void check_mistakes(amxgemm_client *client, const struct problem *problem,
                           const struct mistake *mistakes, size_t count)
{
    for (const struct mistake *m = mistakes; m < mistakes + count; m++) {
        amxgemm_op op = problem->op;
        mistake_make(m, &op);
        assert_refused_for(amxgemm_matmul(client, &op), m);
        assert_refused_for(amxgemm_submit(client, &op, 1, &(amxgemm_ticket){0}), m);
    }
    assert_serves(client);
    assert_true(problem_is_untouched(problem));
    assert_ok(amxgemm_matmul(client, &problem->op));
    assert_true(problem_is_solved(problem));
}

static void check_in_both_memories(struct service *service, const struct mistake *mistakes,
                                   size_t count)
{
    for (int shared = 0; shared <= 1; shared++) {
        struct problem problem = service_small_problem(service);
        if (shared)
            problem_share(service->client, &problem);
        check_mistakes(service->client, &problem, mistakes, count);
        problem_destroy(&problem);
    }
}

static void malformed_fields_are_named(void **state)
{
    static const struct mistake mistakes[] = {
        OP(struct_size, 0, INVALID, "start from amxgemm_op_init()"),
        OP(struct_size, 104, INVALID, "struct_size 104 is wrong"),
        OP(struct_size, -8, INVALID, "is wrong for an amxgemm_op"),
        OP(weight, 0, NOT_FOUND, "no weight has ID 0000000000000000"),
        OP(weight, 0xABC, NOT_FOUND, "no weight has ID 0000000000000abc"),
        OP(m, -1, INVALID, "m -1 is negative"),
        OP(m, INT64_MAX, INVALID, "the size of A overflows 64 bits"),
        OP(a, 0, INVALID, "A is NULL"),
        OP(c, 0, INVALID, "C is NULL"),
        OP(a, WILD_POINTER, INVALID, "from 0x1000, which is outside mapped memory"),
        OP(c, -64, INVALID, "which is outside mapped memory"),
        OP(lda, 23, INVALID, "lda 23 is less than k 24"),
        OP(ldc, 39, INVALID, "ldc 39 is less than n 40"),
        OP(lda, -24, INVALID, "lda -24 is less than k 24"),
        OP(lda, INT64_C(1) << 62, INVALID, "the size of A overflows 64 bits"),
        OP(ldc, INT64_C(1) << 60, INVALID, "the size of C overflows 64 bits"),
        OP(ldc, INT64_C(1) << 50, INVALID, "C takes 18014398509482144 bytes"),
        OP(a_dtype, 0, INVALID, "a_dtype 0 is not a type"),
        OP(c_dtype, 99, INVALID, "c_dtype 99 is not a type"),
    };
    check_in_both_memories(*state, mistakes, COUNT(mistakes));
}

static void wrong_options_are_refused(void **state)
{
    static const struct mistake mistakes[] = {
        OP(activation, AMXGEMM_ACT_SILU + 1, UNSUPPORTED, "activation 5 is unknown"),
        OP(a_zero_point, -1, INVALID, "a_zero_point -1 is outside 0 to 0"),
        OP(a_scales, WILD_POINTER, INVALID, "a_scales takes 20 bytes"),
        OP(bias, WILD_POINTER, INVALID, "bias takes 160 bytes"),
        OP(mul, WILD_POINTER, INVALID, "mul takes 800 bytes"),
        OP(a_dtype, AMXGEMM_S4, UNSUPPORTED, "a_dtype s4"),
    };
    check_in_both_memories(*state, mistakes, COUNT(mistakes));
}

static void only_the_documented_types_multiply(void **state)
{
    static const amxgemm_dtype stored_types[] = {AMXGEMM_F32, AMXGEMM_BF16, AMXGEMM_F16, AMXGEMM_S8,
                                                 AMXGEMM_S4};
    const struct service *service = *state;
    for (size_t i = 0; i < COUNT(stored_types); i++) {
        struct types types = {.w = stored_types[i]};
        struct matrix w = matrix_view(&(float){0}, types.w, 1, 1, 0);
        amxgemm_weight_id weight = register_matrix(service->client, NULL, &w);
        for (types.a = AMXGEMM_F32; types.a <= AMXGEMM_S4; types.a++) {
            for (types.c = AMXGEMM_F32; types.c <= AMXGEMM_S4; types.c++) {
                int32_t result = -1;
                struct matrix a = matrix_view(&(float){0}, types.a, 1, 1, 0);
                struct matrix c = matrix_view(&result, types.c, 1, 1, 0);
                amxgemm_op op = op_of(weight, &a, &c);
                if (types_multiply(types))
                    assert_ok(amxgemm_matmul(service->client, &op));
                else
                    assert_fails(amxgemm_matmul(service->client, &op), UNSUPPORTED, "_dtype ");
                assert_int_equal((int16_t)result, types_multiply(types) ? 0 : -1);
            }
        }
    }
}

static void integer_sums_are_never_scaled_or_overflowed(void **state)
{
    enum {
        BITS_OF_TWO = 0x40000000
    };
    static const struct mistake mistakes[] = {
        OP(alpha, BITS_OF_TWO, INVALID, "alpha 2 and beta 0 must be 1 and 0"),
        OP(beta, BITS_OF_TWO, INVALID, "alpha 1 and beta 2 must be 1 and 0"),
        OP(a_dtype, AMXGEMM_U8, LIMIT, "k 65794 is over the limit of 65793 for a_dtype u8"),
    };
    struct service *service = *state;
    struct types types = {AMXGEMM_S8, AMXGEMM_S8, AMXGEMM_S32};
    struct problem problem =
        problem_create(service->client, &service->random, types, (struct shape){2, 65794, 3});
    check_mistakes(service->client, &problem, mistakes, COUNT(mistakes));
    problem_destroy(&problem);
}

static void a_matrix_must_stay_inside_its_block(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    problem_share(service->client, &problem);
    const intptr_t a = (intptr_t)problem.a.data;
    const intptr_t c = (intptr_t)problem.c.data;
    const struct mistake mistakes[] = {
        OP(a, a + 1, INVALID, "from offset 1, which runs past the end of its block"),
        OP(c, c + 4, INVALID, "from offset 4, which runs past the end of its block"),
        OP(m, SMALL_M + 1, INVALID, "runs past the end of its block"),
        OP(ldc, problem.c.ld + 1, INVALID, "runs past the end of its block"),
        /* The rest of the block's last page is mapped, but is no ordinary memory. */
        OP(a, a + matrix_bytes(&problem.a), INVALID, "runs past the end of its block"),
        OP(c, c + matrix_bytes(&problem.c) + 64, INVALID, "runs past the end of its block"),
    };
    check_mistakes(service->client, &problem, mistakes, COUNT(mistakes));
    problem_destroy(&problem);
}

static void a_freed_block_is_refused(void **state)
{
    struct service *service = *state;
    struct problem problem = service_small_problem(service);
    problem_share(service->client, &problem);
    assert_ok(amxgemm_free(service->client, problem.a.data));
    assert_fails(amxgemm_matmul(service->client, &problem.op), INVALID, "outside mapped memory");
    assert_true(problem_is_untouched(&problem));
    assert_serves(service->client);
    problem_destroy(&problem);
}

static bool share_an_element(const struct matrix *a, const struct matrix *c)
{
    for (int64_t i = 0; i < a->rows; i++) {
        for (int64_t j = 0; j < c->rows; j++) {
            int64_t distance = (matrix_rows(c, j, 1).data - matrix_rows(a, i, 1).data) / 4;
            if (distance < a->columns && -distance < c->columns)
                return true;
        }
    }
    return false;
}

/* Slides C past A, at strides with which their rows can and cannot interleave. */
static void slide_c_past_a(struct service *service, const struct matrix *arena)
{
    struct matrix w = matrix_random(&service->random, AMXGEMM_F32, 2, 3);
    struct matrix a = matrix_view(arena->data + 40 * sizeof(float), AMXGEMM_F32, 3, 3, 7);
    amxgemm_weight_id weight = register_matrix(service->client, NULL, &w);
    for (int64_t ldc = 2; ldc <= 14; ldc++) {
        for (size_t start = 0; start < 60; start++) {
            struct matrix c = matrix_view(arena->data + start * sizeof(float), a.dtype, 3, 2, ldc);
            amxgemm_op op = op_of(weight, &a, &c);
            if (share_an_element(&a, &c)) {
                assert_fails(amxgemm_matmul(service->client, &op), INVALID, "overlaps A");
            } else {
                assert_ok(amxgemm_matmul(service->client, &op));
                assert_true(product_is_right(&(struct product){&a, &w, &c, .alpha = 1}));
            }
        }
    }
    matrix_destroy(&w);
}

static void c_may_interleave_with_a_but_not_overlap_it(void **state)
{
    struct service *service = *state;
    struct matrix arena = matrix_random(&service->random, AMXGEMM_F32, 1, 100);
    slide_c_past_a(service, &arena);
    move_to_block(service->client, &arena, 0);
    slide_c_past_a(service, &arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(malformed_fields_are_named),
        SERVICE_TEST(wrong_options_are_refused),
        SERVICE_TEST(only_the_documented_types_multiply),
        SERVICE_TEST(integer_sums_are_never_scaled_or_overflowed),
        SERVICE_TEST(a_matrix_must_stay_inside_its_block),
        SERVICE_TEST(a_freed_block_is_refused),
        SERVICE_TEST(c_may_interleave_with_a_but_not_overlap_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
