/* Workers that decode through one model at the same time, each with an A of its own: clients of the
 * daemon, or the baseline of oneDNN processes. */
#ifndef BENCH_HARNESS_TEAM_H
#define BENCH_HARNESS_TEAM_H

#include "bench/harness/remote.h"
#include "bench/harness/service.h"

struct team {
    int size;
    struct remote members[BENCH_MAX_CLIENTS];
};

/* Returns the last member's reply; the others' are the same. */
struct worker_reply team_prepare(const struct team *team, const struct model *model);

/* Starts clients of a daemon that has loaded the model, and prepares them. */
struct team team_of_clients(const struct service *service, const struct model *model, int size);

void team_stop(const struct team *team);

/* Returns as the trial starts, with an empty histogram. The same seed gives the same calls. */
struct histogram team_begin_trial(const struct team *team, struct trial trial);

/* Waits for every member, and adds its calls to the histogram. */
void team_end_trial(const struct team *team, struct histogram *histogram);

/* Begins and ends. */
struct histogram team_run_trial(const struct team *team, struct trial trial);

/* Whether every member's last result is right. */
bool team_check(const struct team *team);

/* The same for our clients, which ends the benchmark if one is wrong. */
void team_require_right(const struct team *team);

/* Summed over the members, in bytes. */
int64_t team_pss(const struct team *team);

/* oneDNN processes, each with its own copy of the model, at their best thread setting. */
struct baseline {
    struct team team;
    char description[4 * WORKER_TEXT_BYTES]; /* version, implementation and setting; or why none */
};

/* The team is empty if it would not fit in memory, or if oneDNN refuses the model or errs. */
struct baseline baseline_start(const struct bench *bench, const struct model *model, int size,
                               bool pauses);

#endif
