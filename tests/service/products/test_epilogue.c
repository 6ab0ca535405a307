/* The steps after the sum, over the whole range of their inputs, on every variant. */
#include "tests/service/harness/layer.h"
#include "tests/service/harness/variant.h"

#include <float.h>
#include <math.h>

enum {
    WIDTH = 4096,
    PATTERNS = 1 << 16
};

static const amxgemm_dtype narrow_dtypes[] = {AMXGEMM_BF16, AMXGEMM_F16};

/* Its sums are zero, so that the bias reaches the later steps unchanged. */
static struct known_weight zero_weight(struct service *service, int64_t n)
{
    struct known_weight w =
        known_weight_create(&service->random, (struct weight_kind){.dtype = AMXGEMM_F32}, n, 1);
    matrix_fill(&w.data, 0);
    known_weight_register(service, &w);
    return w;
}

static struct layer bias_layer(struct service *service, const struct known_weight *w,
                               amxgemm_dtype c_dtype)
{
    struct layer layer = layer_create(&service->random, w, AMXGEMM_F32, c_dtype, 1);
    layer.op.bias = (const float *)layer.bias.data;
    return layer;
}

static void set_bits(const struct matrix *row, int64_t column, uint32_t bits)
{
    int64_t size = element_bytes(row->dtype);
    memcpy(row->data + column * size, &bits, size); /* little-endian */
}

/* Even sweeps cover every exponent, and odd ones the range where the functions bend. */
static void sweep(const struct matrix *bias, struct random *random, int index)
{
    double reach = index % 4 == 1 ? 6 : 24;
    for (int64_t j = 0; j < WIDTH; j++) {
        if (index % 2)
            matrix_set(bias, 0, j, reach * (2 * erand48(random->state) - 1));
        else
            set_bits(bias, j, (uint32_t)(j << 20 | random_between(random, 0, (1 << 20) - 1)));
    }
}

/* Which of two NaNs an instruction passes on is up to the compiler. */
static void assert_same_numbers(const struct layer *layer, const struct matrix *theirs)
{
    for (int64_t j = 0; j < WIDTH; j++) {
        double one = matrix_get(&layer->c, 0, j);
        double other = matrix_get(theirs, 0, j);
        if (isnan(one) ? !isnan(other) : one != other || !signbit(one) != !signbit(other))
            fail_with("activation %d of %a is %a here and %a in portable code",
                      layer->op.activation, matrix_get(&layer->bias, 0, j), one, other);
    }
}

static void activations_are_accurate_and_have_the_portable_bits(void **state)
{
    struct service *service = *state;
    struct daemon daemon = daemon_start((struct daemon_setup){.flags = {"--isa", "portable"}});
    amxgemm_client *portable = daemon_connect(&daemon);
    struct known_weight w = zero_weight(service, WIDTH);
    struct layer layer = bias_layer(service, &w, AMXGEMM_F32);
    struct matrix theirs = matrix_clone(&layer.c);
    amxgemm_op twin = op_of(register_matrix(portable, NULL, &w.data), &layer.a, &theirs);
    twin.bias = layer.op.bias;

    for (int i = 0; i < 12; i++) {
        sweep(&layer.bias, &service->random, i);
        for (amxgemm_activation act = AMXGEMM_ACT_RELU; act <= AMXGEMM_ACT_SILU; act++) {
            layer.op.activation = twin.activation = act;
            assert_layer_is_right(service->client, &layer);
            assert_ok(amxgemm_matmul(portable, &twin));
            assert_same_numbers(&layer, &theirs);
        }
    }
    matrix_destroy(&theirs);
    layer_destroy(&layer);
    known_weight_destroy(&w);
    amxgemm_disconnect(portable);
    daemon_stop(&daemon);
}

static void check_special_values(struct service *service, struct weight_kind kind)
{
    /* GELU's tail ends at 6 and SiLU's near 69. From 87 to 104, a float's e^-x is subnormal. */
    static const float values[] = {0,     0x1p-149F, FLT_MIN, 1,        6,
                                   69.3F, 69.4F,     87.3F,   88.8F,    104,
                                   1e13F, 2e19F,     FLT_MAX, INFINITY, NAN};
    /* Rounding these as numbers would give an infinity or a zero. */
    static const uint32_t nans[] = {0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF};
    const int64_t signed_values = 2 * COUNT(values);
    struct known_weight w = service_weight(service, kind, signed_values + (int64_t)COUNT(nans), 1);
    for (amxgemm_dtype c_dtype = AMXGEMM_F32; c_dtype <= AMXGEMM_F16; c_dtype++) {
        struct layer layer = bias_layer(service, &w, c_dtype);
        matrix_fill(&layer.a, 0);
        for (int64_t j = 0; j < signed_values; j++)
            matrix_set(&layer.bias, 0, j, j % 2 ? -values[j / 2] : values[j / 2]);
        for (int64_t j = signed_values; j < w.n; j++)
            set_bits(&layer.bias, j, nans[j - signed_values]);
        for (; layer.op.activation <= AMXGEMM_ACT_SILU; layer.op.activation++)
            assert_layer_is_right(service->client, &layer);
        layer_destroy(&layer);
    }
    known_weight_destroy(&w);
}

