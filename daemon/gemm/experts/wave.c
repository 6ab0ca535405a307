/* Chooses a wave's rows, sorts their visits by expert, and plans each expert's products. */
#include "daemon/gemm/experts/product.h"
#include "daemon/gemm/packed_a.h"

#include <assert.h>
#include <math.h>

#define TABLES 8 /* that a wave carves out, and rounds up */

/* No block takes more than this part of a thread's share of the work that is left. So blocks start
 * large, which is efficient, and end small, so that the threads finish together. */
#define BLOCKS_PER_SHARE 4
#define LEAST_BLOCK_CYCLES 10000.0

#define REMEMBERED_PLANS 64

/* ---- Sizes ---- */

/* A cache line more, so that rows use different sets. */
static int64_t values_stride_bytes(const struct packed_weight *stack, const struct routing *routing)
{
    if (!routing->down)
        return 0;
    const int64_t columns = larger(stack->n * (routing->up ? 2 : 1), routing->down->n);
    return round_up(columns * (int64_t)sizeof(float), CHUNK_BYTES) + CHUNK_BYTES;
}

/* At worst, each visit is its expert's only one. The second half's packed A replaces the first's.
 */
static int64_t visit_bytes(const struct projection *projections, int64_t values_bytes)
{
    const size_t tables_bytes = sizeof(struct visit) + sizeof(struct wave_row *) +
                                sizeof(struct row_group) +
                                PROJECTIONS * (sizeof(struct product) + CHUNK_BYTES);
    return (int64_t)tables_bytes + values_bytes +
           larger(projections[PROJECTION_GATE].packed_row_bytes +
                      projections[PROJECTION_UP].packed_row_bytes,
                  projections[PROJECTION_DOWN].packed_row_bytes);
}

static void find_projections(struct projection projections[PROJECTIONS],
                             const struct packed_weight *stack, const struct routing *routing)
{
    const struct packed_weight *stacks[PROJECTIONS] = {stack, routing->up, routing->down};
    for (int i = 0; i < PROJECTIONS; i++)
        projections[i] = (struct projection){
            stacks[i], .method = stacks[i] ? method_find(stacks[i], AMXGEMM_F32) : NULL};
}

double wave_row_bytes(const struct packed_weight *stack, const struct routing *routing)
{
    struct projection projections[PROJECTIONS];
    find_projections(projections, stack, routing);
    for (struct projection *p = projections; p < projections + PROJECTIONS; p++)
        for (int i = 0; p->stack && p->method->kernels[i]; i++)
            p->packed_row_bytes =
                larger(p->packed_row_bytes,
                       packed_a_row_bytes(p->method, p->method->kernels[i], p->stack));
    return (double)sizeof(struct wave_row) +
           (double)routing->per_row *
               (double)visit_bytes(projections, values_stride_bytes(stack, routing));
}

void wave_init(struct wave *wave, const struct packed_weight *stack, const struct toolkit *toolkit)
{
    wave->threads = toolkit->machine.threads;
    wave->toolkit = (struct toolkit){toolkit->machine, toolkit->isa, BACKEND_NATIVE, NULL};
    wave->toolkit.machine.threads = 1;

    struct projection *projections = wave->projections;
    find_projections(projections, stack, wave->routings[0]);
    for (struct projection *p = projections; p < projections + PROJECTIONS; p++) {
        if (!p->stack)
            continue;
        p->kernel = toolkit_kernel(&wave->toolkit, p->method);
        p->packed_row_bytes = packed_a_row_bytes(p->method, p->kernel, p->stack);
    }
    struct projection *up = &projections[PROJECTION_UP];
    if (up->stack && packed_a_suits_both(stack, up->stack))
        up->packed_row_bytes = 0;
    wave->values_stride_bytes = values_stride_bytes(stack, wave->routings[0]);
    wave->visit_bytes = visit_bytes(projections, wave->values_stride_bytes);
}

static int64_t expert_count(const struct wave *wave)
{
    return wave->projections[PROJECTION_GATE].stack->experts;
}

/* Those of a group that starts at this row of the job. */
static struct span rows_within(struct span job_rows, const struct row_group *group, int64_t start)
{
    const int64_t first = clamp(job_rows.first - start, 0, group->rows);
    return (struct span){first, clamp(span_end(job_rows) - start, 0, group->rows) - first};
}

