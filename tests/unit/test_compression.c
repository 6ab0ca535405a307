/* A compressed weight gives the plain one's bits, whatever its values. */
#include "daemon/gemm/compression.h"
#include "daemon/gemm/formats/bf16/parcel.h"
#include "tests/unit/rig.h"

/* Makes the bits of the weight's element [channel][i]. */
typedef uint16_t maker(struct random *random, int64_t channel, int64_t i);

static uint16_t any_bits(struct random *random, int64_t channel, int64_t i)
{
    (void)channel, (void)i;
    return (uint16_t)random_between(random, 0, UINT16_MAX);
}

static uint16_t with_exponent(struct random *random, int64_t least, int64_t most)
{
    return (uint16_t)((any_bits(random, 0, 0) & 0x807F) | random_between(random, least, most) << 7);
}

/* One in a hundred is an exception: a zero of either sign, a subnormal or merely small. */
static uint16_t trained(struct random *random, int64_t channel, int64_t i)
{
    (void)channel, (void)i;
    switch (random_between(random, 0, 299)) {
    case 0:
        return any_bits(random, 0, 0) & 0x8000;
    case 1:
        return with_exponent(random, 0, 0);
    case 2:
        return with_exponent(random, 100, 110);
    default:
        return with_exponent(random, 110, 125);
    }
}

static uint16_t subnormal(struct random *random, int64_t channel, int64_t i)
{
    return (channel + i) % 3 ? with_exponent(random, 0, 9) : 0;
}

static uint16_t infinite_or_nan(struct random *random, int64_t channel, int64_t i)
{
    return channel % 5 == 0 && i % 100 == 0 ? 0xFF80
                                            : with_exponent(random, 239 + (i % 8 > 0), 255);
}

/* Parcels of both kinds side by side, and one group of nothing but exceptions. */
static uint16_t patchy(struct random *random, int64_t channel, int64_t i)
{
    if ((channel / NR + i / FIXED_KC_ELEMENTS) % 3 == 1)
        return any_bits(random, channel, i) & 0xBFFF;
    return i < 4 ? 0 : trained(random, channel, i);
}

static uint16_t mostly_any_bits(struct random *random, int64_t channel, int64_t i)
{
    bool is_trained = channel / NR == 1 && i < FIXED_KC_ELEMENTS;
    return (is_trained ? trained : any_bits)(random, channel, i);
}

struct twins {
    struct matrix w;
    struct rig_weight plain, compressed;
    int64_t plain_bytes, compressed_bytes;
};

static struct twins twins_create(const struct rig *rig, struct random *random, maker *make,
                                 int64_t n, int64_t k)
{
    struct twins twins = {.w = matrix_create(AMXGEMM_BF16, n, k, 0, 0)};
    for (int64_t at = 0; at < n * k; at++)
        ((uint16_t *)twins.w.data)[at] = make(random, at / k, at % k);
    twins.plain = rig_pack(rig, &twins.w, n);
    twins.plain_bytes = packed_weight_bytes(&twins.plain.packed, n);

    struct packed_weight *packed = &twins.compressed.packed;
    struct compressor compressor;
    *packed = rig_layout(AMXGEMM_BF16, n, k);
    require(compressor_open(&compressor, packed));
    int64_t room = round_up(packed->format->codec->reach(&compressor, packed, n), CHUNK_BYTES);
    twins.compressed.memory = matrix_create(AMXGEMM_U8, 1, room, 0, 0);
    packed->data = memset(twins.compressed.memory.data, 0, room);
    for (int64_t first = 0, channels; first < n; first += channels) {
        channels = random_size(random, n - first);
        struct weight_strip strip = {first, channels, twins.w.data + 2 * first * k, 2 * k};
        packed->format->codec->fill(&compressor, packed, &strip, pool_executor(rig->pool));
    }
    twins.compressed_bytes = compressor.bytes;
    compressor_close(&compressor);
    assert_true(packed_weight_is_well_formed(packed));
    return twins;
}

static void twins_destroy(struct twins *twins)
{
    matrix_destroy(&twins->w);
    matrix_destroy(&twins->plain.memory);
    matrix_destroy(&twins->compressed.memory);
}

static void assert_same_products(const struct rig *rig, struct random *random,
                                 const struct twins *twins, int64_t m)
{
    struct matrix a = matrix_random(random, AMXGEMM_BF16, m, twins->w.columns);
    const struct rig_weight *weights[] = {&twins->plain, &twins->compressed};
    struct matrix c[COUNT(weights)];
    for (size_t i = 0; i < COUNT(weights); i++) {
        c[i] = matrix_create(AMXGEMM_F32, m, twins->w.rows, twins->w.rows + 1, 0);
        struct row_group group = rig_group(&a, &c[i], 1, 0);
        rig_run(rig, weights[i], &group, 1);
    }
    assert_true(matrix_has_same_bits(&c[0], &c[1]));
    assert_true(matrix_gaps_are_untouched(&c[1]));
    matrix_destroy(&a);
    matrix_destroy(&c[0]);
    matrix_destroy(&c[1]);
}