/* On any weight: bf16 kernels flush subnormals, and the steps after them must not. */
static void special_values_pass_through_every_activation_to_every_type(void **state)
{
    for (size_t i = 0; i < weight_kinds_count; i++)
        check_special_values(*state, weight_kinds[i]);
}

/* Halfway from the value with these bits to the next one out from zero. */
static float midpoint(amxgemm_dtype dtype, uint16_t bits)
{
    struct matrix pair = matrix_view((uint16_t[]){bits, bits + 1}, dtype, 1, 2, 0);
    double inner = matrix_get(&pair, 0, 0);
    double outer = matrix_get(&pair, 0, 1);
    if (isinf(outer))
        outer = copysign(dtype == AMXGEMM_F16 ? 0x1p16 : 0x1p128, outer);
    return (float)((inner + outer) / 2);
}

/* Each tie, and the floats on either side; that takes in the subnormals and the overflow. */
static void check_ties(amxgemm_client *client, const struct layer *layer, int first)
{
    for (int side = -1; side <= 1; side++) {
        for (int j = 0; j < WIDTH; j++) {
            float tie = midpoint(layer->c.dtype, (uint16_t)(first + j));
            matrix_set(&layer->bias, 0, j, side ? nextafterf(tie, (float)side * INFINITY) : tie);
        }
        assert_layer_is_right(client, layer);
        if (first == PATTERNS / 2) /* what rounds to zero keeps its sign */
            assert_true(signbit(matrix_get(&layer->c, 0, 0)));
    }
}

static void a_narrow_c_is_rounded_to_nearest_even(void **state)
{
    struct service *service = *state;
    struct known_weight w = zero_weight(service, WIDTH);
    for (size_t i = 0; i < COUNT(narrow_dtypes); i++) {
        struct layer layer = bias_layer(service, &w, narrow_dtypes[i]);
        for (int first = 0; first < PATTERNS; first += WIDTH)
            check_ties(service->client, &layer, first);
        layer_destroy(&layer);
    }
    known_weight_destroy(&w);
}

static void every_narrow_value_is_read_exactly_from_mul_and_from_c(void **state)
{
    struct service *service = *state;
    struct known_weight w = zero_weight(service, WIDTH);
    for (size_t i = 0; i < COUNT(narrow_dtypes); i++) {
        struct layer times = bias_layer(service, &w, narrow_dtypes[i]);
        struct layer plus = bias_layer(service, &w, narrow_dtypes[i]);
        matrix_fill(&times.bias, 1);
        times.op.mul = times.mul.data;
        plus.op.bias = NULL;
        plus.op.beta = 1;
        for (int first = 0; first < PATTERNS; first += WIDTH) {
            for (int j = 0; j < WIDTH; j++) {
                set_bits(&times.mul, j, first + j);
                set_bits(&plus.old_c, j, first + j);
            }
            assert_layer_is_right(service->client, &times);
            assert_layer_is_right(service->client, &plus);
        }
        layer_destroy(&times);
        layer_destroy(&plus);
    }
    known_weight_destroy(&w);
}

/* K is long enough for a kernel to be tempted to keep partial sums in C. */
static void mul_may_be_c_itself_and_otherwise_beta_zero_reads_no_c(void **state)
{
    struct service *service = *state;
    struct known_weight w =
        service_weight(service, (struct weight_kind){.dtype = AMXGEMM_BF16}, 45, 1100);
    for (int i = 0; i < 12; i++) {
        struct layer layer =
            layer_create(&service->random, &w, AMXGEMM_BF16, AMXGEMM_F32 + i % 3, 7);
        layer_fuse_all(&layer);
        layer_scatter(&layer, service->client, &service->random);
        amxgemm_op apart = layer.op;

        layer.op.mul = layer.op.c;
        layer.op.ldmul = layer.op.ldc;
        layer.op.beta = i % 2 ? 0.7F : 0;
        assert_layer_is_right(service->client, &layer);

        memset(layer.c.data, GAP_BYTE, matrix_bytes(&layer.c));
        assert_op_is_right(service->client, &w, &apart);
        layer_destroy(&layer);
    }
    known_weight_destroy(&w);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(activations_are_accurate_and_have_the_portable_bits),
        SERVICE_TEST(special_values_pass_through_every_activation_to_every_type),
        SERVICE_TEST(a_narrow_c_is_rounded_to_nearest_even),
        SERVICE_TEST(every_narrow_value_is_read_exactly_from_mul_and_from_c),
        SERVICE_TEST(mul_may_be_c_itself_and_otherwise_beta_zero_reads_no_c),
    };
    return variant_run_tests(tests, COUNT(tests));
}
