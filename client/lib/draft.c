/* Collects a model's entries while the daemon keeps their contents, and publishes them together. */
#include "client/lib/draft.h"

#include "client/lib/argument.h"
#include "client/lib/model.h"
#include "client/lib/register.h"
#include "proto/dtype.h"
#include "proto/manifest.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <unistd.h>

struct amxgemm_draft {
    amxgemm_client *client;
    pid_t creator;
    struct wire_drafted theirs;
    uint32_t flags;
    bool has_just_sent;
    char name[WIRE_MAX_NAME_BYTES + 1], prefix[WIRE_MAX_NAME_BYTES + 1];

    struct manifest_entry **entries; /* in the order of their adding */
    size_t count, capacity;
    void *names; /* a tsearch tree of theirs */
    size_t manifest_bytes;
};

static amxgemm_status check_draft(const amxgemm_draft *draft)
{
    return draft ? client_check(draft->client) : ERROR(INVALID, "the draft is NULL");
}

static amxgemm_status take_names(amxgemm_draft *draft, const amxgemm_model_desc *desc)
{
    size_t prefix_bytes = desc->prefix ? strlen(desc->prefix) : strlen(desc->name) + 1;
    if (prefix_bytes > WIRE_MAX_NAME_BYTES)
        return ERROR(LIMIT, "the prefix has %zu bytes; the limit is %d", prefix_bytes,
                     WIRE_MAX_NAME_BYTES);
    memcpy(draft->name, desc->name, strlen(desc->name));
    stpcpy(stpcpy(draft->prefix, desc->prefix ? desc->prefix : desc->name),
           desc->prefix ? "" : "/");
    draft->manifest_bytes = manifest_head_bytes(prefix_bytes);
    return AMXGEMM_OK;
}

amxgemm_status amxgemm_draft_begin(amxgemm_client *client, const amxgemm_model_desc *desc,
                                   amxgemm_draft **out)
{
    if (!out)
        return ERROR(INVALID, "out is NULL");
    *out = NULL;
    amxgemm_model_desc ours;
    amxgemm_status status;
    if ((status = client_check(client)) ||
        (status = argument_import(&ours, sizeof ours, desc, sizeof ours, "amxgemm_model_desc")) ||
        (status = argument_check_name(ours.name)))
        return status;
    if (ours.reserved != 0)
        return ERROR(UNSUPPORTED, "the amxgemm_model_desc sets its reserved field");
    amxgemm_draft *draft = malloc(sizeof *draft);
    if (!draft)
        return ERROR(NO_MEMORY, "cannot allocate the draft");
    *draft = (amxgemm_draft){.client = client, .creator = getpid(), .flags = ours.flags};

    const struct wire_draft request = {ours.flags};
    struct wire_message message = {
        .header.type = WIRE_DRAFT, .body = &request, .body_bytes = sizeof request};
    if ((status = take_names(draft, &ours)) ||
        (status = offer_ask(client, call_with_name(message, ours.name), &draft->theirs,
                            &(size_t){sizeof draft->theirs}))) {
        free(draft);
        return status;
    }
    *out = draft;
    return AMXGEMM_OK;
}

static void keep(void *name)
{
    (void)name;
}

void amxgemm_draft_discard(amxgemm_draft *draft)
{
    if (!draft)
        return;
    if (draft->creator == getpid())
        connection_tell(&draft->client->connection, WIRE_DISCARD, draft->theirs.draft);
    tdestroy(draft->names, keep);
    for (size_t i = 0; i < draft->count; i++)
        free(draft->entries[i]);
    free(draft->entries);
    free(draft);
}

/* ---- Adding ---------------------------------------------------------------------------------- */

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

static amxgemm_status begin_entry(amxgemm_draft *draft, const char *name)
{
    draft->has_just_sent = false;
    amxgemm_status status = argument_check_name(name);
    if (status == AMXGEMM_OK && tfind(name, &draft->names, compare_names))
        return ERROR(EXISTS, "the draft has an entry named \"%.500s\" already", name);
    return status;
}

bool draft_has_just_sent(const amxgemm_draft *draft)
{
    return draft->has_just_sent;
}

static struct destination destination_in(amxgemm_draft *draft, const char *flat_name)
{
    return (struct destination){flat_name, .draft = draft->theirs,
                                .was_sent = &draft->has_just_sent};
}

