/* Weights lie evenly on the nodes, and workers read what is on their own. */
#include "daemon/gemm/stack.h"
#include "tests/unit/rig.h"
#include "tests/unit/simulation.h"

static void each_expert_is_cut_into_equal_parts(void **state)
{
    (void)state;
    struct spreader spreader = {.homes = 3};
    struct packed_weight stack = rig_layout(AMXGEMM_S8, 9 * NR, 2048);
    stack.experts = 5;
    spread_choose(&spreader, &stack);
    const int64_t panels_bytes = packed_weight_panels(&stack).bytes;
    int64_t at = 0;
    for (int i = 0; i < 5 * 3; i++) {
        assert_int_equal(at, stack_offset(&stack, i / 3) + stack.panel_bytes * 3 * (i % 3));
        const struct spread_run run = spread_locate(&stack, panels_bytes, at);
        assert_int_equal(run.home, i % 3);
        assert_int_equal(spread_locate(&stack, panels_bytes, run.end - 1).home, run.home);
        at = run.end;
    }
    assert_int_equal(at, INT64_MAX);
}

static void a_small_weight_goes_whole_to_the_emptiest_node(void **state)
{
    (void)state;
    struct spreader spreader = {.homes = 2};
    struct packed_weight weights[5];
    for (int i = 0; i < 5; i++) {
        weights[i] = rig_layout(AMXGEMM_F32, i == 0 ? 3 * NR : NR, 512);
        if (i == 4)
            spread_forget(&spreader, &weights[2]);
        spread_choose(&spreader, &weights[i]);
        assert_int_equal(weights[i].parts, 0);
        assert_int_equal(weights[i].home, i > 0);
    }
}

static void placeholders_are_exchanged_at_home_until_nothing_is_left_there(void **state)
{
    (void)state;
    struct engine *engine = engine_create(
        &(struct engine_settings){.cpu = cpu_detect(), .backend = BACKEND_NATIVE}, 16);
    struct packed_weight weight = rig_layout(AMXGEMM_F32, 4096, 512);
    weight.parts = 2;
    const struct row_group rows = {.rows = 700, .a_dtype = AMXGEMM_F32};
    struct job job = {&weight, method_find(&weight, AMXGEMM_F32), &rows, .group_count = 1};
    engine_start(engine, &job, 1);

    int64_t rows_done[4096 / NR] = {0};
    int64_t far_panels = 0;
    for (int step = 0; !job_is_done(&job); step++) {
        const struct task_range range = job_take(&job, 2);
        const struct task task = job_pick_near(&job, task_in(range, 0), 1);
        job_settle(range, 1);
        if (task.kind != TASK_COMPUTE)
            continue;
        const struct block block = plan_cut_block(&job.choice.plan, task.index, job.cuts);
        for (int64_t panel = block.panels.first; panel < span_end(block.panels); panel++) {
            rows_done[panel] += block.rows.count;
            far_panels += panel < weight.panels / 2 - MAX_NC;
        }
        assert_true(far_panels == 0 || rows_done[weight.panels - 1] == rows.rows);
        if (step % 3 == 0)
            engine_evict(engine);
        if (job.next == 3)
            job_shorten_tasks(&job, job_compute_ns(&job) / 2);
    }
    assert_true(job.cuts > 1);
    for (size_t i = 0; i < COUNT(rows_done); i++)
        assert_int_equal(rows_done[i], rows.rows);
    engine_finish(engine, &job, 1);
    engine_destroy(engine);
}

static int64_t huge_page_of(const char *address)
{
    return (intptr_t)address / HUGE_PAGE_BYTES;
}

static void workers_of_two_nodes_share_no_huge_page_of_scratch(void **state)
{
    (void)state;
    const int home_of[] = {0, 1, 2, 0, 1, 2, 0, 1, 0, 0};
    const struct workspace_limits limits = workspace_limits(WORKSPACE_LEAST_BYTES);
    struct workspace workspace = {0};
    require(workspace_open(&workspace, limits, COUNT(home_of), home_of));
    assert_int_equal(workspace_mapped_bytes(limits, COUNT(home_of), home_of),
                     workspace.shared.bytes + workspace.threads.bytes);
    for (int i = 0; i < (int)COUNT(home_of); i++) {
        const char *last = workspace_scratch(&workspace, i) + METHOD_SCRATCH_BYTES - 1;
        assert_true(last < workspace.threads.base + workspace.threads.bytes);
        for (int j = 0; j < (int)COUNT(home_of); j++) {
            const char *next = workspace_accumulators(&workspace, j);
            if (j != i && next >= workspace_accumulators(&workspace, i))
                assert_true(home_of[i] == home_of[j] ? last < next
                                                     : huge_page_of(last) < huge_page_of(next));
        }
    }
    workspace_close(&workspace);
}

/* By chance alone, half of the bytes would be remote on two nodes, and more on three. */
static void assert_reads_are_local(int nodes, struct layer layer, int64_t rows, int64_t ns)
{
    struct simulator *simulator = simulation_start_on(machine_server(12 * nodes, nodes), 1);
    simulator_add(simulator,
                  (struct client){.route = simulator_route(simulator, AMXGEMM_Q4_K, &layer, 1, 6),
                                  .rows = rows,
                                  .most_work_ns = 20 * US});
    simulator_run(simulator, ns);
    assert_true(simulator->ops > 6);
    assert_in_range(simulator->hardware.remote_bytes, 0, simulator->hardware.local_bytes / 8);
}

static void simulated_workers_read_their_own_nodes(void **state)
{
    (void)state;
    for (int nodes = 2; nodes <= 3; nodes++) {
        assert_reads_are_local(nodes, (struct layer){4096, {4096, 1024, 1024}}, 1, 3 * MS);
        assert_reads_are_local(nodes, (struct layer){512, {512}}, 1, MS);
        assert_reads_are_local(nodes, (struct layer){2048, {8192}}, 1024, 200 * MS);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_expert_is_cut_into_equal_parts),
        cmocka_unit_test(a_small_weight_goes_whole_to_the_emptiest_node),
        cmocka_unit_test(placeholders_are_exchanged_at_home_until_nothing_is_left_there),
        cmocka_unit_test(workers_of_two_nodes_share_no_huge_page_of_scratch),
        cmocka_unit_test(simulated_workers_read_their_own_nodes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
