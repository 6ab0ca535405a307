/* The models that clients decode through, in bench->type. */
#ifndef BENCH_HARNESS_MODELS_H
#define BENCH_HARNESS_MODELS_H

#include "bench/bench.h"

/* 1,008 MiB of weights of one shape, whatever the type and their number. */
struct model models_gigabyte(const struct bench *bench, int weights);

/* The linear layers of a model with 135 million parameters. */
struct model models_small(const struct bench *bench);

#endif
