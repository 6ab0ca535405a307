/* Prints hashes of what the engine stores, plans and computes, for comparing one build with
 * another: every format, type of A and path, on every instruction set that this CPU runs. An
 * optimiser that misunderstands the tile instructions drops their set-up, and shows here. */
#include "daemon/gemm/compression.h"
#include "proto/dtype.h"
#include "tests/support/blocks.h"
#include "tests/unit/rig.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

enum {
    THREADS = 5,
    BOTH_TRAITS = SCALING_HAS_SCALES | SCALING_HAS_ZERO_POINTS
};

/* Several blocks; one tile; one chunk; A and C used in place; and K split, if it may be. */
static const int64_t shapes[][3] = {
    {45, 2100, 70}, {3, 1300, 200}, {70, 20, 33}, {16, 1088, 64}, {1, 20000, 5}};

/* For a format that takes only some K. */
static const int64_t block_shapes[][3] = {{3, 1280, 70}, {37, 512, 33}};

static const struct scaling scalings[] = {{0, 0},
                                          {0, SCALING_HAS_ZERO_POINTS},
                                          {0, BOTH_TRAITS},
                                          {32, BOTH_TRAITS},
                                          {192, BOTH_TRAITS},
                                          {96, SCALING_HAS_SCALES | SCALING_WIDE_A},
                                          {0, SCALING_WIDE_A}};

static uint64_t hash_of(const struct matrix *matrix)
{
    return XXH3_64bits(matrix->data, matrix_bytes(matrix));
}

/* As a client would send them. Any bits will do for integers and zero points. */
static struct matrix make_channels(const struct packed_weight *weight, amxgemm_dtype dtype,
                                   struct random *random)
{
    if (number_is_floating(dtype))
        return matrix_random(random, dtype, weight->n, weight->k);
    if (number_is_in_blocks(dtype))
        return blocks_random(random, dtype, weight->n, weight->k);
    int64_t bytes = scaling_channel_bytes(weight->scaling, dtype, weight->k);
    struct matrix channels = matrix_random(random, AMXGEMM_U8, weight->n, bytes);
    for (int64_t j = 0; j < weight->n; j++) {
        struct matrix scales =
            matrix_view(channels.data + j * channels.ld + number_row_bytes(dtype, weight->k),
                        AMXGEMM_F32, 1, scaling_groups(weight->scaling, dtype, weight->k), 0);
        matrix_randomise(&scales, random);
    }
    return channels;
}

static void fill(const struct rig *rig, struct rig_weight *weight, const struct matrix *channels,
                 bool compress)
{
    struct packed_weight *packed = &weight->packed;
    struct compressor compressor = {0};
    require(!compress || compressor_open(&compressor, packed));
    int64_t room = compress ? round_up(packed->format->codec->reach(&compressor, packed, packed->n),
                                       CHUNK_BYTES)
                            : packed_weight_bytes(packed, packed->n);
    weight->memory = matrix_create(AMXGEMM_U8, 1, room, 0, 0);
    packed->data = memset(weight->memory.data, 0, room);
    struct weight_strip strip = {0, packed->n, channels->data,
                                 channels->ld * element_bytes(channels->dtype)};
    if (compress)
        packed->format->codec->fill(&compressor, packed, &strip, pool_executor(rig->pool));
    else
        packed_weight_fill(packed, &strip, pool_executor(rig->pool));
    compressor_close(&compressor);
}

static void print_storage(const struct rig_weight *weight)
{
    struct matrix row = matrix_create(AMXGEMM_F32, 1, weight->packed.k, 0, 0);
    packed_weight_read_row(&weight->packed, weight->packed.n - 1, row.data);
    printf("  stored %016" PRIx64 ", last row %016" PRIx64 "\n", hash_of(&weight->memory),
           hash_of(&row));
    matrix_destroy(&row);
}

static void print_plan(const struct plan *plan)
{
    printf("%s %ld/%ld/%ld %ldx%ldx%ld %ld/%ld", plan->kernel->name, plan->mr, plan->kc,
           plan->l2_kc, plan->m_blocks, plan->n_blocks, plan->k_parts, plan->prefetch.streams,
           plan->prefetch.cache);
}

