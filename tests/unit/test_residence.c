/* Where weights' pages go when a made-up node is full, and how many mappings small weights take. */
#include "daemon/store/budget.h"
#include "daemon/store/content.h"
#include "tests/unit/fake_root.h"

#include <inttypes.h>
#include <numaif.h>

#define NODE_BYTES (256 * MIB)
#define WEIGHT_BYTES (16 * MIB)

enum {
    NODES = 3,
    WEIGHT_PAGES = WEIGHT_BYTES / PAGE_BYTES + 1 /* with its label */
};

/* ---- A kernel that knows the pages of one weight ---- */

static struct {
    const char *root;
    const char *base;
    int node_of[WEIGHT_PAGES];
    int64_t free_bytes[NODES];
} kernel;

/* Half of what is free is shown as file cache. */
static void write_meminfo(void)
{
    for (int node = 0; node < NODES; node++) {
        char name[64];
        char text[256];
        const int64_t free_kib = kernel.free_bytes[node] / KIB;
        snprintf(name, sizeof name, "sys/devices/system/node/node%d/meminfo", node);
        snprintf(text, sizeof text,
                 "MemTotal: %" PRId64 " kB\nMemFree: %" PRId64 " kB\nActive(file): %" PRId64
                 " kB\nInactive(file): %" PRId64 " kB\n",
                 NODE_BYTES / KIB, free_kib / 2, free_kib / 4, free_kib / 4);
        write_file(kernel.root, name, text);
    }
}

static int *node_at(const void *address)
{
    return &kernel.node_of[((const char *)address - kernel.base) / PAGE_BYTES];
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,readability-non-const-parameter)
long set_mempolicy(int mode, const unsigned long *nodes, unsigned long size)
{
    (void)mode, (void)nodes, (void)size;
    return 0;
}

long get_mempolicy(int *node, unsigned long *nodes, unsigned long size, void *page, unsigned flags)
{
    (void)nodes, (void)size, (void)flags;
    *node = *node_at(page);
    return 0;
}

long mbind(void *start, unsigned long bytes, int mode, const unsigned long *nodes,
           unsigned long size, unsigned flags)
{
    (void)mode, (void)size;
    for (unsigned long at = 0; at < bytes && flags & MPOL_MF_MOVE; at += PAGE_BYTES) {
        int *node = node_at((char *)start + at);
        for (int to = 0; to < NODES && !(*nodes >> *node & 1); to++) {
            if (*nodes >> to & 1 && kernel.free_bytes[to] >= PAGE_BYTES) {
                kernel.free_bytes[*node] += PAGE_BYTES;
                kernel.free_bytes[to] -= PAGE_BYTES;
                *node = to;
            }
        }
    }
    write_meminfo();
    return 0;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name,readability-non-const-parameter)

static int64_t bytes_on(int node)
{
    int64_t bytes = 0;
    for (int page = 0; page < WEIGHT_PAGES; page++)
        bytes += kernel.node_of[page] == node ? PAGE_BYTES : 0;
    return bytes;
}

/* ---- A daemon's store ---- */

static struct placement placement;
static struct memory memory;
static struct budget budget;
static struct ledger ledger;
static struct content_context context;

/* On the first so many nodes. */
static void start(const char *root, int nodes)
{
    kernel.root = root;
    write_meminfo();
    placement = (struct placement){.home_count = nodes};
    for (int node = 0; node < nodes; node++) {
        id_set_add(&placement.nodes, node);
        placement.homes[node].node = node;
    }
    context = (struct content_context){.reaper = reaper_create()};
    memory_open(&memory, root, &placement.nodes);
    budget_init(&budget, &memory, context.reaper, 0);
    ledger = (struct ledger){0};
    limits_complete(&ledger.limits, &budget);
    page_state_init(&context.page_state, &placement, 4096 * MIB, true);
}

static void stop(void)
{
    page_state_clear(&context.page_state);
    ledger_clear(&ledger);
    reaper_destroy(context.reaper);
    memory_close(&memory);
}

static struct content *create_weight(int64_t n, int64_t k)
{
    struct failure failure;
    struct content *content =
        content_create(&context, ledger_account(&ledger, 0, &failure),
                       &(struct identity){.n = n, .k = k, .dtype = AMXGEMM_F32}, &failure);
    if (!content)
        fail_with("%s", failure.message);
    content_close_file(content);
    return content;
}

