/* Says which rows, panels and chunks each block and part of a plan covers. */
#include "daemon/gemm/plan.h"

/* Full and last tiles, by first, further and last slices. */
enum {
    MAX_TILE_SHAPES = 2 * 3
};

/* Shares `first` up to `end` of `total` things that come in units, of which the last may be short.
 */
static struct span shares_of(int64_t first, int64_t end, int64_t shares, int64_t total,
                             int64_t unit)
{
    int64_t units = divide_up(total, unit);
    int64_t start = share_start(first, shares, units) * unit;
    return (struct span){start, smaller(share_start(end, shares, units) * unit, total) - start};
}

static struct span rows_of(const struct plan *plan, int64_t first_m_block, int64_t count)
{
    return shares_of(first_m_block, first_m_block + count, plan->m_blocks, plan->m, plan->mr);
}

static int64_t m_blocks_packed(const struct plan *plan, int64_t packed_index)
{
    return smaller(plan->packed_m_blocks, plan->m_blocks - packed_index * plan->packed_m_blocks);
}

int64_t plan_mc(const struct plan *plan)
{
    return smaller(divide_up(plan_tiles(plan), plan->m_blocks) * plan->mr, plan->m);
}

int64_t plan_nc(const struct plan *plan)
{
    return divide_up(plan->panels, plan->n_blocks);
}

int64_t plan_part_bytes(const struct plan *plan)
{
    return plan_mc(plan) * plan_nc(plan) * PANEL_WORD_BYTES;
}

struct block plan_block(const struct plan *plan, int64_t index)
{
    int64_t packed_index = index / plan_packed_blocks(plan);
    int64_t within = index % plan_packed_blocks(plan);
    int64_t m_blocks = m_blocks_packed(plan, packed_index);
    int64_t column = within / m_blocks;
    return (struct block){
        .rows = rows_of(plan, packed_index * plan->packed_m_blocks + within % m_blocks, 1),
        .panels = shares_of(column, column + 1, plan->n_blocks, plan->panels, 1),
    };
}

struct block plan_cut_block(const struct plan *plan, int64_t index, int64_t cuts)
{
    struct block block = plan_block(plan, index / cuts);
    int64_t from = share_start(index % cuts, cuts, block.panels.count);
    int64_t to = share_start(index % cuts + 1, cuts, block.panels.count);
    block.panels = (struct span){block.panels.first + from, to - from};
    return block;
}

struct span plan_packed_rows(const struct plan *plan, int64_t packed_index)
{
    return rows_of(plan, packed_index * plan->packed_m_blocks, m_blocks_packed(plan, packed_index));
}

struct span plan_part_chunks(const struct plan *plan, int64_t part)
{
    return shares_of(part, part + 1, plan->k_parts, plan->chunks, plan->kc);
}

struct span plan_rows_around(const struct plan *plan, int64_t tile)
{
    return rows_of(plan, share_holding(tile, plan->m_blocks, plan_tiles(plan)), 1);
}

/* A part of K starts from zero just as the whole does, so the last slice may be a first too. */
static int list_tile_shapes(const struct plan *plan, struct tile_shape shapes[MAX_TILE_SHAPES])
{
    int64_t slices = plan_slices(plan);
    int64_t last_chunks = plan->chunks - (slices - 1) * plan->kc;
    bool last_accumulates = plan_part_chunks(plan, plan->k_parts - 1).count > last_chunks;
    const int64_t rows[] = {plan->m - (plan_tiles(plan) - 1) * plan->mr, plan->mr};

    int count = 0;
    for (int i = 0; i < smaller(plan_tiles(plan), 2); i++) {
        shapes[count++] = (struct tile_shape){rows[i], last_chunks, last_accumulates};
        if (slices > 1)
            shapes[count++] = (struct tile_shape){rows[i], plan->kc, false};
        if (slices > 2)
            shapes[count++] = (struct tile_shape){rows[i], plan->kc, true};
    }
    return count;
}

const char *plan_acquire(const struct plan *plan)
{
    const struct kernel *kernel = plan->kernel;
    struct tile_shape shapes[MAX_TILE_SHAPES];
    int count = kernel->acquire ? list_tile_shapes(plan, shapes) : 0;
    for (int i = 0; i < count; i++) {
        const char *refusal = kernel->acquire(kernel, shapes[i]);
        if (!refusal)
            continue;
        while (i-- > 0)
            kernel->release(kernel, shapes[i]);
        return refusal;
    }
    return NULL;
}

void plan_release(const struct plan *plan)
{
    struct tile_shape shapes[MAX_TILE_SHAPES];
    int count = plan->kernel->release ? list_tile_shapes(plan, shapes) : 0;
    for (int i = 0; i < count; i++)
        plan->kernel->release(plan->kernel, shapes[i]);
}

bool plan_equals(const struct plan *a, const struct plan *b)
{
    return memcmp(a, b, sizeof *a) == 0; /* every field is eight bytes, so there is no padding */
}
