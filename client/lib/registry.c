/* A cache of shapes that starts afresh when it is full, the lifeline, and a set of IDs. */
#include "client/lib/registry.h"

#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MAX_SHAPES = 65536 /* more than a daemon holds, so only dropped weights can fill it */
};

void registry_init(struct registry *registry, struct connection *connection)
{
    registry->connection = connection;
    guarded_descriptor_init(&registry->lifeline_out);
    guarded_descriptor_init(&registry->lifeline_in);
}

static void keep(void *key)
{
    (void)key;
}

/* Closing the pipe would not do if a child that was made without fork's handlers has it too. */
void registry_close(struct registry *registry)
{
    if (registry->lifeline_in.number >= 0)
        TEMP_FAILURE_RETRY(write(registry->lifeline_in.number, "", 1));
    tdestroy(registry->shapes, free);
    tdestroy(registry->transients, keep);
}

void registry_destroy(struct registry *registry)
{
    guarded_descriptor_destroy(&registry->lifeline_in);
    guarded_descriptor_destroy(&registry->lifeline_out);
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
        *out = (struct shape){.id = id, .n = weight.n, .k = weight.k, .experts = weight.experts};
        remember_shape(registry, out);
    }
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

amxgemm_status registry_show_lifeline(struct registry *registry, const struct dial *dial,
                                      int64_t deadline)
{
    bool exists = registry->lifeline_out.number >= 0;
    return exists ? dial_exchange(dial, lifeline_message(registry), deadline) : AMXGEMM_OK;
}

/* The IDs are themselves the keys of their tree. */
static void *as_key(amxgemm_weight_id id)
{
    return (void *)(uintptr_t)id; // NOLINT(performance-no-int-to-ptr)
}

static int compare_keys(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

bool registry_is_transient(struct registry *registry, amxgemm_weight_id id)
{
    connection_lock(registry->connection);
    bool is_transient = tfind(as_key(id), &registry->transients, compare_keys) != NULL;
    connection_unlock(registry->connection);
    return is_transient;
}

void registry_set_transient(struct registry *registry, amxgemm_weight_id id, bool is_transient)
{
    connection_lock(registry->connection);
    if (is_transient)
        tsearch(as_key(id), &registry->transients, compare_keys);
    else
        tdelete(as_key(id), &registry->transients, compare_keys);
    connection_unlock(registry->connection);
}
