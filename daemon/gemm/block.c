/* The loops around the micro-kernel:
 *
 *     for each l2_kc of K         its part of A stays in L2
 *       for each panel or two     read from memory once, in one run
 *         for each kc             prefetched during the slice before
 *           for each mr rows      in the kernel; accumulators stay in registers
 */
#include "daemon/gemm/block.h"

#include "daemon/gemm/epilogue.h"
#include "daemon/gemm/tiles/prefetcher.h"

#define C_ROWS_AHEAD 2

/* A place in the three outer loops. */
struct place {
    int64_t l2_first_chunk;
    int64_t panel; /* within the block */
    int64_t chunk;
};

/* A lone tile takes a compressed weight a panel at a time, and so reads it in order. For AMX, the
 * plain copy of one panel is all that stays in L1. */
static int64_t panels_at(struct place place, const struct block_work *work)
{
    const struct plan *plan = work->a->plan;
    bool decodes = work->a->weight->format->is_compressed && plan->kernel->multiply_compressed;
    bool singly = decodes && (work->block.rows.count <= plan->mr || plan->kernel->isa == ISA_AMX);
    return smaller(singly ? 1 : plan->kernel->call_panels, work->block.panels.count - place.panel);
}

static struct place place_after(struct place place, const struct block_work *work,
                                int64_t end_chunk)
{
    const struct plan *plan = work->a->plan;
    int64_t l2_end_chunk = place.l2_first_chunk + plan->l2_kc;
    place.chunk += plan->kc;
    if (place.chunk < smaller(l2_end_chunk, end_chunk))
        return place;
    place.panel += panels_at(place, work);
    if (place.panel >= work->block.panels.count) {
        place.panel = 0;
        place.l2_first_chunk = l2_end_chunk;
    }
    place.chunk = place.l2_first_chunk;
    return place;
}

static struct byte_range w_at(struct place place, int64_t panel, const struct block_work *work)
{
    return packed_weight_slice(work->a->weight, work->block.panels.first + place.panel + panel,
                               place.chunk, work->a->plan->kc);
}

static const char *a_at(struct place place, const struct block_work *work)
{
    const struct packed_a *a = work->a;
    if (a->data)
        return packed_a_slice(a, work->block.rows, place.chunk);
    return a->groups->a + work->block.rows.first * a->groups->a_stride_bytes +
           place.chunk * CHUNK_BYTES;
}

static struct prefetch_range prefetch_at(struct place place, const struct block_work *work)
{
    const struct prefetch_policy policy = work->a->plan->prefetch;
    const struct byte_range first = w_at(place, 0, work);
    if (panels_at(place, work) == 1)
        return (struct prefetch_range){first.data, first.bytes / 2, first.bytes / 2, policy};
    const struct byte_range second = w_at(place, 1, work);
    return (struct prefetch_range){first.data, second.data - first.data,
                                   larger(first.bytes, second.bytes), policy};
}

/* Each panel's call takes its share of the same slice of A in the next l2_kc. */
static struct prefetch_range prefetch_a_at(struct place place, int64_t end_chunk,
                                           const struct block_work *work)
{
    const struct plan *plan = work->a->plan;
    const int64_t first = place.chunk + plan->l2_kc;
    if (!work->a->data || first >= end_chunk)
        return (struct prefetch_range){0};
    const char *from = packed_a_slice(work->a, work->block.rows, first);
    const char *to =
        packed_a_slice(work->a, work->block.rows, smaller(first + plan->kc, end_chunk));
    const int64_t share = (to - from) / work->block.panels.count;
    const int64_t half = panels_at(place, work) * share / 2;
    return (struct prefetch_range){from + place.panel * share, half, half, plan->prefetch};
}

static void call_kernel(struct kernel_call *call, struct place place, struct place next,
                        const struct block_work *work)
{
    const struct method *method = work->a->plan->method;
    if (!method->multiply) {
        call->kernel->multiply(call);
        return;
    }
    const struct call_site site = {
        .a = work->a,
        .row = work->block.rows.first,
        .panel = work->block.panels.first + place.panel,
        .chunk = place.chunk,
        .next_panel = work->block.panels.first + next.panel,
        .next_chunk = next.chunk,
        .scratch = work->scratch,
    };
    method->multiply(call, &site);
}

