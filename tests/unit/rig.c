/* Sets engines up for tests. */
#include "tests/unit/rig.h"

#include "daemon/platform/amx.h"

#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MAX_TESTS = 32
};

static const struct method *method_under_test;
static const struct kernel *kernel_under_test;
static enum backend backend_under_test;

struct engine_settings rig_settings(const struct kernel *kernel, enum backend backend)
{
    struct cpu cpu = {kernel->features, .l1_bytes = 48 * KIB, .l2_bytes = 2 * MIB};
    return (struct engine_settings){.cpu = cpu, .isa = kernel->isa, .backend = backend};
}

struct rig rig_create(const struct method *method, const struct kernel *kernel, int threads,
                      struct engine_settings settings)
{
    struct rig rig = {.method = method,
                      .kernel = kernel,
                      .settings = settings,
                      .pool = pool_create(threads, NULL)};
    require(rig.pool && method_kernel(method, settings.isa, settings.cpu.features) == kernel);
    rig.engine = engine_create(&settings, threads);
    require(rig.engine);
    return rig;
}

void rig_destroy(struct rig *rig)
{
    engine_destroy(rig->engine);
    pool_destroy(rig->pool);
}

struct packed_weight rig_layout(amxgemm_dtype dtype, int64_t n, int64_t k)
{
    return packed_weight_layout(format_find(dtype), n, k, (struct scaling){0});
}

const struct method *rig_method(amxgemm_dtype dtype, amxgemm_dtype a_dtype)
{
    struct packed_weight weight = rig_layout(dtype, 1, 1);
    return method_find(&weight, a_dtype);
}

/* Makes the channels of a strip. */
static struct matrix add_scales(const struct matrix *w, amxgemm_dtype dtype, struct scaling scaling)
{
    int64_t groups = scaling_groups(scaling, dtype, w->columns);
    struct matrix strip =
        matrix_create(AMXGEMM_U8, w->rows, scaling_channel_bytes(scaling, dtype, w->columns), 0, 0);
    struct random random = random_seeded(9);
    matrix_randomise(&strip, &random); /* which makes the zero points */
    for (int64_t j = 0; j < w->rows; j++) {
        uint8_t *channel =
            memset(strip.data + j * strip.ld, 0, number_row_bytes(dtype, w->columns));
        for (int64_t i = 0; i < w->columns; i++) {
            uint8_t value = w->data[j * w->ld + i];
            if (dtype == AMXGEMM_S8)
                channel[i] = value;
            else
                channel[i / 2] |= value >> 4 << i % 2 * 4;
        }
        struct matrix scales =
            matrix_view(channel + number_row_bytes(dtype, w->columns), AMXGEMM_F32, 1, groups, 0);
        matrix_randomise(&scales, &random);
    }
    return strip;
}

struct rig_weight rig_pack(const struct rig *rig, const struct matrix *w, int64_t strip_channels)
{
    static const uint32_t group_sizes[RIG_GROUP_SIZES] = {0, 32, 64, 96, 128, 256};
    struct rig_weight weight = {.packed = rig_layout(w->dtype, w->rows, w->columns)};
    struct matrix channels = matrix_rows(w, 0, w->rows);
    if (rig_is_scaled(rig)) {
        uint32_t group_size = group_sizes[w->rows % RIG_GROUP_SIZES];
        struct scaling scaling = {group_size < w->columns ? group_size : 0,
                                  SCALING_HAS_SCALES | SCALING_HAS_ZERO_POINTS};
        weight.packed = packed_weight_layout(rig->method->format, w->rows, w->columns, scaling);
        channels = add_scales(w, rig->method->format->dtype, scaling);
    }
    int64_t bytes = packed_weight_bytes(&weight.packed, w->rows);
    weight.memory = matrix_create(AMXGEMM_U8, 1, bytes, 0, 0);
    weight.packed.data = memset(weight.memory.data, 0, bytes);

    for (int64_t first = 0; first < w->rows; first += strip_channels) {
        struct matrix rows =
            matrix_rows(&channels, first, smaller(strip_channels, w->rows - first));
        struct weight_strip strip = {first, rows.rows, rows.data,
                                     rows.ld * element_bytes(rows.dtype)};
        packed_weight_fill(&weight.packed, &strip, pool_executor(rig->pool));
    }
    matrix_destroy(&channels);
    return weight;
}

void rig_plant_outliers(const struct rig *rig, const struct matrix *a, struct random *random)
{
    for (int64_t at = random_between(random, 0, 200);
         rig_is_scaled(rig) && at < a->rows * a->columns; at += random_between(random, 1, 200))
        matrix_set(a, at / a->columns, at % a->columns,
                   1000 * matrix_get(a, at / a->columns, at % a->columns));
}

struct row_group rig_group(const struct matrix *a, const struct matrix *c, float alpha, float beta)
{
    return (struct row_group){
        .rows = a->rows,
        .a = a->data,
        .a_stride_bytes = a->ld * element_bytes(a->dtype),
        .c = c->data,
        .c_stride_bytes = c->ld * element_bytes(c->dtype),
        .a_dtype = a->dtype,
        .c_dtype = c->dtype,
        .alpha = alpha,
        .beta = beta,
    };
}

