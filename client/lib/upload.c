/* Two strips alternate: we fill one while the daemon packs the other. */
#include "client/lib/upload.h"

#include "client/lib/convert.h"
#include "client/lib/groups.h"

#include <stdlib.h>

#define XXH_INLINE_ALL /* so that the library links against libc alone */
#include <xxhash.h>

#define STRIP_BYTES (INT64_C(4) << 20)
#define STRIP_SLOTS 2
#define PANEL_CHANNELS 32 /* the daemon packs this many together */

static int64_t channel_bytes(const struct source *source)
{
    return scaling_channel_bytes(source->stored, source->store_as, source->k);
}

static int64_t strip_channels(const struct source *source)
{
    int64_t bytes = channel_bytes(source);
    int64_t channels = STRIP_BYTES / (bytes > source->row_bytes ? bytes : source->row_bytes);
    if (channels >= source->n)
        return source->n;
    if (channels >= PANEL_CHANNELS)
        return channels - channels % PANEL_CHANNELS;
    return channels > 0 ? channels : 1;
}

static int64_t strip_bytes(const struct source *source, int64_t channels)
{
    return channels * channel_bytes(source) + scaling_order_bytes(source->stored, source->k);
}

/* ---- Hashing --------------------------------------------------------------------------------- */

static amxgemm_status start_hash(const struct sources *sources, XXH3_state_t **out)
{
    XXH3_state_t *state = *out = XXH3_createState();
    if (!state)
        return ERROR(NO_MEMORY, "cannot allocate the state to hash the weight in");
    XXH3_128bits_reset(state);
    if (sources->is_stack)
        XXH3_128bits_update(state, (int64_t[]){0, sources->count}, 2 * sizeof(int64_t));
    return AMXGEMM_OK;
}

/* All that comes before a source's values. */
static void hash_tables(XXH3_state_t *state, const struct source *source)
{
    const int64_t shape[] = {source->dtype, source->n, source->k};
    XXH3_128bits_update(state, shape, sizeof shape);
    if (source_is_plain(source))
        return;

    const int64_t options[] = {source->store_as, source->group_size, source->scales != NULL,
                               source->zero_points != NULL};
    int64_t count = source->n * source->groups;
    XXH3_128bits_update(state, options, sizeof options);
    if (source->scales)
        XXH3_128bits_update(state, source->scales, count * sizeof(float));
    if (source->zero_points)
        XXH3_128bits_update(state, source->zero_points, count);
    if (source->group_index && source->groups > 1)
        XXH3_128bits_update(state, source->group_index, source->k * sizeof(int32_t));
}

static void read_hash(const XXH3_state_t *state, uint8_t hash[WIRE_HASH_BYTES])
{
    XXH128_canonical_t digest;
    XXH128_canonicalFromHash(&digest, XXH3_128bits_digest(state));
    memcpy(hash, digest.digest, WIRE_HASH_BYTES);
}

static amxgemm_status hash_copied(XXH3_state_t *state, const struct source *source)
{
    int64_t channels = strip_channels(source);
    char *strip = malloc(channels * source->row_bytes);
    if (!strip)
        return ERROR(NO_MEMORY, "cannot allocate a buffer to hash the weight in");
    for (int64_t first = 0; first < source->n; first += channels) {
        int64_t count = channels < source->n - first ? channels : source->n - first;
        source_copy_channels(source, first, count, strip);
        XXH3_128bits_update(state, strip, count * source->row_bytes);
    }
    free(strip);
    return AMXGEMM_OK;
}

static amxgemm_status hash_source(XXH3_state_t *state, const struct source *source)
{
    hash_tables(state, source);
    if (source->layout == AMXGEMM_KN || source->dtype == AMXGEMM_S4)
        return hash_copied(state, source);
    const int64_t run = source_is_dense(source) ? source->n : 1;
    for (int64_t j = 0; j < source->n; j += run)
        XXH3_128bits_update(state, source->data + j * source->stride_bytes,
                            run * source->row_bytes);
    return AMXGEMM_OK;
}

amxgemm_status upload_hash(const struct sources *sources, uint8_t hash[WIRE_HASH_BYTES])
{
    XXH3_state_t *state;
    amxgemm_status status = start_hash(sources, &state);
    if (status != AMXGEMM_OK)
        return status;
    for (int64_t i = 0; i < sources->count && status == AMXGEMM_OK; i++)
        status = hash_source(state, &sources->items[i]);
    read_hash(state, hash);
    XXH3_freeState(state);
    return status;
}

/* ---- Sending --------------------------------------------------------------------------------- */

struct slot {
    struct call call;
    struct wire_strip strip;
    bool in_flight;
};

struct sender {
    struct staging *staging;
    struct connection *connection;
    const struct sources *sources;
    int64_t channels; /* of them all */
    uint64_t upload;
    XXH3_state_t *hash; /* NULL if it is not wanted */
    struct block *block;

    /* Unless the source is plain: a strip as it is given, and a channel as floats. */
    char *given;
    float *scratch;
};

/* The daemon needs the hash before the last strip, with which it seals the weight. */
static amxgemm_status send_hash(const struct sender *sender)
{
    struct wire_hash body = {.upload = sender->upload};
    read_hash(sender->hash, body.content_hash);
    struct wire_message message = {
        .header.type = WIRE_HASH, .body = &body, .body_bytes = sizeof body};
    return connection_ask(sender->connection, message, NULL, NULL);
}

