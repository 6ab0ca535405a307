/* Splits the weights that repay it, and balances the rest. */
#include "daemon/gemm/spread.h"

#include "daemon/gemm/stack.h"

/* One node reads a smaller weight in a few microseconds, which is what bringing in another's
 * workers costs. An op on a stack reads several experts, so those may be smaller. */
#define LEAST_SPLIT_BYTES (2 * MIB)
#define LEAST_PART_BYTES (64 * KIB)

/* From the geometry that compression leaves alone. */
static int64_t plain_bytes(const struct packed_weight *weight)
{
    return larger(weight->experts, 1) * weight->panels * weight->panel_bytes;
}

void spread_choose(struct spreader *spreader, struct packed_weight *weight)
{
    const int homes = spreader->homes;
    weight->parts = weight->home = 0;
    if (homes <= 1)
        return;
    if (plain_bytes(weight) >= LEAST_SPLIT_BYTES &&
        weight->panels / homes * weight->panel_bytes >= LEAST_PART_BYTES) {
        weight->parts = homes;
        return;
    }
    for (int home = 1; home < homes; home++)
        if (spreader->whole_bytes[home] < spreader->whole_bytes[weight->home])
            weight->home = home;
    spreader->whole_bytes[weight->home] += plain_bytes(weight);
}

void spread_forget(struct spreader *spreader, const struct packed_weight *weight)
{
    if (spreader->homes > 1 && weight->parts == 0)
        spreader->whole_bytes[weight->home] -= plain_bytes(weight);
}

static int64_t part_start(const struct packed_weight *weight, int64_t panels_bytes, int part)
{
    return share_start(part, weight->parts, weight->panels) * (panels_bytes / weight->panels);
}

/* What follows the panels goes with the last of them. */
struct spread_run spread_locate(const struct packed_weight *weight, int64_t panels_bytes,
                                int64_t offset)
{
    if (weight->parts == 0)
        return (struct spread_run){weight->home, INT64_MAX};
    const int64_t last = larger(weight->experts, 1) - 1;
    const int64_t expert = last == 0 ? 0 : smaller(offset / stack_offset(weight, 1), last);
    const int64_t start = stack_offset(weight, expert);
    for (int next = 1; next < weight->parts; next++)
        if (offset < start + part_start(weight, panels_bytes, next))
            return (struct spread_run){next - 1, start + part_start(weight, panels_bytes, next)};
    return (struct spread_run){weight->parts - 1,
                               expert == last ? INT64_MAX : stack_offset(weight, expert + 1)};
}
