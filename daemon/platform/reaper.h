/* A thread that closes mappings. Freeing gigabytes takes too long for the loop or the dispatcher.
 */
#ifndef PLATFORM_REAPER_H
#define PLATFORM_REAPER_H

#include "daemon/platform/mapping.h"

struct reaper;

/* Returns NULL and sets errno on failure. */
struct reaper *reaper_create(void);

/* Closes the mappings still waiting, then ends the thread. */
void reaper_destroy(struct reaper *reaper);

/* Takes the mapping over, and clears the caller's copy. Any thread may call. */
void reaper_take(struct reaper *reaper, struct mapping *mapping);

/* Of the mappings that it has taken and not yet closed. */
int64_t reaper_pending_bytes(const struct reaper *reaper);

/* Returns once no more than this is pending. */
void reaper_await(struct reaper *reaper, int64_t pending_bytes);

#endif
