/* Places blocks in the memfd, attaches them to the daemon, and finds them by address. */
#include "client/lib/memory.h"

#include "client/lib/argument.h"
#include "proto/cache.h"
#include "proto/linux.h"

#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* This keeps the arithmetic safe; the daemon's limit is lower. */
#define MAX_BLOCK_BYTES ((size_t)1 << 44)

/* The daemon says BUSY while it expects the memory of a dropped weight, for up to two seconds. */
enum {
    BUSY_PATIENCE_MS = 2000,
    BUSY_RETRY_MS = 4
};

static void free_pages(const struct memory *memory, uint64_t offset, uint64_t bytes)
{
    TEMP_FAILURE_RETRY(fallocate(memory->memfd.number, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                 (off_t)offset, (off_t)bytes));
}

/* ---- Finding a block by address ------------------------------------------------------------- */

static struct block *find(struct memory *memory, const void *address)
{
    struct block key = {
        .mapping = {.base = (char *)address - (uintptr_t)address % PAGE_BYTES, .bytes = 1}};
    struct block **found = tfind(&key, &memory->by_address, block_compare);
    return found ? *found : NULL;
}

amxgemm_status memory_locate(struct memory *memory, const void *start, const struct extent *extent,
                             const char *name, struct wire_matrix *place)
{
    connection_lock(memory->connection);
    const struct block *block = find(memory, start);
    uint64_t offset = block ? (const char *)start - block->mapping.base : 0;
    size_t bytes = block ? block->mapping.bytes : 0;
    if (block && block->state == BLOCK_ATTACHED) {
        place->segment = block->segment;
        place->offset = offset;
    }
    connection_unlock(memory->connection);
    return block ? extent_check_within(extent, name, offset, bytes, error_text(), ERROR_BYTES)
                 : argument_check_mapped(start, extent->bytes, name);
}

/* ---- Creating ------------------------------------------------------------------------------- */

/* Lists the block in the first gap that holds it, aligned to a huge page if it fills one. */
static amxgemm_status find_place(struct memory *memory, struct block *block)
{
    uint64_t bytes = block_place_bytes(block);
    uint64_t alignment = bytes >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : PAGE_BYTES;
    struct block *next;
    TAILQ_FOREACH (next, &memory->blocks, link) {
        if (block->offset + bytes <= next->offset)
            break;
        block->offset = (next->offset + block_place_bytes(next) + alignment - 1) & -alignment;
    }
    uint64_t end = block->offset + bytes;
    if (end > memory->memfd_bytes) {
        amxgemm_status status;
        if ((memory->memfd.number < 0 && (status = transport_create_memfd(&memory->memfd))) ||
            (status = transport_grow_memfd(&memory->memfd, end)))
            return status;
        memory->memfd_bytes = end;
    }
    if (next)
        TAILQ_INSERT_BEFORE(next, block, link);
    else
        TAILQ_INSERT_TAIL(&memory->blocks, block, link);
    block->segment = ++memory->last_segment;
    return AMXGEMM_OK;
}

static struct wire_message attachment(const struct memory *memory, const struct block *block,
                                      struct wire_attach *body)
{
    uint64_t flags =
        WIRE_ATTACH_CLIENT_FREES | (block->kind == BLOCK_CACHE ? WIRE_ATTACH_CACHE : 0);
    *body = (struct wire_attach){block->segment, block->mapping.bytes, block->offset, flags};
    return (struct wire_message){
        .header = {.type = WIRE_ATTACH, .body_bytes = sizeof *body},
        .body = body,
        .body_bytes = sizeof *body,
        .descriptor = &memory->memfd.number,
    };
}