/* Sets the accumulators, or C if it is direct, to the product over some whole slices of K. */
static void multiply(const struct block_work *work, struct span chunks, struct direct_c direct)
{
    const struct plan *plan = work->a->plan;
    const int64_t end = span_end(chunks);
    struct kernel_call call = {
        .kernel = plan->kernel,
        .thread = work->thread,
        .rows = work->block.rows.count,
        .mr = plan->mr,
        .panel_stride_bytes = work->a->weight->panel_bytes,
        .a_stride_bytes = work->a->data ? 0 : work->a->groups->a_stride_bytes,
        .c_stride_bytes = direct.stride_bytes,
    };

    unsigned modes = method_enter_modes(plan->method);
    for (struct place place = {chunks.first, 0, chunks.first}, next; place.chunk < end;
         place = next) {
        next = place_after(place, work, end);
        const int64_t across_bytes = place.panel * PANEL_WORD_BYTES;
        call.panels = panels_at(place, work);
        call.chunks = smaller(plan->kc, end - place.chunk);
        call.a = a_at(place, work);
        call.w = w_at(place, 0, work).data;
        call.accumulators = work->accumulators + across_bytes;
        bool is_first = place.chunk == chunks.first;
        call.initial = direct.initial && is_first ? direct.initial + across_bytes : NULL;
        call.accumulate = !is_first || call.initial;
        bool is_last = place.chunk + call.chunks == end;
        call.c = direct.c && is_last ? direct.c + across_bytes : NULL;
        call.upcoming = next.chunk < end && plan->prefetch.streams > 0
                            ? prefetch_at(next, work)
                            : (struct prefetch_range){.first = call.w};
        call.upcoming_a = prefetch_a_at(place, end, work);
        call_kernel(&call, place, next.chunk < end ? next : place, work);
    }
    method_leave_modes(modes);
}

/* Returns whether the kernel can write this block of C itself. */
static bool find_direct_c(const struct block_work *work, struct direct_c *direct)
{
    const struct plan *plan = work->a->plan;
    const struct block *block = &work->block;
    struct row_cursor top =
        row_cursor_skip((struct row_cursor){.group = work->a->groups}, block->rows.first);
    const struct row_group *group = top.group;
    if (!plan_can_use_strides(plan) || !epilogue_is_a_copy(group) ||
        top.row + block->rows.count > group->rows ||
        span_end(block->panels) * NR > work->a->weight->n)
        return false;
    direct->c = group->c + top.row * group->c_stride_bytes + block->panels.first * PANEL_WORD_BYTES;
    direct->stride_bytes = group->c_stride_bytes;
    return !plan->kernel->finish_row ||
           (plan->method->skip_finish &&
            plan->method->skip_finish(work->a->weight, group, block->panels, direct));
}

/* C is seldom in the cache, and a later row can be on its way while this one is written. */
static void prefetch_c(const struct summed_row *row)
{
    const struct row_group *group = row->target.group;
    if (row->target.row + C_ROWS_AHEAD >= group->rows)
        return;
    const char *c = epilogue_c(row) + C_ROWS_AHEAD * group->c_stride_bytes;
    const int64_t bytes = row->columns * number_bytes(group->c_dtype);
    for (int64_t at = 0; at < bytes; at += LINE_BYTES)
        prefetch_to_write(c + at);
}

static void store(const struct block_work *work)
{
    const struct block *block = &work->block;
    const struct kernel *kernel = work->a->plan->kernel;
    epilogue_function *epilogue = epilogue_select(kernel->isa);
    struct summed_row row = {
        .a = work->a,
        .target = {.group = work->a->groups},
        .first_column = block->panels.first * NR,
        .columns = smaller(block->panels.count * NR, work->a->weight->n - block->panels.first * NR),
    };
    for (int64_t i = 0; i < block->rows.count; i++) {
        row.row = block->rows.first + i;
        row.target = row_cursor_skip(row.target, i == 0 ? block->rows.first : 1);
        row.accumulators = work->accumulators + i * ACCUMULATOR_ROW_BYTES;
        if (i + C_ROWS_AHEAD < block->rows.count)
            prefetch_c(&row);
        if (kernel->finish_row)
            kernel->finish_row(&row);
        epilogue(&row);
    }
}

void block_compute(const struct block_work *work)
{
    _Alignas(CHUNK_BYTES) uint32_t initial[MAX_NC * NR];
    struct direct_c direct = {.room = (char *)initial};
    bool is_direct = find_direct_c(work, &direct);
    multiply(work, (struct span){0, work->a->plan->chunks},
             is_direct ? direct : (struct direct_c){0});
    if (!is_direct)
        store(work);
}

void block_compute_part(const struct block_work *work, int64_t part, char *parts)
{
    const struct plan *plan = work->a->plan;
    multiply(work, plan_part_chunks(plan, part), (struct direct_c){0});
    char *saved = parts + part * plan_part_bytes(plan);
    int64_t row_bytes = work->block.panels.count * PANEL_WORD_BYTES;
    for (int64_t row = 0; row < work->block.rows.count; row++)
        memcpy(saved + row * row_bytes, work->accumulators + row * ACCUMULATOR_ROW_BYTES,
               row_bytes);
}

void block_reduce(const struct block_work *work, const char *parts)
{
    const int64_t part_bytes = plan_part_bytes(work->a->plan);
    const int64_t columns = work->block.panels.count * NR;
    for (int64_t row = 0; row < work->block.rows.count; row++) {
        uint32_t *totals =
            memset(work->accumulators + row * ACCUMULATOR_ROW_BYTES, 0, columns * sizeof *totals);
        for (int64_t part = 0; part < work->a->plan->k_parts; part++) {
            const uint32_t *saved = (const uint32_t *)(parts + part * part_bytes) + row * columns;
            for (int64_t column = 0; column < columns; column++)
                totals[column] += saved[column];
        }
    }
    store(work);
}
