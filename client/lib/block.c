/* Maps parts of the backing, lends them to the daemon, and finds them by address. */
#include "client/lib/block.h"

#include "client/lib/argument.h"
#include "client/lib/call.h"

#include <errno.h>
#include <linux/mman.h>
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>

#define MAX_BLOCK_BYTES                                                                            \
    ((size_t)1 << 44) /* keeps the arithmetic safe; the daemon's limit is lower */

static size_t mapped_bytes(const struct block *block)
{
    return (block->bytes + PAGE_BYTES - 1) & -PAGE_BYTES;
}

/* Blocks never share a page, so one that overlaps the key's page is the one that it points into.
 * Whole pages count, or a pointer just past a block's end would pass for ordinary memory. */
static int compare_ranges(const void *left, const void *right)
{
    const struct block *a = left;
    const struct block *b = right;
    uintptr_t distance = (uintptr_t)a->base - (uintptr_t)b->base;
    if ((uintptr_t)a->base >= (uintptr_t)b->base)
        return distance >= mapped_bytes(b);
    return -(-distance >= mapped_bytes(a));
}

/* The pages are faulted in here, so that they are charged to this process and not to the daemon.
 * Huge pages, which are optional, spare the daemon a TLB miss for every row that it touches. */
static bool populate(const struct block *block)
{
    for (size_t at = 0; at + HUGE_PAGE_BYTES <= block->bytes; at += HUGE_PAGE_BYTES)
        *(volatile char *)(block->base + at) = 0;
    madvise(block->base, block->bytes & -HUGE_PAGE_BYTES, MADV_COLLAPSE);
    return madvise(block->base, block->bytes, MADV_POPULATE_WRITE) == 0 || errno == EINVAL;
}

/* Maps at a multiple of the huge page size if the block has room for one, by finding a larger hole
 * and then asking for its aligned part. Losing that to another thread only costs the huge pages. */
