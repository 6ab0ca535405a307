/* How a weight lies on a daemon's homes (see platform/placement.h). Either it is whole on one, or
 * its panels are cut into as many equal ranges, in order; in a stack, each expert's are. K is never
 * cut, so this changes no bit of a result. */
#ifndef GEMM_SPREAD_H
#define GEMM_SPREAD_H

#include "daemon/gemm/packed_weight.h"
#include "daemon/platform/placement.h"

/* It starts as zeroes but for `homes`. Any thread may use it. */
struct spreader {
    int homes;
    _Atomic int64_t whole_bytes[PLACEMENT_MAX_NODES];
};

/* Sets the weight's `parts` and `home`, from its geometry. The second undoes the counting. */
void spread_choose(struct spreader *spreader, struct packed_weight *weight);
void spread_forget(struct spreader *spreader, const struct packed_weight *weight);

/* The home of the byte at `offset` in the data, and an offset up to which that stays the same. The
 * panels of each expert take `panels_bytes`, which only compression makes less than the plain size.
 */
struct spread_run {
    int home;
    int64_t end;
};
struct spread_run spread_locate(const struct packed_weight *weight, int64_t panels_bytes,
                                int64_t offset);

#endif
