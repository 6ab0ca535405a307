/* The block types keep ggml's values, and every kernel gives the portable one's bits, which are
 * held to plain arithmetic. So bits depend on neither M nor the plan, which differ between them. */
#include "proto/blocks.h"
#include "proto/dtype.h"
#include "tests/support/blocks.h"
#include "tests/unit/rig.h"

#include <math.h>

static struct rig rig_for(const struct method *method, const struct kernel *kernel, int threads)
{
    return rig_create(method, kernel, threads, rig_settings(kernel, BACKEND_NATIVE));
}

static struct rig portable_rig(amxgemm_dtype dtype)
{
    const struct method *method = rig_method(dtype, AMXGEMM_F32);
    return rig_for(method, method_kernel(method, ISA_PORTABLE, 0), 1);
}

static struct rig_weight pack(const struct rig *rig, const struct matrix *blocks,
                              int64_t strip_channels)
{
    const amxgemm_dtype dtype = rig->method->format->dtype;
    const int64_t k = blocks->columns / block_bytes(dtype) * block_elements(dtype);
    struct rig_weight weight = {.packed = rig_layout(dtype, blocks->rows, k)};
    const int64_t bytes = packed_weight_bytes(&weight.packed, blocks->rows);
    weight.memory = matrix_create(AMXGEMM_U8, 1, bytes, 0, 0);
    weight.packed.data = memset(weight.memory.data, 0, bytes);
    for (int64_t first = 0; first < blocks->rows; first += strip_channels) {
        const struct weight_strip strip = {first, smaller(strip_channels, blocks->rows - first),
                                           blocks->data + first * blocks->ld, blocks->ld};
        packed_weight_fill(&weight.packed, &strip, pool_executor(rig->pool));
    }
    return weight;
}

static struct matrix multiply(const struct rig *rig, const struct matrix *a,
                              const struct rig_weight *weight)
{
    struct matrix c = matrix_create(AMXGEMM_F32, a->rows, weight->packed.n, 0, 0);
    struct row_group group = rig_group(a, &c, 1, 0);
    rig_run(rig, weight, &group, 1);
    return c;
}

static void destroy_all(struct matrix *const *matrices)
{
    while (*matrices)
        matrix_destroy(*matrices++);
}

#define DESTROY(...) destroy_all((struct matrix *const[]){__VA_ARGS__, NULL})

static void rows_read_back_exactly_from_no_more_room(void **state)
{
    (void)state;
    struct random random = random_seeded(71);
    EACH_BLOCK_TYPE (dtype) {
        struct rig rig = portable_rig(dtype);
        struct matrix blocks = blocks_random(&random, dtype, 70, 5 * block_elements(dtype));
        blocks.data[0] = 0; /* for MXFP4, the two subnormal scales */
        blocks.data[blocks.ld] = 1;
        struct matrix expected = blocks_values(&blocks, dtype);
        struct matrix read = matrix_create(AMXGEMM_F32, expected.rows, expected.columns, 0, 0);
        struct rig_weight weight = pack(&rig, &blocks, 7);
        for (int64_t j = 0; j < read.rows; j++)
            packed_weight_read_row(&weight.packed, j, matrix_rows(&read, j, 1).data);
        assert_true(matrix_has_same_bits(&expected, &read));

        matrix_fill(&read, NAN);
        blocks_widen((float *)read.data, blocks.data, dtype, read.rows * read.columns);
        assert_true(matrix_has_same_bits(&expected, &read));

        const struct packed_weight layer = rig_layout(dtype, 4096, 4096);
        assert_true(packed_weight_bytes(&layer, layer.n) <=
                    layer.n * layer.k / block_elements(dtype) * block_bytes(dtype) * 102 / 100);
        DESTROY(&blocks, &expected, &read, &weight.memory);
        rig_destroy(&rig);
    }
}