void wave_choose(struct wave *wave, struct span job_rows)
{
    wave->job_rows = (struct span){job_rows.first, 0};
    wave->row_count = wave->visit_count = 0;
    wave->bytes =
        round_up(expert_count(wave) * (int64_t)sizeof(int32_t), CHUNK_BYTES) + TABLES * CHUNK_BYTES;
    int64_t start = 0;
    for (size_t i = 0; i < wave->group_count; start += wave->groups[i++].rows) {
        const struct routing *routing = wave->routings[i];
        const int64_t offered = rows_within(job_rows, &wave->groups[i], start).count;
        if (routing->fault.is_set) {
            wave->job_rows.count += offered;
            continue;
        }
        const int64_t row_bytes =
            (int64_t)sizeof(struct wave_row) + routing->per_row * wave->visit_bytes;
        const int64_t room = wave->toolkit.machine.limits.packed_a_bytes - wave->bytes;
        const int64_t rows = smaller(offered, room / row_bytes);
        wave->job_rows.count += rows;
        wave->row_count += rows;
        wave->visit_count += rows * routing->per_row;
        wave->bytes += rows * row_bytes;
        if (rows < offered)
            break;
    }
    assert(wave->job_rows.count > 0);
    wave->bytes = round_up(wave->bytes, CHUNK_BYTES);
}

/* ---- Sorting ---- */

static void *carve(char **memory, int64_t count, size_t item_bytes)
{
    char *start = *memory;
    *memory += round_up(count * (int64_t)item_bytes, CHUNK_BYTES);
    return start;
}

/* Each index is read once, and only the copy is checked and used. */
static bool copy_list(struct visit *visits, struct routing *routing, int64_t row, int64_t experts)
{
    typedef volatile int32_t shared_index __attribute__((aligned(1), may_alias));
    const shared_index *list =
        (const shared_index *)(routing->experts + row * routing->experts_stride_bytes);
    for (int64_t choice = 0; choice < routing->per_row; choice++) {
        const int32_t expert = visits[choice].expert = list[choice];
        if (expert < 0 || expert >= experts) {
            routing->fault = (struct routing_fault){true, expert, row, choice};
            return false;
        }
    }
    return true;
}

/* A group with a bad index gives up its other rows too. */
static void list_rows(struct wave *wave, struct visit *visits)
{
    wave->row_count = wave->visit_count = 0;
    int64_t start = 0;
    for (size_t i = 0; i < wave->group_count; start += wave->groups[i++].rows) {
        struct routing *routing = wave->routings[i];
        const struct span rows = rows_within(wave->job_rows, &wave->groups[i], start);
        for (int64_t j = 0; j < rows.count && !routing->fault.is_set; j++) {
            struct visit *list = visits + wave->visit_count + j * routing->per_row;
            const int64_t row = rows.first + j;
            if (copy_list(list, routing, row, expert_count(wave)))
                wave->rows[wave->row_count + j] =
                    (struct wave_row){&wave->groups[i], routing, row, start + row, list};
        }
        if (!routing->fault.is_set) {
            wave->row_count += rows.count;
            wave->visit_count += rows.count * routing->per_row;
        }
    }
}

/* A layer uses only its A. For a product, it is the whole op. */
static struct row_group group_for(const struct wave *wave, const struct wave_row *row,
                                  int64_t choice)
{
    struct row_group one = *row->group;
    one.rows = 1;
    one.a += row->row * one.a_stride_bytes;
    if (row->routing->down)
        return one;
    one.c += (row->row * row->routing->per_row + choice) * one.c_stride_bytes;
    if (one.bias)
        one.bias += row->visits[choice].expert * wave->projections[PROJECTION_GATE].stack->n *
                    (int64_t)sizeof(float);
    return one;
}

/* A counting sort. Leaves in `ends` the slot after each expert's last. */
static void assign_slots(const struct wave *wave, const struct visit *visits, int32_t *ends)
{
    memset(ends, 0, expert_count(wave) * sizeof *ends);
    for (int64_t i = 0; i < wave->visit_count; i++)
        ends[visits[i].expert]++;
    for (int32_t expert = 0, start = 0; expert < expert_count(wave); expert++) {
        const int32_t count = ends[expert];
        ends[expert] = start;
        start += count;
    }
    for (const struct wave_row *row = wave->rows; row < wave->rows + wave->row_count; row++) {
        for (int64_t choice = 0; choice < row->routing->per_row; choice++) {
            const int32_t slot = row->visits[choice].slot = ends[row->visits[choice].expert]++;
            wave->owners[slot] = row;
            wave->slots[slot] = group_for(wave, row, choice);
        }
    }
}

/* ---- Planning ---- */

/* A few rows may get another kernel, with the same bits, as long as its packed A has room. */
static struct plan plan_for(const struct wave *wave, const struct projection *projection, int64_t m)
{
    const struct packed_weight *stack = projection->stack;
    const struct machine *machine = &wave->toolkit.machine;
    struct recipe recipe = candidates_make(&wave->toolkit, projection->method, stack, m).fallback;
    if (packed_a_row_bytes(recipe.method, recipe.kernel, stack) > projection->packed_row_bytes)
        recipe = planner_recipe(projection->method, projection->kernel, stack, machine);
    return planner_plan(&recipe, stack, m, machine);
}

