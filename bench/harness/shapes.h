/* The suites that time one multiplication at a time: their shapes, and the summary of a table. */
#ifndef BENCH_HARNESS_SHAPES_H
#define BENCH_HARNESS_SHAPES_H

#include "bench/bench.h"

enum {
    SHAPES_MAX = 64
};

/* Neighbours share a weight where they can. */
struct shapes {
    int count;
    struct workload list[SHAPES_MAX];
};

/* Those of bench->suite, in the type of this name. */
struct shapes shapes_list(const struct bench *bench, const char *type);

/* Prints the line, and returns the same as JSON, which takes over the rows as its "shapes". */
json_t *summary_report(const struct bench *bench, const char *table, const char *type,
                       json_t *rows);

#endif
