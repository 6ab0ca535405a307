/* Plans cover the job exactly and evenly, fit the workspaces, and keep large machines busy. */
#include "daemon/gemm/engine.h"
#include "daemon/gemm/fetching.h"
#include "tests/support/check.h"
#include "tests/support/random.h"

/* The plans of odd thread counts are for the least workspace. */
static struct workspace_limits limits_for(int threads)
{
    return workspace_limits(threads % 2 ? WORKSPACE_LEAST_BYTES : WORKSPACE_MOST_BYTES);
}

static struct plan plan_for(const struct kernel *kernel, int64_t m, int64_t k, int64_t n,
                            int threads, int64_t l2_bytes)
{
    struct machine machine = {
        {.l1_bytes = 48 * KIB, .l2_bytes = l2_bytes}, threads, limits_for(threads)};
    struct packed_weight weight = packed_weight_layout(kernel->dtype, n, k);
    struct recipe recipe = planner_recipe(kernel, &weight, &machine);
    return planner_plan(&recipe, &weight, m, &machine);
}

static void assert_fits(const struct plan *plan, struct workspace_limits limits)
{
    const struct kernel *kernel = plan->kernel;
    assert_in_range(plan->tile_rows, 1, kernel->tile_rows);
    assert_in_range(plan_block_rows(plan), 1, PLAN_MAX_BLOCK_ROWS);
    assert_in_range(plan_block_panels(plan), 1, SUMS_MAX_PANELS);
    assert_in_range(plan->segment_chunks, 1, KERNEL_MAX_SEGMENT_CHUNKS);
    assert_true(kernel->unbroken || plan->segment_chunks == kernel->segment_chunks);
    assert_true(plan->super_block_chunks >= plan->chunks ||
                plan->super_block_chunks % (512 / layout_chunk_elements(kernel->dtype)) == 0);
    /* A tile that the kernel rounds up would spoil the sums of the next. */
    assert_true(plan->tile_rows % kernel->row_unit == 0 ||
                plan_block_rows(plan) <= plan->tile_rows);

    for (int64_t band = 0; band * plan->band_row_blocks < plan->row_blocks; band++)
        assert_in_range(plan_band_rows(plan, band).count * plan->chunks * kernel->planes *
                            CHUNK_BYTES,
                        1, limits.band_bytes);
    assert_true(plan->k_parts == 1 ||
                (kernel->dtype == AMXGEMM_S8 && !kernel->is_scaled &&
                 plan_blocks(plan) * plan->k_parts * plan_part_bytes(plan) <= limits.parts_bytes));
}

