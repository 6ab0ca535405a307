/* The table of messages. Each is checked whole against its row before its handler sees it. */
#include "daemon/server/request.h"

#include <assert.h>
#include <inttypes.h>
#include <jansson.h>

enum {
    MAX_BODY_BYTES = 128 /* of any type that we know */
};

enum tail {
    NO_TAIL,
    NAME,
    ROWS,
    OPS,
    RECALLED_IDS
};

static const struct {
    const char *items;
    size_t item_bytes, max_count;
} tails[] = {
    [NO_TAIL] = {"extra bytes", 1, 0},
    [NAME] = {"bytes of name", 1, WIRE_MAX_NAME_BYTES},
    [ROWS] = {"rows", sizeof(int64_t), WIRE_MAX_ROWS},
    [OPS] = {"bytes of ops", 1, WIRE_MAX_REQUEST_BYTES}, /* see batch_count */
    [RECALLED_IDS] = {"IDs", sizeof(struct wire_recalled_id), WIRE_MAX_RECALLED_IDS},
};

static const struct form {
    const char *name;
    request_handler *handler;
    size_t body_bytes;
    enum tail tail;
} forms[WIRE_TYPE_END] = {
    [WIRE_HELLO] = {"hello", handle_hello, sizeof(struct wire_hello), NO_TAIL},
    [WIRE_DETACH] = {"detach", handle_detach, sizeof(uint64_t), NO_TAIL},
    [WIRE_STRIP] = {"strip", handle_strip, sizeof(struct wire_strip), NO_TAIL},
    [WIRE_ABANDON] = {"abandon", handle_abandon, sizeof(uint64_t), NO_TAIL},
    [WIRE_LOOKUP] = {"lookup", handle_lookup, 0, NAME},
    [WIRE_DESCRIBE] = {"describe", handle_describe, sizeof(uint64_t), NO_TAIL},
    [WIRE_UNREGISTER] = {"unregister", handle_unregister, sizeof(uint64_t), NO_TAIL},
    [WIRE_READ_ROWS] = {"read_rows", handle_read_rows, sizeof(struct wire_read_rows), ROWS},
    [WIRE_SUBMIT] = {"submit", handle_submit, sizeof(struct wire_submit), OPS},
    [WIRE_CANCEL] = {"cancel", handle_cancel, sizeof(uint64_t), NO_TAIL},
    [WIRE_STATUS] = {"status", handle_status, 0, NO_TAIL},
    [WIRE_LIST] = {"list", handle_list, sizeof(uint64_t), NO_TAIL},
    [WIRE_PLANS] = {"plans", handle_plans, sizeof(uint64_t), NO_TAIL},
    [WIRE_PRIORITY] = {"priority", handle_priority, sizeof(int64_t), NO_TAIL},
    [WIRE_RING] = {"ring", handle_ring, 0, NO_TAIL},
    [WIRE_BELL] = {"bell", handle_bell, 0, NO_TAIL},
    [WIRE_HASH] = {"hash", handle_hash, sizeof(struct wire_hash), NO_TAIL},
    [WIRE_ATTACH] = {"attach", handle_attach, sizeof(struct wire_attach), NO_TAIL},
    [WIRE_RESUBMIT] = {"resubmit", handle_resubmit, sizeof(struct wire_resubmit), OPS},
    [WIRE_HOLD] = {"hold", handle_hold, sizeof(uint64_t), NO_TAIL},
    [WIRE_DROP] = {"drop", handle_drop, sizeof(uint64_t), NO_TAIL},
    [WIRE_METRICS] = {"metrics", handle_metrics, 0, NO_TAIL},
    [WIRE_CLIENTS] = {"clients", handle_clients, sizeof(uint64_t), NO_TAIL},
    [WIRE_RELEASE] = {"release", handle_release, sizeof(uint64_t), NO_TAIL},
    [WIRE_REGISTER] = {"register", handle_register, sizeof(struct wire_register), NAME},
    [WIRE_LIFELINE] = {"lifeline", handle_lifeline, 0, NO_TAIL},
    [WIRE_DRAFT] = {"draft", handle_draft, sizeof(struct wire_draft), NAME},
    [WIRE_PIN] = {"pin", handle_pin, sizeof(struct wire_pin), NO_TAIL},
    [WIRE_DISCARD] = {"discard", handle_discard, sizeof(uint64_t), NO_TAIL},
    [WIRE_PUBLISH] = {"publish", handle_publish, sizeof(struct wire_publish), NAME},
    [WIRE_OPEN] = {"open", handle_open, sizeof(uint64_t), NAME},
    [WIRE_READ] = {"read", handle_read, sizeof(struct wire_read), NO_TAIL},
    [WIRE_FIND_MODEL] = {"find_model", handle_find_model, 0, NAME},
    [WIRE_NEXT_MODEL] = {"next_model", handle_next_model, sizeof(uint64_t), NO_TAIL},
    [WIRE_MODELS] = {"models", handle_models, sizeof(uint64_t), NO_TAIL},
    [WIRE_RECALL] = {"recall", handle_recall, 0, RECALLED_IDS},
};