/* Until the block is marked as attached, a new daemon is told nothing of it, and must be asked. */
static amxgemm_status attach(struct memory *memory, struct block *block)
{
    struct connection *connection = memory->connection;
    int64_t deadline = deadline_after_ms(BUSY_PATIENCE_MS);
    while (block->state != BLOCK_ATTACHED) {
        struct wire_attach body;
        struct call call = {.message = attachment(memory, block, &body)};
        amxgemm_status status = connection_call(connection, &call);
        if (status == AMXGEMM_ERR_BUSY && clock_now_ns() < deadline) {
            sleep_ms(BUSY_RETRY_MS);
            continue;
        }
        if (status != AMXGEMM_OK)
            return status == AMXGEMM_ERR_BUSY ? AMXGEMM_ERR_LIMIT : status;
        connection_lock(connection);
        if (call.generation == connection->calls.generation)
            block->state = BLOCK_ATTACHED;
        connection_unlock(connection);
    }
    return AMXGEMM_OK;
}

/* The pages come last, so that a block over the daemon's limits is refused before it costs any. */
static amxgemm_status share(struct memory *memory, struct block *block)
{
    if (!block_map(block, memory->memfd.number))
        return error_from_errno("map shared memory");
    if (block->kind == BLOCK_CACHE)
        *(cache_state *)block->mapping.base = CACHE_IN_USE;
    amxgemm_status status = attach(memory, block);
    if (status != AMXGEMM_OK || block->kind == BLOCK_SPARSE)
        return status;
    if (!block_populate(block, block->mapping.bytes))
        return error_from_errno("get pages for shared memory");
    if (block->kind != BLOCK_CALLERS)
        return AMXGEMM_OK;

    connection_lock(memory->connection);
    bool indexed = tsearch(block, &memory->by_address, block_compare) != NULL;
    connection_unlock(memory->connection);
    return indexed ? AMXGEMM_OK : ERROR(NO_MEMORY, "cannot index the block");
}

amxgemm_status memory_create_block(struct memory *memory, size_t bytes, enum block_kind kind,
                                   struct block **out)
{
    if (bytes > MAX_BLOCK_BYTES)
        return ERROR(LIMIT, "a block of %zu bytes is over the limit of %zu", bytes,
                     MAX_BLOCK_BYTES);
    struct block *block = calloc(1, sizeof *block);
    if (!block)
        return ERROR(NO_MEMORY, "cannot allocate a block's record");
    block->mapping.bytes = bytes;
    block->kind = kind;
    connection_lock(memory->connection);
    amxgemm_status status = find_place(memory, block);
    connection_unlock(memory->connection);

    if (status != AMXGEMM_OK)
        free(block);
    else if ((status = share(memory, block)))
        memory_free_block(memory, block);
    else
        *out = block;
    return status;
}

/* ---- Freeing -------------------------------------------------------------------------------- */

static bool is_evicted(const struct block *block)
{
    const cache_state *state = (cache_state *)block->mapping.base;
    return block->kind == BLOCK_CACHE && state && *state == CACHE_EVICTED;
}

/* Frees the pages and the place of a freed block, unless a call still uses it. */
static void reclaim(struct memory *memory, struct block *block)
{
    connection_lock(memory->connection);
    block->user = calls_find_user(&memory->connection->calls, block->segment, false);
    bool is_in_use = block->user != 0;
    memory->awaiting_calls += is_in_use;
    connection_unlock(memory->connection);
    if (is_in_use)
        return;

    free_pages(memory, block->offset, block_place_bytes(block));
    connection_lock(memory->connection);
    if (!block->is_exposed) {
        TAILQ_REMOVE(&memory->blocks, block, link);
        free(block);
    }
    connection_unlock(memory->connection);
}

/* A daemon that has evicted a cache has detached it, but may still be freeing its pages. Any round
 * trip waits for that, and abandoning no upload has no other effect. */
void memory_free_block(struct memory *memory, struct block *block)
{
    connection_lock(memory->connection);
    bool is_attached = block->state == BLOCK_ATTACHED;
    block->state = BLOCK_FREED;
    connection_unlock(memory->connection);
    if (is_attached && is_evicted(block))
        connection_tell(memory->connection, WIRE_ABANDON, 0);
    else if (is_attached)
        connection_tell(memory->connection, WIRE_DETACH, block->segment);
    block_unmap(block);
    reclaim(memory, block);
}

