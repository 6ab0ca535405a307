/* Finds out whether the service manager really keeps what it is given. It never says: a unit
 * without FileDescriptorStoreMax=, or with a full store, just closes the descriptor, and $FDSTORE
 * came only with systemd 254. So it is given one end of a pipe, and the other end shows whether
 * that is still open. For the loop's thread only. */
#ifndef STORE_PROBE_H
#define STORE_PROBE_H

#include "daemon/store/fdstore/keeper.h"

enum keeping {
    KEEPING_NO_MANAGER,
    KEEPING_NO_ANSWER, /* as yet */
    KEEPING_NO_STORE,
    KEEPING_STORE_FULL, /* so some weights may have been turned away */
    KEEPING_CONFIRMED
};

/* It starts as zeroes, which is right for a daemon without a manager. */
struct probe {
    enum keeping verdict;
    bool is_running;
    int pipe;         /* our end, while it is running */
    int proven_count; /* of weights that the store had, or was about to, at the latest probe */
};

/* Waits a moment for the first verdict, unless inherited descriptors prove that there is a store.
 */
void probe_start(struct probe *probe, const struct keeper *keeper);

/* Collects the verdict if it is in, and probes again if the store has grown. Never blocks. */
void probe_continue(struct probe *probe, const struct keeper *keeper);

void probe_stop(struct probe *probe, const struct keeper *keeper);

#endif
