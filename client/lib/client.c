/* Creates and destroys client handles, joins their layers, and gives the caller its blocks. */
#include "client/lib/client.h"

#include "client/lib/argument.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    DEFAULT_CONNECT_TIMEOUT_MS = 3000,
    DEFAULT_STALL_TIMEOUT_MS = 30000,
    FIRST_OPTIONS_BYTES = offsetof(amxgemm_options, stall_timeout_ms)
};

/* ---- Options -------------------------------------------------------------------------------- */

static const char *setting(const char *variable)
{
    const char *text = secure_getenv(variable);
    return text && *text ? text : NULL;
}

static amxgemm_status choose_transport(amxgemm_transport *transport)
{
    if (*transport > AMXGEMM_TRANSPORT_RING)
        return ERROR(INVALID, "transport %d is not a transport", (int)*transport);
    const char *named = setting("AMXGEMM_TRANSPORT");
    if (*transport != AMXGEMM_TRANSPORT_AUTO || !named)
        return AMXGEMM_OK;
    if (strcmp(named, "socket") == 0)
        *transport = AMXGEMM_TRANSPORT_SOCKET;
    else if (strcmp(named, "ring") == 0)
        *transport = AMXGEMM_TRANSPORT_RING;
    else
        return ERROR(INVALID, "AMXGEMM_TRANSPORT \"%s\" is neither socket nor ring", named);
    return AMXGEMM_OK;
}

static amxgemm_status choose_stall_timeout(int64_t *timeout_ms)
{
    const char *text = setting("AMXGEMM_STALL_TIMEOUT_MS");
    if (*timeout_ms == 0 && text) {
        char *end;
        *timeout_ms = strtoll(text, &end, 10);
        if (*end != '\0')
            return ERROR(INVALID, "AMXGEMM_STALL_TIMEOUT_MS \"%s\" is not a whole number", text);
    }
    if (*timeout_ms == 0)
        *timeout_ms = DEFAULT_STALL_TIMEOUT_MS;
    if (deadline_after_ms(*timeout_ms) == DEADLINE_NEVER)
        *timeout_ms = -1;
    return AMXGEMM_OK;
}

static amxgemm_status import_options(amxgemm_options *options, const amxgemm_options *theirs)
{
    *options = amxgemm_options_init();
    amxgemm_status status;
    if (theirs && (status = argument_import(options, sizeof *options, theirs, FIRST_OPTIONS_BYTES,
                                            "amxgemm_options")))
        return status;
    if (options->connect_timeout_ms < 0)
        return ERROR(INVALID, "connect_timeout_ms %" PRId64 " is negative",
                     options->connect_timeout_ms);
    if (options->connect_timeout_ms == 0)
        options->connect_timeout_ms = DEFAULT_CONNECT_TIMEOUT_MS;
    status = choose_transport(&options->transport);
    return status == AMXGEMM_OK ? choose_stall_timeout(&options->stall_timeout_ms) : status;
}

/* ---- The connection's hooks ----------------------------------------------------------------- */

static amxgemm_status restore(void *context, const struct dial *dial, int64_t deadline)
{
    amxgemm_client *client = context;
    amxgemm_status status = registry_restore(&client->registry, dial, deadline);
    return status == AMXGEMM_OK ? memory_restore(&client->memory, dial, deadline) : status;
}

static void on_stall(void *client)
{
    memory_withdraw(&((amxgemm_client *)client)->memory);
}

static void on_change(void *client)
{
    tickets_refresh_event(client);
}

/* ---- Handles -------------------------------------------------------------------------------- */

/* Noticing a fork this way costs no system call, and works however the child was made. */
static bool *create_fork_marker(void)
{
    bool *marker =
        mmap(NULL, sizeof *marker, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (marker == MAP_FAILED)
        return NULL;
    if (madvise(marker, sizeof *marker, MADV_WIPEONFORK) != 0) {
        munmap(marker, sizeof *marker);
        return NULL;
    }
    *marker = true;
    return marker;
}

static amxgemm_client *create_client(const amxgemm_options *options)
{
    amxgemm_client *client = calloc(1, sizeof *client);
    if (!client || !(client->is_creator = create_fork_marker())) {
        free(client);
        return NULL;
    }
    connection_init(&client->connection, options,
                    (struct connection_hooks){client, restore, on_stall, on_change});
    memory_init(&client->memory, &client->connection);
    staging_init(&client->staging, &client->memory);
    registry_init(&client->registry, &client->connection);
    tickets_init(&client->tickets);
    return client;
}

amxgemm_status amxgemm_connect(const char *socket_path, const amxgemm_options *options,
                               amxgemm_client **out)
{
    if (!out)
        return ERROR(INVALID, "out is NULL");
    *out = NULL;
    amxgemm_options ours;
    amxgemm_status status = import_options(&ours, options);
    if (status != AMXGEMM_OK)
        return status;
    amxgemm_client *client = create_client(&ours);
    if (!client)
        return error_from_errno("allocate the client");

    status = connection_open(&client->connection, socket_path);
    if (status == AMXGEMM_OK)
        *out = client;
    else
        amxgemm_disconnect(client);
    return status;
}

void amxgemm_disconnect(amxgemm_client *client)
{
    if (!client)
        return;
    /* A child must not end the parent's connection, has none of the blocks, and may have caught the
     * lists in the middle of another thread's change. It only drops its descriptors. */
    if (*client->is_creator) {
        connection_close(&client->connection);
        tickets_close(&client->tickets);
        registry_close(&client->registry);
        staging_close(&client->staging);
        memory_close(&client->memory);
    }
    event_close(&client->tickets.event);
    registry_destroy(&client->registry);
    memory_destroy(&client->memory);
    connection_destroy(&client->connection);
    munmap(client->is_creator, sizeof *client->is_creator);
    free(client);
}

/* ---- Blocks --------------------------------------------------------------------------------- */

amxgemm_status amxgemm_alloc(amxgemm_client *client, size_t bytes, void **out)
{
    if (!out)
        return ERROR(INVALID, "out is NULL");
    *out = NULL;
    if (bytes == 0)
        return ERROR(INVALID, "bytes is 0; a block needs at least 1");
    struct block *block;
    amxgemm_status status;
    if (!(status = client_check(client)) &&
        !(status = staging_create_block(&client->staging, bytes, BLOCK_CALLERS, &block)))
        *out = block->mapping.base;
    return status;
}

amxgemm_status amxgemm_share(amxgemm_client *client, void *start, size_t bytes,
                             size_t resident_bytes)
{
    bool is_shared;
    struct block *block;
    amxgemm_status status;
    if ((status = client_check(client)) ||
        (status = memory_check_range(&client->memory, start, bytes, &is_shared)) || is_shared ||
        (status = staging_create_block(&client->staging, bytes, BLOCK_SPARSE, &block)))
        return status;
    return memory_take_over(&client->memory, block, start, resident_bytes);
}

amxgemm_status amxgemm_free(amxgemm_client *client, void *block)
{
    amxgemm_status status = client_check(client);
    return status == AMXGEMM_OK && block ? memory_free_address(&client->memory, block) : status;
}
