/* Opens, lists and drops models. An open one has a copy of its manifest, and an index into that. */
#include "client/lib/model.h"

#include "client/lib/argument.h"
#include "proto/manifest.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#define READ_BATCH_BYTES ((size_t)4 << 20)

enum {
    /* A version can be replaced, or its daemon die, or another thread close it, between finding it
     * and reading its manifest. */
    MAX_OPENING_ATTEMPTS = 16
};

struct amxgemm_model {
    amxgemm_client *client;
    pid_t creator;
    struct wire_model description;
    struct manifest *manifest;
    const struct manifest_entry **entries;
    char name[];
};

static amxgemm_status read_bytes(amxgemm_client *client, uint64_t id, uint64_t offset, size_t bytes,
                                 char *out)
{
    struct lease lease = {0};
    amxgemm_status status = staging_acquire(
        &client->staging, bytes < READ_BATCH_BYTES ? bytes : READ_BATCH_BYTES, &lease);
    for (size_t done = 0, count; status == AMXGEMM_OK && done < bytes; done += count) {
        count = bytes - done < READ_BATCH_BYTES ? bytes - done : READ_BATCH_BYTES;
        struct wire_read request = {id, (int64_t)(offset + done), (int64_t)count,
                                    .out = {lease.segment, lease.offset, 0}};
        struct wire_message message = {
            .header.type = WIRE_READ, .body = &request, .body_bytes = sizeof request};
        if ((status = connection_ask(&client->connection, message, NULL, NULL)) == AMXGEMM_OK)
            memcpy(out + done, lease.data, count);
    }
    staging_release(&client->staging, &lease);
    return status;
}

/* ---- Opening and closing --------------------------------------------------------------------- */

static amxgemm_status ask_to_open(amxgemm_client *client, const char *name, uint64_t version,
                                  struct wire_model *description)
{
    struct wire_message message = call_with_name(call_about(WIRE_OPEN, &version), name);
    return connection_ask(&client->connection, message, description,
                          &(size_t){sizeof *description});
}

static amxgemm_status read_manifest(amxgemm_model *model)
{
    const struct wire_model *description = &model->description;
    model->manifest = malloc(description->manifest_bytes);
    model->entries = calloc(description->entries + 1, sizeof(struct manifest_entry *));
    if (!model->manifest || !model->entries)
        return ERROR(NO_MEMORY, "cannot allocate the table of %" PRId64 " entries",
                     description->entries);
    amxgemm_status status = read_bytes(model->client, description->manifest, 0,
                                       description->manifest_bytes, (char *)model->manifest);
    if (status != AMXGEMM_OK)
        return status;
    const char *fault = manifest_check(model->manifest, description->manifest_bytes);
    if (fault || model->manifest->count != description->entries)
        return ERROR(UNSUPPORTED, "this library cannot read the model's table of entries: %s",
                     fault ? fault : "its count is wrong");

    const struct manifest_entry *entry = manifest_first(model->manifest);
    for (int64_t i = 0; i < description->entries; i++, entry = manifest_next(entry))
        model->entries[i] = entry;
    return AMXGEMM_OK;
}

static void destroy(amxgemm_model *model)
{
    free(model->entries);
    free(model->manifest);
    free(model);
}

/* It asks again once the opening is counted. Until then another thread's close, or a new daemon,
 * may have undone the hold; from then on neither can. */
amxgemm_status model_open_held(amxgemm_client *client, const char *name, uint64_t version,
                               amxgemm_model **out)
{
    amxgemm_status status = registry_count_opening(&client->registry, version);
    if (status != AMXGEMM_OK)
        return status;
    size_t name_bytes = strlen(name) + 1;
    amxgemm_model *model = calloc(1, sizeof *model + name_bytes);
    if (!model) {
        registry_count_closing(&client->registry, version);
        return ERROR(NO_MEMORY, "cannot allocate the model");
    }
    model->client = client;
    model->creator = getpid();
    memcpy(model->name, name, name_bytes);
    if ((status = ask_to_open(client, name, version, &model->description)) ||
        (status = read_manifest(model))) {
        registry_count_closing(&client->registry, version);
        destroy(model);
        return status;
    }
    *out = model;
    return AMXGEMM_OK;
}

amxgemm_status amxgemm_model_open(amxgemm_client *client, const char *name, uint64_t version,
                                  amxgemm_model **out)
{
    if (!out)
        return ERROR(INVALID, "out is NULL");
    *out = NULL;
    amxgemm_status status;
    if ((status = client_check(client)) || (status = argument_check_name(name)) ||
        (status = registry_give_lifeline(&client->registry)))
        return status;
    for (int attempts = 1;; attempts++) {
        struct wire_model found = {0};
        if ((status = ask_to_open(client, name, version, &found)) == AMXGEMM_OK)
            status = model_open_held(client, name, found.version, out);
        bool has_slipped =
            status == AMXGEMM_ERR_INTERRUPTED || (status == AMXGEMM_ERR_NOT_FOUND && found.version);
        if (!has_slipped || attempts == MAX_OPENING_ATTEMPTS)
            return status;
    }
}

void amxgemm_model_close(amxgemm_model *model)
{
    if (!model)
        return;
    if (model->creator == getpid())
        registry_count_closing(&model->client->registry, model->description.version);
    destroy(model);
}

/* ---- Describing ------------------------------------------------------------------------------ */

static amxgemm_model_info info_of(const struct wire_model *description, const char *name,
                                  const char *prefix)
{
    return (amxgemm_model_info){
        .struct_size = sizeof(amxgemm_model_info),
        .name = name,
        .prefix = prefix,
        .version = description->version,
        .entries = description->entries,
        .bytes = description->bytes,
        .flags = description->flags,
        .owner = description->owner,
    };
}

