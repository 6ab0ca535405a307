/* The engine's scratch memory.
 *
 * Bands of A are stacked from the bottom of theirs, so that small jobs reuse the same cached lines.
 * A job that pauses may claim its band, and later ones stack above it. When those no longer fit,
 * every claim lapses, and the paused jobs pack again. */
#ifndef GEMM_WORKSPACE_H
#define GEMM_WORKSPACE_H

#include "daemon/platform/mapping.h"

/* The memory that jobs share. The least holds one packed row of the longest K, which is 16 MiB. */
#define WORKSPACE_LEAST_BYTES (18 * MIB)
#define WORKSPACE_MOST_BYTES (144 * MIB)

/* How that memory is divided, which every plan must respect. */
struct workspace_limits {
    int64_t stack_bytes; /* all the bands */
    int64_t band_bytes;  /* one of them */
    int64_t parts_bytes;
};

/* For a ceiling, which is brought within the two sizes above. 0 means the most. */
struct workspace_limits workspace_limits(int64_t ceiling_bytes);

/* All that an open workspace maps, the threads' own scratch included. */
int64_t workspace_mapped_bytes(struct workspace_limits limits, int threads);

struct workspace {
    struct workspace_limits limits;
    struct mapping bands; /* shared by all threads */
    struct mapping parts; /* the sums of a job that is split over K */
    struct mapping sums;  /* for each thread, its sums and then its scratch for feeding */

    int64_t top, claimed_top; /* of the stack, in bytes */
    int64_t claims;
    uint64_t era; /* the value of a claim that has not lapsed; never 0 */
};

/* Starts from zeroes. Close it even if this fails. */
bool workspace_open(struct workspace *workspace, struct workspace_limits limits, int threads);
void workspace_close(struct workspace *workspace);

char *workspace_sums(const struct workspace *workspace, int thread);
char *workspace_feed_scratch(const struct workspace *workspace, int thread);

/* Room for a band of up to limits.band_bytes. Returns NULL if the stack is too high. */
char *workspace_push(struct workspace *workspace, int64_t bytes);

/* Drops the bands above the last one claimed; or all, so that any band fits. */
void workspace_pop_unclaimed(struct workspace *workspace);
void workspace_clear(struct workspace *workspace);

/* A claim is 0 when its owner has none. Claiming and releasing twice are both harmless. */
void workspace_claim(struct workspace *workspace, uint64_t *claim);
void workspace_release(struct workspace *workspace, uint64_t *claim);

static inline bool workspace_honours(const struct workspace *workspace, uint64_t claim)
{
    return claim == workspace->era;
}

#endif
