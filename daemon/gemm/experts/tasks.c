/* Maps each task of a wave to a tile or a block of one expert's product, or to rows of C. */
#include "daemon/gemm/block.h"
#include "daemon/gemm/experts/layer.h"
#include "daemon/gemm/experts/product.h"

#define SUM_TASK_BYTES (64 * KIB)

enum wave_phase wave_last_phase(const struct wave *wave)
{
    return wave->projections[PROJECTION_DOWN].stack ? WAVE_SUM : WAVE_GATE_AND_UP;
}

/* Whole rows, so that a wave that is evicted can go on from one. */
static int64_t rows_per_sum(const struct wave *wave)
{
    return divide_up(SUM_TASK_BYTES * wave->row_count,
                     wave->visit_count * wave->values_stride_bytes);
}

int64_t wave_tasks(const struct wave *wave, enum wave_phase phase, int64_t cuts)
{
    if (phase == WAVE_SUM)
        return divide_up(wave->row_count, rows_per_sum(wave));
    const struct products *list = phase < WAVE_ACTIVATE ? &wave->first : &wave->second;
    return phase == WAVE_GATHER || phase == WAVE_ACTIVATE ? list->tiles : list->blocks * cuts;
}

int64_t wave_summed_end(const struct wave *wave, int64_t tasks)
{
    const int64_t rows = tasks * rows_per_sum(wave);
    return rows < wave->row_count ? wave->rows[rows].job_row : span_end(wave->job_rows);
}

/* The product that has this tile, or this block. */
static const struct product *find_product(const struct products *list, int64_t index, bool is_tile)
{
    int64_t low = 0;
    for (int64_t high = list->count - 1; low < high;) {
        const int64_t middle = (low + high) / 2;
        if (index < (is_tile ? list->items[middle].tiles_end : list->items[middle].blocks_end))
            high = middle;
        else
            low = middle + 1;
    }
    return &list->items[low];
}

/* Every home has an equal share of each product's blocks. */
int64_t wave_task_at_home(const struct wave *wave, enum wave_phase phase, int home, int64_t rank,
                          int64_t cuts)
{
    const int parts = wave->projections[PROJECTION_GATE].stack->parts;
    const struct product *product =
        find_product(phase == WAVE_DOWN ? &wave->second : &wave->first, rank / cuts * parts, false);
    const int64_t blocks = plan_blocks(&product->plan);
    const int64_t first = product->blocks_end - blocks;
    return (first - first / parts + home * blocks / parts) * cuts + rank;
}

static float *values_at(const struct wave *wave, int64_t slot)
{
    return (float *)(wave->values + slot * wave->values_stride_bytes);
}

/* A product's rows of `values`: the A of the second half, and the C of both. */
static struct row_group values_group(const struct wave *wave, const struct product *product)
{
    float *first = values_at(wave, product->first_slot);
    const int64_t gate_columns = wave->projections[PROJECTION_GATE].stack->n;
    return (struct row_group){
        .rows = product->plan.m,
        .a = (const char *)first,
        .a_stride_bytes = wave->values_stride_bytes,
        .c = (char *)(first + (product->kind == PROJECTION_UP ? gate_columns : 0)),
        .c_stride_bytes = wave->values_stride_bytes,
        .a_dtype = AMXGEMM_F32,
        .c_dtype = AMXGEMM_F32,
        .alpha = 1,
    };
}

static struct packed_weight weight_of(const struct wave *wave, const struct product *product)
{
    return stack_expert(wave->projections[product->kind].stack, product->expert);
}

static struct packed_a packed_a_of(const struct product *product,
                                   const struct packed_weight *weight,
                                   const struct row_group *groups)
{
    return (struct packed_a){.plan = &product->plan,
                             .weight = weight,
                             .groups = groups,
                             .rows = {0, product->plan.m},
                             .data = product->packed_a};
}

static void gather(const struct wave *wave, int64_t task)
{
    const struct product *product = find_product(&wave->first, task, true);
    const struct packed_weight weight = weight_of(wave, product);
    const struct packed_a a = packed_a_of(product, &weight, wave->slots + product->first_slot);
    packed_a_fill_tile(&a, task - product->tiles_end + plan_tiles(&product->plan));
}

static void activate_tile(const struct wave *wave, int64_t task)
{
    const struct product *product = find_product(&wave->second, task, true);
    const struct plan *plan = &product->plan;
    const int64_t tile = task - product->tiles_end + plan_tiles(plan);
    const struct layer_functions *layer = layer_select(wave->toolkit.isa);
    for (int64_t row = tile * plan->mr; row < smaller((tile + 1) * plan->mr, plan->m); row++) {
        const int64_t slot = product->first_slot + row;
        layer->activate(values_at(wave, slot), wave->owners[slot],
                        wave->projections[PROJECTION_GATE].stack, product->expert);
    }
    const struct packed_weight weight = weight_of(wave, product);
    const struct row_group hidden = values_group(wave, product);
    const struct packed_a a = packed_a_of(product, &weight, &hidden);
    packed_a_fill_tile(&a, tile);
}

static void multiply(const struct wave *wave, const struct products *list, int64_t task,
                     int64_t cuts, struct block_work work)
{
    const struct product *product = find_product(list, task / cuts, false);
    const int64_t first_task = (product->blocks_end - plan_blocks(&product->plan)) * cuts;
    work.block = plan_cut_block(&product->plan, task - first_task, cuts);
    if (work.block.panels.count == 0)
        return;
    const struct packed_weight weight = weight_of(wave, product);
    const bool is_layer = wave_last_phase(wave) == WAVE_SUM;
    const struct row_group values = is_layer ? values_group(wave, product) : (struct row_group){0};
    const struct packed_a a =
        packed_a_of(product, &weight, is_layer ? &values : wave->slots + product->first_slot);
    work.a = &a;
    block_compute(&work);
}

static void sum_rows(const struct wave *wave, int64_t task)
{
    const int64_t rows = rows_per_sum(wave);
    for (int64_t i = task * rows; i < smaller((task + 1) * rows, wave->row_count); i++)
        layer_select(wave->toolkit.isa)
            ->sum(&wave->rows[i], wave->values, wave->values_stride_bytes);
}

void wave_run(const struct wave *wave, enum wave_phase phase, int64_t task, int64_t cuts,
              const struct workspace *workspace, int thread)
{
    if (phase == WAVE_GATHER)
        gather(wave, task);
    else if (phase == WAVE_ACTIVATE)
        activate_tile(wave, task);
    else if (phase == WAVE_SUM)
        sum_rows(wave, task);
    else
        multiply(wave, phase == WAVE_DOWN ? &wave->second : &wave->first, task, cuts,
                 (struct block_work){.thread = thread,
                                     .accumulators = workspace_accumulators(workspace, thread),
                                     .scratch = workspace_scratch(workspace, thread)});
}
