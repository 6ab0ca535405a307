/* A benchmark that cannot measure has nothing else to do. */
#ifndef BENCH_HARNESS_DIE_H
#define BENCH_HARNESS_DIE_H

#include <err.h>
#include <stdlib.h>

#define die(...) errx(EXIT_FAILURE, __VA_ARGS__)

/* For calls into libamxgemm. */
#define MUST(call) ((call) == AMXGEMM_OK ? (void)0 : die("%s", amxgemm_last_error()))

#endif
