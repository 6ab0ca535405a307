/* A row's result is the same bits whatever surrounds it and however the work is cut up. */
#include "tests/unit/rig.h"

/* A product computed in one piece, and a blank C to compute it into again. */
struct baseline {
    struct matrix a, w, c, again;
    struct rig_weight weight;
};

static struct baseline baseline_create(const struct rig *rig, int64_t m, int64_t k, int64_t n)
{
    struct types types = rig_types(rig);
    struct random random = random_seeded(11);
    struct baseline baseline;
    baseline.a = matrix_random(&random, types.a, m, k);
    rig_plant_outliers(rig, &baseline.a, &random);
    baseline.w = matrix_random(&random, types.w, n, k);
    baseline.c = matrix_create(types.c, m, n, 0, 0);
    baseline.again = matrix_create(types.c, m, n, n + 3, 1);
    baseline.weight = rig_pack(rig, &baseline.w, n);
    struct row_group group = rig_group(&baseline.a, &baseline.c, 1, 0);
    rig_run(rig, &baseline.weight, &group, 1);
    return baseline;
}

static struct row_group baseline_rows(const struct baseline *baseline, int64_t first, int64_t count)
{
    struct matrix a = matrix_rows(&baseline->a, first, count);
    struct matrix c = matrix_rows(&baseline->again, first, count);
    return rig_group(&a, &c, 1, 0);
}

static void baseline_compare(const struct baseline *baseline)
{
    assert_true(matrix_has_same_bits(&baseline->c, &baseline->again));
    memset(baseline->again.data, GAP_BYTE, matrix_bytes(&baseline->again));
}

static void baseline_destroy(struct baseline *baseline)
{
    matrix_destroy(&baseline->a);
    matrix_destroy(&baseline->w);
    matrix_destroy(&baseline->c);
    matrix_destroy(&baseline->again);
    matrix_destroy(&baseline->weight.memory);
}

static void a_row_has_the_same_bits_at_any_m(void **state)
{
    struct baseline baseline = baseline_create(*state, 67, 2600, 70);
    const int64_t batch_sizes[] = {1, 2, 3, 5, 8, 13, 16, 33};
    for (size_t i = 0; i < COUNT(batch_sizes); i++) {
        for (int64_t first = 0; first < baseline.a.rows; first += batch_sizes[i]) {
            struct row_group group =
                baseline_rows(&baseline, first, smaller(batch_sizes[i], baseline.a.rows - first));
            rig_run(*state, &baseline.weight, &group, 1);
        }
        baseline_compare(&baseline);
    }
    baseline_destroy(&baseline);
}

static void bits_do_not_depend_on_threads_or_caches(void **state)
{
    const struct rig *rig = *state;
    struct baseline baseline = baseline_create(rig, 61, 4200, 200);
    const int64_t machines[][2] = {
        {1, 64 * KIB}, {1, 4 * MIB}, {2, 256 * KIB}, {7, MIB}, {32, MIB}};
    for (size_t i = 0; i < COUNT(machines); i++) {
        struct engine_settings settings = rig->settings;
        settings.cpu.l2_bytes = machines[i][1];
        struct rig other = rig_create(rig->method, rig->kernel, (int)machines[i][0], settings);
        struct row_group group = baseline_rows(&baseline, 0, baseline.a.rows);
        rig_run(&other, &baseline.weight, &group, 1);
        baseline_compare(&baseline);
        rig_destroy(&other);
    }
    baseline_destroy(&baseline);
}

static void every_candidate_plan_gives_the_same_bits(void **state)
{
    const struct rig *rig = *state;
    struct baseline baseline = baseline_create(rig, 100, 2600, 130);
    struct engine_settings settings = rig->settings;
    settings.cpu.l2_bytes = 256 * KIB;
    settings.autotune_rounds = 1;
    if (settings.backend == BACKEND_NATIVE)
        settings.backend = BACKEND_AUTO;
    if (rig->kernel->isa == ISA_AMX)
        settings.cpu.features = cpu_detect().features;
    struct rig tuned = rig_create(rig->method, rig->kernel, 2, settings);

    struct row_group group = baseline_rows(&baseline, 0, baseline.a.rows);
    struct tuning tuning = {0};
    int challengers_run = 0;
    for (int jobs = 0; !tuning.contest.decided; jobs++) {
        assert_true(jobs < 100);
        struct job job = rig_job(rig, &baseline.weight, &group, 1);
        engine_start(tuned.engine, &job, 1);
        if (job.choice.entry != CONTEST_DEFAULT) {
            runner_run(tuned.engine, tuned.pool, &job, 1, NULL);
            baseline_compare(&baseline);
            challengers_run++;
        }
        job.ns = INT64_C(1000) * 1000 * 1000 * 1000; /* so long that any trial is affordable */
        engine_finish(tuned.engine, &job, 1);
        assert_true(tuner_inspect(engine_tuner(tuned.engine), 0, &tuning));
    }
    assert_true(challengers_run > 0 || (tuning.candidates.note && tuning.contest.count == 1));
    rig_destroy(&tuned);
    baseline_destroy(&baseline);
}

