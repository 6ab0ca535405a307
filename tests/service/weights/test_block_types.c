/* Weights in GGUF's block types: from ggml's own bytes, or quantised by the library. */
#include "proto/dtype.h"
#include "tests/service/harness/service.h"
#include "tests/support/blocks.h"

#include <math.h>

enum {
    N = 37,
    K = 512
};

static amxgemm_weight_desc desc_of_blocks(const struct matrix *blocks, amxgemm_dtype dtype)
{
    amxgemm_weight_desc desc = amxgemm_weight_desc_init();
    desc.data = blocks->data;
    desc.dtype = dtype;
    desc.n = blocks->rows;
    desc.k = blocks->columns / block_bytes(dtype) * block_elements(dtype);
    return desc;
}

static struct matrix read_all(amxgemm_client *client, amxgemm_weight_id id, int64_t k)
{
    struct matrix values = matrix_create(AMXGEMM_F32, N, k, 0, 0);
    int64_t rows[N];
    for (int64_t j = 0; j < N; j++)
        rows[j] = j;
    assert_ok(amxgemm_read_rows(client, id, rows, N, (float *)values.data));
    return values;
}

static void assert_holds(amxgemm_client *client, amxgemm_weight_id id, const struct matrix *values)
{
    struct matrix read = read_all(client, id, values->columns);
    assert_true(matrix_has_same_bits(&read, values));
    matrix_destroy(&read);
}

/* In the Euclidean norm. */
static double relative_error(const struct matrix *actual, const struct matrix *expected)
{
    double error = 0;
    double size = 0;
    for (int64_t i = 0; i < actual->rows * actual->columns; i++) {
        double value = matrix_get(expected, i / actual->columns, i % actual->columns);
        error += pow(matrix_get(actual, i / actual->columns, i % actual->columns) - value, 2);
        size += value * value;
    }
    return sqrt(error / size);
}

static struct matrix multiply(amxgemm_client *client, const struct matrix *a, amxgemm_weight_id id)
{
    struct matrix c = matrix_create(AMXGEMM_F32, a->rows, N, 0, 0);
    amxgemm_op op = amxgemm_op_init();
    op.weight = id;
    op.m = a->rows;
    op.a = a->data, op.lda = a->ld, op.a_dtype = a->dtype;
    op.c = c.data, op.c_dtype = c.dtype;
    assert_ok(amxgemm_matmul(client, &op));
    return c;
}

static void every_type_keeps_its_values_and_products_over_a_restart(void **state)
{
    struct service *service = *state;
    struct matrix a = matrix_random(&service->random, AMXGEMM_BF16, 5, K);
    struct matrix values[AMXGEMM_MXFP4 + 1], products[AMXGEMM_MXFP4 + 1];
    EACH_BLOCK_TYPE (dtype) {
        struct matrix blocks = blocks_random(&service->random, dtype, N, K);
        amxgemm_weight_desc desc = desc_of_blocks(&blocks, dtype);
        desc.name = dtype_name(dtype);
        values[dtype] = blocks_values(&blocks, dtype);
        products[dtype] = multiply(service->client, &a, register_desc(service->client, desc));

        desc.name = NULL;
        desc.store_as = AMXGEMM_F32;
        const amxgemm_weight_id widened = register_desc(service->client, desc);
        assert_holds(service->client, widened, &values[dtype]);
        struct matrix exact = multiply(service->client, &a, widened);
        assert_true(relative_error(&products[dtype], &exact) < 0.01);
        matrix_destroy(&exact);
        matrix_destroy(&blocks);
    }
    service_revive(service, SIGKILL);
    EACH_BLOCK_TYPE (dtype) {
        const amxgemm_weight_info info = look_up(service->client, dtype_name(dtype));
        assert_int_equal(info.dtype, dtype);
        assert_holds(service->client, info.id, &values[dtype]);
        struct matrix again = multiply(service->client, &a, info.id);
        assert_true(matrix_has_same_bits(&again, &products[dtype]));
        matrix_destroy(&again);
        matrix_destroy(&values[dtype]);
        matrix_destroy(&products[dtype]);
    }
    matrix_destroy(&a);
}

static void ld_counts_elements(void **state)
{
    struct service *service = *state;
    struct matrix blocks = blocks_random(&service->random, AMXGEMM_Q5_0, N, K);
    struct matrix values = blocks_values(&blocks, AMXGEMM_Q5_0);
    amxgemm_weight_desc desc = desc_of_blocks(&blocks, AMXGEMM_Q5_0);
    desc.ld = K;
    desc.k = values.columns = 96;
    assert_holds(service->client, register_desc(service->client, desc), &values);
    matrix_destroy(&blocks);
    matrix_destroy(&values);
}

