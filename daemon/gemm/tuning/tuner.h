/* Gives each job a plan, and learns from how long it takes. Jobs are of one *kind* if their weights
 * have the same shape, method, step and scope, and their M is within the same power of two.
 * For one thread at a time, except for tuner_inspect. */
#ifndef GEMM_TUNING_TUNER_H
#define GEMM_TUNING_TUNER_H

#include "daemon/gemm/tuning/candidates.h"

#define TUNER_DEFAULT_ROUNDS 16
#define TUNER_MAX_KINDS 1024 /* the least recently used is forgotten */

struct tuner;

struct job_kind {
    const struct method *method;
    int64_t k, n;
    int64_t step; /* 0 unless the weight is multiplied in steps */
    int64_t scope;
    int64_t m_limit; /* M is at most this, and more than half of it */
};

/* All that is known about a kind of job. */
struct tuning {
    struct job_kind kind;
    uint64_t serial; /* rises in the order in which kinds were met, from 1 */
    int64_t jobs;
    struct candidates candidates;
    struct contest contest;
    struct plan plans[CONTEST_MAX_ENTRIES];   /* as last used; with no kernel if never */
    const char *excuses[CONTEST_MAX_ENTRIES]; /* why a candidate was withdrawn */
};

/* A plan whose kernel is ready, until tuner_finish. */
struct choice {
    struct plan plan;
    struct job_kind kind;
    int entry;
    bool is_timed; /* the tuner still wants to know how long it takes */
};

/* Copies the toolkit. With no rounds, every job gets the model's plan. NULL when out of memory. */
struct tuner *tuner_create(const struct toolkit *toolkit, int rounds);
void tuner_destroy(struct tuner *tuner);

/* The memory that one takes when its table is full. */
int64_t tuner_max_bytes(void);

/* A job that will not run `alone` gets the best plan so far, since its time would mean nothing. It
 * is not split over K either: the jobs beside it keep the threads busy. */
struct choice tuner_choose(struct tuner *tuner, const struct method *method,
                           const struct packed_weight *weight, int64_t m, bool alone);

/* `ns` is the job's time, or 0 if it did not run from start to end in one go. */
void tuner_finish(struct tuner *tuner, const struct choice *choice, int64_t ns);

/* Copies out the kind with the lowest serial that is at least `serial`, if there is one. Any thread
 * may call, and waits at most for a plan to be made, never for code to be generated. */
bool tuner_inspect(struct tuner *tuner, uint64_t serial, struct tuning *out);

#endif