/* Integers that reach 127 in every 32, times a power of two for each step, are quantised without
 * loss. So are the outliers among them. */
static struct matrix lossless_a(struct random *random, int64_t m, int64_t k, int64_t step)
{
    struct matrix a = matrix_create(AMXGEMM_F32, m, k, 0, 0);
    for (int64_t i = 0; i < m; i++) {
        for (int64_t p = 0; p < k; p++) {
            double level = p % 32 == 5 ? 127 : (double)random_between(random, -127, 127);
            bool is_outlier = p % 32 != 5 && i % 2 && random_below(random, 50) == 0;
            matrix_set(&a, i, p, ldexp(is_outlier ? 9001 : level, (int)(p / step + i) % 3));
        }
    }
    return a;
}

static void the_portable_kernel_gives_the_product(void **state)
{
    (void)state;
    struct random random = random_seeded(72);
    EACH_BLOCK_TYPE (dtype) {
        struct rig rig = portable_rig(dtype);
        const int64_t k = round_up(1300, block_elements(dtype));
        struct matrix blocks = blocks_random(&random, dtype, 37, k);
        struct matrix w = blocks_values(&blocks, dtype);
        const bool is_k_type = dtype >= AMXGEMM_Q2_K && dtype <= AMXGEMM_Q6_K;
        struct matrix a = lossless_a(&random, 6, k, is_k_type ? 256 : 64);
        struct rig_weight weight = pack(&rig, &blocks, blocks.rows);
        struct matrix c = multiply(&rig, &a, &weight);
        if (!product_is_right(&(struct product){&a, &w, &c, .alpha = 1}))
            fail_with("%s is wrong", dtype_name(dtype));
        DESTROY(&blocks, &w, &a, &c, &weight.memory);
        rig_destroy(&rig);
    }
}

enum {
    MAX_KERNELS = 8
};

/* One for each kernel that this CPU runs, of which the last is the portable one. */
struct rigs {
    struct rig list[MAX_KERNELS];
    int count;
};

static struct rigs rigs_create(amxgemm_dtype dtype)
{
    struct rigs rigs = {0};
    const struct method *method = rig_method(dtype, AMXGEMM_F32);
    for (const struct kernel *const *row = method->kernels; *row; row++) {
        if ((*row)->features & ~cpu_detect().features)
            print_message("[ NOT RUN  ] %s: this CPU lacks its instructions\n", (*row)->name);
        else
            rigs.list[rigs.count++] = rig_for(method, *row, row[1] ? 3 : 1);
    }
    require(rigs.count > 0);
    return rigs;
}

static void rigs_destroy(struct rigs *rigs)
{
    while (rigs->count > 0)
        rig_destroy(&rigs->list[--rigs->count]);
}

/* Each kernel takes the first rows of A, for every count from `fewest` upwards. */
static void assert_all_agree(const struct rigs *rigs, const struct matrix *a,
                             const struct matrix *blocks, int64_t fewest)
{
    const struct rig *portable = &rigs->list[rigs->count - 1];
    struct rig_weight weight = pack(portable, blocks, blocks->rows);
    struct matrix expected = multiply(portable, a, &weight);
    for (const struct rig *rig = rigs->list; rig < portable; rig++) {
        for (int64_t m = fewest; m <= a->rows; m++) {
            const struct matrix rows = matrix_rows(a, 0, m);
            struct matrix c = multiply(rig, &rows, &weight);
            if (!matrix_has_same_bits(&c, &expected))
                fail_with("%s differs on %s, with K %ld", rig->kernel->name,
                          dtype_name(rig->method->format->dtype), a->columns);
            matrix_destroy(&c);
        }
    }
    DESTROY(&expected, &weight.memory);
}