static void mistakes_are_refused(void **state)
{
#define DESC(...) MISTAKE(amxgemm_weight_desc, __VA_ARGS__)
    static const struct mistake mistakes[] = {
        DESC(k, 288, INVALID, "k 288 is not a multiple of 256, the block of q4_k"),
        DESC(ld, 600, INVALID, "ld 600 is not a multiple of 256"),
        DESC(ld, 256, INVALID, "ld 256 is less than k 512"),
        DESC(ld, INT64_MAX - 255, INVALID, "overflows"),
        DESC(layout, AMXGEMM_KN, INVALID, "layout must be AMXGEMM_NK"),
        DESC(group_size, 32, INVALID, "group_size 32"),
        DESC(scales, 64, INVALID, "but dtype is q4_k"),
        DESC(store_as, AMXGEMM_Q5_K, UNSUPPORTED, "use q4_k or q6_k"),
    };
    struct service *service = *state;
    struct matrix blocks = blocks_random(&service->random, AMXGEMM_Q4_K, N, K);
    amxgemm_weight_id id;
    for (size_t i = 0; i < COUNT(mistakes); i++) {
        amxgemm_weight_desc desc = desc_of_blocks(&blocks, AMXGEMM_Q4_K);
        mistake_make(&mistakes[i], &desc);
        assert_refused_for(amxgemm_register(service->client, &desc, &id), &mistakes[i]);
    }
    const amxgemm_weight_desc spoilt = desc_of_blocks(&blocks, AMXGEMM_Q4_K);
    blocks.data[2 * blocks.ld + block_bytes(AMXGEMM_Q4_K) + 3] = 0x7C;
    assert_fails(amxgemm_register(service->client, &spoilt, &id), INVALID,
                 "block at W[2][256] has a scale that is not finite");
    matrix_destroy(&blocks);

    struct matrix w = matrix_random(&service->random, AMXGEMM_F32, N, K);
    amxgemm_weight_desc desc = desc_of(NULL, &w, AMXGEMM_NK);
    desc.store_as = AMXGEMM_Q6_K;
    matrix_set(&w, 3, 300, 1e7);
    assert_fails(amxgemm_register(service->client, &desc, &id), INVALID,
                 "W[3][300] is 1e+07, which cannot be stored as q6_k");
    desc.k = 288;
    assert_fails(amxgemm_register(service->client, &desc, &id), INVALID,
                 "k 288 is not a multiple of 256, the block of q6_k");
    matrix_destroy(&w);
}

/* Of normal values times `size`, plus `shift` times it. Some groups and blocks are all zeroes. */
static double quantising_error(struct service *service, amxgemm_dtype dtype, double size,
                               double shift)
{
    struct matrix w = matrix_create(AMXGEMM_F32, N, K, 0, 0);
    for (int64_t i = 0; i < w.rows * K; i++) {
        double normal = sqrt(-2 * log(1 - erand48(service->random.state))) *
                        cos(2 * M_PI * erand48(service->random.state));
        matrix_set(&w, i / K, i % K, i < 300 ? 0 : size * (normal + shift));
    }
    amxgemm_weight_desc desc = desc_of(NULL, &w, AMXGEMM_NK);
    desc.store_as = dtype;
    struct matrix stored = read_all(service->client, register_desc(service->client, desc), K);
    double error = relative_error(&stored, &w);
    matrix_destroy(&w);
    matrix_destroy(&stored);
    return error;
}

static void store_as_makes_the_k_types_at_any_scale(void **state)
{
    const double sizes[] = {0.002, 1, 3e5};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        assert_true(quantising_error(*state, AMXGEMM_Q4_K, sizes[i], 0) < 0.075);
        assert_true(quantising_error(*state, AMXGEMM_Q6_K, sizes[i], 0) < 0.0185);
    }
    for (int shift = -5; shift <= 5; shift += 10) {
        assert_true(quantising_error(*state, AMXGEMM_Q4_K, 1, shift) < 0.03);
        assert_true(quantising_error(*state, AMXGEMM_Q6_K, 1, shift) < 0.015);
    }
    assert_true(quantising_error(*state, AMXGEMM_Q4_K, 1e-30, 0) <= 1); /* they become zeroes */
    assert_true(quantising_error(*state, AMXGEMM_Q6_K, 1e-30, 0) <= 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MANAGED_TEST(every_type_keeps_its_values_and_products_over_a_restart),
        SERVICE_TEST(ld_counts_elements),
        SERVICE_TEST(mistakes_are_refused),
        SERVICE_TEST(store_as_makes_the_k_types_at_any_scale),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
