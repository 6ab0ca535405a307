/* The loops around the micro-kernel:
 *
 *     for each super-block of K     its part of A stays in L2
 *       for each panel or two       read from memory once, in one run
 *         for each segment          fetched during the segment before
 *           for each tile           in the kernel; sums stay in registers
 */
#include "daemon/gemm/block.h"

#include "daemon/gemm/compression/feed.h"
#include "daemon/gemm/epilogue.h"

/* A place in the three outer loops. */
struct place {
    int64_t super_block_start, panel, chunk;
};

/* A lone tile takes a compressed weight a panel at a time, and so reads it in order. */
static int64_t panels_at(struct place place, const struct block_work *work)
{
    const struct plan *plan = work->band->plan;
    bool decodes_alone = work->band->weight->directory && plan->kernel->multiply_parcel &&
                         work->block.rows.count <= plan->tile_rows;
    return smaller(decodes_alone ? 1 : plan->kernel->call_panels,
                   work->block.panels.count - place.panel);
}

static struct place place_after(struct place place, const struct block_work *work,
                                int64_t end_chunk)
{
    const struct plan *plan = work->band->plan;
    int64_t super_block_end = place.super_block_start + plan->super_block_chunks;
    place.chunk += plan->segment_chunks;
    if (place.chunk < smaller(super_block_end, end_chunk))
        return place;
    place.panel += panels_at(place, work);
    if (place.panel >= work->block.panels.count) {
        place.panel = 0;
        place.super_block_start = super_block_end;
    }
    place.chunk = place.super_block_start;
    return place;
}

static struct parcel stretch_at(struct place place, int64_t panel, const struct block_work *work)
{
    return packed_weight_stretch(work->band->weight, work->block.panels.first + place.panel + panel,
                                 place.chunk, work->band->plan->segment_chunks);
}

static struct upcoming upcoming_at(struct place place, const struct block_work *work)
{
    const struct fetching fetching = work->band->plan->fetching;
    const struct parcel first = stretch_at(place, 0, work);
    if (panels_at(place, work) == 1)
        return (struct upcoming){first.data, first.bytes / 2, first.bytes / 2, fetching};
    const struct parcel second = stretch_at(place, 1, work);
    return (struct upcoming){first.data, second.data - first.data,
                             larger(first.bytes, second.bytes), fetching};
}

static const struct scale_record *records_at(struct place place, const struct block_work *work)
{
    return packed_weight_record(work->band->weight, work->block.panels.first + place.panel,
                                place.chunk * CHUNK_BYTES);
}

static struct kernel_steps steps_at(struct place place, struct place upcoming,
                                    const struct block_work *work)
{
    const struct packed_weight *weight = work->band->weight;
    return (struct kernel_steps){
        .words = weight->step / WORD_BYTES,
        .factors = band_factors(work->band, work->block.rows.first, place.chunk),
        .factors_per_row = packed_weight_steps(weight),
        .records = records_at(place, work),
        .upcoming = records_at(upcoming, work),
        .records_per_step = weight->records > 1,
    };
}

static const char *a_at(struct place place, const struct block_work *work)
{
    const struct band *band = work->band;
    if (band->data)
        return band_segment(band, work->block.rows, place.chunk);
    return band->groups->a + work->block.rows.first * band->groups->a_stride_bytes +
           place.chunk * CHUNK_BYTES;
}

/* The block's corner of C, if the last segment's totals can go straight there. */
struct outlet {
    char *c;
    int64_t stride_bytes;
    const char *seed; /* NULL, or a row that the sums must start from to be right */
};

static const char *write_seed(uint32_t *seed, const struct block_work *work, uint32_t excess)
{
    const struct span panels = work->block.panels;
    const int32_t *sums = packed_weight_sums(work->band->weight) + panels.first * PANEL_COLUMNS;
    for (int64_t i = 0; i < panels.count * PANEL_COLUMNS; i++)
        seed[i] = -excess * (uint32_t)sums[i];
    return (const char *)seed;
}

static struct outlet find_outlet(const struct block_work *work, uint32_t *seed)
{
    const struct band *band = work->band;
    const struct block *block = &work->block;
    struct row_cursor top =
        row_cursor_skip((struct row_cursor){.group = band->groups}, block->rows.first);
    const struct row_group *group = top.group;
    if (!plan_can_use_strides(band->plan) || !epilogue_is_a_copy(band->weight, group) ||
        top.row + block->rows.count > group->rows ||
        span_end(block->panels) * PANEL_COLUMNS > band->weight->n)
        return (struct outlet){0};
    uint32_t excess = group->c_dtype == AMXGEMM_S32 ? epilogue_excess(group) : 0;
    return (struct outlet){
        .c = group->c + top.row * group->c_stride_bytes + block->panels.first * PANEL_WORD_BYTES,
        .stride_bytes = group->c_stride_bytes,
        .seed = excess ? write_seed(seed, work, excess) : NULL,
    };
}

