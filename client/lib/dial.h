/* Reaching a daemon, and speaking to it on a socket that no other thread knows yet. */
#ifndef LIB_DIAL_H
#define LIB_DIAL_H

#include "amxgemm.h"
#include "client/lib/fork.h"
#include "proto/wire.h"

#include <sys/un.h>

enum {
    DIAL_RETRY_MS = 10,
    DIAL_ANSWER_MS = 500 /* a daemon that has taken the call gets this long, however late it is */
};

/* A daemon's address, and an attempt on it. */
struct dial {
    struct sockaddr_un address;
    uint64_t heartbeat_ms;            /* to ask for */
    struct guarded_descriptor socket; /* none between attempts */
    int64_t began_ns;
};

/* Makes one attempt on `path`, which may be NULL as for amxgemm_connect, as far as the end of the
 * handshake. The address stays that of the daemon that answered. */
amxgemm_status dial_find(struct dial *dial, const char *path, int64_t deadline);

/* Carries on with the attempt under way at the same address, or starts the next. The daemon has
 * until `give_up_ns` to answer. TIMEOUT means only that `deadline` came first: under socket
 * activation, a call is taken long before there is a daemon. */
amxgemm_status dial_again(struct dial *dial, int64_t deadline, int64_t give_up_ns);

/* Sends a request and waits for its result. */
amxgemm_status dial_exchange(const struct dial *dial, struct wire_message message,
                             int64_t deadline);

void dial_hang_up(struct dial *dial);

#endif