static void check_shape(const struct rigs *rigs, struct random *random, struct span row_counts,
                        int64_t least_k, int64_t n)
{
    const amxgemm_dtype dtype = rigs->list->method->format->dtype;
    const int64_t m = span_end(row_counts) - 1;
    const int64_t k = round_up(least_k, block_elements(dtype));
    struct matrix a = matrix_random(random, AMXGEMM_F32 + random_below(random, 3), m, k);
    for (int64_t at = random_below(random, 400); at < m * k; at += random_between(random, 1, 400))
        matrix_set(&a, at / k, at % k, 1000 * matrix_get(&a, at / k, at % k));
    struct matrix blocks = blocks_random(random, dtype, n, k);
    assert_all_agree(rigs, &a, &blocks, row_counts.first);
    DESTROY(&a, &blocks);
}

static void every_kernel_gives_its_bits_at_any_shape(void **state)
{
    (void)state;
    struct random random = random_seeded(73);
    EACH_BLOCK_TYPE (dtype) {
        struct rigs rigs = rigs_create(dtype);
        check_shape(&rigs, &random, (struct span){1, 35}, 340, 33);
        check_shape(&rigs, &random, (struct span){1, 2}, 4500, 70);
        check_shape(&rigs, &random, (struct span){7, 2}, 2400, 70);
        check_shape(&rigs, &random, (struct span){70, 1}, 2300, 33);
        for (int round = 0; round < 6; round++) {
            const int64_t m = random_size(&random, 300);
            const int64_t n = random_size(&random, 600);
            check_shape(&rigs, &random, (struct span){m, 1},
                        random_size(&random, smaller(5000, MIB / (m * n))), n);
        }
        rigs_destroy(&rigs);
    }
}

static void so_it_does_at_the_extremes_which_would_overflow_16_bits(void **state)
{
    (void)state;
    static const uint8_t bytes[] = {0x00, 0xFF, 0x7F, 0x80, 0x77};
    struct random random = random_seeded(74);
    EACH_BLOCK_TYPE (dtype) {
        struct rigs rigs = rigs_create(dtype);
        for (size_t i = 0; i < 2 * COUNT(bytes); i++) {
            struct matrix blocks = blocks_filled(&random, dtype, 3, 512, bytes[i / 2]);
            struct matrix a = matrix_create(AMXGEMM_F32, i % 4 < 2 ? 33 : 1, 512, 0, 0);
            matrix_fill(&a, i % 2 ? 1 : -1);
            assert_all_agree(&rigs, &a, &blocks, a.rows);
            DESTROY(&a, &blocks);
        }
        rigs_destroy(&rigs);
    }
}

static void a_nan_or_an_infinity_spoils_its_own_row_alone(void **state)
{
    (void)state;
    struct random random = random_seeded(75);
    EACH_BLOCK_TYPE (dtype) {
        struct rigs rigs = rigs_create(dtype);
        struct matrix blocks = blocks_random(&random, dtype, 5, 512);
        struct rig_weight weight = pack(rigs.list, &blocks, blocks.rows);
        struct matrix a = matrix_random(&random, AMXGEMM_F32, 20, 512);
        matrix_set(&a, 1, 70, NAN);
        matrix_set(&a, 18, 500, -INFINITY);
        for (int i = 0; i < rigs.count; i++) {
            struct matrix c = multiply(&rigs.list[i], &a, &weight);
            for (int64_t row = 0; row < c.rows; row++)
                assert_int_equal(isnan(matrix_get(&c, row, 4)) != 0, row == 1 || row == 18);
            matrix_destroy(&c);
        }
        DESTROY(&a, &blocks, &weight.memory);
        rigs_destroy(&rigs);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_read_back_exactly_from_no_more_room),
        cmocka_unit_test(the_portable_kernel_gives_the_product),
        cmocka_unit_test(every_kernel_gives_its_bits_at_any_shape),
        cmocka_unit_test(so_it_does_at_the_extremes_which_would_overflow_16_bits),
        cmocka_unit_test(a_nan_or_an_infinity_spoils_its_own_row_alone),
    };
    rig_require_amx();
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
