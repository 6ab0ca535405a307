/* The cost model, and the search over partitions.
 *
 * Coarse blocks leave threads idle at the end. Narrow ones read A again and again, and low ones the
 * weight. Parts of K must be added up afterwards. The model prices each in cycles. */
#include "daemon/gemm/planner.h"

#include "daemon/gemm/band.h"
#include "daemon/gemm/fetching.h"

#include <math.h>

/* What one core of a busy server can read in a cycle. */
#define MEMORY_BYTES_PER_CYCLE 6.0
#define SHARED_CACHE_BYTES_PER_CYCLE 16.0

/* Prefetching hides most of the lesser of a block's arithmetic and its reading, but not this. */
#define UNHIDDEN_SHARE 0.125

#define BLOCK_CYCLES 400.0     /* to claim a block and start its loops */
#define HAND_OFF_CYCLES 4000.0 /* to bring other threads in, and hear back from them */

/* To check the tile configuration and fill and drain AMX's pipeline. At this value, a lone 16 x 32
 * x 64 goes to VNNI, which is measured to be the faster there. */
#define AMX_START_CYCLES 300

static int64_t row_bytes(const struct kernel *kernel, int64_t chunks)
{
    int64_t most_steps = kernel->is_scaled ? CHUNK_BYTES / SCALING_GROUP_UNIT : 0;
    return chunks *
           (kernel->planes * CHUNK_BYTES + most_steps * (int64_t)sizeof(struct step_factors));
}

static double block_cycles(const struct plan *plan, double rows, double panels, double chunks)
{
    const struct kernel *kernel = plan->kernel;
    double arithmetic = fmax(rows, kernel->row_unit) * panels * chunks * kernel->row_cycles;
    double chunk_fetch = layout_panel_chunk_bytes(kernel->dtype) / MEMORY_BYTES_PER_CYCLE;
    double first_segment = fmin(chunks, plan->segment_chunks) * chunk_fetch; /* not prefetched */
    double other_segments = panels * chunks * chunk_fetch - first_segment;
    double a_and_c = rows * (chunks * row_bytes(kernel, 1) + panels * PANEL_WORD_BYTES);

    return BLOCK_CYCLES + first_segment + fmax(arithmetic, other_segments) +
           UNHIDDEN_SHARE * fmin(arithmetic, other_segments) +
           a_and_c / SHARED_CACHE_BYTES_PER_CYCLE;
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
    int64_t part_segments = divide_up(plan_segments(plan), plan->k_parts);
    return block_cycles(plan, plan_block_rows(plan), plan_block_panels(plan),
                        smaller(part_segments * plan->segment_chunks, plan->chunks));
}

static double estimate_cycles(const struct plan *plan, int threads)
{
    double greatest = planner_block_cycles(plan);
    double mean = block_cycles(plan, (double)plan->m / plan->row_blocks,
                               (double)plan->panels / plan->column_blocks,
                               (double)plan->chunks / plan->k_parts);

    double bands = (double)plan->row_blocks / plan->band_row_blocks;
    double cycles =
        bands * parallel_cycles(plan_band_blocks(plan) * plan->k_parts, mean, greatest, threads);
    if (plan->k_parts > 1) {
        double adding =
            BLOCK_CYCLES + plan->k_parts * plan_part_bytes(plan) / SHARED_CACHE_BYTES_PER_CYCLE;
        cycles += parallel_cycles(plan_blocks(plan), adding, adding, threads);
    }
    return cycles;
}

