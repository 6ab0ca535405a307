/* Cuts the packing of A into tasks, and hands each slice of each row to the method's packer. */
#include "daemon/gemm/packed_a.h"

/* Enough to be worth another thread's while. A large A has longer tasks, up to a limit. */
#define LEAST_TASK_CYCLES 4000
#define MOST_TASK_BYTES (64 * KIB)
#define AMPLE_TASKS 256

/* Beyond this, a copy is cheap beside the arithmetic, and spares the caches A's strides. */
#define MAX_IN_PLACE_PANELS 64

/* Each panel reads a block's A again. AMX does so at half speed if its rows straddle lines, or if
 * their stride is such a power of two that they crowd a few sets of L2. */
static bool is_quick_to_reread(const struct plan *plan, const struct row_group *group)
{
    if (plan->kernel->isa != ISA_AMX || plan->panels <= 2 || plan->m <= plan->kernel->row_unit)
        return true;
    const int64_t power_of_two = group->a_stride_bytes & -group->a_stride_bytes;
    return ((uintptr_t)group->a | (uintptr_t)group->a_stride_bytes) % CHUNK_BYTES == 0 &&
           power_of_two <= MIB / plan_mc(plan);
}

bool packed_a_stays_in_place(const struct packed_a *a)
{
    const struct plan *plan = a->plan;
    const struct row_group *group = a->groups;
    bool is_as_packed = group->a_dtype == plan->method->a_packer->dtype &&
                        plan->kernel->planes == 1 &&
                        a->weight->k % a->weight->format->chunk_elements == 0;
    return plan->panels <= MAX_IN_PLACE_PANELS && plan_can_use_strides(plan) && is_as_packed &&
           group->rows == plan->m && group->a_stride_bytes > 0 && is_quick_to_reread(plan, group);
}

bool packed_a_suits_both(const struct packed_weight *a, const struct packed_weight *b)
{
    return a->format == b->format && a->k == b->k && !(a->scaling.traits & SCALING_REORDERED) &&
           memcmp(&a->scaling, &b->scaling, sizeof a->scaling) == 0;
}

int64_t packed_a_row_bytes(const struct method *method, const struct kernel *kernel,
                           const struct packed_weight *weight)
{
    const struct a_packer *packer = method->a_packer;
    return weight->chunks * kernel->planes * CHUNK_BYTES +
           (packer->is_in_steps ? packer->side_bytes(weight) : 0);
}

int64_t packed_a_bytes(const struct packed_a *a)
{
    return round_up(a->rows.count * packed_a_row_bytes(a->plan->method, a->plan->kernel, a->weight),
                    CHUNK_BYTES);
}

/* A task takes some consecutive slices of tiles, along K first. */
static int64_t tile_slices(const struct packed_a *a)
{
    return divide_up(a->rows.count, a->plan->mr) * plan_slices(a->plan);
}

static int64_t tile_slices_per_task(const struct packed_a *a)
{
    const struct plan *plan = a->plan;
    const int64_t chunks = clamp(a->rows.count * plan->chunks / AMPLE_TASKS,
                                 LEAST_TASK_CYCLES / plan->method->a_packer->chunk_cycles,
                                 MOST_TASK_BYTES / CHUNK_BYTES);
    return divide_up(chunks, smaller(plan->mr, plan->m) * smaller(plan->kc, plan->chunks));
}

int64_t packed_a_tasks(const struct packed_a *a)
{
    return divide_up(tile_slices(a), tile_slices_per_task(a));
}

double packed_a_task_cycles(const struct packed_a *a)
{
    int64_t chunks = a->rows.count * a->plan->chunks;
    return (double)(chunks * a->plan->method->a_packer->chunk_cycles) / (double)packed_a_tasks(a);
}

static void pack_tile_slice(const struct packed_a *a, int64_t tile_index, int64_t slice_index)
{
    const struct plan *plan = a->plan;
    const struct kernel *kernel = plan->kernel;
    int64_t first_row = a->rows.first + tile_index * plan->mr;
    int64_t rows = smaller(plan->mr, plan->m - first_row);
    struct span chunks = {.first = slice_index * plan->kc};
    chunks.count = smaller(plan->kc, plan->chunks - chunks.first);

    struct span block_rows = plan_rows_around(plan, first_row / plan->mr);
    char *tile = packed_a_slice(a, block_rows, chunks.first) +
                 (first_row - block_rows.first) * chunks.count * kernel->planes * CHUNK_BYTES;
    struct a_slice slice = {.a = a,
                            .chunks = chunks,
                            .stride_bytes = kernel_a_offset(kernel, rows, chunks.count, 0, 1)};
    struct row_cursor source = {.group = a->groups};
    for (int64_t row = 0; row < rows; row++) {
        source = row_cursor_skip(source, row == 0 ? first_row : 1);
        slice.row = first_row + row;
        slice.group = source.group;
        slice.source = source.group->a + source.row * source.group->a_stride_bytes;
        slice.to = tile + kernel_a_offset(kernel, rows, chunks.count, row, 0);
        plan->method->a_packer->pack(&slice);
    }
}

void packed_a_fill(const struct packed_a *a, int64_t task)
{
    const int64_t slices = plan_slices(a->plan);
    const int64_t per_task = tile_slices_per_task(a);
    const int64_t end = smaller((task + 1) * per_task, tile_slices(a));
    for (int64_t i = task * per_task; i < end; i++)
        pack_tile_slice(a, i / slices, i % slices);
}

void packed_a_fill_tile(const struct packed_a *a, int64_t tile)
{
    for (int64_t slice = 0; slice < plan_slices(a->plan); slice++)
        pack_tile_slice(a, tile, slice);
}
