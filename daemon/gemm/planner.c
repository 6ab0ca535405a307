/* The cost model, and the search over partitions.
 *
 * Coarse blocks leave threads idle at the end. Narrow ones read A again and again, and low ones the
 * weight. Parts of K must be added up afterwards. The model prices each in cycles. */
#include "daemon/gemm/planner.h"

#include "daemon/gemm/packed_a.h"
#include "daemon/gemm/prefetch.h"

#include <math.h>

/* What one core of a busy server can read in a cycle. */
#define MEMORY_BYTES_PER_CYCLE 6.0
#define SHARED_CACHE_BYTES_PER_CYCLE 16.0

/* Prefetching hides most of the lesser of a block's arithmetic and its reading, but not this. */
#define UNHIDDEN_SHARE 0.125

#define BLOCK_CYCLES 400.0     /* to claim a block and start its loops */
#define HAND_OFF_CYCLES 4000.0 /* to bring other threads in, and hear back from them */

/* To check the tile configuration and fill and drain AMX's pipeline. */
#define AMX_START_CYCLES 300

/* What a kernel reads of a row of packed A. */
static int64_t row_bytes(const struct plan *plan, int64_t chunks)
{
    return chunks * (plan->kernel->planes * CHUNK_BYTES + plan->method->a_packer->side_chunk_bytes);
}

/* What one chunk of one panel takes. */
static double chunk_cycles(const struct kernel *kernel, int64_t step, double rows)
{
    double steps = step ? (double)CHUNK_BYTES / (double)step : 0;
    return rows * ((double)kernel->row_cycles + steps * (double)kernel->step_cycles) +
           (double)kernel->decode_cycles;
}

static double block_cycles(const struct plan *plan, double rows, double panels, double chunks)
{
    const struct kernel *kernel = plan->kernel;
    double arithmetic =
        panels * chunks * chunk_cycles(kernel, plan->step, fmax(rows, kernel->row_unit));
    double chunk_fetch = plan->method->format->panel_chunk_bytes / MEMORY_BYTES_PER_CYCLE;
    double first_slice = fmin(chunks, plan->kc) * chunk_fetch; /* not prefetched */
    double other_slices = panels * chunks * chunk_fetch - first_slice;
    double a_and_c = rows * (chunks * row_bytes(plan, 1) + panels * PANEL_WORD_BYTES);

    return BLOCK_CYCLES + first_slice + fmax(arithmetic, other_slices) +
           UNHIDDEN_SHARE * fmin(arithmetic, other_slices) + a_and_c / SHARED_CACHE_BYTES_PER_CYCLE;
}

/* For `count` tasks of a mean and a greatest length. Cores differ in speed and do not start
 * together, so they end about half a task apart even when the count divides evenly. */
static double parallel_cycles(int64_t count, double mean, double greatest, int threads)
{
    if (count == 1 || threads == 1)
        return count * mean;
    double tail = count > threads ? greatest / 2 : greatest / 4;
    return HAND_OFF_CYCLES + fmax(divide_up(count, threads) * mean, greatest) + tail;
}

double planner_block_cycles(const struct plan *plan)
{
    int64_t part_slices = divide_up(plan_slices(plan), plan->k_parts);
    return block_cycles(plan, plan_mc(plan), plan_nc(plan),
                        smaller(part_slices * plan->kc, plan->chunks));
}

double planner_reduce_cycles(const struct plan *plan)
{
    return BLOCK_CYCLES + plan->k_parts * plan_part_bytes(plan) / SHARED_CACHE_BYTES_PER_CYCLE;
}

static double estimate_cycles(const struct plan *plan, int threads)
{
    double greatest = planner_block_cycles(plan);
    double mean =
        block_cycles(plan, (double)plan->m / plan->m_blocks, (double)plan->panels / plan->n_blocks,
                     (double)plan->chunks / plan->k_parts);

    double packings = (double)plan->m_blocks / plan->packed_m_blocks;
    double cycles = packings * parallel_cycles(plan_packed_blocks(plan) * plan->k_parts, mean,
                                               greatest, threads);
    if (plan->k_parts > 1) {
        double adding = planner_reduce_cycles(plan);
        cycles += parallel_cycles(plan_blocks(plan), adding, adding, threads);
    }
    return cycles;
}

struct search {
    int threads;
    int64_t packed_rows, parts_bytes; /* the most that the workspace holds */
    struct plan best;
    double best_cycles;
};

static void consider(struct search *search, const struct plan *plan)
{
    double cycles = estimate_cycles(plan, search->threads);
    if (cycles < search->best_cycles) {
        search->best = *plan;
        search->best_cycles = cycles;
    }
}

/* Only exact sums are split over K: floating ones would change with the number of parts. */
static void search_parts(struct search *search, struct plan plan)
{
    plan.k_parts = 1;
    consider(search, &plan);
    if (!plan.method->is_exact || plan.packed_m_blocks < plan.m_blocks)
        return;
    int64_t blocks = plan_blocks(&plan);
    int64_t part_bytes = blocks * plan_part_bytes(&plan);
    int64_t most = smaller(search->threads / blocks,
                           smaller(plan_slices(&plan), search->parts_bytes / part_bytes));
    for (plan.k_parts = most; plan.k_parts > 1; plan.k_parts /= 2)
        consider(search, &plan);
}

