/* Groups the matrices that share bytes, lays each group out without its gaps, and copies rows. */
#include "client/lib/copies.h"

#include <stdlib.h>

enum {
    LINE_BYTES = 64
};

static int64_t distance(const struct copy *from, const struct copy *to)
{
    return (int64_t)((uintptr_t)to->original - (uintptr_t)from->original);
}

static bool is_same(const struct copy *a, const struct copy *b)
{
    return a->original == b->original && memcmp(&a->extent, &b->extent, sizeof a->extent) == 0;
}

static int compare_addresses(const void *left, const void *right)
{
    const struct copy *a = left;
    const struct copy *b = right;
    if (a->group != b->group)
        return a->group > b->group ? 1 : -1;
    return (distance(b, a) > 0) - (distance(b, a) < 0);
}

static int compare_columns(const void *left, const void *right)
{
    int64_t a = ((const struct copy *)left)->column;
    int64_t b = ((const struct copy *)right)->column;
    return (a > b) - (a < b);
}

/* ---- Grouping ------------------------------------------------------------------------------- */

/* For a `high` that starts within the span of `low`. Slices of one matrix, of which a list may have
 * a thousand, are told apart by their columns alone. */
static bool may_overlap(const struct copy *low, const struct copy *high)
{
    int64_t stride = low->extent.stride_bytes;
    if (high->extent.stride_bytes != stride)
        return extents_overlap(&low->extent, &high->extent, distance(low, high));
    int64_t column = distance(low, high) % stride;
    return column < low->extent.row_bytes || high->extent.row_bytes > stride - column;
}

/* While grouping, `group` leads to an earlier item of the group, or to itself in the first. */
static size_t find_first(struct copy *items, size_t index)
{
    while (items[index].group != index)
        index = items[index].group = items[items[index].group].group;
    return index;
}

static void join(struct copy *items, size_t a, size_t b)
{
    a = find_first(items, a);
    b = find_first(items, b);
    items[a > b ? a : b].group = a < b ? a : b;
}

/* Sorts the items by group, and then by address. */
static void group(struct copy *items, size_t count)
{
    for (size_t i = 0; i < count; i++)
        items[i].group = 0;
    qsort(items, count, sizeof *items, compare_addresses);
    for (size_t i = 0; i < count; i++)
        items[i].group = i;

    for (size_t low = 0; low < count; low++) {
        if (low > 0 && is_same(&items[low], &items[low - 1]))
            continue;
        for (size_t high = low + 1;
             high < count && distance(&items[low], &items[high]) < items[low].extent.bytes; high++)
            if (may_overlap(&items[low], &items[high]))
                join(items, low, high);
    }
    for (size_t i = 0; i < count; i++)
        items[i].group = find_first(items, i);
    qsort(items, count, sizeof *items, compare_addresses);
}

/* ---- Laying out ----------------------------------------------------------------------------- */

/* The longest distance at which the rows of all the items repeat. */
static int64_t find_period(const struct copy *items, size_t count)
{
    int64_t period = 0;
    for (const struct copy *item = items; item < items + count; item++) {
        for (int64_t rest = item->extent.rows > 1 ? item->extent.stride_bytes : 0; rest > 0;) {
            int64_t remainder = period % rest;
            period = rest;
            rest = remainder;
        }
    }
    return period > 0 ? period : INT64_MAX;
}

/* Whole lines, so that strides stay whole numbers of elements of any type. */
static int64_t removable(int64_t gap)
{
    return gap > 0 ? gap / LINE_BYTES * LINE_BYTES : 0;
}

/* Sees the group's memory as rows of `period` bytes, and removes the columns that no item uses. An
 * item's row may run on into the next of these. Moves each item's column, and returns the new
 * period.
 */
static int64_t remove_columns(struct copy *items, size_t count, int64_t period)
{
    int64_t used_end = 0;
    for (const struct copy *item = items; item < items + count; item++)
        if (item->column + item->extent.row_bytes - period > used_end)
            used_end = item->column + item->extent.row_bytes - period;

    qsort(items, count, sizeof *items, compare_columns);
    int64_t removed = 0;
    for (struct copy *item = items; item < items + count; item++) {
        removed += removable(item->column - used_end);
        if (item->column + item->extent.row_bytes > used_end)
            used_end = item->column + item->extent.row_bytes;
        item->column -= removed;
    }
    return period - removed - removable(period - used_end);
}

static size_t place(struct copy *item, size_t offset, int64_t stride_bytes)
{
    item->wire->offset = offset;
    item->wire->ld = stride_bytes / item->element_bytes;
    return offset + (item->extent.rows - 1) * stride_bytes + item->extent.row_bytes;
}

/* Returns where the group ends. One matrix, however often it is used, is made dense. */
static size_t place_group(struct copy *items, size_t count, size_t offset)
{
    const struct copy first = items[0];
    int64_t period = find_period(items, count);
    bool is_one_matrix = true;
    for (struct copy *item = items; item < items + count; item++) {
        is_one_matrix &= is_same(&first, item);
        item->column = distance(&first, item) % period;
    }
    int64_t new_period =
        is_one_matrix ? first.extent.row_bytes : remove_columns(items, count, period);

    size_t end = offset;
    for (struct copy *item = items; item < items + count; item++) {
        const struct extent *extent = &item->extent;
        int64_t stride_bytes =
            extent->rows > 1 ? extent->stride_bytes / period * new_period : extent->row_bytes;
        size_t start = offset + distance(&first, item) / period * new_period + item->column;
        size_t item_end = place(item, start, stride_bytes);
        end = item_end > end ? item_end : end;
    }
    return end;
}

size_t copies_lay_out(struct copy *items, size_t count)
{
    group(items, count);
    size_t bytes = 0;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && items[end].group == items[first].group)
            end++;
        bytes = place_group(items + first, end - first, bytes);
        bytes = (bytes + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES;
    }
    return bytes;
}

/* ---- Copying -------------------------------------------------------------------------------- */

static void transfer(const struct copies *copies, bool to_daemon)
{
    const struct copy *last = NULL;
    for (const struct copy *item = copies->items; item < copies->items + copies->count; item++) {
        if (!(to_daemon ? item->is_read : item->is_written) || (last && is_same(item, last)))
            continue;
        last = item;
        char *start = copies->lease.data + (item->wire->offset - copies->lease.offset);
        for (int64_t row = 0; row < item->extent.rows; row++) {
            char *original = item->original + row * item->extent.stride_bytes;
            char *stand_in = start + row * item->wire->ld * item->element_bytes;
            memcpy(to_daemon ? stand_in : original, to_daemon ? original : stand_in,
                   item->extent.row_bytes);
        }
    }
}

amxgemm_status copies_stage(struct copies *copies, struct staging *staging)
{
    if (copies->count == 0)
        return AMXGEMM_OK;
    size_t bytes = copies_lay_out(copies->items, copies->count);
    amxgemm_status status = staging_acquire(staging, bytes, &copies->lease);
    if (status != AMXGEMM_OK)
        return status;
    for (size_t i = 0; i < copies->count; i++) {
        copies->items[i].wire->segment = copies->lease.segment;
        copies->items[i].wire->offset += copies->lease.offset;
    }
    copies_refill(copies);
    return AMXGEMM_OK;
}

void copies_refill(const struct copies *copies)
{
    transfer(copies, true);
}

void copies_write_back(const struct copies *copies)
{
    transfer(copies, false);
}
