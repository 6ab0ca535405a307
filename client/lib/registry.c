/* A cache of shapes that starts afresh when it is full, the lifeline, and a memo on each ID that
 * needs one. */
#include "client/lib/registry.h"

#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MAX_SHAPES = 65536, /* more than a daemon holds, so only dropped weights can fill it */
    RECALL_BATCH = 256
};

struct memo {
    uint64_t id;
    uint64_t fresh_id; /* or 0 */
    bool is_transient;
    int64_t openings; /* of a version */
    LIST_ENTRY(memo) link;
};

void registry_init(struct registry *registry, struct connection *connection)
{
    registry->connection = connection;
    pthread_mutex_init(&registry->closing, NULL);
    guarded_descriptor_init(&registry->lifeline_out);
    guarded_descriptor_init(&registry->lifeline_in);
}

/* Closing the pipe would not do if a child that was made without fork's handlers has it too. */
void registry_close(struct registry *registry)
{
    if (registry->lifeline_in.number >= 0)
        TEMP_FAILURE_RETRY(write(registry->lifeline_in.number, "", 1));
    tdestroy(registry->shapes, free);
    tdestroy(registry->memos_by_id, free);
    pthread_mutex_destroy(&registry->closing);
}

void registry_destroy(struct registry *registry)
{
    guarded_descriptor_destroy(&registry->lifeline_in);
    guarded_descriptor_destroy(&registry->lifeline_out);
}

/* ---- Memos, with the lock held --------------------------------------------------------------- */

static int compare_memos(const void *left, const void *right)
{
    uint64_t a = ((const struct memo *)left)->id;
    uint64_t b = ((const struct memo *)right)->id;
    return (a > b) - (a < b);
}

/* Zeroes if there is none. */
static struct memo read_memo(const struct registry *registry, uint64_t id)
{
    struct memo memo = {.id = id};
    struct memo **found = tfind(&memo, &registry->memos_by_id, compare_memos);
    return found ? **found : memo;
}

/* One that says nothing is deleted. Returns false without memory for a new one. */
static bool write_memo(struct registry *registry, struct memo text)
{
    bool is_empty = !text.fresh_id && !text.is_transient && text.openings == 0;
    struct memo **found = tfind(&text, &registry->memos_by_id, compare_memos);
    struct memo *memo = found ? *found : NULL;
    if (memo && is_empty) {
        tdelete(memo, &registry->memos_by_id, compare_memos);
        LIST_REMOVE(memo, link);
        free(memo);
    } else if (memo) {
        text.link = memo->link;
        *memo = text;
    } else if (!is_empty) {
        if (!(memo = malloc(sizeof *memo)))
            return false;
        *memo = text;
        if (!tsearch(memo, &registry->memos_by_id, compare_memos)) {
            free(memo);
            return false;
        }
        LIST_INSERT_HEAD(&registry->memos, memo, link);
    }
    return true;
}

/* ---- Shapes --------------------------------------------------------------------------------- */

static int compare_shapes(const void *left, const void *right)
{
    amxgemm_weight_id a = ((const struct shape *)left)->id;
    amxgemm_weight_id b = ((const struct shape *)right)->id;
    return (a > b) - (a < b);
}

static bool recall_shape(struct registry *registry, struct shape *shape)
{
    connection_lock(registry->connection);
    struct shape **found = tfind(shape, &registry->shapes, compare_shapes);
    if (found)
        *shape = **found;
    connection_unlock(registry->connection);
    return found != NULL;
}

/* Without memory, or if another thread was first, this does nothing. */
static void remember_shape(struct registry *registry, const struct shape *shape)
{
    struct shape *copy = malloc(sizeof *copy);
    if (!copy)
        return;
    *copy = *shape;
    connection_lock(registry->connection);
    if (registry->shape_count == MAX_SHAPES) {
        tdestroy(registry->shapes, free);
        registry->shapes = NULL;
        registry->shape_count = 0;
    }
    struct shape **stored = tsearch(copy, &registry->shapes, compare_shapes);
    if (stored && *stored == copy)
        registry->shape_count++;
    else
        free(copy);
    connection_unlock(registry->connection);
}

void registry_learn(struct registry *registry, amxgemm_weight_id id,
                    const struct wire_weight *weight)
{
    remember_shape(registry, &(struct shape){id, weight->n, weight->k, weight->experts});
    connection_lock(registry->connection);
    struct memo memo = read_memo(registry, id);
    memo.fresh_id = weight->fresh_id != id ? weight->fresh_id : 0;
    write_memo(registry, memo);
    connection_unlock(registry->connection);
}

amxgemm_status registry_describe(struct registry *registry, amxgemm_weight_id id,
                                 struct wire_weight *out)
{
    *out = (struct wire_weight){0};
    amxgemm_status status = connection_ask(registry->connection, call_about(WIRE_DESCRIBE, &id),
                                           out, &(size_t){sizeof *out});
    if (status == AMXGEMM_OK)
        registry_learn(registry, id, out);
    return status;
}

amxgemm_status registry_get_shape(struct registry *registry, amxgemm_weight_id id,
                                  struct shape *out)
{
    *out = (struct shape){.id = id};
    if (recall_shape(registry, out))
        return AMXGEMM_OK;
    struct wire_weight weight;
    amxgemm_status status = registry_describe(registry, id, &weight);
    *out = (struct shape){id, weight.n, weight.k, weight.experts};
    return status;
}