/* Tries each width of block, both as it falls and with the count made up to whole rounds. */
static void search_columns(struct search *search, struct plan plan, int64_t widest)
{
    int64_t tried = 0;
    for (int64_t width = smaller(widest, plan.panels); width > 0; width--) {
        int64_t fewest = divide_up(plan.panels, width);
        int64_t whole_rounds =
            round_up(fewest * plan.packed_m_blocks, search->threads) / plan.packed_m_blocks;
        if (fewest == tried)
            continue;
        plan.n_blocks = tried = fewest;
        search_parts(search, plan);
        plan.n_blocks = smaller(whole_rounds, plan.panels);
        if (plan.n_blocks > fewest)
            search_parts(search, plan);
    }
}

/* The size of the fewest equal parts of `total` that are at most `limit` each. */
static int64_t even_part(int64_t total, int64_t limit)
{
    return divide_up(total, divide_up(total, limit));
}

/* Tries ever more blocks of rows, from the fewest whose A fits the cache and the workspace. */
static void search_rows(struct search *search, struct plan plan, const struct recipe *recipe)
{
    int64_t slice_bytes = row_bytes(&plan, smaller(plan.kc, plan.chunks));
    int64_t packed_rows = search->packed_rows;
    int64_t block_rows = smaller(smaller(recipe->a_bytes / slice_bytes, MAX_MC), packed_rows);
    int64_t tiles = plan_tiles(&plan);
    int64_t fewest = divide_up(tiles, larger(block_rows / plan.mr, 1));
    int64_t most = smaller(tiles, 2 * fewest + 4 * (int64_t)search->threads);

    for (int64_t count = fewest;; count = smaller(count + 1 + count / 4, most)) {
        plan.m_blocks = count;
        int64_t rows = plan_mc(&plan);
        int64_t slices = larger(recipe->a_bytes / (rows * slice_bytes), 1);
        /* AMX prefetches the next slice of A, which takes the room. For one tile that is little. */
        plan.l2_kc = (plan.kernel->isa == ISA_AMX && rows > plan.mr ? 1 : slices) * plan.kc;
        plan.packed_m_blocks = plan.m <= packed_rows ? count : even_part(count, packed_rows / rows);
        search_columns(search, plan, recipe->nc);
        if (count == most)
            return;
    }
}

/* Tiles of about one size waste the least, unless even one would overflow the workspace. */
static int64_t choose_mr(const struct recipe *recipe, int64_t m, int64_t packed_rows)
{
    int64_t unit = recipe->kernel->row_unit;
    int64_t most = smaller(recipe->mr, packed_rows);
    return most < unit ? most : round_up(even_part(m, round_down(most, unit)), unit);
}

struct plan planner_plan(const struct recipe *recipe, const struct packed_weight *weight, int64_t m,
                         const struct machine *machine)
{
    int64_t packed_rows =
        machine->limits.packed_a_bytes / packed_a_row_bytes(recipe->method, recipe->kernel, weight);
    struct plan plan = {
        .method = recipe->method,
        .kernel = recipe->kernel,
        .m = m,
        .panels = weight->panels,
        .chunks = weight->chunks,
        .step = weight->step,
        .mr = choose_mr(recipe, m, packed_rows),
        .kc = recipe->kc,
    };
    struct search search = {machine->threads, packed_rows, machine->limits.parts_bytes,
                            .best_cycles = INFINITY};
    search_rows(&search, plan, recipe);
    search.best.prefetch = prefetch_choose(recipe->read_style, plan.method->format, plan.kernel,
                                           plan_mc(&search.best));
    return search.best;
}

static int64_t choose_kc(const struct kernel *kernel, const struct packed_weight *weight,
                         const struct machine *machine)
{
    const int64_t chunks = weight->chunks;
    if (!kernel->any_kc)
        return kernel->kc;
    /* A K only a little longer than a slice is better done in one, if its panel stays in L1.
     * That is measured to hold at 40 KiB of 48, and not at 48. A kernel that widens its slice takes
     * more than the panel's bytes, and says so by a shorter kc. */
    int64_t resident_chunks = smaller(machine->cpu.l1_bytes * 5 / 6 / PANEL_CHUNK_BYTES, MAX_KC);
    if (chunks <= smaller(resident_chunks, kernel->kc * 5 / 4))
        return chunks;
    /* Each slice prefetches as much of the next as it is long itself, so they are best equal. */
    return round_up(even_part(chunks, kernel->kc),
                    smaller(FIXED_KC_ELEMENTS / weight->format->chunk_elements, kernel->kc));
}

struct recipe planner_recipe(const struct method *method, const struct kernel *kernel,
                             const struct packed_weight *weight, const struct machine *machine)
{
    return (struct recipe){
        .method = method,
        .kernel = kernel,
        .mr = kernel->mr,
        .nc = MAX_NC,
        .kc = choose_kc(kernel, weight, machine),
        /* The rest is for two slices of the weight, and the accumulators passing through. */
        .a_bytes = machine->cpu.l2_bytes / 3,
        .read_style = machine->cpu.read_style,
    };
}

int64_t planner_arithmetic_cycles(const struct kernel *kernel, const struct packed_weight *weight,
                                  int64_t m)
{
    /* Beyond these sizes the answer no longer changes, and the product cannot overflow. */
    int64_t rows = round_up(smaller(m, MIB), kernel->row_unit);
    int64_t panel_chunks = smaller(weight->panels * weight->chunks, MIB);
    return (int64_t)((double)panel_chunks * chunk_cycles(kernel, weight->step, (double)rows)) +
           (kernel->isa == ISA_AMX ? AMX_START_CYCLES : 0);
}
