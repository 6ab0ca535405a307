/* Follows gemm/spread.h page by page. New pages are taken from the right node. Kept ones, which
 * may have been placed for other nodes, are moved as they are checked. */
#include "daemon/store/residence.h"

#include "daemon/platform/pages.h"
#include "daemon/store/budget.h"
#include "daemon/store/content.h"

#include <errno.h>

#define MOST_COPIED_BYTES (1024 * MIB)
#define MOST_REGION_BYTES (256 * MIB)

_Static_assert(LEDGER_MAX_BLOCKS + LEDGER_MAX_WEIGHTS + RESIDENCE_MAX_COPIES + 6000 <= 65530,
               "the kernel's usual limit leaves mappings for threads, heaps and libraries");

/* Of the daemon's memory. */
enum {
    COPIES_PART = 64,
    REGIONS_PART = 128 /* only addresses, but ulimit -v counts them */
};

int64_t page_state_copy_bytes(int64_t memory_bytes, bool is_keeping)
{
    const int64_t bytes = smaller(memory_bytes / COPIES_PART, MOST_COPIED_BYTES);
    return is_keeping ? round_down(bytes, HUGE_PAGE_BYTES) : 0;
}

void page_state_init(struct page_state *state, const struct placement *placement,
                     int64_t memory_bytes, bool is_keeping)
{
    if (placement->bind_errno == 0 && !placement->is_whole_machine)
        state->placement = placement;
    state->spreader.homes = state->slab_count = placement->home_count;
    state->is_keeping = is_keeping;
    state->most_copied_bytes = page_state_copy_bytes(memory_bytes, is_keeping);
    for (int i = 0; i < state->slab_count; i++) {
        const int64_t bytes = memory_bytes / REGIONS_PART / state->slab_count;
        slab_init(&state->slabs[i],
                  round_down(clamp(bytes, 2 * HUGE_PAGE_BYTES, MOST_REGION_BYTES), HUGE_PAGE_BYTES),
                  &state->huge);
    }
}

void page_state_clear(struct page_state *state)
{
    for (int i = 0; i < state->slab_count; i++)
        slab_clear(&state->slabs[i]);
}

/* ---- Nodes ---- */

/* While it is being compressed, this is a guess: 12 bits for 16. */
static int64_t panels_bytes(const struct content *content)
{
    const struct packed_weight *packed = &content->packed;
    return content->compressor.offsets ? packed->panels * packed->panel_bytes * 3 / 4
                                       : packed_weight_panels(packed).bytes;
}

/* As spread_locate, in whole pages of the mapping, and up to `limit`. */
static struct spread_run locate(const struct content *content, int64_t offset, int64_t limit)
{
    if (content->packed.parts == 0)
        return (struct spread_run){content->packed.home, limit};
    const struct spread_run run = spread_locate(&content->packed, panels_bytes(content),
                                                larger(offset - CONTENT_PAYLOAD_OFFSET, 0));
    const int64_t end = round_up(smaller(run.end, limit) + CONTENT_PAYLOAD_OFFSET, PAGE_BYTES);
    return (struct spread_run){run.home, smaller(end, limit)};
}

/* Plain bytes may be on any of our nodes. */
static const struct placement *placement_for(const struct content *content)
{
    return content->packed.format ? content->context->page_state.placement : NULL;
}

static void prefer_node(const struct content *content, int home)
{
    const struct placement *placement = placement_for(content);
    if (placement && id_set_count(&placement->nodes) > 1)
        pages_prefer(placement->homes[home].node);
}

/* The budget has admitted any other content. But a kept one was adopted whatever its size, and may
 * come from more nodes than we have. The ledger cannot tell how much of the unchecked ones is here
 * already, so this asks the kernel. */
static bool has_room_to_migrate(const struct content *content, int64_t bytes)
{
    const struct budget *budget = content->account->ledger->limits.budget;
    return !content->is_kept || !budget ||
           memory_available_on_nodes(budget->memory) - bytes >=
               budget->bytes - budget_most_weight_bytes(budget);
}

/* Undoes prefer_node, and moves the pages that are on another node. Those that do not fit their
 * home must still leave any node that is not ours, whose memory is in another daemon's budget. */
static void migrate_to_home(struct content *content, char *start, int64_t bytes, int home)
{
    const struct placement *placement = placement_for(content);
    if (!placement)
        return;
    pages_bind_thread(&placement->nodes);
    const int node = placement->homes[home].node;
    int64_t misplaced = pages_count_misplaced_bytes(start, bytes, node);
    if (misplaced > 0 && has_room_to_migrate(content, bytes)) {
        const struct id_set home_node = id_set_of(node);
        pages_migrate(start, bytes, &home_node);
        misplaced = pages_count_misplaced_bytes(start, bytes, node);
        if (misplaced > 0 && id_set_count(&placement->nodes) > 1)
            pages_migrate(start, bytes, &placement->nodes);
    }
    content->residence.misplaced_bytes += misplaced;
    content->context->page_state.misplaced_bytes += misplaced;
}

