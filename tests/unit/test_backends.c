/* The engine's choice of kernels, its bounded caches, and oneDNN beside our own code. */
#include "tests/unit/rig.h"

#include "daemon/gemm/onednn/generator.h"
#include "daemon/platform/amx.h"

static void check_ones(const struct rig *rig, int64_t m, int64_t k, int64_t n)
{
    struct types types = rig_types(rig);
    struct matrix a = matrix_create(types.a, m, k, 0, 0);
    struct matrix w = matrix_create(types.w, n, k, 0, 0);
    struct matrix c = matrix_create(types.c, m, n, 0, 0);
    matrix_fill(&a, 1);
    matrix_fill(&w, 1);
    rig_multiply(rig, &a, &w, &c);
    for (int64_t i = 0; i < m * n; i++)
        require(matrix_get(&c, i / n, i % n) == (double)k);
    matrix_destroy(&a);
    matrix_destroy(&w);
    matrix_destroy(&c);
}

static struct plan plan_of(const struct rig *rig, int64_t m, int64_t k, int64_t n)
{
    struct rig_weight weight = {.packed = rig_layout(rig->method->format->dtype, n, k)};
    return rig_plan(rig, &weight, &(struct row_group){.rows = m});
}

static void skip_unless_onednn_should_work(const struct rig *rig)
{
    bool has_avx512 = cpu_detect().features & CPU_AVX512BW;
    if (rig->kernel->isa == ISA_AVX2 && strcmp(generator.name, "brgemm") != 0)
        skip_because("on AVX2, oneDNN's matmul primitive may have no fast code for our layout");
    if (rig->kernel->isa > ISA_AVX2 && !has_avx512)
        skip_because("oneDNN's AVX-512 and AMX kernels need AVX512-BW, which this CPU lacks");
    if (rig->kernel->isa == ISA_AMX && !amx_is_advertised())
        skip_because("this host has no CPUID faulting, so oneDNN cannot be shown AMX");
}

static void the_chosen_backend_does_the_work(void **state)
{
    const struct rig *rig = *state;
    const int64_t shapes[][3] = {{1, 4096, 512}, {7, 100, 33}, {40, 700, 64}, {300, 2100, 300}};
    bool onednn = rig->settings.backend == BACKEND_ONEDNN;
    if (onednn)
        skip_unless_onednn_should_work(rig);
    for (size_t i = 0; i < COUNT(shapes); i++) {
        const char *name = plan_of(rig, shapes[i][0], shapes[i][1], shapes[i][2]).kernel->name;
        assert_contains(name, onednn ? "onednn" : rig->kernel->name);
    }
}

/* With one thread each, both engines run on this one, and each finds the other's tiles loaded. */
static void native_and_onednn_kernels_can_take_turns_on_one_thread(void **state)
{
    const struct method *method = ((const struct rig *)*state)->method;
    const struct kernel *kernel = ((const struct rig *)*state)->kernel;
    struct rig ours = rig_create(method, kernel, 1, rig_settings(kernel, BACKEND_NATIVE));
    struct rig theirs = rig_create(method, kernel, 1, rig_settings(kernel, BACKEND_ONEDNN));
    for (int64_t m = 3; m < 60; m += 17) {
        check_ones(&theirs, m, 200, 40);
        check_ones(&ours, m, 200, 40);
    }
    rig_destroy(&ours);
    rig_destroy(&theirs);
}

static void generated_code_is_bounded_but_kept_for_a_paused_job(void **state)
{
    const struct rig *rig = *state;
    if (rig->settings.backend != BACKEND_ONEDNN)
        skip_because("the native backend generates no code");
    skip_unless_onednn_should_work(rig);
    struct random random = random_seeded(51);
    struct matrix a = matrix_random(&random, AMXGEMM_F32, 70, 1100);
    struct matrix w = matrix_random(&random, AMXGEMM_F32, 40, 1100);
    struct matrix c = matrix_create(AMXGEMM_F32, 70, 40, 0, 0);
    struct rig_weight weight = rig_pack(rig, &w, w.rows);
    struct row_group group = rig_group(&a, &c, 1, 0);
    struct job paused = rig_job(rig, &weight, &group, 1);
    engine_start(rig->engine, &paused, 1);

    for (int64_t m = 1; m <= 64; m *= 2)
        for (int64_t k = 16; k <= 512; k += 16)
            plan_of(rig, m, k, 32);
    assert_int_equal(onednn_variant_count(engine_toolkit(rig->engine)->onednn),
                     ONEDNN_MAX_VARIANTS);

    runner_run(rig->engine, rig->pool, &paused, 1, NULL);
    engine_finish(rig->engine, &paused, 1);
    assert_true(product_is_right(&(struct product){&a, &w, &c, .alpha = 1}));
    check_ones(rig, 1, 16, 32); /* the first to be evicted */
    matrix_destroy(&a);
    matrix_destroy(&w);
    matrix_destroy(&c);
    matrix_destroy(&weight.memory);
}

static void the_tuner_forgets_the_kinds_least_recently_used(void **state)
{
    const struct method *method = ((const struct rig *)*state)->method;
    const struct kernel *kernel = ((const struct rig *)*state)->kernel;
    struct rig rig = rig_create(method, kernel, 1, rig_settings(kernel, BACKEND_NATIVE));
    for (int64_t n = 2; n < 2 * TUNER_MAX_KINDS; n++) {
        plan_of(&rig, 1, 8, 1);
        plan_of(&rig, 1, 8, n);
    }
    struct tuning tuning = {0};
    int kinds = 0;
    for (; tuner_inspect(engine_tuner(rig.engine), tuning.serial + 1, &tuning); kinds++)
        assert_true(kinds == 0 ? tuning.kind.n == 1 : tuning.kind.n > TUNER_MAX_KINDS);
    assert_int_equal(kinds, TUNER_MAX_KINDS);
    rig_destroy(&rig);
}

int main(void)
{
    const struct kernel_test tests[] = {
        KERNEL_TEST(the_chosen_backend_does_the_work, UNSCALED_KERNELS),
        KERNEL_TEST(native_and_onednn_kernels_can_take_turns_on_one_thread, UNSCALED_KERNELS),
        KERNEL_TEST(generated_code_is_bounded_but_kept_for_a_paused_job, AMXGEMM_F32),
        KERNEL_TEST(the_tuner_forgets_the_kinds_least_recently_used, AMXGEMM_F32),
    };
    return rig_test_kernels(tests, COUNT(tests));
}