amxgemm_status memory_free_address(struct memory *memory, void *address)
{
    connection_lock(memory->connection);
    struct block *block = find(memory, address);
    bool is_block = block && block->mapping.base == address;
    if (is_block)
        tdelete(block, &memory->by_address, block_compare);
    connection_unlock(memory->connection);
    if (!is_block)
        return ERROR(INVALID, "%p is not a block from this client's amxgemm_alloc", address);
    memory_free_block(memory, block);
    return AMXGEMM_OK;
}

static struct block *take_waiting(struct memory *memory, uint64_t tag)
{
    struct block *block;
    connection_lock(memory->connection);
    TAILQ_FOREACH (block, &memory->blocks, link)
        if (block->user == tag) /* NOLINT(clang-analyzer-unix.Malloc): it misreads TAILQ_REMOVE */
            break;
    memory->awaiting_calls -= block != NULL;
    connection_unlock(memory->connection);
    return block;
}

void memory_end_call(struct memory *memory, uint64_t tag)
{
    for (struct block *block; memory->awaiting_calls > 0 && (block = take_waiting(memory, tag));)
        reclaim(memory, block);
}

/* ---- Taking over the caller's pages ---------------------------------------------------------- */

amxgemm_status memory_check_range(struct memory *memory, void *start, size_t bytes, bool *is_shared)
{
    if (bytes == 0 || bytes > MAX_BLOCK_BYTES || (uintptr_t)start % PAGE_BYTES != 0)
        return ERROR(INVALID,
                     "%zu bytes from %p cannot be a block, which takes 1 to %zu bytes from "
                     "the start of a page",
                     bytes, start, MAX_BLOCK_BYTES);
    const struct block key = {.mapping = {.base = start, .bytes = bytes}};
    connection_lock(memory->connection);
    struct block **found = tfind(&key, &memory->by_address, block_compare);
    bool is_other = found && ((*found)->mapping.base != start || (*found)->mapping.bytes != bytes);
    *is_shared = found && !(*found)->is_exposed;
    connection_unlock(memory->connection);
    if (is_other)
        return ERROR(INVALID, "%zu bytes from %p overlap a block, and are not the whole of it",
                     bytes, start);
    if (!found && guarded_mapping_overlaps(start, bytes))
        return ERROR(INVALID, "%zu bytes from %p overlap another client's block", bytes, start);
    return found ? AMXGEMM_OK : argument_check_mapped(start, (int64_t)bytes, "start");
}

/* The index gets its entry first, since nothing may fail once the caller's pages are gone. A block
 * that was there is left with no mapping. */
