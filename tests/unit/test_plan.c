/* Plans cover the job exactly and evenly, fit the workspaces, and keep large machines busy. */
#include "daemon/gemm/formats/bf16/bf16.h"
#include "daemon/gemm/prefetch.h"
#include "tests/unit/rig.h"

/* The plans of odd thread counts are for the least workspace. */
static struct workspace_limits limits_for(int threads)
{
    return workspace_limits(threads % 2 ? WORKSPACE_LEAST_BYTES : WORKSPACE_MOST_BYTES);
}

static struct plan plan_for(const struct method *method, const struct kernel *kernel, int64_t m,
                            int64_t k, int64_t n, int threads, int64_t l2_bytes)
{
    struct machine machine = {
        {.l1_bytes = 48 * KIB, .l2_bytes = l2_bytes}, threads, limits_for(threads)};
    struct packed_weight weight = rig_layout(method->format->dtype, n, k);
    struct recipe recipe = planner_recipe(method, kernel, &weight, &machine);
    return planner_plan(&recipe, &weight, m, &machine);
}

static void assert_fits(const struct plan *plan, struct workspace_limits limits)
{
    const struct kernel *kernel = plan->kernel;
    assert_in_range(plan->mr, 1, kernel->mr);
    assert_in_range(plan_mc(plan), 1, MAX_MC);
    assert_in_range(plan_nc(plan), 1, MAX_NC);
    assert_in_range(plan->kc, 1, MAX_KC);
    assert_true(kernel->any_kc || plan->kc == kernel->kc);
    /* A slice is whole parcels, or for a kernel that scales, whole steps. */
    int64_t unit = kernel->step_cycles > 0 ? 256 : 512;
    assert_true(plan->kc >= plan->chunks ||
                plan->kc * plan->method->format->chunk_elements % unit == 0);
    assert_int_equal(plan->l2_kc % plan->kc, 0);
    /* A tile that the kernel rounds up would spoil the sums of the next. */
    assert_true(plan->mr % kernel->row_unit == 0 || plan_mc(plan) <= plan->mr);

    const int64_t row_bytes =
        plan->chunks * (kernel->planes * CHUNK_BYTES + plan->method->a_packer->side_chunk_bytes);
    for (int64_t packed = 0; packed * plan->packed_m_blocks < plan->m_blocks; packed++)
        assert_in_range(plan_packed_rows(plan, packed).count * row_bytes, 1, limits.packed_a_bytes);
    assert_true(plan->k_parts == 1 ||
                (plan->method->is_exact &&
                 plan_blocks(plan) * plan->k_parts * plan_part_bytes(plan) <= limits.parts_bytes));
}

static void assert_blocks_are_exact_and_even(const struct plan *plan)
{
    char *covered = calloc(plan->m, plan->panels);
    require(covered);
    for (int64_t index = 0; index < plan_blocks(plan); index++) {
        struct block block = plan_block(plan, index);
        struct span packed = plan_packed_rows(plan, index / plan_packed_blocks(plan));
        assert_true(packed.first <= block.rows.first && span_end(block.rows) <= span_end(packed));
        assert_int_equal(plan_rows_around(plan, (span_end(block.rows) - 1) / plan->mr).first,
                         block.rows.first);

        int64_t most_tiles = divide_up(plan_mc(plan), plan->mr);
        assert_in_range(divide_up(block.rows.count, plan->mr), larger(most_tiles - 1, 1),
                        most_tiles);
        assert_in_range(block.panels.count, larger(plan_nc(plan) - 1, 1), plan_nc(plan));
        for (int64_t row = block.rows.first; row < span_end(block.rows); row++)
            for (int64_t panel = block.panels.first; panel < span_end(block.panels); panel++)
                covered[row * plan->panels + panel]++;
    }
    for (int64_t i = 0; i < plan->m * plan->panels; i++)
        require(covered[i] == 1);
    free(covered);
}