amxgemm_status amxgemm_model_describe(const amxgemm_model *model, amxgemm_model_info *out)
{
    if (!model)
        return ERROR(INVALID, "the model is NULL");
    amxgemm_status status = argument_check_size(out, sizeof *out, "amxgemm_model_info");
    if (status != AMXGEMM_OK)
        return status;
    amxgemm_model_info info = info_of(&model->description, model->name, model->manifest->prefix);
    argument_export(out, &info, sizeof info);
    return AMXGEMM_OK;
}

static amxgemm_status export_entry(const struct manifest_entry *stored, amxgemm_entry *out)
{
    amxgemm_status status = argument_check_size(out, sizeof *out, "amxgemm_entry");
    if (status != AMXGEMM_OK)
        return status;
    amxgemm_entry entry = {
        .name = stored->name,
        .kind = stored->kind,
        .rank = stored->rank,
        .type = stored->type,
        .bytes = stored->bytes,
        .weight = stored->kind == AMXGEMM_ENTRY_WEIGHT ? stored->id : 0,
        .layout = stored->layout,
    };
    memcpy(entry.shape, stored->shape, sizeof entry.shape);
    argument_export(out, &entry, sizeof entry);
    return AMXGEMM_OK;
}

amxgemm_status amxgemm_model_entry(const amxgemm_model *model, int64_t index, amxgemm_entry *out)
{
    if (!model)
        return ERROR(INVALID, "the model is NULL");
    if (index < 0 || index >= model->description.entries)
        return ERROR(INVALID, "index %" PRId64 " is outside the model's %" PRId64 " entries", index,
                     model->description.entries);
    return export_entry(model->entries[index], out);
}

static int compare_name_with_entry(const void *name, const void *entry)
{
    return strcmp(name, (*(const struct manifest_entry *const *)entry)->name);
}

static amxgemm_status find(const amxgemm_model *model, const char *name,
                           const struct manifest_entry **out)
{
    if (!model)
        return ERROR(INVALID, "the model is NULL");
    amxgemm_status status = argument_check_name(name);
    if (status != AMXGEMM_OK)
        return status;
    const struct manifest_entry *const *found =
        bsearch(name, model->entries, model->description.entries, sizeof(struct manifest_entry *),
                compare_name_with_entry);
    if (!found)
        return ERROR(NOT_FOUND, "model \"%.250s\" has no entry named \"%.250s\"", model->name,
                     name);
    *out = *found;
    return AMXGEMM_OK;
}

amxgemm_status amxgemm_model_find(const amxgemm_model *model, const char *name, amxgemm_entry *out)
{
    const struct manifest_entry *entry;
    amxgemm_status status = find(model, name, &entry);
    return status == AMXGEMM_OK ? export_entry(entry, out) : status;
}

amxgemm_status amxgemm_model_read(amxgemm_model *model, const char *name, uint64_t offset,
                                  size_t bytes, void *out)
{
    const struct manifest_entry *entry;
    amxgemm_status status;
    if ((status = find(model, name, &entry)) || (status = client_check(model->client)))
        return status;
    if (entry->kind == AMXGEMM_ENTRY_WEIGHT)
        return ERROR(INVALID, "\"%.250s\" is a weight; use amxgemm_read_rows", name);
    if (offset > entry->bytes || bytes > entry->bytes - offset)
        return ERROR(INVALID, "%zu bytes from %" PRIu64 " pass the end of the entry's %" PRIu64,
                     bytes, offset, entry->bytes);
    if (bytes == 0 || (status = client_check_bytes(model->client, out, (int64_t)bytes, "out")))
        return status;
    if (entry->id == 0) {
        memcpy(out, manifest_inline(entry) + offset, bytes);
        return AMXGEMM_OK;
    }
    status = read_bytes(model->client, entry->id, offset, bytes, out);
    if (status == AMXGEMM_ERR_NOT_FOUND)
        error_prefix("\"%.100s\" in model \"%.100s\"", name, model->name);
    return status;
}

/* ---- By name --------------------------------------------------------------------------------- */

amxgemm_status amxgemm_model_list(amxgemm_client *client,
                                  int (*visit)(const amxgemm_model_info *info, void *context),
                                  void *context)
{
    if (!visit)
        return ERROR(INVALID, "visit is NULL");
    amxgemm_status status = client_check(client);
    for (uint64_t cursor = 0; status == AMXGEMM_OK;) {
        struct wire_listed_model listed = {0};
        status = connection_ask(&client->connection, call_about(WIRE_NEXT_MODEL, &cursor), &listed,
                                &(size_t){sizeof listed});
        amxgemm_model_info info = info_of(&listed.model, listed.name, listed.prefix);
        if (status != AMXGEMM_OK || listed.next == 0 || visit(&info, context) != 0)
            break;
        cursor = listed.next;
    }
    return status;
}

/* By its version, so that a repeat cannot drop another model. One that has been replaced meanwhile
 * is found again. */
amxgemm_status amxgemm_model_drop(amxgemm_client *client, const char *name)
{
    amxgemm_status status;
    if ((status = client_check(client)) || (status = argument_check_name(name)))
        return status;
    for (;;) {
        uint64_t version = 0;
        struct wire_message find = {.header.type = WIRE_FIND_MODEL};
        if ((status = connection_ask(&client->connection, call_with_name(find, name), &version,
                                     &(size_t){sizeof version})))
            return status;
        struct call call = {.message = call_about(WIRE_DROP, &version)};
        if ((status = connection_call(&client->connection, &call)) != AMXGEMM_ERR_NOT_FOUND)
            return status;
        if (call.was_begun) /* the daemon may have dropped it just before it died */
            return AMXGEMM_OK;
    }
}
