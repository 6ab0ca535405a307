/* One budget for all the daemon's memory, so that the answer to too much is a refusal and never the
 * OOM killer. The memory is divided as follows:
 *
 *     own      the daemon's and the engine's, at their largest
 *     spare    given to nobody, as a margin for what cannot be foreseen
 *     others   what other programs have taken, measured whenever our own use has grown
 *     weights  with uploads, and those kept for another version
 *     work     connections, blocks, ops and holds, each at the most that it can cost
 *
 * The ledger has the amounts, and asks here before it adds to one. Any thread may ask. */
#ifndef STORE_BUDGET_H
#define STORE_BUDGET_H

#include "daemon/platform/memory.h"
#include "daemon/platform/reaper.h"
#include "daemon/store/ledger.h"

struct budget {
    const struct memory *memory;
    struct reaper *reaper;
    int64_t bytes, own_bytes, spare_bytes;

    _Atomic int64_t others_bytes; /* as last measured */
    _Atomic int64_t measured_ns;
    _Atomic int64_t least_use_bytes; /* of weights and work, since then */
    _Atomic int64_t most_heap_bytes; /* since the heap was last trimmed */

    /* Kept weights that were let go in the latest two seconds, by their parity. */
    struct drops {
        _Atomic int64_t second, bytes;
    } drops[2];
};

/* How much of so much memory the engine should have for its workspace. */
int64_t budget_workspace_bytes(int64_t memory_bytes);

/* Call once the pool and the engine exist. Borrows the memory and the reaper. */
void budget_init(struct budget *budget, struct memory *memory, struct reaper *reaper,
                 int64_t engine_bytes);

/* The bytes of weights that fit when nothing else is in the way. */
int64_t budget_most_weight_bytes(const struct budget *budget);

/* Whether there is memory for so much more. If only the reaper is behind, this waits for it. */
bool budget_admit(struct budget *budget, const struct claim *claim, struct failure *failure);

/* For when a kept weight's memory is let go, which the service manager may hold a moment longer. */
void budget_note_drop(struct budget *budget, int64_t bytes);

/* In bytes, for reports. It measures afresh. */
struct budget_summary {
    int64_t reserved, others, weights, work;
};
struct budget_summary budget_summarise(struct budget *budget, const struct ledger *ledger);

#endif