/* ---- Holds ---------------------------------------------------------------------------------- */

static struct wire_message lifeline_message(const struct registry *registry)
{
    return (struct wire_message){.header.type = WIRE_LIFELINE,
                                 .descriptor = &registry->lifeline_out.number};
}

static bool create_lifeline(struct registry *registry)
{
    int ends[2] = {-1, -1};
    fork_block();
    bool created = pipe2(ends, O_CLOEXEC) == 0;
    registry->lifeline_out.number = ends[0];
    registry->lifeline_in.number = ends[1];
    fork_allow();
    return created;
}

/* Threads that race here each send it, which does no harm. */
amxgemm_status registry_give_lifeline(struct registry *registry)
{
    connection_lock(registry->connection);
    bool is_known = registry->is_lifeline_known;
    bool exists = registry->lifeline_out.number >= 0 || create_lifeline(registry);
    connection_unlock(registry->connection);
    if (is_known || !exists)
        return is_known ? AMXGEMM_OK : error_from_errno("create a pipe to hold weights with");

    amxgemm_status status =
        connection_ask(registry->connection, lifeline_message(registry), NULL, NULL);
    connection_lock(registry->connection);
    registry->is_lifeline_known |= status == AMXGEMM_OK;
    connection_unlock(registry->connection);
    return status;
}

/* A daemon that refuses, for a limit or for its age, can still serve what it has. */
static amxgemm_status recall(const struct dial *dial, const struct wire_recalled_id *batch,
                             size_t count, int64_t deadline)
{
    struct wire_message message = {
        .header.type = WIRE_RECALL, .tail = batch, .tail_bytes = count * sizeof *batch};
    amxgemm_status status = dial_exchange(dial, message, deadline);
    return status == AMXGEMM_ERR_UNSUPPORTED || status == AMXGEMM_ERR_LIMIT ? AMXGEMM_OK : status;
}

amxgemm_status registry_restore(struct registry *registry, const struct dial *dial,
                                int64_t deadline)
{
    amxgemm_status status = registry->lifeline_out.number >= 0
                                ? dial_exchange(dial, lifeline_message(registry), deadline)
                                : AMXGEMM_OK;
    struct wire_recalled_id batch[RECALL_BATCH + 2];
    size_t count = 0;
    for (const struct memo *memo = LIST_FIRST(&registry->memos); memo && status == AMXGEMM_OK;
         memo = LIST_NEXT(memo, link)) {
        if (memo->fresh_id)
            batch[count++] = (struct wire_recalled_id){memo->id, memo->fresh_id};
        if (memo->is_transient || memo->openings > 0)
            batch[count++] = (struct wire_recalled_id){.id = memo->id};
        if (count >= RECALL_BATCH) {
            status = recall(dial, batch, count, deadline);
            count = 0;
        }
    }
    if (registry->lifeline_out.number >= 0)
        batch[count++] = (struct wire_recalled_id){0}; /* that is all */
    return status == AMXGEMM_OK && count > 0 ? recall(dial, batch, count, deadline) : status;
}

bool registry_is_transient(struct registry *registry, amxgemm_weight_id id)
{
    connection_lock(registry->connection);
    bool is_transient = read_memo(registry, id).is_transient;
    connection_unlock(registry->connection);
    return is_transient;
}

void registry_set_transient(struct registry *registry, amxgemm_weight_id id, bool is_transient)
{
    connection_lock(registry->connection);
    struct memo memo = read_memo(registry, id);
    memo.is_transient = is_transient;
    write_memo(registry, memo);
    connection_unlock(registry->connection);
}

void registry_forget(struct registry *registry, amxgemm_weight_id id)
{
    connection_lock(registry->connection);
    write_memo(registry, (struct memo){.id = id, .openings = read_memo(registry, id).openings});
    connection_unlock(registry->connection);
}

/* Returns how many openings there now are, or -1 without memory. */
static int64_t count_openings(struct registry *registry, uint64_t version, int64_t change)
{
    connection_lock(registry->connection);
    struct memo memo = read_memo(registry, version);
    memo.openings += change;
    bool is_written = write_memo(registry, memo);
    connection_unlock(registry->connection);
    return is_written ? memo.openings : -1;
}

/* It reconnects if need be, since the next daemon may have inherited the hold. */
static void release(struct registry *registry, uint64_t version)
{
    char latest[ERROR_BYTES];
    memcpy(latest, error_text(), sizeof latest);
    connection_ask(registry->connection, call_about(WIRE_RELEASE, &version), NULL, NULL);
    memcpy(error_text(), latest, sizeof latest);
}

amxgemm_status registry_count_opening(struct registry *registry, uint64_t version)
{
    pthread_mutex_lock(&registry->closing);
    bool is_counted = count_openings(registry, version, 1) > 0;
    if (!is_counted)
        release(registry, version);
    pthread_mutex_unlock(&registry->closing);
    return is_counted ? AMXGEMM_OK : ERROR(NO_MEMORY, "cannot allocate a record of the model");
}

void registry_count_closing(struct registry *registry, uint64_t version)
{
    pthread_mutex_lock(&registry->closing);
    if (count_openings(registry, version, -1) == 0)
        release(registry, version);
    pthread_mutex_unlock(&registry->closing);
}
