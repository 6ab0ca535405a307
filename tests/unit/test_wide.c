/* The wide method, for every format that has a decoder: it gives the bits of a floating weight
 * with the values that read_row gives. The other tests hold those weights to the true product. */
#include "tests/unit/rig.h"

#include "daemon/gemm/formats/common/wide.h"
#include "proto/dtype.h"

#include <math.h>
#include <stdio.h>

/* The first of these that the format takes, starting from any. */
static struct scaling choose_scaling(const struct format *format, int64_t k, size_t start)
{
    static const uint32_t group_sizes[] = {0, 32, 96, 128, 1024};
    const uint32_t short_scales = start % 3 ? start % 3 * SCALING_F16_SCALES : 0;
    const uint32_t traits[] = {SCALING_HAS_SCALES | (start % 2 ? SCALING_HAS_ZERO_POINTS : 0) |
                                   short_scales,
                               SCALING_HAS_SCALES, 0};
    for (size_t i = 0; i < COUNT(group_sizes) * COUNT(traits); i++) {
        struct scaling scaling = {group_sizes[(start + i / COUNT(traits)) % COUNT(group_sizes)],
                                  traits[i % COUNT(traits)] | SCALING_WIDE_A};
        if (format_takes_scaling(format, scaling, k))
            return scaling;
    }
    abort();
}

static struct rig_weight pack(const struct rig *rig, struct packed_weight layout,
                              const struct matrix *channels)
{
    const int64_t bytes = packed_weight_bytes(&layout, layout.n);
    struct rig_weight weight = {layout, matrix_create(AMXGEMM_U8, 1, bytes, 0, 0)};
    weight.packed.data = memset(weight.memory.data, 0, bytes);
    struct weight_strip strip = {0, layout.n, channels->data,
                                 channels->ld * element_bytes(channels->dtype)};
    packed_weight_fill(&weight.packed, &strip, pool_executor(rig->pool));
    return weight;
}

/* Any bytes are a weight. In blocks, those that would make a scale huge or NaN are avoided. */
static struct rig_weight random_weight(const struct rig *rig, struct packed_weight layout,
                                       struct random *random)
{
    const amxgemm_dtype dtype = layout.format->dtype;
    struct matrix channels = matrix_random(random, AMXGEMM_U8, layout.n,
                                           scaling_channel_bytes(layout.scaling, dtype, layout.k));
    for (int64_t j = 0; j < layout.n; j++) {
        uint8_t *channel = (uint8_t *)channels.data + j * channels.ld;
        for (int64_t i = 0; number_is_in_blocks(dtype) && i < channels.columns; i++)
            channel[i] &= dtype == AMXGEMM_MXFP4 ? 0xBF : (channel[i] & 0x7C) == 0x7C ? 0xBF : 0xFF;
        struct matrix scales = matrix_view(channel + number_row_bytes(dtype, layout.k), AMXGEMM_F32,
                                           1, scaling_groups(layout.scaling, dtype, layout.k), 0);
        matrix_randomise(&scales, random);
        if (layout.format->decoder->channel_scales && !layout.scaling.group_size)
            matrix_set(&scales, 0, 0, ldexp(j % 2 ? 1 : -1, -(int)j % 9)); /* exact at any stage */
        else if (j > 0 && j < NR) /* as square blocks have */
            memcpy(scales.data, scales.data - channels.ld, scales.columns * sizeof(float));
    }
    struct rig_weight weight = pack(rig, layout, &channels);
    matrix_destroy(&channels);
    return weight;
}

static struct rig_weight floating_twin(const struct rig *rig, const struct packed_weight *weight)
{
    const amxgemm_dtype dtype = rig->kernel->isa == ISA_AMX ? AMXGEMM_BF16 : AMXGEMM_F32;
    struct matrix values = matrix_create(dtype, weight->n, weight->k, 0, 0);
    struct matrix row = matrix_create(AMXGEMM_F32, 1, weight->k, 0, 0);
    for (int64_t j = 0; j < weight->n; j++) {
        packed_weight_read_row(weight, j, row.data);
        number_narrow(matrix_rows(&values, j, 1).data, dtype, (float *)row.data, weight->k);
    }
    struct rig_weight twin = pack(rig, rig_layout(dtype, weight->n, weight->k), &values);
    matrix_destroy(&values);
    matrix_destroy(&row);
    return twin;
}

static void check_weight(const struct rig *rig, struct packed_weight layout, struct random *random)
{
    static const int64_t heights[] = {1, 2, 3, 4, 5, 32, 41};
    struct rig_weight weight = random_weight(rig, layout, random);
    struct rig_weight twin = floating_twin(rig, &weight.packed);
    for (size_t i = 0; i < COUNT(heights); i++) {
        struct matrix a =
            matrix_random(random, AMXGEMM_F32 + random_between(random, 0, 2), heights[i], layout.k);
        struct matrix ours = matrix_random(random, AMXGEMM_F32, a.rows, layout.n);
        struct matrix theirs = matrix_clone(&ours);
        const float beta = (float)random_between(random, 0, 1);
        struct row_group group = rig_group(&a, &ours, 1, beta);
        assert_ptr_equal(rig_plan(rig, &weight, &group).kernel, rig->kernel);
        rig_run(rig, &weight, &group, 1);
        group = rig_group(&a, &theirs, 1, beta);
        rig_run(rig, &twin, &group, 1);
        if (!matrix_has_same_bits(&ours, &theirs) || isnan(matrix_get(&ours, 0, 0)))
            fail_with("%s, %s, groups of %u: %ld x %ld x %ld", rig->kernel->name,
                      dtype_name(layout.format->dtype), layout.scaling.group_size, a.rows, layout.k,
                      layout.n);
        matrix_destroy(&a);
        matrix_destroy(&ours);
        matrix_destroy(&theirs);
    }
    matrix_destroy(&weight.memory);
    matrix_destroy(&twin.memory);
}

static void check_format(const struct rig *rig, const struct format *format, struct random *random)
{
    static const int64_t shapes[][2] = {{1, 7}, {64, 1280}, {33, 545}, {32, 160}, {5, 2077}};
    const amxgemm_dtype dtype = format->dtype;
    const int64_t unit = number_is_in_blocks(dtype) ? number_block(dtype).elements : 1;
    for (size_t i = 0; i < (number_is_in_blocks(dtype) ? 3 : COUNT(shapes)); i++) {
        const int64_t k = round_up(shapes[i][1], unit);
        check_weight(
            rig, packed_weight_layout(format, shapes[i][0], k, choose_scaling(format, k, i + 2)),
            random);
    }
}

static void every_format_gives_the_bits_of_its_floating_twin(void **state)
{
    (void)state;
    struct random random = random_seeded(16);
    const struct method *method = format_find(AMXGEMM_F8_E4M3)->methods[0];
    for (const struct kernel *const *kernel = wide_kernels; *kernel; kernel++) {
        if ((*kernel)->features & ~cpu_detect().features) {
            printf("[ NOT RUN  ] %s: this CPU lacks its instructions\n", (*kernel)->name);
            continue;
        }
        struct rig rig = rig_create(method, *kernel, 3, rig_settings(*kernel, BACKEND_NATIVE));
        for (const struct format *const *format = format_table; *format; format++)
            if ((*format)->decoder)
                check_format(&rig, *format, &random);
        rig_destroy(&rig);
    }
}

int main(void)
{
    rig_require_amx();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_format_gives_the_bits_of_its_floating_twin),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