/* In the release that brought the type, for the bodies that grow. */
static const size_t first_body_bytes[WIRE_TYPE_END] = {
    [WIRE_HELLO] = 8,
    [WIRE_ATTACH] = 24,
    [WIRE_REGISTER] = 48,
};

const char *request_type_name(enum wire_type type)
{
    return forms[type].name;
}

/* Names reappear in JSON, so JSON's idea of text is the one that counts. */
static bool take_name(struct request *request, char *text, size_t bytes, struct failure *failure)
{
    text[bytes] = '\0';
    json_t *string = json_string(text);
    bool is_text = string && strlen(text) == bytes;
    json_decref(string);
    if (!is_text)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "the name is not UTF-8 text");
    request->name = bytes > 0 ? text : NULL;
    return true;
}

/* `body` receives the body as we know it, whichever release sent it. */
static bool take_contents(struct request *request, const struct form *form, void *body,
                          char *packet, size_t bytes, struct failure *failure)
{
    const struct wire_header *header = (const struct wire_header *)packet;
    size_t first_bytes = first_body_bytes[form - forms];
    size_t least_bytes = first_bytes ? first_bytes : form->body_bytes;
    size_t body_bytes = header->body_bytes ? header->body_bytes : least_bytes;
    size_t tail_offset = sizeof *header + body_bytes;
    size_t item_bytes = tails[form->tail].item_bytes;
    if (body_bytes < least_bytes || body_bytes % sizeof(uint64_t) != 0)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "a body of %zu bytes is not a multiple of 8 from %zu up", body_bytes,
                    least_bytes);
    if (bytes < tail_offset || (bytes - tail_offset) % item_bytes != 0)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "the message is cut off after %zu bytes", bytes);
    assert(form->body_bytes <= MAX_BODY_BYTES);
    if (!wire_import(body, form->body_bytes, header + 1, body_bytes))
        return FAIL(failure, AMXGEMM_ERR_UNSUPPORTED,
                    "the %s message sets a field that this daemon lacks; upgrade it", form->name);

    char *tail = packet + tail_offset;
    request->body = body;
    request->tail = tail;
    request->tail_count = (bytes - tail_offset) / item_bytes;
    if (request->tail_count > tails[form->tail].max_count)
        return FAIL(failure, form->tail == NO_TAIL ? AMXGEMM_ERR_INVALID : AMXGEMM_ERR_LIMIT,
                    "the message has %zu %s; the limit is %zu", request->tail_count,
                    tails[form->tail].items, tails[form->tail].max_count);
    return form->tail != NAME || take_name(request, tail, request->tail_count, failure);
}

static bool dispatch(struct request *request, void *body, char *packet, size_t bytes,
                     struct failure *failure)
{
    const struct wire_header *header = (const struct wire_header *)packet;
    if (bytes < sizeof *header)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "%zu bytes are too few for a header", bytes);
    request->tag = header->tag;
    if (request->envelope->truncated)
        return FAIL(failure, AMXGEMM_ERR_LIMIT, "the message is over the limit of %d bytes",
                    WIRE_MAX_REQUEST_BYTES);
    if (header->type >= WIRE_TYPE_END || !forms[header->type].handler)
        return FAIL(failure, AMXGEMM_ERR_UNSUPPORTED, "message type %" PRIu32 " is unknown",
                    header->type);
    if ((header->type == WIRE_HELLO) != (request->connection->version == 0))
        return FAIL(failure, AMXGEMM_ERR_INVALID, "the handshake must come first, and only once");

    const struct form *form = &forms[header->type];
    request->connection->server->requests[header->type]++;
    return take_contents(request, form, body, packet, bytes, failure) &&
           form->handler(request, failure);
}

void request_handle(struct connection *connection, char *packet, size_t bytes,
                    const struct wire_envelope *envelope)
{
    alignas(uint64_t) char body[MAX_BODY_BYTES];
    struct request request = {
        .connection = connection, .tenant = &connection->tenant, .envelope = envelope};
    struct failure failure = {0};
    if (!dispatch(&request, body, packet, bytes, &failure))
        connection_refuse(connection, request.tag, &failure);
}

bool request_reply(const struct request *request, const void *body, size_t bytes)
{
    connection_reply(request->connection, request->tag, body, bytes);
    return true;
}
