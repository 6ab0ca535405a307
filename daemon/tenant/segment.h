/* A client's shared memory, mapped into the daemon. Its bytes are never trusted, only multiplied.
 * The loop opens segments; any thread may hold and release them. */
#ifndef TENANT_SEGMENT_H
#define TENANT_SEGMENT_H

#include "daemon/platform/reaper.h"
#include "daemon/store/ledger.h"
#include "proto/wire.h"

#include <sys/queue.h>

struct segment {
    uint64_t id; /* the client's name for it */
    uint64_t bytes;
    uint64_t flags; /* WIRE_ATTACH_* */
    struct mapping mapping;
    struct account *account;
    struct reaper *reaper;
    _Atomic int64_t references;

    /* While it is attached as a cache. */
    struct tenant *tenant;
    TAILQ_ENTRY(segment) in_caches;
};

/* Maps part of a memfd, with one reference. The descriptor stays the caller's, but its
 * position may move. The segment is charged in full, because the client can leave any of its pages
 * for us to allocate. */
struct segment *segment_open(struct account *account, struct reaper *reaper,
                             const struct wire_attach *part, int descriptor,
                             struct failure *failure);
struct segment *segment_hold(struct segment *segment);
void segment_release(struct segment *segment);

#endif
