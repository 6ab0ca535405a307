/* Registration: from a client's claim about a weight, through its strips, to an entry in the store
 * or in a draft. For the loop's thread only.
 *
 * A name has one upload at a time. Others who register it are told BUSY, ask again, and then find
 * it there: that is how racing processes come to pack it once. */
#ifndef TENANT_UPLOAD_H
#define TENANT_UPLOAD_H

#include "daemon/store/change.h"
#include "daemon/tenant/tenant.h"

/* An admitted strip, for content_fill. It holds its content and its segment. */
struct upload_strip {
    uint64_t upload_id;
    struct content *content;
    struct segment *segment;
    struct weight_strip source;
};

/* What comes of an offer. At most one is set. */
struct upload_start {
    struct wire_registered reply;
    uint64_t ready_upload; /* needs no strips, as the user has that content under another name */
    struct content *unchecked; /* see below */
};

/* `name` may be NULL. A kept content is no match until it is known to be sound: this then fails
 * with BUSY, and gives it for the caller to have checked. */
bool upload_begin(struct tenant *tenant, const struct wire_register *request, const char *name,
                  struct upload_start *start, struct failure *failure);

bool upload_set_hash(struct tenant *tenant, const struct wire_hash *request,
                     struct failure *failure);

bool upload_admit_strip(struct tenant *tenant, const struct wire_strip *request,
                        struct upload_strip *strip, struct failure *failure);

/* Releases a strip, given the outcome of filling it in `failure`, which it may in turn set.
 * Returns whether the upload is now ready to publish. A failed strip ends its upload. */
bool upload_finish_strip(struct tenant *tenant, struct upload_strip *strip,
                         struct failure *failure);

/* Begins and prepares a change if one is needed; either way, its result is the weight's ID. After
 * BUSY it may be tried again. In the end the upload must be abandoned, whatever has come of it. */
bool upload_publish(struct tenant *tenant, uint64_t upload_id, struct change *change,
                    struct failure *failure);

/* Frees the memory of uploads whose clients have been silent for --stall-seconds; their next strip
 * gets NOT_FOUND, on which the library starts again. Returns whether any upload is in progress. */
bool upload_expire(struct commons *commons);

/* An upload that has already ended is no error. */
void upload_abandon(struct tenant *tenant, uint64_t upload_id);
void upload_abandon_all(struct tenant *tenant);

#endif
