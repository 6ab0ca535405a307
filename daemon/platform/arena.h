/* A TBB task arena, for C. It has numbered slots: 0 for the thread that enters it, and the rest
 * for TBB's workers. */
#ifndef PLATFORM_ARENA_H
#define PLATFORM_ARENA_H

#include "daemon/platform/id_set.h"

#ifdef __cplusplus
extern "C" {
#endif

struct arena;

/* The thread in slot i runs on affinities[i], which is copied; or anywhere if affinities is NULL.
 * Returns NULL if TBB fails. Only one thread may create arenas. */
struct arena *arena_create(int slots, const struct id_set *affinities);

/* Waits for everything spawned to return. */
void arena_destroy(struct arena *arena);

/* Calls function on this thread, from slot 0. */
void arena_enter(struct arena *arena, void (*function)(void *context), void *context);

/* Has a worker call function, at a time of TBB's choosing. */
void arena_spawn(struct arena *arena, void (*function)(void *context, int slot), void *context);

#ifdef __cplusplus
}
#endif

#endif
