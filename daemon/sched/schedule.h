/* The open passes, and the life of each. There is no thread for this: whichever worker holds the
 * lock does it. It reads no clock.   */
#ifndef SCHED_SCHEDULE_H
#define SCHED_SCHEDULE_H

#include "daemon/gemm/engine.h"
#include "daemon/sched/lookahead.h"
#include "daemon/sched/meter.h"

/* Between looks at the passes that have been open for as long. */
#define SCHEDULE_REVIEW_NS INT64_C(20000)

TAILQ_HEAD(pass_list, pass);

struct schedule { // NOLINT(clang-analyzer-optin.performance.Padding)
    /* For any thread. */
    alignas(CACHE_LINE_BYTES) _Atomic(struct pass *) ended; /* rounds; see schedule_post */
    _Atomic int64_t alarm_ns; /* when it next has something to do, even with no news */
    atomic_bool is_busy;      /* so many passes are open that one worker does nothing else */
    struct seats seats;
    struct lookahead lookahead;

    struct engine *engine;
    struct pass_list open, wanting, spare;
    int open_count;
    uint64_t endings;      /* of rounds and passes, each of which may free some workspace */
    uint64_t passes;       /* ever opened */
    struct pass *function; /* the one that calls a function, or NULL */
    int64_t loop_items;    /* that it has for helpers; the caller keeps this current */
    struct pass *evicting; /* NULL, or one that waits for the others to give up the workspace */
    uint64_t last_weight;  /* of the latest pass to close, until lookahead starts from it */
    int64_t reviewed_ns;
    int64_t unmerged_ns, lost_ns; /* see policy_survey */
    struct flow *flows[PASS_MAX_OPS];
    struct meter meter;
    struct queues queues;
};

/* Starts from zeroes, and borrows the engine. Clear it even if this fails, for lack of memory. */
bool schedule_init(struct schedule *schedule, struct engine *engine);
void schedule_clear(struct schedule *schedule);

/* All that it allocates, but for one more pass for each further user. */
int64_t schedule_bytes(int threads);

/* For the worker that ends a round, which needs no lock to say so. */
void schedule_post(struct schedule *schedule, struct pass *pass);

/* Takes in the rounds that were posted, and closes the passes that are done. Returns whether
 * there were any. */
bool schedule_end_rounds(struct schedule *schedule);

/* ---- For dealing.c ---- */

static inline int64_t schedule_now(const struct schedule *schedule)
{
    return schedule->queues.times.now_ns;
}

/* Charges for the open passes, and stops those that must. Returns false if it is too soon to. */
bool schedule_review(struct schedule *schedule);

/* If the first says no, the submission that is due must wait for another pass to end. */
bool schedule_can_open(struct schedule *schedule, const struct user *user);
struct pass *schedule_open_pass(struct schedule *schedule, struct submission *lead);

/* Returns false if the pass has closed instead, or must wait for room in the workspace. */
bool schedule_begin_round(struct schedule *schedule, struct pass *pass);

static inline bool schedule_lacks_room_for(const struct schedule *schedule, const struct pass *pass)
{
    return !pass->has_round && pass->found_no_room > schedule->endings;
}

/* Frees the workers that have left their crews. After any other change to a crew, note it. */
void schedule_collect(struct schedule *schedule);
void schedule_note_crew(struct schedule *schedule, struct pass *pass);

#endif