struct search {
    int threads;
    int64_t band_rows, parts_bytes; /* the most that the workspace holds */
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

/* Only integers split over K: floating sums would change with the number of parts. */
static void search_parts(struct search *search, struct plan plan)
{
    plan.k_parts = 1;
    consider(search, &plan);
    if (plan.kernel->dtype != AMXGEMM_S8 || plan.kernel->is_scaled ||
        plan.band_row_blocks < plan.row_blocks)
        return;
    int64_t blocks = plan_blocks(&plan);
    int64_t part_bytes = blocks * plan_part_bytes(&plan);
    int64_t most = smaller(search->threads / blocks,
                           smaller(plan_segments(&plan), search->parts_bytes / part_bytes));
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
            round_up(fewest * plan.band_row_blocks, search->threads) / plan.band_row_blocks;
        if (fewest == tried)
            continue;
        plan.column_blocks = tried = fewest;
        search_parts(search, plan);
        plan.column_blocks = smaller(whole_rounds, plan.panels);
        if (plan.column_blocks > fewest)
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
    int64_t segment_bytes = row_bytes(plan.kernel, smaller(plan.segment_chunks, plan.chunks));
    int64_t band_rows = search->band_rows;
    int64_t block_rows =
        smaller(smaller(recipe->a_bytes / segment_bytes, PLAN_MAX_BLOCK_ROWS), band_rows);
    int64_t tiles = plan_tiles(&plan);
    int64_t fewest = divide_up(tiles, larger(block_rows / plan.tile_rows, 1));
    int64_t most = smaller(tiles, 2 * fewest + 4 * (int64_t)search->threads);

    for (int64_t count = fewest;; count = smaller(count + 1 + count / 4, most)) {
        plan.row_blocks = count;
        int64_t rows = plan_block_rows(&plan);
        int64_t segments = larger(recipe->a_bytes / (rows * segment_bytes), 1);
        /* AMX keeps a segment of the weight in L1, and would gain nothing from going on along K. */
        plan.super_block_chunks =
            (plan.kernel->isa == ISA_AMX ? 1 : segments) * plan.segment_chunks;
        plan.band_row_blocks = plan.m <= band_rows ? count : even_part(count, band_rows / rows);
        search_columns(search, plan, recipe->block_panels);
        if (count == most)
            return;
    }
}

/* Tiles of about one size waste the least, unless even one would overflow the workspace. */
static int64_t choose_tile_rows(const struct recipe *recipe, int64_t m, int64_t band_rows)
{
    int64_t unit = recipe->kernel->row_unit;
    int64_t most = smaller(recipe->tile_rows, band_rows);
    return most < unit ? most : round_up(even_part(m, round_down(most, unit)), unit);
}

struct plan planner_plan(const struct recipe *recipe, const struct packed_weight *weight, int64_t m,
                         const struct machine *machine)
{
    int64_t band_rows = machine->limits.band_bytes / band_row_bytes(recipe->kernel, weight);
    struct plan plan = {
        .kernel = recipe->kernel,
        .m = m,
        .panels = weight->panels,
        .chunks = weight->chunks,
        .tile_rows = choose_tile_rows(recipe, m, band_rows),
        .segment_chunks = recipe->segment_chunks,
    };
    struct search search = {machine->threads, band_rows, machine->limits.parts_bytes,
                            .best_cycles = INFINITY};
    search_rows(&search, plan, recipe);
    search.best.fetching = fetching_choose(recipe->read_style, plan.kernel,
                                           plan_block_rows(&search.best), weight->directory);
    return search.best;
}

static int64_t choose_segment_chunks(const struct kernel *kernel, int64_t chunks,
                                     const struct machine *machine)
{
    if (!kernel->unbroken)
        return kernel->segment_chunks;
    /* A K only a little longer than a segment is better done in one, if its panel stays in L1.
     * That is measured to hold at 40 KiB of 48, and not at 48. */
    int64_t resident_chunks =
        smaller(machine->cpu.l1_bytes * 5 / 6 / PANEL_CHUNK_BYTES, KERNEL_MAX_SEGMENT_CHUNKS);
    if (chunks <= resident_chunks)
        return chunks;
    /* Each segment fetches as much of the next as it is long itself, so they are best equal. */
    return round_up(even_part(chunks, kernel->segment_chunks),
                    KERNEL_SEGMENT_ELEMENTS / layout_chunk_elements(kernel->dtype));
}

struct recipe planner_recipe(const struct kernel *kernel, const struct packed_weight *weight,
                             const struct machine *machine)
{
    return (struct recipe){
        .kernel = kernel,
        .tile_rows = kernel->tile_rows,
        .block_panels = SUMS_MAX_PANELS,
        .segment_chunks = choose_segment_chunks(kernel, weight->chunks, machine),
        /* The rest is for two segments of the weight, and the sums passing through. */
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
    return rows * panel_chunks * kernel->row_cycles +
           (kernel->isa == ISA_AMX ? AMX_START_CYCLES : 0);
}
