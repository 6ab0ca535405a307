/* Clients that do all sorts of things at random, and check every result. */
#ifndef SERVICE_CHURN_H
#define SERVICE_CHURN_H

#include "tests/service/harness/service.h"

#include <stdatomic.h>

/* In memory that all the processes share. */
struct churn {
    bool expects_crashes; /* of the daemon */
    atomic_bool should_stop;
    _Atomic int64_t results, registrations, interruptions;
};

/* Registers a weight that must be there throughout. */
struct churn *churn_create(const struct service *service, bool expects_crashes);

/* Drops the weights that outlast their clients. */
void churn_destroy(struct churn *churn, const struct service *service);

/* Starts a client, which exits with 0 when told to stop, and aborts if anything is wrong. */
pid_t churn_spawn(struct churn *churn, const struct service *service, uint32_t seed);

#endif