static void assert_reads_back(const struct twins *twins)
{
    const int64_t k = twins->w.columns;
    struct matrix row = matrix_create(AMXGEMM_F32, 1, k, 0, 0);
    for (int64_t channel = 0; channel < twins->w.rows; channel++) {
        packed_weight_read_row(&twins->compressed.packed, channel, row.data);
        for (int64_t i = 0; i < k; i++)
            require(((uint32_t *)row.data)[i] ==
                    (uint32_t)((uint16_t *)twins->w.data)[channel * k + i] << 16);
    }
    matrix_destroy(&row);
}

static void any_values_give_the_plain_bits(void **state)
{
    maker *const makers[] = {trained, subnormal, infinite_or_nan, patchy};
    const int64_t shapes[][2] = {{96, 1088}, {70, 1595}, {32, 576}};
    struct random random = random_seeded(21);
    for (size_t i = 0; i < COUNT(makers) * COUNT(shapes); i++) {
        const int64_t *shape = shapes[i % COUNT(shapes)];
        struct twins twins =
            twins_create(*state, &random, makers[i / COUNT(shapes)], shape[0], shape[1]);
        assert_non_null(twins.compressed.packed.directory);
        assert_reads_back(&twins);
        assert_same_products(*state, &random, &twins, random_between(&random, 1, 4));
        assert_same_products(*state, &random, &twins, random_between(&random, 5, 40));
        twins_destroy(&twins);
    }
}

static void so_does_every_row_count(void **state)
{
    const struct rig *rig = *state;
    struct random random = random_seeded(22);
    struct twins twins = twins_create(rig, &random, patchy, 96, 608);
    for (int64_t m = 1; m <= 2 * rig->kernel->mr + 1; m++)
        assert_same_products(rig, &random, &twins, m);
    twins_destroy(&twins);
}

static void sixteen_exponents_take_three_quarters(void **state)
{
    struct random random = random_seeded(23);
    struct twins twins = twins_create(*state, &random, trained, 128, 2048);
    assert_in_range(twins.compressed_bytes, twins.plain_bytes * 75 / 100,
                    twins.plain_bytes * 78 / 100);
    twins_destroy(&twins);
}

static void what_would_save_little_stays_plain(void **state)
{
    maker *const makers[] = {any_bits, mostly_any_bits};
    struct random random = random_seeded(24);
    for (size_t i = 0; i < COUNT(makers); i++) {
        struct twins twins = twins_create(*state, &random, makers[i], 70, 1100);
        const struct packed_weight *packed = &twins.compressed.packed;
        assert_null(packed->directory);
        assert_int_equal(twins.compressed_bytes, twins.plain_bytes);
        assert_memory_equal(packed->data, twins.plain.packed.data, twins.plain_bytes);
        twins_destroy(&twins);
    }
}

static void whatever_would_lead_outside_a_parcel_is_noticed(void **state)
{
    struct random random = random_seeded(25);
    struct twins twins = twins_create(*state, &random, trained, 64, 1024);
    const struct packed_weight *packed = &twins.compressed.packed;
    struct parcel_header *header = (struct parcel_header *)packed->data;
    char *directory = (char *)packed->directory;
    char *const high_bytes[] = {
        (char *)&header->count + 1,
        (char *)&header->exceptions[0].index + 1,
        (char *)&header->exceptions[header->count - 1].index + 1,
        directory + 1,
        directory + 8 + 1,
        directory + 8 + 7,
        directory + twins.plain.packed.format->codec->directory_bytes(packed) - 4,
    };
    for (size_t i = 0; i < COUNT(high_bytes); i++) {
        *high_bytes[i] ^= (char)0x80;
        assert_false(packed_weight_is_well_formed(packed));
        *high_bytes[i] ^= (char)0x80;
    }
    twins_destroy(&twins);
}

int main(void)
{
    const struct kernel_test tests[] = {
        KERNEL_TEST(any_values_give_the_plain_bits, AMXGEMM_BF16),
        KERNEL_TEST(so_does_every_row_count, AMXGEMM_BF16),
        KERNEL_TEST(sixteen_exponents_take_three_quarters, AMXGEMM_BF16),
        KERNEL_TEST(what_would_save_little_stays_plain, AMXGEMM_BF16),
        KERNEL_TEST(whatever_would_lead_outside_a_parcel_is_noticed, AMXGEMM_BF16),
    };
    return rig_test_kernels(tests, COUNT(tests));
}