static amxgemm_status move(struct memory *memory, struct block *block, char *start,
                           struct block **replaced)
{
    struct block key = {.mapping = {.base = start, .bytes = block->mapping.bytes}};
    struct block **entry = tsearch(&key, &memory->by_address, block_compare);
    if (!entry)
        return ERROR(NO_MEMORY, "cannot index the block");
    amxgemm_status status = AMXGEMM_OK;
    fork_block();
    if (mremap(block->mapping.base, block_place_bytes(block), block_place_bytes(block),
               MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED) {
        status = error_from_errno("move shared memory");
        if (*entry == &key)
            tdelete(&key, &memory->by_address, block_compare);
    } else {
        if (*entry != &key) {
            *replaced = *entry;
            guarded_mapping_remove(&(*replaced)->mapping);
            (*replaced)->mapping.base = NULL;
        }
        block->mapping.base = start;
        block->kind = BLOCK_CALLERS;
        *entry = block;
    }
    fork_allow();
    return status;
}

amxgemm_status memory_take_over(struct memory *memory, struct block *block, char *start,
                                size_t resident_bytes)
{
    const size_t bytes = block_place_bytes(block);
    struct block *spare = NULL;
    amxgemm_status status;
    if (!block_populate(block, resident_bytes < bytes ? resident_bytes : bytes)) {
        status = error_from_errno("get pages for shared memory");
    } else if (!block_copy_used_pages(block, start)) {
        status = ERROR(INVALID, "some of the %zu bytes from %p cannot be read", bytes, start);
    } else {
        connection_lock(memory->connection);
        status = move(memory, block, start, &spare);
        connection_unlock(memory->connection);
    }
    if (status != AMXGEMM_OK)
        spare = block;
    if (spare)
        memory_free_block(memory, spare);
    return status;
}

/* ---- From one daemon to the next ------------------------------------------------------------ */

static bool evict_if_idle(const struct block *block)
{
    if (block->kind == BLOCK_CACHE)
        cache_claim((cache_state *)block->mapping.base, CACHE_EVICTED);
    return is_evicted(block);
}

/* This is also the time to free what a stalled daemon has written since it woke. */
amxgemm_status memory_restore(struct memory *memory, const struct dial *dial, int64_t deadline)
{
    const struct block *block;
    TAILQ_FOREACH (block, &memory->blocks, link) {
        struct wire_attach body;
        amxgemm_status status = AMXGEMM_OK;
        if (block->state == BLOCK_ATTACHED && !evict_if_idle(block))
            status = dial_exchange(dial, attachment(memory, block, &body), deadline);
        else if (block->state != BLOCK_NEW)
            free_pages(memory, block->offset, block_place_bytes(block));
        if (status != AMXGEMM_OK)
            return status;
    }
    return AMXGEMM_OK;
}

/* Other threads may be using other parts of the block, so it cannot be copied to a new place. But a
 * private mapping of the same pages replaces it in one step, and a locked write that changes
 * nothing then has the kernel copy each page. */
static void make_private(struct memory *memory, struct block *block)
{
    const struct guarded_mapping *mapping = &block->mapping;
    if (!block_remap(block, memory->memfd.number, MAP_PRIVATE)) {
        block_remap(block, memory->memfd.number, MAP_SHARED); /* the failure may have left a hole */
        calls_expose(&memory->connection->calls, block->segment, mapping->base);
        return;
    }

    uint64_t freed = 0;
    for (uint64_t at = 0; at < block_place_bytes(block);) {
        __asm__ volatile("lock orb $0, %0" : "+m"(mapping->base[at]));
        at += PAGE_BYTES;
        if (at - freed == HUGE_PAGE_BYTES || at == block_place_bytes(block)) {
            free_pages(memory, block->offset + freed, at - freed);
            freed = at;
        }
    }
    block->state = BLOCK_WITHDRAWN;
    memory->withdrawals++;
}

/* A daemon writes to the Cs of its ops, and to caches, which it may also evict. */
void memory_withdraw(struct memory *memory)
{
    struct block *block;
    TAILQ_FOREACH (block, &memory->blocks, link) {
        if (block->kind != BLOCK_CACHE &&
            !calls_find_user(&memory->connection->calls, block->segment, true))
            continue;
        block->is_exposed = true;
        if (block->kind == BLOCK_CALLERS && block->state == BLOCK_ATTACHED)
            make_private(memory, block);
    }
}

/* ---- The whole ------------------------------------------------------------------------------ */

void memory_init(struct memory *memory, struct connection *connection)
{
    memory->connection = connection;
    guarded_descriptor_init(&memory->memfd);
    TAILQ_INIT(&memory->blocks);
}

static void keep(void *block)
{
    (void)block;
}

/* The daemon may have the memfd mapped for a while yet, so closing it would not free the pages. */
void memory_close(struct memory *memory)
{
    tdestroy(memory->by_address, keep);
    for (struct block *block = TAILQ_FIRST(&memory->blocks), *next; block; block = next) {
        next = TAILQ_NEXT(block, link);
        block_unmap(block);
        free(block);
    }
    free_pages(memory, 0, memory->memfd_bytes);
}

void memory_destroy(struct memory *memory)
{
    guarded_descriptor_destroy(&memory->memfd);
}
