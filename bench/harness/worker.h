/* The inside of a process that multiplies on request, whether with oneDNN or through the daemon. */
#ifndef BENCH_HARNESS_WORKER_H
#define BENCH_HARNESS_WORKER_H

#include "bench/harness/histogram.h"
#include "bench/harness/workload.h"

enum {
    WORKER_TEXT_BYTES = 128
};

/* A timed run: calls on the model's weights in order, from a random one, until the time is up. */
struct trial {
    int64_t start_ns, duration_ns;
    unsigned seed;
    bool pauses; /* whether the worker has 20 to 100 us of work of its own between calls */
    int64_t least_work_ns, most_work_ns; /* or else, so much */
};

/* A worker reads requests from its standard input, a socket, and writes a reply to each. */
struct worker_request {
    enum {
        WORKER_DESCRIBE, /* text: its name */
        WORKER_PREPARE,  /* ok: it can run this model; text: with which implementation */
        WORKER_TIME,     /* seconds: of one call */
        WORKER_DECODE,   /* histogram: of this trial */
        WORKER_CHECK,    /* ok: the last result is right */
    } kind;
    struct model model;
    struct trial trial;
};

struct worker_reply {
    bool ok;
    double seconds;
    char text[WORKER_TEXT_BYTES];
    struct histogram histogram;
};

struct worker {
    const char *name;
    /* Returns C, or NULL to refuse the model. */
    const void *(*prepare)(void *context, const struct model *model,
                           char implementation[WORKER_TEXT_BYTES]);
    void (*multiply)(void *context, int weight);
    void *context;
};

/* Answers requests until the socket closes. */
void worker_serve(const struct worker *worker);

#endif
