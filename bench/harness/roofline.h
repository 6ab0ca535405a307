/* The machine's own limits, measured on the daemon's cores next to each pair of timings. */
#ifndef BENCH_HARNESS_ROOFLINE_H
#define BENCH_HARNESS_ROOFLINE_H

#include "bench/harness/workload.h"
#include "daemon/gemm/format.h"
#include "daemon/platform/pool.h"

/* Operations a second of the kernel's multiply instructions alone, on registers; a multiply-add is
 * two. 0 for a kernel that has no particular instruction. */
double roofline_compute(struct pool *pool, const struct method *method,
                        const struct kernel *kernel);

/* Bytes a second at which the threads read this buffer again and again, doing nothing else. */
double roofline_bandwidth(struct pool *pool, const struct mapping *buffer);

/* Cycles a second of this core, just now. */
double roofline_clock(void);

#endif