static bool make_room(amxgemm_draft *draft)
{
    if (draft->count < draft->capacity)
        return true;
    size_t capacity = 2 * draft->capacity + 16;
    struct manifest_entry **grown =
        reallocarray(draft->entries, capacity, sizeof(struct manifest_entry *));
    if (grown) {
        draft->entries = grown;
        draft->capacity = capacity;
    }
    return grown != NULL;
}

/* `fields` lacks only the name. `data` is for an entry that is inline. */
static amxgemm_status add(amxgemm_draft *draft, struct manifest_entry *fields, const char *name,
                          const void *data)
{
    fields->name_bytes = (uint16_t)strlen(name);
    size_t bytes = manifest_entry_bytes(fields);
    if (draft->manifest_bytes + bytes > MANIFEST_MAX_BYTES)
        return ERROR(LIMIT, "with %zu entries, the model's table is at its limit of %d bytes",
                     draft->count, MANIFEST_MAX_BYTES);
    struct manifest_entry *entry = make_room(draft) ? calloc(1, bytes) : NULL;
    if (entry) {
        *entry = *fields;
        memcpy(entry->name, name, entry->name_bytes);
    }
    if (!entry || !tsearch(entry->name, &draft->names, compare_names)) {
        free(entry);
        return ERROR(NO_MEMORY, "cannot allocate an entry");
    }
    if (entry->id == 0 && entry->bytes > 0)
        memcpy(manifest_inline(entry), data, entry->bytes);
    draft->entries[draft->count++] = entry;
    draft->manifest_bytes += bytes;
    return AMXGEMM_OK;
}

/* As checkpoints do. */
static void spell_type(char type[MANIFEST_TYPE_BYTES], amxgemm_dtype dtype)
{
    const char *name = dtype == AMXGEMM_S8        ? "i8"
                       : dtype == AMXGEMM_S4      ? "i4"
                       : dtype == AMXGEMM_F8_E4M3 ? "f8_e4m3"
                                                  : dtype_name(dtype);
    for (size_t i = 0; name[i]; i++)
        type[i] = (char)(name[i] >= 'a' ? name[i] - 'a' + 'A' : name[i]);
}

static amxgemm_status check_flat_name(const amxgemm_draft *draft, const char *name)
{
    size_t bytes = strlen(draft->prefix) + strlen(name);
    if (bytes > WIRE_MAX_NAME_BYTES)
        return ERROR(LIMIT, "with the prefix, the name has %zu bytes; the limit is %d", bytes,
                     WIRE_MAX_NAME_BYTES);
    return AMXGEMM_OK;
}

static amxgemm_status describe_pinned(amxgemm_draft *draft, uint64_t id, amxgemm_weight_info *out)
{
    amxgemm_status status = amxgemm_describe(draft->client, id, out);
    if (status == AMXGEMM_ERR_NOT_FOUND)
        return ERROR(INTERRUPTED, "the draft was lost with its connection; begin it again");
    return status;
}

static void shape_weight(struct manifest_entry *entry, struct shape shape, amxgemm_layout layout)
{
    entry->kind = AMXGEMM_ENTRY_WEIGHT;
    entry->layout = (uint8_t)layout;
    if (shape.experts > 0)
        entry->shape[entry->rank++] = shape.experts;
    entry->shape[entry->rank++] = layout == AMXGEMM_NK ? shape.n : shape.k;
    entry->shape[entry->rank++] = layout == AMXGEMM_NK ? shape.k : shape.n;
}

amxgemm_status amxgemm_draft_add_weight(amxgemm_draft *draft, const amxgemm_weight_desc *desc,
                                        size_t experts, amxgemm_weight_info *out)
{
    amxgemm_weight_desc ours;
    amxgemm_status status;
    if ((status = check_draft(draft)) || (status = register_import(&ours, desc)) ||
        (status = begin_entry(draft, ours.name)) ||
        (out && (status = argument_check_size(out, sizeof *out, "amxgemm_weight_info"))))
        return status;
    if (ours.flags != 0)
        return ERROR(INVALID, "flags %#" PRIx32 " must be 0; a model's own flags apply",
                     ours.flags);

    struct manifest_entry entry = {0};
    const struct flat_name flat = manifest_flat_name(draft->prefix, ours.name);
    if ((status = check_flat_name(draft, ours.name)) ||
        (status = register_weight(draft->client, destination_in(draft, flat.text), desc, experts,
                                  &entry.id)) ||
        (out && (status = describe_pinned(draft, entry.id, out))))
        return status;
    shape_weight(&entry, (struct shape){entry.id, ours.n, ours.k, (int64_t)experts}, ours.layout);
    spell_type(entry.type, ours.dtype);
    return add(draft, &entry, ours.name, NULL);
}

