/* Reads replies as strictly as any client could. */
#include "tests/fuzz/daemon/reply.h"

#include "daemon/tenant/tenant.h"
#include "tests/fuzz/fuzz.h"

#include <jansson.h>

/* Nothing but JSON and a listed model is longer than a weight's description. */
static void check_report(const char *text, size_t bytes)
{
    json_t *report = json_loadb(text, bytes, JSON_REJECT_DUPLICATES, NULL);
    REQUIRE(json_is_object(report));
    json_decref(report);
}

bool reply_check(const char *packet, size_t bytes)
{
    struct wire_header header;
    REQUIRE(bytes >= sizeof header);
    memcpy(&header, packet, sizeof header);
    const char *body = packet + sizeof header;
    size_t body_bytes = bytes - sizeof header;

    if (header.type != WIRE_DONE) {
        REQUIRE(header.type == WIRE_ACCEPTED || header.type == WIRE_BELL);
        REQUIRE(header.status == AMXGEMM_OK);
    } else if (header.status != AMXGEMM_OK) {
        REQUIRE(header.status < TENANT_STATUSES);
        REQUIRE(body_bytes > 0 && !memchr(body, '\0', body_bytes));
    } else if (body_bytes > sizeof(struct wire_weight) &&
               body_bytes != sizeof(struct wire_listed_model)) {
        check_report(body, body_bytes);
    }
    return header.type == WIRE_DONE;
}

int reply_check_ring(struct ring_end *end)
{
    static char packet[RING_MAX_PACKET_BYTES];
    int done = 0;
    for (ssize_t bytes; (bytes = ring_read(end, packet, sizeof packet)) != 0;) {
        REQUIRE(bytes > 0);
        done += reply_check(packet, bytes);
    }
    return done;
}