static void merged_groups_get_the_bits_they_would_alone(void **state)
{
    const struct rig *rig = *state;
    struct random random = random_seeded(12);
    struct matrix w = matrix_random(&random, rig->method->format->dtype, 75, 1100);
    struct rig_weight weight = rig_pack(rig, &w, w.rows);

    enum {
        GROUPS = 14
    };
    struct matrix a[GROUPS], alone[GROUPS], merged[GROUPS];
    struct row_group groups[GROUPS];
    for (int i = 0; i < GROUPS; i++) {
        struct types types;
        do {
            types = all_types[random_between(&random, 0, (int64_t)all_types_count - 1)];
        } while (types.w != w.dtype);
        a[i] = matrix_random(&random, types.a, i % 5 ? random_size(&random, 20) : 0, w.columns);
        alone[i] = matrix_random(&random, types.c, a[i].rows, w.rows);
        merged[i] = matrix_clone(&alone[i]);

        bool bare = types.c == AMXGEMM_S32;
        groups[i] =
            rig_group(&a[i], &alone[i], bare ? 1 : 0.3F * (float)i, bare ? 0 : (float)(i % 3));
        rig_run(rig, &weight, &groups[i], 1);
        groups[i].c = merged[i].data;
    }
    rig_run(rig, &weight, groups, GROUPS);

    for (int i = 0; i < GROUPS; i++) {
        assert_true(matrix_has_same_bits(&alone[i], &merged[i]));
        assert_true(matrix_gaps_are_untouched(&merged[i]));
        matrix_destroy(&a[i]);
        matrix_destroy(&alone[i]);
        matrix_destroy(&merged[i]);
    }
    matrix_destroy(&w);
    matrix_destroy(&weight.memory);
}

/* A merged job always packs A, and a block that spans two groups never writes C itself. */
static void operands_used_in_place_give_the_bits_of_copied_ones(void **state)
{
    const struct rig *rig = *state;
    const struct {
        int64_t m, k, n, lda, misalignment;
        bool slows_amx;
    } shapes[] = {
        {16, 64, 32, 67, 3, false},     {48, 1280, 96, 1344, 0, false},
        {48, 1280, 96, 1344, 16, true}, {48, 1280, 96, 1281, 0, true},
        {48, 64, 96, 65536, 0, true},   {29, 1088, 64, 1088, 0, false},
        {320, 128, 50, 131, 7, false},  {32, 4096, 576, 4096, 0, false},
    };
    struct types types = rig_types(rig);
    types.a = rig->method->a_packer->dtype;
    struct random random = random_seeded(13);
    for (size_t i = 0; i < COUNT(shapes); i++) {
        int64_t m = shapes[i].m;
        struct matrix a =
            matrix_create(types.a, m, shapes[i].k, shapes[i].lda, shapes[i].misalignment);
        matrix_randomise(&a, &random);
        struct matrix w = matrix_random(&random, types.w, shapes[i].n, a.columns);
        struct matrix copied = matrix_create(types.c, m, w.rows, 0, 0);
        struct matrix direct = matrix_create(types.c, m, w.rows, w.rows + 3, 1);
        struct rig_weight weight = rig_pack(rig, &w, w.rows);

        struct row_group *rows = calloc(m, sizeof *rows);
        require(rows);
        for (int64_t row = 0; row < m; row++) {
            struct matrix a_row = matrix_rows(&a, row, 1);
            struct matrix c_row = matrix_rows(&copied, row, 1);
            rows[row] = rig_group(&a_row, &c_row, 1, 0);
        }
        rig_run(rig, &weight, rows, m);
        free(rows);

        struct row_group whole = rig_group(&a, &direct, 1, 0);
        struct job job = rig_job(rig, &weight, &whole, 1);
        engine_start(rig->engine, &job, 1);
        runner_run(rig->engine, rig->pool, &job, 1, NULL);
        engine_finish(rig->engine, &job, 1);
        const struct kernel *kernel = job.choice.plan.kernel;
        assert_int_equal(job.a.data == NULL, kernel->takes_strides && kernel->planes == 1 &&
                                                 m % kernel->row_unit == 0 &&
                                                 !(kernel->isa == ISA_AMX && shapes[i].slows_amx));

        assert_true(product_is_right(&(struct product){&a, &w, &direct, .alpha = 1}));
        assert_true(matrix_has_same_bits(&copied, &direct));
        assert_true(matrix_gaps_are_untouched(&direct));
        struct matrix *all[] = {&a, &w, &copied, &direct, &weight.memory};
        for (size_t j = 0; j < COUNT(all); j++)
            matrix_destroy(all[j]);
    }
}