/* Its pages start on the last node, which is not the daemon's. Returns the misplaced bytes. */
static int64_t place_weight(bool is_kept)
{
    struct content *content = create_weight(2048, 2048);
    require(content->bytes == WEIGHT_PAGES * PAGE_BYTES);
    content->is_kept = is_kept;
    kernel.base = content->mapping.base;
    for (int page = 0; page < WEIGHT_PAGES; page++)
        kernel.node_of[page] = NODES - 1;
    write_meminfo();
    for (int64_t index = 0; index * HUGE_PAGE_BYTES < content->bytes; index++)
        require(residence_place_page(content, index));
    const int64_t misplaced = context.page_state.misplaced_bytes;
    content_release(content);
    return misplaced;
}

/* ---- Nodes ---- */

static void kept_weights_stop_migrating_before_they_fill_the_node(void **state)
{
    start(*state, 1);
    const int64_t reserved = budget.bytes - budget_most_weight_bytes(&budget);
    kernel.free_bytes[0] = reserved + 6 * MIB;
    const int64_t misplaced = place_weight(true);
    assert_int_equal(kernel.free_bytes[0], reserved);
    assert_int_equal(bytes_on(0), 6 * MIB);
    assert_int_equal(misplaced, bytes_on(2));

    /* The budget has made room for a new one. */
    assert_int_equal(place_weight(false), 0);
    stop();
}

static void a_full_node_spills_only_onto_the_daemons_other_nodes(void **state)
{
    start(*state, 2);
    kernel.free_bytes[0] = 3 * MIB;
    kernel.free_bytes[1] = NODE_BYTES;
    assert_int_equal(place_weight(false), WEIGHT_BYTES / 2 + PAGE_BYTES - 3 * MIB);
    assert_int_equal(bytes_on(0), 3 * MIB);
    assert_int_equal(bytes_on(2), 0);
    stop();
}

/* ---- Mappings ---- */

/* Returns whether it is now held twice. */
static bool copy(struct content *content)
{
    context.page_state.huge_errno = 0; /* even on a kernel without huge pages */
    residence_copy_to_slab(content);
    return content->residence.piece.mapping.base && content->mapping.base;
}

static void only_so_many_weights_are_held_twice(void **state)
{
    static struct content *contents[RESIDENCE_MAX_COPIES];
    start(*state, 1);
    context.page_state.placement = NULL;
    for (size_t i = 0; i < COUNT(contents); i++)
        assert_true(copy(contents[i] = create_weight(1, 1)));
    struct content *extra = create_weight(1, 1);
    assert_false(copy(extra));
    content_release(contents[0]);
    assert_true(copy(contents[0] = extra));
    for (size_t i = 0; i < COUNT(contents); i++)
        content_release(contents[i]);
    stop();
}

static int count_mappings_within(const struct mapping *range)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    require(maps);
    int count = 0;
    for (char line[PATH_MAX]; fgets(line, sizeof line, maps);) {
        char *rest;
        const intptr_t first = strtol(line, &rest, 16);
        const intptr_t end = strtol(rest + 1, NULL, 16);
        count += first < (intptr_t)range->base + range->bytes && end > (intptr_t)range->base;
    }
    fclose(maps);
    return count;
}

static void a_piece_across_two_huge_pages_is_left_with_one_mapping(void **state)
{
    (void)state;
    static char zeroes[3 * MIB / 4];
    struct huge_pages huge = {0};
    struct slab slab;
    struct slab_piece pieces[4];
    slab_init(&slab, 2 * HUGE_PAGE_BYTES, &huge);
    for (size_t i = 0; i < COUNT(pieces); i++)
        require(slab_copy(&slab, &pieces[i], zeroes, sizeof zeroes, &(int){0}));
    for (size_t i = COUNT(pieces); i-- > 0;) {
        slab_release(&slab, &pieces[i]);
        assert_int_equal(count_mappings_within(&pieces[i].mapping), 1);
        mapping_close(&pieces[i].mapping);
    }
    slab_clear(&slab);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_ROOT(kept_weights_stop_migrating_before_they_fill_the_node),
        IN_ROOT(a_full_node_spills_only_onto_the_daemons_other_nodes),
        IN_ROOT(only_so_many_weights_are_held_twice),
        cmocka_unit_test(a_piece_across_two_huge_pages_is_left_with_one_mapping),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