static void multiply(const struct block_work *work, struct span chunks, struct outlet outlet)
{
    const struct plan *plan = work->band->plan;
    const int64_t end = span_end(chunks);
    struct kernel_call call = {
        .kernel = plan->kernel,
        .thread = work->thread,
        .rows = work->block.rows.count,
        .tile_rows = plan->tile_rows,
        .panel_stride_bytes = work->band->weight->panel_bytes,
        .a_stride_bytes = work->band->data ? 0 : work->band->groups->a_stride_bytes,
        .c_stride_bytes = outlet.stride_bytes,
    };

    unsigned modes = kernel_enter_modes(plan->kernel);
    for (struct place place = {chunks.first, 0, chunks.first}, next; place.chunk < end;
         place = next) {
        next = place_after(place, work, end);
        call.panels = panels_at(place, work);
        call.chunks = smaller(plan->segment_chunks, end - place.chunk);
        call.a = a_at(place, work);
        call.w = stretch_at(place, 0, work).data;
        call.sums = work->sums + place.panel * PANEL_WORD_BYTES;
        bool is_first = place.chunk == chunks.first;
        call.seed = outlet.seed && is_first ? outlet.seed + place.panel * PANEL_WORD_BYTES : NULL;
        call.accumulate = !is_first || call.seed;
        bool is_last = place.chunk + call.chunks == end;
        call.c = outlet.c && is_last ? outlet.c + place.panel * PANEL_WORD_BYTES : NULL;
        call.upcoming = next.chunk < end && plan->fetching.streams > 0
                            ? upcoming_at(next, work)
                            : (struct upcoming){.first = call.w};
        if (plan->kernel->is_scaled)
            call.steps = steps_at(place, next.chunk < end ? next : place, work);
        if (work->band->weight->directory)
            feed_multiply(&call, work->band->weight, work->block.panels.first + place.panel,
                          place.chunk, work->feed_scratch);
        else
            plan->kernel->multiply(&call);
    }
    kernel_leave_modes(modes);
}

void block_compute(const struct block_work *work)
{
    _Alignas(CHUNK_BYTES) uint32_t seed[SUMS_MAX_PANELS * PANEL_COLUMNS];
    struct outlet outlet = find_outlet(work, seed);
    multiply(work, (struct span){0, work->band->plan->chunks}, outlet);
    if (!outlet.c)
        block_store(work);
}

void block_multiply(const struct block_work *work, struct span chunks)
{
    multiply(work, chunks, (struct outlet){0});
}

/* After all the steps, and in the order of K, so that no plan changes the order of summation. */
static void add_outliers(const struct block_work *work, int64_t row)
{
    const struct packed_weight *weight = work->band->weight;
    const struct span panels = work->block.panels;
    const struct row_outliers outliers = band_outliers(work->band, work->block.rows.first + row);
    for (int64_t stretch = 0; stretch < outliers.stretches; stretch++) {
        for (int i = 0; i < outliers.counts[stretch]; i++) {
            const struct outlier outlier = outliers.lists[stretch][i];
            work->band->plan->kernel->add_outlier(&(struct outlier_call){
                .outlier = outlier,
                .sums = (float *)(work->sums + row * SUMS_STRIDE_BYTES),
                .panels = panels.count,
                .w = packed_weight_panel(weight, panels.first),
                .panel_stride_bytes = weight->panel_bytes,
                .record = packed_weight_record(weight, panels.first, outlier.element),
                .record_stride_bytes = weight->records > 0 ? weight->panel_bytes : 0,
            });
        }
    }
}

void block_store(const struct block_work *work)
{
    const struct block *block = &work->block;
    const struct packed_weight *weight = work->band->weight;
    int64_t first_column = block->panels.first * PANEL_COLUMNS;
    int64_t columns = smaller(block->panels.count * PANEL_COLUMNS, weight->n - first_column);
    epilogue_function *store_row = epilogue_select(work->band->plan->kernel->isa);
    struct row_cursor target = {.group = work->band->groups};
    for (int64_t row = 0; row < block->rows.count; row++) {
        target = row_cursor_skip(target, row == 0 ? block->rows.first : 1);
        if (work->band->plan->kernel->is_scaled)
            add_outliers(work, row);
        store_row(weight, target, first_column, columns, work->sums + row * SUMS_STRIDE_BYTES);
    }
}

void block_save_part(const struct block_work *work, char *part)
{
    int64_t row_bytes = work->block.panels.count * PANEL_WORD_BYTES;
    for (int64_t row = 0; row < work->block.rows.count; row++)
        memcpy(part + row * row_bytes, work->sums + row * SUMS_STRIDE_BYTES, row_bytes);
}

void block_add_parts(const struct block_work *work, const char *parts, int64_t part_bytes)
{
    int64_t columns = work->block.panels.count * PANEL_COLUMNS;
    for (int64_t row = 0; row < work->block.rows.count; row++) {
        uint32_t *sums = memset(work->sums + row * SUMS_STRIDE_BYTES, 0, columns * sizeof *sums);
        for (int64_t part = 0; part < work->band->plan->k_parts; part++) {
            const uint32_t *saved = (const uint32_t *)(parts + part * part_bytes) + row * columns;
            for (int64_t column = 0; column < columns; column++)
                sums[column] += saved[column];
        }
    }
}