/* Takes its name and type. */
static amxgemm_status import_entry(amxgemm_draft *draft, amxgemm_entry *ours,
                                   struct manifest_entry *fields, const amxgemm_entry *theirs)
{
    amxgemm_status status;
    if ((status = check_draft(draft)) ||
        (status = argument_import(ours, sizeof *ours, theirs, sizeof *ours, "amxgemm_entry")) ||
        (status = begin_entry(draft, ours->name)))
        return status;
    const char *type = ours->type ? ours->type : "";
    if (ours->reserved != 0)
        return ERROR(UNSUPPORTED, "the amxgemm_entry sets its reserved field");
    if (strlen(type) >= MANIFEST_TYPE_BYTES)
        return ERROR(LIMIT, "the type has %zu bytes; the limit is %d", strlen(type),
                     MANIFEST_TYPE_BYTES - 1);
    memset(fields, 0, sizeof *fields);
    stpcpy(fields->type, type);
    return AMXGEMM_OK;
}

amxgemm_status amxgemm_draft_add_held(amxgemm_draft *draft, const amxgemm_entry *entry)
{
    amxgemm_entry ours;
    struct manifest_entry fields;
    amxgemm_status status;
    if ((status = import_entry(draft, &ours, &fields, entry)) ||
        (status = check_flat_name(draft, ours.name)))
        return status;
    if (ours.layout > AMXGEMM_KN)
        return ERROR(INVALID, "layout %d is neither AMXGEMM_NK nor AMXGEMM_KN", (int)ours.layout);

    const struct wire_pin request = {draft->theirs.draft, ours.weight};
    struct wire_message message = {
        .header.type = WIRE_PIN, .body = &request, .body_bytes = sizeof request};
    amxgemm_weight_info info = amxgemm_weight_info_init();
    if ((status = connection_ask(&draft->client->connection, message, &fields.id,
                                 &(size_t){sizeof fields.id})) ||
        (status = describe_pinned(draft, fields.id, &info)))
        return status;
    shape_weight(&fields, (struct shape){info.id, info.n, info.k, info.experts}, ours.layout);
    return add(draft, &fields, ours.name, NULL);
}

/* 0 for a type whose size only its user knows. */
static uint64_t element_bytes(const char *type)
{
    static const struct {
        const char *name;
        uint64_t bytes;
    } plain[] = {{"BOOL", 1}, {"U8", 1},  {"I8", 1},  {"F8_E4M3", 1}, {"F8_E5M2", 1},
                 {"U16", 2},  {"I16", 2}, {"F16", 2}, {"BF16", 2},    {"U32", 4},
                 {"I32", 4},  {"F32", 4}, {"U64", 8}, {"I64", 8},     {"F64", 8}};
    for (size_t i = 0; i < sizeof plain / sizeof *plain; i++)
        if (strcmp(type, plain[i].name) == 0)
            return plain[i].bytes;
    return 0;
}

static amxgemm_status check_tensor_size(const struct manifest_entry *entry)
{
    uint64_t bytes = element_bytes(entry->type);
    if (entry->kind != AMXGEMM_ENTRY_TENSOR || bytes == 0)
        return AMXGEMM_OK;
    for (int i = 0; i < entry->rank; i++)
        if (__builtin_mul_overflow(bytes, (uint64_t)entry->shape[i], &bytes))
            bytes = UINT64_MAX;
    if (bytes != entry->bytes)
        return ERROR(INVALID, "bytes is %" PRIu64 ", but %s of that shape has %" PRIu64,
                     entry->bytes, entry->type, bytes);
    return AMXGEMM_OK;
}