static bool always(void *context)
{
    (void)context;
    return true;
}

static const struct pool_brake after_each_task = {always, NULL};

/* A is spoilt once it has been packed, so packing it again would show. */
static void a_job_can_pause_for_another_and_go_on_in_shorter_tasks(void **state)
{
    const struct rig *rig = *state;
    struct rig lone = rig_create(rig->method, rig->kernel, 1, rig->settings);
    struct baseline baseline = baseline_create(&lone, 20, 600, 1400);
    struct row_group group = baseline_rows(&baseline, 0, baseline.a.rows);
    struct job job = rig_job(rig, &baseline.weight, &group, 1);
    engine_start(lone.engine, &job, 1);
    int64_t blocks = job.end;

    int64_t pauses = 0;
    for (; !runner_run(lone.engine, lone.pool, &job, 1, &after_each_task); pauses++) {
        matrix_fill(&baseline.a, 0);
        struct baseline other = baseline_create(&lone, 5, 300, 3);
        baseline_destroy(&other);
        job_shorten_tasks(&job, job_compute_ns(&job) * 3 / 4);
    }
    engine_finish(lone.engine, &job, 1);
    assert_true(pauses > 4 * blocks);
    baseline_compare(&baseline);
    baseline_destroy(&baseline);
    rig_destroy(&lone);
}

/* Takes all but a line of the workspace, as the packed A of paused jobs would. */
static void fill_workspace(struct workspace *workspace, struct lease *lease)
{
    workspace_evict(workspace);
    require(workspace_lease(workspace, lease, workspace->limits.shared_bytes - CHUNK_BYTES));
    memset(lease->data, GAP_BYTE, MIB);
}

static void a_paused_job_that_is_evicted_packs_a_again(void **state)
{
    const struct rig *rig = *state;
    struct baseline baseline = baseline_create(rig, 20, 600, 1400);
    struct row_group group = baseline_rows(&baseline, 0, baseline.a.rows);
    struct job job = rig_job(rig, &baseline.weight, &group, 1);
    engine_start(rig->engine, &job, 1);
    while (!job_is_done(&job)) {
        struct lease other = {0};
        fill_workspace(job.workspace, &other);
        runner_run(rig->engine, rig->pool, &job, 1, &after_each_task);
        assert_null(other.data);
    }
    engine_finish(rig->engine, &job, 1);
    baseline_compare(&baseline);
    baseline_destroy(&baseline);
}

static void jobs_side_by_side_get_the_bits_they_would_alone(void **state)
{
    const struct rig *rig = *state;
    const int64_t shapes[][3] = {{1, 9000, 20}, {0, 40, 40}, {37, 300, 200}, {3, 64, 1}};
    struct baseline baselines[COUNT(shapes)];
    struct row_group groups[COUNT(shapes)];
    for (size_t i = 0; i < COUNT(shapes); i++) {
        baselines[i] = baseline_create(rig, shapes[i][0], shapes[i][1], shapes[i][2]);
        groups[i] = baseline_rows(&baselines[i], 0, shapes[i][0]);
    }

    const struct pool_brake *brakes[] = {NULL, &after_each_task};
    for (size_t brake = 0; brake < COUNT(brakes); brake++) {
        struct job jobs[COUNT(shapes)];
        for (size_t i = 0; i < COUNT(shapes); i++)
            jobs[i] = rig_job(rig, &baselines[i].weight, &groups[i], 1);
        engine_start(rig->engine, jobs, COUNT(jobs));
        while (!runner_run(rig->engine, rig->pool, jobs, COUNT(jobs), brakes[brake]))
            assert_non_null(brakes[brake]);
        engine_finish(rig->engine, jobs, COUNT(jobs));
        for (size_t i = 0; i < COUNT(shapes); i++)
            baseline_compare(&baselines[i]);
    }
    for (size_t i = 0; i < COUNT(shapes); i++)
        baseline_destroy(&baselines[i]);
}

static struct rig create_with_least_workspace(const struct rig *rig)
{
    struct engine_settings settings = rig->settings;
    settings.workspace_bytes = 1;
    return rig_create(rig->method, rig->kernel, 3, settings);
}

