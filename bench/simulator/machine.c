/* The cost of each thing that a simulated core does. */
#include "bench/simulator/machine.h"

#include "bench/harness/die.h"

#include <math.h>

#define WEIGHT_SPACING (INT64_C(1) << 32)

const struct machine_spec machine_ice_lake = {
    .threads = 2,
    .nodes = 1,
    .shares_cores = true,
    .cpu = {CPU_AVX2 | CPU_AVX512F | CPU_AVX512BW | CPU_AVX512VNNI, .l1_bytes = 48 * KIB,
            .l2_bytes = 1280 * KIB},
    .isa = ISA_AVX512,
    .cycles_per_ns = 1.7,
    .unhidden = 0.25,
    .node_rate = 24,
    .core_rate = 12,
    .remote_core_rate = 7,
    .cached_rate = 25,
    .line_ns = 60,
    .task_ns = 400,
    .admit_ns = 1100,
    .answer_ns = 400,
    .pass_ns = 1800,
    .call_ns = 1500,
    .signal_ns = 4000,
    .wake_ns = 30000,
    .switch_ns = 2500,
};

/* With no client on its core, a worker finds the schedule's code and data in its caches. Those
 * times are from a profile of the round trip of a tiny op. The kernels run at the planner's own
 * figures. */
struct machine_spec machine_server(int threads, int nodes)
{
    struct machine_spec spec = machine_ice_lake;
    spec.threads = threads;
    spec.nodes = nodes;
    spec.shares_cores = false;
    spec.cpu.l2_bytes = 2 * MIB;
    spec.node_rate = 300;
    spec.cycles_per_ns = 2.5;
    spec.unhidden = 0.125;
    spec.cached_rate = 40;
    spec.line_ns = 100;
    spec.task_ns = 200;
    spec.admit_ns = 500;
    spec.answer_ns = 150;
    spec.pass_ns = 900;
    spec.call_ns = 700;
    return spec;
}

void machine_init(struct hardware *hardware, struct machine_spec spec)
{
    hardware->spec = spec;
    hardware->placement.home_count = hardware->spreader.homes = spec.nodes;
    for (int i = 0; i < spec.nodes; i++)
        hardware->placement.homes[i].cores = spec.threads / spec.nodes;
    placement_assign_workers(&hardware->placement, spec.threads);
}

void machine_clear(struct hardware *hardware)
{
    free(hardware->weights);
}

void machine_add_weight(struct hardware *hardware, struct packed_weight *weight)
{
    hardware->weights =
        reallocarray(hardware->weights, hardware->weight_count + 1, sizeof(struct packed_weight *));
    if (!hardware->weights)
        die("out of memory");
    hardware->weights[hardware->weight_count++] = weight;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    weight->data = (char *)(hardware->weight_count * WEIGHT_SPACING);
    spread_choose(&hardware->spreader, weight);
}

void machine_write_line(struct hardware *hardware, struct core *core, const void *address)
{
    struct line *line = &hardware->lines[(uintptr_t)address / CACHE_LINE_BYTES % MACHINE_LINES];
    if (line->address == address && line->owner == core->number)
        return;
    if (line->address == address)
        core->now_ns = larger(core->now_ns, line->free_ns);
    core->now_ns += hardware->spec.line_ns;
    *line = (struct line){address, core->number, core->now_ns};
}

/* How long it takes from now, at the core's own pace or behind those that are already on the bus.
 */
static double read_ns(struct hardware *hardware, const struct core *core, int node, int64_t bytes)
{
    const struct machine_spec *spec = &hardware->spec;
    if (bytes == 0)
        return 0;
    int64_t *free_ns = &hardware->bus_free_ns[node];
    *free_ns = larger(*free_ns, core->now_ns) + llround((double)bytes / spec->node_rate);
    const bool is_local = node == hardware->placement.home_of[core->number];
    *(is_local ? &hardware->local_bytes : &hardware->remote_bytes) += bytes;
    const double rate = is_local ? spec->core_rate : spec->remote_core_rate;
    return fmax((double)bytes / rate, (double)(*free_ns - core->now_ns));
}

/* For this part of the range, which is spread over its nodes as the whole is. */
static double read_range_ns(struct hardware *hardware, const struct core *core,
                            struct byte_range range, double part)
{
    const struct packed_weight *weight =
        hardware->weights[(intptr_t)range.data / WEIGHT_SPACING - 1];
    const int64_t end = range.data - weight->data + range.bytes;
    double ns = 0;
    for (int64_t at = end - range.bytes; at < end;) {
        const struct spread_run run = spread_locate(weight, packed_weight_panels(weight).bytes, at);
        ns +=
            read_ns(hardware, core, run.home, llround(part * (double)(smaller(run.end, end) - at)));
        at = run.end;
    }
    return ns;
}

static int64_t overlap(struct byte_range a, struct byte_range b)
{
    const int64_t a_first = (intptr_t)a.data;
    const int64_t b_first = (intptr_t)b.data;
    return smaller(a_first + a.bytes, b_first + b.bytes) - larger(a_first, b_first);
}

void machine_prefetch(struct hardware *hardware, struct core *core, struct byte_range range)
{
    struct cache *cache = &core->cache;
    core->now_ns += llround(read_range_ns(hardware, core, range, 1));
    for (struct byte_range *held = cache->ranges; held < cache->ranges + cache->count; held++) {
        if (overlap(*held, range) == 0) {
            held->data = range.data < held->data ? range.data : held->data;
            held->bytes += range.bytes;
            return;
        }
    }
    if (cache->count < CACHE_MAX_RANGES)
        cache->ranges[cache->count++] = range;
}

static double block_ns(struct hardware *hardware, const struct core *core, struct task task)
{
    const struct machine_spec *spec = &hardware->spec;
    const struct plan *plan = &task.job->choice.plan;
    const struct packed_weight *weight = task.job->weight;
    const struct block block = plan_cut_block(plan, task.index / plan->k_parts, task.job->cuts);
    const struct byte_range range = {packed_weight_panel(weight, block.panels.first),
                                     block.panels.count * weight->panel_bytes / plan->k_parts};
    int64_t cached = 0;
    for (int i = 0; i < core->cache.count; i++)
        cached += larger(overlap(core->cache.ranges[i], range), 0);
    cached = smaller(cached, range.bytes);

    /* Blocks one above the other run side by side, and only the first waits for memory. */
    if (block.rows.first > 0)
        cached = range.bytes;
    const double reading =
        read_range_ns(hardware, core, range, 1 - (double)cached / (double)larger(range.bytes, 1)) +
        (double)cached / spec->cached_rate;
    const double arithmetic =
        (double)planner_arithmetic_cycles(plan->kernel, weight, block.rows.count) *
        (double)block.panels.count / (double)(plan->panels * plan->k_parts) / spec->cycles_per_ns;
    return fmax(reading, arithmetic) + spec->unhidden * fmin(reading, arithmetic);
}

void machine_run_task(struct hardware *hardware, struct core *core, struct task task)
{
    const bool multiplies = task.kind == TASK_COMPUTE || task.kind == TASK_COMPUTE_PART;
    core->now_ns += hardware->spec.task_ns;
    core->now_ns += multiplies ? llround(block_ns(hardware, core, task)) : task_ns(task);
}