static void assert_blocks_are_exact_and_even(const struct plan *plan)
{
    char *covered = calloc(plan->m, plan->panels);
    require(covered);
    for (int64_t index = 0; index < plan_blocks(plan); index++) {
        struct block block = plan_block(plan, index);
        struct span band = plan_band_rows(plan, index / plan_band_blocks(plan));
        assert_true(band.first <= block.rows.first && span_end(block.rows) <= span_end(band));
        assert_int_equal(plan_rows_around(plan, (span_end(block.rows) - 1) / plan->tile_rows).first,
                         block.rows.first);

        int64_t most_tiles = divide_up(plan_block_rows(plan), plan->tile_rows);
        assert_in_range(divide_up(block.rows.count, plan->tile_rows), larger(most_tiles - 1, 1),
                        most_tiles);
        assert_in_range(block.panels.count, larger(plan_block_panels(plan) - 1, 1),
                        plan_block_panels(plan));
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
    int64_t most_segments = divide_up(plan_segments(plan), plan->k_parts);
    int64_t next = 0;
    for (int64_t part = 0; part < plan->k_parts; part++) {
        struct span chunks = plan_part_chunks(plan, part);
        assert_int_equal(chunks.first, next);
        assert_int_equal(chunks.first % plan->segment_chunks, 0);
        assert_in_range(divide_up(chunks.count, plan->segment_chunks), larger(most_segments - 1, 1),
                        most_segments);
        next = span_end(chunks);
    }
    assert_int_equal(next, plan->chunks);
}

static void partitions_are_exact_and_even_for_1_to_128_threads(void **state)
{
    (void)state;
    struct random random = random_seeded(31);
    for (int threads = 1; threads <= 128; threads++) {
        for (const struct kernel *const *row = kernel_table; *row; row++) {
            for (int64_t l2_bytes = 256 * KIB; l2_bytes <= 4 * MIB; l2_bytes *= 4) {
                int64_t n = random_size(&random, 20000);
                int64_t k = random_size(&random, engine_max_k((*row)->dtype));
                struct plan plan =
                    plan_for(*row, random_size(&random, 3000), k, n, threads, l2_bytes);
                assert_fits(&plan, limits_for(threads));
                assert_blocks_are_exact_and_even(&plan);
                assert_parts_are_exact_and_even(&plan);
            }
        }
    }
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

static void model_layers_keep_1_to_128_threads_busy(void **state)
{
    (void)state;
    const struct {
        int64_t m, k, n;
        double least;
    } layers[] = {
        {1, 4096, 28672, 0.8},   {32, 4096, 28672, 0.8}, {512, 4096, 14336, 0.8},
        {512, 8192, 2048, 0.65}, {4096, 768, 768, 0.65},
    };
    for (int threads = 1; threads <= 128; threads++) {
        for (const struct kernel *const *row = kernel_table; *row; row++) {
            for (size_t i = 0; i < COUNT(layers); i++) {
                struct plan plan =
                    plan_for(*row, layers[i].m, layers[i].k, layers[i].n, threads, 2 * MIB);
                if (utilisation(&plan, threads) < layers[i].least)
                    fail_with("%s, layer %zu, %d threads: %.2f busy", (*row)->name, i, threads,
                              utilisation(&plan, threads));
            }
        }
    }
}

static void the_split_follows_the_shape(void **state)
{
    (void)state;
    const struct kernel *integer = kernel_select(AMXGEMM_S8, false, ISA_AMX, CPU_AMX);
    const struct kernel *floating = kernel_select(AMXGEMM_BF16, false, ISA_AMX, CPU_AMX);

    struct plan decode = plan_for(integer, 1, 4096, 16384, 64, 2 * MIB);
    assert_true(decode.column_blocks >= 64 && decode.k_parts == 1);
    struct plan narrow = plan_for(integer, 8192, 4096, 64, 64, 2 * MIB);
    assert_true(narrow.row_blocks >= 32 && narrow.k_parts == 1);
    assert_true(plan_for(integer, 4, 65536, 128, 64, 2 * MIB).k_parts >= 8);
    assert_int_equal(plan_for(floating, 4, 65536, 128, 64, 2 * MIB).k_parts, 1);

    struct plan tiny = plan_for(floating, 1, 64, 64, 128, 2 * MIB);
    assert_int_equal(plan_blocks(&tiny), 1);
}

static void assert_fetches(enum read_style style, const struct kernel *kernel, int64_t m,
                           int64_t streams, int64_t cache)
{
    struct machine machine = {
        {.l1_bytes = 32 * KIB, .l2_bytes = MIB, .read_style = style}, 2, limits_for(2)};
    struct packed_weight weight = packed_weight_layout(kernel->dtype, 16384, 4096);
    struct recipe recipe = planner_recipe(kernel, &weight, &machine);
    struct fetching fetching = planner_plan(&recipe, &weight, m, &machine).fetching;
    assert_int_equal(fetching.streams, streams);
    assert_int_equal(fetching.cache, cache);
}

static void fetching_follows_the_processor_and_the_rows(void **state)
{
    (void)state;
    const struct kernel *f32 = kernel_select(AMXGEMM_F32, false, ISA_AVX512, CPU_AVX512F);
    assert_fetches(READ_MANY_STREAMS, f32, 1, MANY_STREAMS, 1);
    assert_fetches(READ_FEW_STREAMS, f32, 2, 0, 0);
    assert_fetches(READ_FEW_STREAMS, f32, 3, FEW_STREAMS, 1);
    assert_fetches(READ_THROUGH_L2, f32, 6, 0, 0);
    assert_fetches(READ_THROUGH_L2, f32, 7, FEW_STREAMS, 2);
    assert_fetches(READ_THROUGH_L2, f32, 13, FEW_STREAMS, 1);

    const struct kernel *scaled = kernel_select(AMXGEMM_S4, true, ISA_AVX2, CPU_AVX2);
    assert_fetches(READ_THROUGH_L2, scaled, 1, FEW_STREAMS, 2);

    const struct kernel *portable = kernel_select(AMXGEMM_F32, false, ISA_PORTABLE, 0);
    assert_fetches(READ_MANY_STREAMS, portable, 4, 0, 0);
}

static void a_compressed_weight_has_limits_of_its_own(void **state)
{
    (void)state;
    const struct kernel *bf16 =
        kernel_select(AMXGEMM_BF16, false, ISA_AVX512, CPU_AVX512F | CPU_AVX512BW | CPU_AVX512BF16);
    assert_int_equal(fetching_choose(READ_FEW_STREAMS, bf16, 1, false).streams, 0);
    assert_int_equal(fetching_choose(READ_FEW_STREAMS, bf16, 1, true).streams, FEW_STREAMS);
    assert_int_equal(fetching_choose(READ_THROUGH_L2, bf16, 1, true).streams, 0);
    assert_int_equal(fetching_choose(READ_THROUGH_L2, bf16, 2, true).cache, 2);
    assert_int_equal(fetching_choose(READ_THROUGH_L2, bf16, 9, true).cache, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(partitions_are_exact_and_even_for_1_to_128_threads),
        cmocka_unit_test(model_layers_keep_1_to_128_threads_busy),
        cmocka_unit_test(the_split_follows_the_shape),
        cmocka_unit_test(fetching_follows_the_processor_and_the_rows),
        cmocka_unit_test(a_compressed_weight_has_limits_of_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