static void assert_parts_are_exact_and_even(const struct plan *plan)
{
    int64_t most_slices = divide_up(plan_slices(plan), plan->k_parts);
    int64_t next = 0;
    for (int64_t part = 0; part < plan->k_parts; part++) {
        struct span chunks = plan_part_chunks(plan, part);
        assert_int_equal(chunks.first, next);
        assert_int_equal(chunks.first % plan->kc, 0);
        assert_in_range(divide_up(chunks.count, plan->kc), larger(most_slices - 1, 1), most_slices);
        next = span_end(chunks);
    }
    assert_int_equal(next, plan->chunks);
}

static void check_partitions(const struct method *method, int threads, struct random *random)
{
    for (const struct kernel *const *row = method->kernels; *row; row++) {
        for (int64_t l2_bytes = 256 * KIB; l2_bytes <= 4 * MIB; l2_bytes *= 4) {
            int64_t n = random_size(random, 20000);
            int64_t k = random_size(random, method->format->max_k);
            struct plan plan =
                plan_for(method, *row, random_size(random, 3000), k, n, threads, l2_bytes);
            assert_fits(&plan, limits_for(threads));
            assert_blocks_are_exact_and_even(&plan);
            assert_parts_are_exact_and_even(&plan);
        }
    }
}

/* To save time, the first of the methods that share their kernels stands for them all. */
static bool is_first_with_its_kernels(size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (method_at(i)->kernels == method_at(index)->kernels)
            return false;
    return true;
}

static void partitions_are_exact_and_even_for_1_to_128_threads(void **state)
{
    (void)state;
    struct random random = random_seeded(31);
    for (int threads = 1; threads <= 128; threads++)
        for (size_t i = 0; method_at(i); i++)
            if (is_first_with_its_kernels(i))
                check_partitions(method_at(i), threads, &random);
}

/* The busy share of the threads' time, if each takes the next block as soon as it is free. */
static double utilisation(const struct plan *plan, int threads)
{
    int64_t busy_until[128] = {0};
    int64_t end = 0;
    for (int64_t index = 0; index < plan_blocks(plan) * plan->k_parts; index++) {
        struct block block = plan_block(plan, index / plan->k_parts);
        int64_t *earliest = busy_until;
        for (int thread = 1; thread < threads; thread++)
            earliest = busy_until[thread] < *earliest ? &busy_until[thread] : earliest;
        *earliest += block.rows.count * block.panels.count *
                     plan_part_chunks(plan, index % plan->k_parts).count;
        end = larger(end, *earliest);
    }
    return (double)(plan->m * plan->panels * plan->chunks) / (double)(end * threads);
}

static void check_model_layers(const struct method *method)
{
    const struct {
        int64_t m, k, n;
        double least;
    } layers[] = {
        {1, 4096, 28672, 0.8},   {32, 4096, 28672, 0.8}, {512, 4096, 14336, 0.8},
        {512, 8192, 2048, 0.65}, {4096, 768, 768, 0.65},
    };
    for (int threads = 1; threads <= 128; threads++) {
        for (const struct kernel *const *row = method->kernels; *row; row++) {
            for (size_t i = 0; i < COUNT(layers); i++) {
                struct plan plan =
                    plan_for(method, *row, layers[i].m, layers[i].k, layers[i].n, threads, 2 * MIB);
                if (utilisation(&plan, threads) < layers[i].least)
                    fail_with("%s, layer %zu, %d threads: %.2f busy", (*row)->name, i, threads,
                              utilisation(&plan, threads));
            }
        }
    }
}

static void model_layers_keep_1_to_128_threads_busy(void **state)
{
    (void)state;
    for (size_t i = 0; method_at(i); i++)
        if (is_first_with_its_kernels(i))
            check_model_layers(method_at(i));
}