/* The bare product, and then one with all of the epilogue. */
static void print_products(const struct rig *rig, const struct rig_weight *weight,
                           amxgemm_dtype a_dtype, int64_t m)
{
    const struct packed_weight *packed = &weight->packed;
    struct random random = random_seeded(42);
    struct matrix a = matrix_random(&random, a_dtype, m, packed->k);
    for (int64_t i = 0; number_is_floating(a_dtype) && i < m; i += 2)
        matrix_set(&a, i, random_between(&random, 0, packed->k - 1), 999);
    bool is_exact = !number_is_floating(a_dtype) && packed->scaling.group_size == 0 &&
                    !(packed->scaling.traits & SCALING_HAS_SCALES);
    struct matrix bare = matrix_create(is_exact ? AMXGEMM_S32 : AMXGEMM_F32, m, packed->n, 0, 0);
    struct row_group group = rig_group(&a, &bare, 1, 0);
    rig_run(rig, weight, &group, 1);

    struct matrix c = matrix_random(&random, AMXGEMM_F32 + m % 3, m, packed->n);
    struct matrix vector = matrix_random(&random, AMXGEMM_F32, 1, larger(m, packed->n));
    group = rig_group(&a, &c, 0x1p-10F, 0.5F);
    group.a_zero_point = number_is_floating(a_dtype) ? 0 : 3;
    group.a_scales = group.bias = vector.data;
    group.activation = AMXGEMM_ACT_SILU;
    group.mul = group.c;
    group.mul_stride_bytes = group.c_stride_bytes;
    rig_run(rig, weight, &group, 1);

    struct plan plan = rig_plan(rig, weight, &group);
    printf("  %s: ", dtype_name(a_dtype));
    print_plan(&plan);
    printf(" %016" PRIx64 " %016" PRIx64 "\n", hash_of(&bare), hash_of(&c));
    struct matrix *all[] = {&a, &bare, &c, &vector};
    for (size_t i = 0; i < COUNT(all); i++)
        matrix_destroy(all[i]);
}

static void print_weight(const struct rig *rig, amxgemm_dtype dtype, struct scaling scaling,
                         const int64_t shape[3], bool compress)
{
    printf("%s, %s%s, groups of %u, traits %u, %ld x %ld x %ld\n", isa_name(rig->settings.isa),
           compress ? "compressed " : "", dtype_name(dtype), scaling.group_size, scaling.traits,
           shape[0], shape[1], shape[2]);
    struct random random = random_seeded(41);
    struct rig_weight weight = {
        .packed = packed_weight_layout(format_find(dtype), shape[2], shape[1], scaling)};
    struct matrix channels = make_channels(&weight.packed, dtype, &random);
    fill(rig, &weight, &channels, compress);
    print_storage(&weight);
    for (amxgemm_dtype a_dtype = AMXGEMM_F32; dtype_is_known(a_dtype); a_dtype++)
        if (method_find(&weight.packed, a_dtype))
            print_products(rig, &weight, a_dtype, shape[0]);
    matrix_destroy(&channels);
    matrix_destroy(&weight.memory);
}

static void print_shape(const struct rig *rig, const struct format *format, struct scaling scaling,
                        const int64_t shape[3])
{
    if (!format_takes_scaling(format, scaling, shape[1]))
        return;
    print_weight(rig, format->dtype, scaling, shape, false);
    if (format->codec)
        print_weight(rig, format->dtype, scaling, shape, true);
}

static void print_format(const struct rig *rig, const struct format *format)
{
    for (size_t i = 0; i < COUNT(scalings); i++) {
        for (size_t j = 0; format->k_multiple && j < COUNT(block_shapes); j++)
            print_shape(rig, format, scalings[i], block_shapes[j]);
        for (size_t j = 0; !format->k_multiple && j < COUNT(shapes); j++)
            print_shape(rig, format, scalings[i], shapes[j]);
    }
}

int main(void)
{
    const unsigned skylake = CPU_AVX512F | CPU_AVX512BW;
    const unsigned machines[] = {0,
                                 CPU_AVX2,
                                 CPU_AVX2 | CPU_AVXVNNI,
                                 skylake,
                                 skylake | CPU_AVX512VNNI | CPU_AVX512BF16,
                                 CPU_AMX};
    rig_require_amx();
    for (size_t i = 0; i < COUNT(machines); i++) {
        if (machines[i] & ~cpu_detect().features)
            continue;
        struct rig rig = {
            .settings = {.cpu = {machines[i], .l1_bytes = 48 * KIB, .l2_bytes = 512 * KIB},
                         .isa = isa_best(machines[i]),
                         .backend = BACKEND_NATIVE},
            .pool = pool_create(THREADS, NULL),
        };
        require(rig.pool && (rig.engine = engine_create(&rig.settings, THREADS)));
        for (const struct format *const *row = format_table; *row; row++)
            print_format(&rig, *row);
        rig_destroy(&rig);
    }
    return 0;
}