static void rows_beyond_one_packed_a_get_the_same_bits(void **state)
{
    struct baseline baseline = baseline_create(*state, 1, 60000, 2);
    struct rig small = create_with_least_workspace(*state);
    const struct rig *rig = &small;

    /* With a stride of 0, every row of a tall A is the baseline's one row. */
    int64_t row_bytes = baseline.weight.packed.chunks * CHUNK_BYTES * rig->kernel->planes;
    int64_t m = workspace_limits(WORKSPACE_LEAST_BYTES).packed_a_bytes / row_bytes + 9;
    struct matrix c = matrix_create(baseline.c.dtype, m, baseline.c.columns, 0, 0);
    struct row_group group = rig_group(&baseline.a, &c, 1, 0);
    group.rows = m;
    group.a_stride_bytes = 0;
    struct plan plan = rig_plan(rig, &baseline.weight, &group);
    assert_true(plan.packed_m_blocks < plan.m_blocks);
    rig_run(rig, &baseline.weight, &group, 1);

    for (int64_t i = 0; i < m; i++) {
        struct matrix row = matrix_rows(&c, i, 1);
        assert_true(matrix_has_same_bits(&baseline.c, &row));
    }
    matrix_destroy(&c);
    baseline_destroy(&baseline);
    rig_destroy(&small);
}

static void the_longest_k_fits_the_least_workspace(void **state)
{
    struct rig small = create_with_least_workspace(*state);
    const struct format *format = small.method->format;
    const struct scaling scaling = {rig_is_scaled(&small) ? SCALING_GROUP_UNIT : 0, 0};
    struct rig_weight weight = {.packed = packed_weight_layout(format, 1, format->max_k, scaling)};
    struct plan plan = rig_plan(&small, &weight, &(struct row_group){.rows = 100});
    struct packed_a a = {&plan, &weight.packed, .rows = plan_packed_rows(&plan, 0)};
    assert_in_range(packed_a_bytes(&a), 1, workspace_limits(1).packed_a_bytes);
    rig_destroy(&small);
}

/* 2^24 absorbs each 1 that follows it in its own chain, but not the sum of the next 512. */
static void each_512_elements_are_summed_from_zero(void **state)
{
    const struct rig *rig = *state;
    if (rig->kernel->any_kc)
        skip_because("this kernel's chain runs on, as the test of the candidate plans shows");
    struct matrix a = matrix_create(rig->method->format->dtype, 1, 1024, 0, 0);
    struct matrix w = matrix_create(rig->method->format->dtype, 1, 1024, 0, 0);
    struct matrix c = matrix_create(AMXGEMM_F32, 1, 1, 0, 0);
    matrix_fill(&a, 1);
    matrix_fill(&w, 1);
    matrix_set(&a, 0, 0, 0x1p24);
    rig_multiply(rig, &a, &w, &c);
    assert_true(matrix_get(&c, 0, 0) == 0x1p24 + 512);
    matrix_destroy(&a);
    matrix_destroy(&w);
    matrix_destroy(&c);
}

int main(void)
{
    const struct kernel_test tests[] = {
        KERNEL_TEST(a_row_has_the_same_bits_at_any_m, EVERY_KERNEL),
        KERNEL_TEST(bits_do_not_depend_on_threads_or_caches, EVERY_KERNEL),
        KERNEL_TEST(every_candidate_plan_gives_the_same_bits, EVERY_KERNEL),
        KERNEL_TEST(merged_groups_get_the_bits_they_would_alone, UNSCALED_KERNELS),
        KERNEL_TEST(operands_used_in_place_give_the_bits_of_copied_ones, UNSCALED_KERNELS),
        KERNEL_TEST(a_job_can_pause_for_another_and_go_on_in_shorter_tasks, EVERY_KERNEL),
        KERNEL_TEST(a_paused_job_that_is_evicted_packs_a_again, EVERY_KERNEL),
        KERNEL_TEST(jobs_side_by_side_get_the_bits_they_would_alone, EVERY_KERNEL),
        KERNEL_TEST(rows_beyond_one_packed_a_get_the_same_bits, EVERY_KERNEL),
        KERNEL_TEST(the_longest_k_fits_the_least_workspace, EVERY_KERNEL),
        KERNEL_TEST(each_512_elements_are_summed_from_zero, AMXGEMM_F32),
        KERNEL_TEST(each_512_elements_are_summed_from_zero, AMXGEMM_BF16),
    };
    return rig_test_kernels(tests, COUNT(tests));
}