struct planning {
    const struct wave *wave;
    struct products *list;
    char *packed_a;                                              /* the next that is free */
    const struct product *latest[PROJECTIONS][REMEMBERED_PLANS]; /* by m */
};

static void add_product(struct planning *planning, enum projection_kind kind, int64_t expert,
                        struct span slots)
{
    const struct projection *projection = &planning->wave->projections[kind];
    struct products *list = planning->list;
    if (!projection->stack)
        return;
    struct product *product = &list->items[list->count++];
    if (projection->packed_row_bytes == 0) {
        *product = product[-1];
        product->kind = kind;
        return;
    }

    const struct product **like = &planning->latest[kind][slots.count % REMEMBERED_PLANS];
    if (*like && (*like)->plan.m == slots.count) {
        *product = **like;
    } else {
        product->plan = plan_for(planning->wave, projection, slots.count);
        product->cycles =
            planner_block_cycles(&product->plan) * (double)plan_blocks(&product->plan);
    }
    *like = product;
    assert(product->plan.packed_m_blocks == product->plan.m_blocks && product->plan.k_parts == 1);
    product->kind = kind;
    product->expert = expert;
    product->first_slot = slots.first;
    product->packed_a = carve(&planning->packed_a, slots.count, projection->packed_row_bytes);
    product->tiles_end = list->tiles += plan_tiles(&product->plan);
}

/* The plans are for one thread. Narrower blocks change nothing about packed A. */
static void share_among_threads(struct wave *wave, struct products *list)
{
    const int64_t parts = larger(wave->projections[PROJECTION_GATE].stack->parts, 1);
    double left = 0;
    for (int64_t i = 0; i < list->count; i++)
        left += list->items[i].cycles;
    for (struct product *product = list->items; product < list->items + list->count; product++) {
        struct plan *plan = &product->plan;
        const double most = fmax(left / (wave->threads * BLOCKS_PER_SHARE), LEAST_BLOCK_CYCLES);
        const int64_t wanted = (int64_t)ceil(product->cycles / (double)plan->m_blocks / most);
        const int64_t calls = divide_up(plan->panels, plan->kernel->call_panels);
        plan->n_blocks = round_up(larger(plan->n_blocks, smaller(wanted, calls)), parts);
        product->blocks_end = list->blocks += plan_blocks(plan);
        left -= product->cycles;
        wave->longest_cycles =
            fmax(wave->longest_cycles, product->cycles / (double)plan_blocks(plan));
    }
}

/* Returns the end of its packed A. */
static char *plan_products(struct wave *wave, struct products *list, struct span kinds,
                           const int32_t *ends, char *packed_a)
{
    struct planning planning = {wave, list, .packed_a = packed_a};
    for (int64_t expert = 0, start = 0; expert < expert_count(wave); start = ends[expert++])
        for (int64_t kind = kinds.first; ends[expert] > start && kind < span_end(kinds); kind++)
            add_product(&planning, (enum projection_kind)kind, expert,
                        (struct span){start, ends[expert] - start});
    share_among_threads(wave, list);
    return planning.packed_a;
}

void wave_lay_out(struct wave *wave, char *memory)
{
    const char *end = memory + wave->bytes;
    const int64_t visited = smaller(wave->visit_count, expert_count(wave));
    int32_t *ends = carve(&memory, expert_count(wave), sizeof *ends);
    struct visit *visits = carve(&memory, wave->visit_count, sizeof *visits);
    wave->rows = carve(&memory, wave->row_count, sizeof *wave->rows);
    wave->owners = carve(&memory, wave->visit_count, sizeof(struct wave_row *));
    wave->slots = carve(&memory, wave->visit_count, sizeof *wave->slots);
    wave->first = (struct products){.items = carve(&memory, 2 * visited, sizeof(struct product))};
    wave->second = (struct products){.items = carve(&memory, visited, sizeof(struct product))};
    wave->values = carve(&memory, wave->visit_count, wave->values_stride_bytes);
    wave->longest_cycles = 0;

    list_rows(wave, visits);
    assign_slots(wave, visits, ends);
    const char *first_end =
        plan_products(wave, &wave->first, (struct span){PROJECTION_GATE, 2}, ends, memory);
    const char *second_end =
        plan_products(wave, &wave->second, (struct span){PROJECTION_DOWN, 1}, ends, memory);
    assert(first_end <= end && second_end <= end);
}
