/* A cache of shapes that starts afresh when it is full, and a sorted array of holds. */
#include "client/lib/registry.h"

#include <search.h>
#include <stdlib.h>

enum {
    MAX_SHAPES = 65536 /* more than a daemon holds, so only dropped weights can fill it */
};

struct hold {
    amxgemm_weight_id id;
    enum hold_kind kind;
};

void registry_close(struct registry *registry)
{
    tdestroy(registry->shapes, free);
    free(registry->holds);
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

amxgemm_status registry_get_shape(struct registry *registry, amxgemm_weight_id id,
                                  struct shape *out)
{
    *out = (struct shape){.id = id};
    if (recall_shape(registry, out))
        return AMXGEMM_OK;

    struct wire_weight weight = {0};
    amxgemm_status status = connection_ask(registry->connection, call_about(WIRE_DESCRIBE, &id),
                                           &weight, &(size_t){sizeof weight});
    if (status == AMXGEMM_OK) {
        *out = (struct shape){.id = id, .n = weight.n, .k = weight.k};
        remember_shape(registry, out);
    }
    return status;
}

/* ---- Holds ---------------------------------------------------------------------------------- */

/* Where the ID is, or would go. */
static size_t find_hold(const struct registry *registry, amxgemm_weight_id id)
{
    size_t low = 0;
    for (size_t high = registry->hold_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (registry->holds[middle].id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static enum hold_kind kind_at(const struct registry *registry, size_t index, amxgemm_weight_id id)
{
    bool is_held = index < registry->hold_count && registry->holds[index].id == id;
    return is_held ? registry->holds[index].kind : HOLD_NONE;
}

static void count_transient(struct registry *registry, enum hold_kind kind, int change)
{
    registry->transient_count += kind == HOLD_TRANSIENT ? change : 0;
    registry->connection->has_holds = registry->transient_count > 0;
}

static void remove_hold(struct registry *registry, size_t index)
{
    struct hold *hold = &registry->holds[index];
    count_transient(registry, hold->kind, -1);
    memmove(hold, hold + 1, (--registry->hold_count - index) * sizeof *hold);
}

/* Without memory it is not renewed, and after a restart lasts as long as this process. */
static void insert_hold(struct registry *registry, size_t index, struct hold hold)
{
    if (registry->hold_count == registry->hold_capacity) {
        size_t capacity = 2 * registry->hold_capacity + 1;
        struct hold *grown = reallocarray(registry->holds, capacity, sizeof *grown);
        if (!grown)
            return;
        registry->holds = grown;
        registry->hold_capacity = capacity;
    }
    struct hold *place = &registry->holds[index];
    memmove(place + 1, place, (registry->hold_count++ - index) * sizeof *place);
    *place = hold;
    count_transient(registry, hold.kind, 1);
}

enum hold_kind registry_get_hold(struct registry *registry, amxgemm_weight_id id)
{
    connection_lock(registry->connection);
    enum hold_kind kind = kind_at(registry, find_hold(registry, id), id);
    connection_unlock(registry->connection);
    return kind;
}

void registry_set_hold(struct registry *registry, amxgemm_weight_id id, enum hold_kind kind,
                       uint64_t generation)
{
    struct connection *connection = registry->connection;
    connection_lock(connection);
    size_t index = find_hold(registry, id);
    if (kind_at(registry, index, id) != HOLD_NONE)
        remove_hold(registry, index);
    if (kind != HOLD_NONE)
        insert_hold(registry, index, (struct hold){id, kind});
    connection_unlock(connection);
    if (kind != HOLD_NONE && connection->calls.generation != generation) /* it missed the renewal */
        connection_tell(connection, WIRE_HOLD, id);
}

amxgemm_status registry_renew_holds(struct registry *registry, const struct dial *dial,
                                    int64_t deadline)
{
    for (size_t index = registry->hold_count; index-- > 0;) {
        amxgemm_status status =
            dial_exchange(dial, call_about(WIRE_HOLD, &registry->holds[index].id), deadline);
        if (status == AMXGEMM_ERR_NOT_FOUND) /* whoever uses it will hear of that */
            remove_hold(registry, index);
        else if (status != AMXGEMM_OK)
            return status;
    }
    return AMXGEMM_OK;
}