static amxgemm_status describe_bytes(struct manifest_entry *entry, const amxgemm_entry *given)
{
    if (given->kind != AMXGEMM_ENTRY_TENSOR && given->kind != AMXGEMM_ENTRY_METADATA)
        return ERROR(INVALID, "kind %d is neither AMXGEMM_ENTRY_TENSOR nor AMXGEMM_ENTRY_METADATA",
                     (int)given->kind);
    if (given->rank < 0 || given->rank > AMXGEMM_MAX_RANK)
        return ERROR(INVALID, "rank %" PRId32 " is outside 0 to %d", given->rank, AMXGEMM_MAX_RANK);
    if (given->bytes > INT64_MAX)
        return ERROR(INVALID, "bytes %" PRIu64 " is more than any memory holds", given->bytes);
    entry->kind = (uint8_t)given->kind;
    entry->rank = (uint8_t)given->rank;
    entry->bytes = given->bytes;
    for (int32_t i = 0; i < given->rank; i++)
        if ((entry->shape[i] = given->shape[i]) < 0)
            return ERROR(INVALID, "shape[%" PRId32 "] is %" PRId64 ", which is negative", i,
                         given->shape[i]);
    return check_tensor_size(entry);
}

amxgemm_status amxgemm_draft_add_bytes(amxgemm_draft *draft, const amxgemm_entry *entry,
                                       const void *data)
{
    amxgemm_entry ours;
    struct manifest_entry fields;
    amxgemm_status status;
    if ((status = import_entry(draft, &ours, &fields, entry)) ||
        (status = describe_bytes(&fields, &ours)))
        return status;
    const int64_t bytes = (int64_t)ours.bytes;
    if ((bytes > 0 && (status = client_check_bytes(draft->client, data, bytes, "data"))) ||
        (bytes > MANIFEST_INLINE_BYTES &&
         (status =
              register_bytes(draft->client, destination_in(draft, NULL), data, bytes, &fields.id))))
        return status;
    return add(draft, &fields, ours.name, data);
}

/* ---- Publishing ------------------------------------------------------------------------------ */

static int compare_entries(const void *a, const void *b)
{
    return strcmp((*(struct manifest_entry *const *)a)->name,
                  (*(struct manifest_entry *const *)b)->name);
}

static void write_manifest(amxgemm_draft *draft, struct manifest *manifest)
{
    if (draft->count > 0)
        qsort(draft->entries, draft->count, sizeof(struct manifest_entry *), compare_entries);
    memset(manifest, 0, manifest_head_bytes(strlen(draft->prefix)));
    *manifest = (struct manifest){(uint32_t)draft->count, (uint32_t)strlen(draft->prefix)};
    memcpy(manifest->prefix, draft->prefix, manifest->prefix_bytes);
    struct manifest_entry *entry = manifest_first(manifest);
    for (size_t i = 0; i < draft->count; i++, entry = manifest_next(entry))
        memcpy(entry, draft->entries[i], manifest_entry_bytes(draft->entries[i]));
}

static amxgemm_status send_manifest(amxgemm_draft *draft, bool opens, uint64_t *version)
{
    amxgemm_client *client = draft->client;
    struct lease lease;
    amxgemm_status status = staging_acquire(&client->staging, draft->manifest_bytes, &lease);
    if (status != AMXGEMM_OK)
        return status;
    write_manifest(draft, (struct manifest *)lease.data);
    const struct wire_publish request = {
        draft->flags, opens, {lease.segment, lease.offset, 0}, (int64_t)draft->manifest_bytes};
    struct wire_message message = {
        .header.type = WIRE_PUBLISH, .body = &request, .body_bytes = sizeof request};
    status = offer_ask(client, call_with_name(message, draft->name), version,
                       &(size_t){sizeof *version});
    staging_release(&client->staging, &lease);
    return status;
}

static amxgemm_status publish(amxgemm_draft *draft, amxgemm_model **out)
{
    uint64_t version = 0;
    amxgemm_status status;
    if ((status = check_draft(draft)) ||
        (out && (status = registry_give_lifeline(&draft->client->registry))) ||
        (status = send_manifest(draft, out != NULL, &version)) || !out)
        return status;
    status = model_open_held(draft->client, draft->name, version, out);
    if (status != AMXGEMM_OK)
        error_prefix("the model was published, but cannot be opened");
    return status == AMXGEMM_ERR_NOT_FOUND ? AMXGEMM_ERR_INTERRUPTED : status;
}

amxgemm_status amxgemm_draft_publish(amxgemm_draft *draft, amxgemm_model **out)
{
    if (out)
        *out = NULL;
    amxgemm_status status = publish(draft, out);
    amxgemm_draft_discard(draft);
    return status;
}