static void the_split_follows_the_shape(void **state)
{
    (void)state;
    const struct method *exact = rig_method(AMXGEMM_S8, AMXGEMM_S8);
    const struct method *bf16 = rig_method(AMXGEMM_BF16, AMXGEMM_BF16);
    const struct kernel *integer = method_kernel(exact, ISA_AMX, CPU_AMX);
    const struct kernel *floating = method_kernel(bf16, ISA_AMX, CPU_AMX);

    struct plan decode = plan_for(exact, integer, 1, 4096, 16384, 64, 2 * MIB);
    assert_true(decode.n_blocks >= 64 && decode.k_parts == 1);
    struct plan narrow = plan_for(exact, integer, 8192, 4096, 64, 64, 2 * MIB);
    assert_true(narrow.m_blocks >= 32 && narrow.k_parts == 1);
    assert_true(plan_for(exact, integer, 4, 65536, 128, 64, 2 * MIB).k_parts >= 8);
    assert_int_equal(plan_for(bf16, floating, 4, 65536, 128, 64, 2 * MIB).k_parts, 1);

    struct plan tiny = plan_for(bf16, floating, 1, 64, 64, 128, 2 * MIB);
    assert_int_equal(plan_blocks(&tiny), 1);
}

static void assert_prefetches(enum read_style style, const struct method *method, enum isa isa,
                              int64_t m, int64_t streams, int64_t cache)
{
    const struct kernel *kernel = method_kernel(method, isa, CPU_AVX2 | CPU_AVX512F);
    struct machine machine = {
        {.l1_bytes = 32 * KIB, .l2_bytes = MIB, .read_style = style}, 2, limits_for(2)};
    struct packed_weight weight = rig_layout(method->format->dtype, 16384, 4096);
    struct recipe recipe = planner_recipe(method, kernel, &weight, &machine);
    struct prefetch_policy policy = planner_plan(&recipe, &weight, m, &machine).prefetch;
    assert_int_equal(policy.streams, streams);
    assert_int_equal(policy.cache, cache);
}

static void prefetching_follows_the_processor_and_the_rows(void **state)
{
    (void)state;
    const struct method *f32 = rig_method(AMXGEMM_F32, AMXGEMM_F32);
    assert_prefetches(READ_MANY_STREAMS, f32, ISA_AVX512, 1, MANY_STREAMS, 1);
    assert_prefetches(READ_FEW_STREAMS, f32, ISA_AVX512, 2, 0, 0);
    assert_prefetches(READ_FEW_STREAMS, f32, ISA_AVX512, 3, FEW_STREAMS, 1);
    assert_prefetches(READ_THROUGH_L2, f32, ISA_AVX512, 6, 0, 0);
    assert_prefetches(READ_THROUGH_L2, f32, ISA_AVX512, 7, FEW_STREAMS, 2);
    assert_prefetches(READ_THROUGH_L2, f32, ISA_AVX512, 13, FEW_STREAMS, 1);

    assert_prefetches(READ_THROUGH_L2, rig_method(AMXGEMM_S4, AMXGEMM_F32), ISA_AVX2, 1,
                      FEW_STREAMS, 2);

    assert_prefetches(READ_MANY_STREAMS, f32, ISA_PORTABLE, 4, 0, 0);
}

static void a_compressed_weight_has_limits_of_its_own(void **state)
{
    (void)state;
    const struct kernel *bf16 = method_kernel(bf16_format.methods[0], ISA_AVX512,
                                              CPU_AVX512F | CPU_AVX512BW | CPU_AVX512BF16);
    assert_int_equal(prefetch_choose(READ_FEW_STREAMS, &bf16_format, bf16, 1).streams, 0);
    assert_int_equal(prefetch_choose(READ_FEW_STREAMS, &bf16_compressed_format, bf16, 1).streams,
                     FEW_STREAMS);
    assert_int_equal(prefetch_choose(READ_THROUGH_L2, &bf16_compressed_format, bf16, 1).streams, 0);
    assert_int_equal(prefetch_choose(READ_THROUGH_L2, &bf16_compressed_format, bf16, 2).cache, 2);
    assert_int_equal(prefetch_choose(READ_THROUGH_L2, &bf16_compressed_format, bf16, 9).cache, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(partitions_are_exact_and_even_for_1_to_128_threads),
        cmocka_unit_test(model_layers_keep_1_to_128_threads_busy),
        cmocka_unit_test(the_split_follows_the_shape),
        cmocka_unit_test(prefetching_follows_the_processor_and_the_rows),
        cmocka_unit_test(a_compressed_weight_has_limits_of_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