static bool map(struct block *block, int descriptor)
{
    char *wanted = NULL;
    if (block->bytes >= HUGE_PAGE_BYTES) {
        size_t span = block->bytes + HUGE_PAGE_BYTES;
        char *hole = mmap(NULL, span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (hole == MAP_FAILED)
            return false;
        munmap(hole, span);
        wanted = hole + -(uintptr_t)hole % HUGE_PAGE_BYTES;
    }
    char *base = mmap(wanted, block->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor,
                      (off_t)block->offset);
    if (base == MAP_FAILED)
        return false;
    block->base = base;
    return madvise(base, block->bytes, MADV_DONTFORK) == 0;
}

static struct wire_message loan_of(const amxgemm_client *client, const struct block *block,
                                   struct wire_attach *body)
{
    *body = (struct wire_attach){block->segment, block->bytes, block->offset, 0};
    return (struct wire_message){
        .header = {.type = WIRE_ATTACH, .body_bytes = sizeof *body},
        .body = body,
        .body_bytes = sizeof *body,
        .descriptor = &client->backing.descriptor,
    };
}

/* The gaps are punched because the last daemon may have died before it freed them. */
amxgemm_status block_lend_all(amxgemm_client *client, int64_t deadline)
{
    uint64_t gap = 0;
    const struct block *block;
    TAILQ_FOREACH (block, &client->lent_blocks, in_client) {
        backing_punch(&client->backing, gap, block->offset - gap);
        gap = block->offset + mapped_bytes(block);
        struct wire_attach body;
        amxgemm_status status =
            dial_exchange(&client->dial, loan_of(client, block, &body), deadline);
        if (status != AMXGEMM_OK)
            return status;
    }
    backing_punch(&client->backing, gap, client->backing.bytes - gap);
    return AMXGEMM_OK;
}

static void list_as_lent(amxgemm_client *client, struct block *block)
{
    struct block *before = TAILQ_LAST(&client->lent_blocks, block_list);
    while (before && before->offset > block->offset)
        before = TAILQ_PREV(before, block_list, in_client);
    if (before)
        TAILQ_INSERT_AFTER(&client->lent_blocks, before, block, in_client);
    else
        TAILQ_INSERT_HEAD(&client->lent_blocks, block, in_client);
}

/* Until the block is listed, a new connection knows nothing of it, and must be asked again. */
static amxgemm_status lend(amxgemm_client *client, struct block *block)
{
    for (;;) {
        struct wire_attach body;
        struct call call = {.message = loan_of(client, block, &body)};
        amxgemm_status status = call_make(client, &call);
        client_lock(client);
        bool is_current = call.generation == client->generation;
        if (status != AMXGEMM_OK)
            backing_unreserve(&client->backing, block->offset, mapped_bytes(block));
        else if (is_current)
            list_as_lent(client, block);
        client_unlock(client);
        if (status != AMXGEMM_OK || is_current)
            return status;
    }
}

/* The daemon goes first, so that a block over its limits is refused before it costs anything. */
amxgemm_status block_create(amxgemm_client *client, size_t bytes, struct block **out)
{
    if (bytes > MAX_BLOCK_BYTES)
        return ERROR(LIMIT, "a block of %zu bytes is over the limit of %zu", bytes,
                     MAX_BLOCK_BYTES);
    struct block *block = calloc(1, sizeof *block);
    if (!block)
        return ERROR(NO_MEMORY, "cannot allocate a block's record");
    block->bytes = bytes;
    client_lock(client);
    block->segment = ++client->last_number;
    amxgemm_status status = backing_reserve(&client->backing, mapped_bytes(block), &block->offset);
    client_unlock(client);

    if (status != AMXGEMM_OK || (status = lend(client, block))) {
        free(block);
        return status;
    }
    if (!map(block, client->backing.descriptor) || !populate(block)) {
        error_from_errno("map shared memory");
        block_destroy(client, block);
        return AMXGEMM_ERR_NO_MEMORY;
    }
    *out = block;
    return AMXGEMM_OK;
}

void block_discard(void *block)
{
    const struct block *discarded = block;
    if (discarded->base)
        munmap(discarded->base, discarded->bytes);
    free(block);
}

/* A daemon that is gone, or that is new and never had the block, will not free its pages. */
void block_destroy(amxgemm_client *client, struct block *block)
{
    client_lock(client);
    TAILQ_REMOVE(&client->lent_blocks, block, in_client);
    client_unlock(client);
    amxgemm_status status = call_tell(client, WIRE_DETACH, block->segment);
    if (status == AMXGEMM_ERR_UNAVAILABLE || status == AMXGEMM_ERR_INVALID)
        backing_punch(&client->backing, block->offset, mapped_bytes(block));
    block_discard(block);
}

static struct block *find_locked(amxgemm_client *client, const void *address)
{
    struct block key = {.base = (char *)address - (uintptr_t)address % PAGE_BYTES, .bytes = 1};
    struct block **found = tfind(&key, &client->blocks, compare_ranges);
    return found ? *found : NULL;
}

amxgemm_status block_locate(amxgemm_client *client, const void *start, const struct extent *extent,
                            const char *name, struct wire_matrix *place)
{
    client_lock(client);
    const struct block *found = find_locked(client, start);
    struct block block = found ? *found : (struct block){0};
    client_unlock(client);
    if (!found)
        return argument_check_mapped(start, extent->bytes, name);
    place->segment = block.segment;
    place->offset = (const char *)start - block.base;
    return extent_check_within(extent, name, place->offset, block.bytes, error_text(), ERROR_BYTES);
}

/* Closing the backing would not free it while a forked child has the descriptor. */
void block_destroy_all(amxgemm_client *client)
{
    tdestroy(client->blocks, block_discard);
    backing_punch(&client->backing, 0, client->backing.bytes);
}

amxgemm_status amxgemm_alloc(amxgemm_client *client, size_t bytes, void **out)
{
    if (!out)
        return ERROR(INVALID, "out is NULL");
    *out = NULL;
    if (bytes == 0)
        return ERROR(INVALID, "bytes is 0; a block needs at least 1");
    struct block *block;
    amxgemm_status status;
    if ((status = client_check(client)) || (status = block_create(client, bytes, &block)))
        return status;

    void *base = block->base;
    client_lock(client);
    bool indexed = tsearch(block, &client->blocks, compare_ranges) != NULL;
    client_unlock(client);
    if (!indexed) {
        block_destroy(client, block);
        return ERROR(NO_MEMORY, "cannot index the block");
    }
    *out = base;
    return AMXGEMM_OK;
}

amxgemm_status amxgemm_free(amxgemm_client *client, void *block)
{
    amxgemm_status status = client_check(client);
    if (status != AMXGEMM_OK || !block)
        return status;

    client_lock(client);
    struct block *found = find_locked(client, block);
    bool is_block = found && found->base == block;
    if (is_block)
        tdelete(found, &client->blocks, compare_ranges);
    client_unlock(client);
    if (!is_block)
        return ERROR(INVALID, "%p is not a block from this client's amxgemm_alloc", block);
    block_destroy(client, found);
    return AMXGEMM_OK;
}