static void reorder(const struct source *source, int64_t channels, void *scratch, char *strip)
{
    unaligned_u32 *order = (unaligned_u32 *)(strip + channels * channel_bytes(source));
    groups_sort_columns(source, order, scratch);
    for (int64_t j = 0; j < channels; j++)
        convert_order(source, order, scratch, strip + j * channel_bytes(source));
}

static amxgemm_status fill(const struct sender *sender, const struct wire_strip *strip)
{
    const int64_t n = sender->sources->items->n;
    const struct source *source = &sender->sources->items[strip->first_channel / n];
    const int64_t first = strip->first_channel % n;
    char *out = sender->block->mapping.base + strip->source.offset;
    char *given = sender->given ? sender->given : out;
    source_copy_channels(source, first, strip->channels, given);

    amxgemm_status status = AMXGEMM_OK;
    const bool is_in_blocks = number_is_in_blocks(source->dtype);
    for (int64_t j = 0; is_in_blocks && j < strip->channels && status == AMXGEMM_OK; j++)
        status =
            convert_check_blocks(source, strip->first_channel + j, given + j * source->row_bytes);
    for (int64_t j = 0; sender->given && j < strip->channels && status == AMXGEMM_OK; j++)
        status = convert_channel(source, first + j, given + j * source->row_bytes, sender->scratch,
                                 out + j * channel_bytes(source));
    if (status == AMXGEMM_OK && source->stored.traits & SCALING_REORDERED)
        reorder(source, strip->channels, sender->scratch, out);
    if (status != AMXGEMM_OK || !sender->hash)
        return status;
    if (first == 0)
        hash_tables(sender->hash, source);
    XXH3_128bits_update(sender->hash, given, strip->channels * source->row_bytes);
    return strip->first_channel + strip->channels < sender->channels ? AMXGEMM_OK
                                                                     : send_hash(sender);
}

/* Waits for a slot's strip, if it has one. Only the first failure is reported. */
static void drain(struct connection *connection, struct slot *slot, amxgemm_status *status)
{
    if (!slot->in_flight)
        return;
    slot->in_flight = false;
    connection_wait(connection, &slot->call);
    if (*status == AMXGEMM_OK)
        *status = call_result(&slot->call);
}

static amxgemm_status send_all(const struct sender *sender, int64_t channels, amxgemm_weight_id *id)
{
    const int64_t n = sender->sources->items->n;
    amxgemm_status status = AMXGEMM_OK;
    struct slot slots[STRIP_SLOTS] = {0};
    int turn = 0;
    for (int64_t first = 0; first < sender->channels; turn = (turn + 1) % STRIP_SLOTS) {
        struct slot *slot = &slots[turn];
        drain(sender->connection, slot, &status);
        slot->strip = (struct wire_strip){
            .upload = sender->upload,
            .first_channel = first,
            .channels = channels < n - first % n ? channels : n - first % n,
            .source.segment = sender->block->segment,
            .source.offset = turn * strip_bytes(sender->sources->items, channels),
        };
        if (status != AMXGEMM_OK || (status = fill(sender, &slot->strip)))
            break;
        slot->call = (struct call){
            .message = {.header.type = WIRE_STRIP,
                        .body = &slot->strip,
                        .body_bytes = sizeof slot->strip},
            .reply = id,
            .reply_capacity = sizeof *id,
        };
        connection_send(sender->connection, &slot->call);
        slot->in_flight = true;
        first += slot->strip.channels;
    }
    for (int i = 0; i < STRIP_SLOTS; i++)
        drain(sender->connection, &slots[(turn + i) % STRIP_SLOTS], &status);
    return status;
}

static amxgemm_status equip(struct sender *sender, int64_t channels, bool hash_follows)
{
    const struct source *source = sender->sources->items;
    if (!source_is_plain(source)) {
        sender->given = malloc(channels * source->row_bytes);
        sender->scratch = malloc(source->k * sizeof *sender->scratch);
        if (!sender->given || !sender->scratch)
            return ERROR(NO_MEMORY, "cannot allocate a buffer to convert the weight in");
    }
    amxgemm_status status = hash_follows ? start_hash(sender->sources, &sender->hash) : AMXGEMM_OK;
    size_t bytes = strip_bytes(source, channels) * (channels < sender->channels ? STRIP_SLOTS : 1);
    return status == AMXGEMM_OK
               ? staging_create_block(sender->staging, bytes, BLOCK_SCRATCH, &sender->block)
               : status;
}

amxgemm_status upload_send(struct staging *staging, const struct sources *sources, uint64_t upload,
                           bool hash_follows, amxgemm_weight_id *id)
{
    struct sender sender = {.staging = staging,
                            .connection = staging->memory->connection,
                            .sources = sources,
                            .channels = sources->count * sources->items->n,
                            .upload = upload};
    int64_t channels = strip_channels(sources->items);
    amxgemm_status status = equip(&sender, channels, hash_follows);
    if (status == AMXGEMM_OK) {
        status = send_all(&sender, channels, id);
        memory_free_block(staging->memory, sender.block);
    }
    XXH3_freeState(sender.hash);
    free(sender.given);
    free(sender.scratch);
    return status;
}
