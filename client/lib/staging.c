/* Hands out each block from its start to its end, and starts again when all of it is back. */
#include "client/lib/staging.h"

#include "proto/cache.h"

#include <stdlib.h>

#define LINE_BYTES ((size_t)64)
#define SMALLEST_BYTES ((size_t)64 << 10)
#define SHARED_BYTES ((size_t)1 << 20) /* the largest block that is made for several leases */
#define MAX_IDLE_BYTES ((size_t)128 << 20)
#define MAX_IDLE_CHUNKS 32

struct chunk {
    struct block *block;
    size_t used_bytes;
    int leases;
    TAILQ_ENTRY(chunk) link;
};

static size_t size_of(const struct chunk *chunk)
{
    return chunk->block->mapping.bytes;
}

static cache_state *state_of(const struct chunk *chunk)
{
    return (cache_state *)chunk->block->mapping.base;
}

void staging_init(struct staging *staging, struct memory *memory)
{
    staging->memory = memory;
    TAILQ_INIT(&staging->chunks);
}

void staging_close(struct staging *staging)
{
    for (struct chunk *chunk = TAILQ_FIRST(&staging->chunks), *next; chunk; chunk = next) {
        next = TAILQ_NEXT(chunk, link);
        free(chunk);
    }
}

/* Takes out the idle chunks that are of no more use, or that more recent ones leave no room for. */
static void take_surplus(struct staging *staging, size_t max_idle_bytes, struct chunk_list *surplus)
{
    size_t idle_bytes = 0;
    int idle_chunks = 0;
    connection_lock(staging->memory->connection);
    for (struct chunk *chunk = TAILQ_FIRST(&staging->chunks), *next; chunk; chunk = next) {
        next = TAILQ_NEXT(chunk, link);
        if (chunk->leases > 0)
            continue;
        if (idle_bytes + size_of(chunk) > max_idle_bytes || idle_chunks == MAX_IDLE_CHUNKS ||
            chunk->block->is_exposed || *state_of(chunk) == CACHE_EVICTED) {
            TAILQ_REMOVE(&staging->chunks, chunk, link);
            TAILQ_INSERT_TAIL(surplus, chunk, link);
        } else {
            idle_bytes += size_of(chunk);
            idle_chunks++;
        }
    }
    connection_unlock(staging->memory->connection);
}

/* Returns whether it freed any. */
static bool trim(struct staging *staging, size_t max_idle_bytes)
{
    struct chunk_list surplus = TAILQ_HEAD_INITIALIZER(surplus);
    take_surplus(staging, max_idle_bytes, &surplus);
    bool freed = !TAILQ_EMPTY(&surplus);
    for (struct chunk *chunk = TAILQ_FIRST(&surplus), *next; chunk; chunk = next) {
        next = TAILQ_NEXT(chunk, link);
        memory_free_block(staging->memory, chunk->block);
        free(chunk);
    }
    return freed;
}

static bool is_shortage(amxgemm_status status)
{
    return status == AMXGEMM_ERR_LIMIT || status == AMXGEMM_ERR_NO_MEMORY;
}

amxgemm_status staging_create_block(struct staging *staging, size_t bytes, enum block_kind kind,
                                    struct block **out)
{
    amxgemm_status status = memory_create_block(staging->memory, bytes, kind, out);
    if (is_shortage(status) && trim(staging, 0))
        status = memory_create_block(staging->memory, bytes, kind, out);
    return status;
}

/* With the lock. */
static void grant(struct staging *staging, struct chunk *chunk, size_t bytes, struct lease *lease)
{
    *lease = (struct lease){chunk, chunk->block->segment, chunk->used_bytes,
                            chunk->block->mapping.base + chunk->used_bytes};
    chunk->used_bytes += bytes;
    chunk->leases++;
    TAILQ_INSERT_HEAD(&staging->chunks, chunk, link);
}

/* A small lease leaves a large block alone, which would otherwise never be idle. Without a chunk,
 * it gives the size of those in use. */
static bool reuse(struct staging *staging, size_t bytes, struct lease *lease, size_t *busy_bytes)
{
    struct chunk *chunk;
    connection_lock(staging->memory->connection);
    TAILQ_FOREACH (chunk, &staging->chunks, link) {
        *busy_bytes += chunk->leases > 0 ? size_of(chunk) : 0;
        bool fits = bytes <= size_of(chunk) - chunk->used_bytes &&
                    (size_of(chunk) <= SHARED_BYTES || size_of(chunk) / 4 <= bytes);
        if (fits && !chunk->block->is_exposed &&
            (chunk->leases > 0 || cache_claim(state_of(chunk), CACHE_IN_USE))) {
            TAILQ_REMOVE(&staging->chunks, chunk, link);
            grant(staging, chunk, bytes, lease);
            break;
        }
    }
    connection_unlock(staging->memory->connection);
    return chunk != NULL;
}

/* Sizes step by a quarter at most, so that calls of varying M can use the same block. Under a deep
 * queue of small calls they double, so that it takes few. */
static size_t generous_size(size_t bytes, size_t busy_bytes)
{
    size_t least = busy_bytes < SMALLEST_BYTES ? SMALLEST_BYTES
                   : busy_bytes < SHARED_BYTES ? busy_bytes
                                               : SHARED_BYTES;
    if (bytes <= least || bytes > MAX_IDLE_BYTES)
        return bytes <= least ? least : bytes;
    size_t step = (size_t)1 << (63 - __builtin_clzl(bytes) - 2);
    return (bytes + step - 1) & -step;
}

amxgemm_status staging_acquire(struct staging *staging, size_t bytes, struct lease *lease)
{
    bytes = (bytes + LINE_BYTES - 1) & -LINE_BYTES;
    size_t busy_bytes = 0;
    if (reuse(staging, bytes, lease, &busy_bytes))
        return AMXGEMM_OK;

    struct chunk *chunk = malloc(sizeof *chunk);
    if (!chunk)
        return ERROR(NO_MEMORY, "cannot allocate a block's record");
    *chunk = (struct chunk){.used_bytes = CACHE_HEADER_BYTES};
    size_t needed = CACHE_HEADER_BYTES + bytes;
    size_t generous = generous_size(needed, busy_bytes);
    amxgemm_status status = staging_create_block(staging, generous, BLOCK_CACHE, &chunk->block);
    if (is_shortage(status) && generous > needed)
        status = staging_create_block(staging, needed, BLOCK_CACHE, &chunk->block);
    if (status != AMXGEMM_OK) {
        free(chunk);
        return status;
    }
    connection_lock(staging->memory->connection);
    grant(staging, chunk, bytes, lease);
    connection_unlock(staging->memory->connection);
    return AMXGEMM_OK;
}

void staging_release(struct staging *staging, struct lease *lease)
{
    struct chunk *chunk = lease->chunk;
    *lease = (struct lease){0};
    if (!chunk)
        return;
    connection_lock(staging->memory->connection);
    bool is_idle = --chunk->leases == 0;
    if (is_idle) {
        chunk->used_bytes = CACHE_HEADER_BYTES;
        *state_of(chunk) = CACHE_IDLE;
    }
    connection_unlock(staging->memory->connection);
    if (is_idle)
        trim(staging, MAX_IDLE_BYTES);
}
