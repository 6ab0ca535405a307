/* The simulated clients, for simulator.c. */
#ifndef SIMULATOR_CLIENTS_H
#define SIMULATOR_CLIENTS_H

#include "bench/simulator/simulator.h"

static inline struct client *client_of(const struct call *call)
{
    return (struct client *)((char *)call->submission.queue - offsetof(struct client, queue));
}

/* Queues the request that is first on the agenda. */
void clients_admit(struct simulator *simulator);

/* A client has its result, and its core, at this time. Returns when it sends its next request. */
int64_t clients_continue(struct simulator *simulator, struct call *call, int64_t now_ns);

void clients_clear(struct simulator *simulator);

#endif