struct job rig_job(const struct rig *rig, const struct rig_weight *weight,
                   const struct row_group *groups, size_t count)
{
    amxgemm_dtype a_dtype = groups->a_dtype ? groups->a_dtype : rig_types(rig).a;
    return (struct job){&weight->packed, method_find(&weight->packed, a_dtype), groups,
                        .group_count = count};
}

void rig_run(const struct rig *rig, const struct rig_weight *weight, const struct row_group *groups,
             size_t count)
{
    struct job job = rig_job(rig, weight, groups, count);
    engine_start(rig->engine, &job, 1);
    assert_true(runner_run(rig->engine, rig->pool, &job, 1, NULL));
    engine_finish(rig->engine, &job, 1);
}

struct plan rig_plan(const struct rig *rig, const struct rig_weight *weight,
                     const struct row_group *group)
{
    struct job job = rig_job(rig, weight, group, 1);
    engine_start(rig->engine, &job, 1);
    engine_finish(rig->engine, &job, 1);
    return job.choice.plan;
}

void rig_multiply(const struct rig *rig, const struct matrix *a, const struct matrix *w,
                  const struct matrix *c)
{
    struct rig_weight weight = rig_pack(rig, w, w->rows);
    struct row_group group = rig_group(a, c, 1, 0);
    rig_run(rig, &weight, &group, 1);
    matrix_destroy(&weight.memory);
}

struct types rig_types(const struct rig *rig)
{
    amxgemm_dtype dtype = rig->method->format->dtype;
    if (rig_is_scaled(rig))
        return (struct types){AMXGEMM_S8, AMXGEMM_F32, AMXGEMM_F32};
    return (struct types){dtype, dtype, rig->method->is_exact ? AMXGEMM_S32 : AMXGEMM_F32};
}

static int set_up(void **state)
{
    static struct rig rig;
    rig = rig_create(method_under_test, kernel_under_test, 3,
                     rig_settings(kernel_under_test, backend_under_test));
    *state = &rig;
    return 0;
}

static int tear_down(void **state)
{
    rig_destroy(*state);
    return 0;
}

static bool is_for(const struct kernel_test *test, const struct method *method)
{
    if (test->only == EVERY_KERNEL || method->a_packer->is_in_steps)
        return test->only < 0;
    return test->only == UNSCALED_KERNELS || test->only == (int)method->format->dtype;
}

static int run_group(const struct kernel_test *tests, size_t count)
{
    const struct kernel *kernel = kernel_under_test;
    char names[MAX_TESTS][160];
    struct CMUnitTest chosen[MAX_TESTS];
    size_t chosen_count = 0;
    require(count <= MAX_TESTS);
    for (size_t i = 0; i < count; i++) {
        if (!is_for(&tests[i], method_under_test))
            continue;
        snprintf(names[i], sizeof names[i], "%s, %s: %s", kernel->name,
                 backend_name(backend_under_test), tests[i].name);
        chosen[chosen_count++] = (struct CMUnitTest){names[i], tests[i].function, NULL, NULL, NULL};
    }
    if (chosen_count == 0)
        return 0;
    return _cmocka_run_group_tests(kernel->name, chosen, chosen_count, set_up, tear_down);
}

/* In a process of its own, because oneDNN can be held to an instruction set only once in each. */
static bool passes(const struct kernel *kernel, enum backend backend,
                   const struct kernel_test *tests, size_t count)
{
    kernel_under_test = kernel;
    backend_under_test = backend;
    fflush(NULL);
    pid_t child = fork();
    if (child == 0)
        exit(run_group(tests, count) != 0);
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static bool method_passes(const struct method *method, const struct kernel_test *tests,
                          size_t count)
{
    method_under_test = method;
    bool passed = true;
    for (const struct kernel *const *row = method->kernels; *row; row++) {
        const struct kernel *kernel = *row;
        if (kernel->features & ~cpu_detect().features) {
            printf("[ NOT RUN  ] %s: this CPU lacks its instructions\n", kernel->name);
            continue;
        }
        passed &= passes(kernel, BACKEND_NATIVE, tests, count);
        if (method->onednn_dtype && kernel->isa != ISA_PORTABLE && kernel->planes == 1 &&
            !(kernel->features & CPU_AVXVNNI))
            passed &= passes(kernel, BACKEND_ONEDNN, tests, count);
    }
    return passed;
}

/* A method that the rig's types do not reach shares its kernels with one that they do. The block
 * types do not take any K, and are left to test_blocks.c. */
int rig_test_kernels(const struct kernel_test *tests, size_t count)
{
    rig_require_amx();
    bool passed = true;
    const struct method *method;
    for (size_t i = 0; (method = method_at(i)); i++)
        if (!method->format->k_multiple &&
            rig_method(method->format->dtype, rig_types(&(struct rig){.method = method}).a) ==
                method)
            passed &= method_passes(method, tests, count);
    return !passed;
}

void rig_require_amx(void)
{
    struct failure failure;
    if (!amx_enable(true, &failure)) {
        fprintf(stderr, "no AMX: %s; `make test-unit` preloads the emulator\n", failure.message);
        exit(EXIT_FAILURE);
    }
}