/* ---- Pages of a memfd ---- */

static void count_huge(struct content *content, int64_t asked, int64_t granted)
{
    struct huge_pages *counts[] = {&content->residence.huge, &content->context->page_state.huge};
    for (int i = 0; i < 2; i++) {
        counts[i]->asked_bytes += asked;
        counts[i]->granted_bytes += granted;
    }
}

static void make_huge(struct content *content, int64_t index)
{
    const bool is_granted = mapping_make_huge(&content->mapping, index);
    if (!is_granted)
        content->context->page_state.huge_errno = errno;
    count_huge(content, HUGE_PAGE_BYTES, is_granted ? HUGE_PAGE_BYTES : 0);
}

bool residence_place_page(struct content *content, int64_t index)
{
    const int64_t end = smaller((index + 1) * HUGE_PAGE_BYTES, content->mapping.bytes);
    int error = 0;
    for (int64_t at = index * HUGE_PAGE_BYTES; at < end && error == 0;) {
        const struct spread_run run = locate(content, at, end);
        prefer_node(content, run.home);
        if (run.end - at == HUGE_PAGE_BYTES && run.end <= content->bytes)
            make_huge(content, index);
        error = mapping_populate_range(&content->mapping, at, run.end - at) ? 0 : errno;
        migrate_to_home(content, content->mapping.base + at, error ? 0 : run.end - at, run.home);
        at = run.end;
    }
    errno = error;
    return error == 0;
}

void residence_truncate(struct content *content, int64_t bytes)
{
    struct residence *own = &content->residence;
    const int64_t asked = smaller(own->huge.asked_bytes, round_down(bytes, HUGE_PAGE_BYTES));
    count_huge(content, asked - own->huge.asked_bytes, smaller(asked - own->huge.granted_bytes, 0));
    const int64_t excess = larger(own->misplaced_bytes - bytes, 0);
    own->misplaced_bytes -= excess;
    content->context->page_state.misplaced_bytes -= excess;
}

/* ---- Slabs ---- */

/* A kernel that says EINVAL has no huge pages for us, and a copy would gain nothing. */
static bool should_copy(const struct content *content, bool keeps_memfd)
{
    const struct page_state *state = &content->context->page_state;
    return state->slab_count > 0 && content->packed.format && content->packed.parts == 0 &&
           content->bytes < HUGE_PAGE_BYTES && state->huge_errno != EINVAL &&
           (!keeps_memfd || (state->copies < RESIDENCE_MAX_COPIES &&
                             state->copied_bytes + content->bytes <= state->most_copied_bytes));
}

static void rebase(struct packed_weight *weight, char *data)
{
    if (weight->directory)
        weight->directory =
            (const int64_t *)(data + ((const char *)weight->directory - weight->data));
    weight->data = data;
}

void residence_copy_to_slab(struct content *content)
{
    struct page_state *state = &content->context->page_state;
    struct slab_piece *piece = &content->residence.piece;
    const bool keeps_memfd = content->is_kept || (state->is_keeping && !content->is_unnamed);
    const int home = content->packed.home;
    if (!should_copy(content, keeps_memfd))
        return;
    residence_truncate(content, 0);
    prefer_node(content, home);
    int refusal = 0;
    const bool is_copied =
        slab_copy(&state->slabs[home], piece, content->mapping.base, content->bytes, &refusal);
    if (refusal)
        state->huge_errno = refusal;
    migrate_to_home(content, is_copied ? piece->mapping.base : content->mapping.base,
                    content->bytes, home);
    if (!is_copied)
        return;

    rebase(&content->packed, piece->mapping.base + CONTENT_PAYLOAD_OFFSET);
    rebase(&content->as_public, content->packed.data);
    if (keeps_memfd) {
        state->copies++;
        state->copied_bytes += content->bytes;
        return;
    }
    content->account->ledger->private_bytes += content->bytes;
    mapping_close(&content->mapping);
}

void residence_release(struct content *content)
{
    struct page_state *state = &content->context->page_state;
    struct slab_piece *piece = &content->residence.piece;
    residence_truncate(content, 0);
    spread_forget(&state->spreader, &content->packed);
    if (!piece->mapping.base)
        return;
    if (content->mapping.base) {
        state->copies--;
        state->copied_bytes -= content->bytes;
    } else {
        content->account->ledger->private_bytes -= content->bytes;
    }
    slab_release(&state->slabs[content->packed.home], piece);
    reaper_take(content->context->reaper, &piece->mapping);
}
