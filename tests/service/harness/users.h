/* Acting as other users, which takes root. */
#ifndef SERVICE_USERS_H
#define SERVICE_USERS_H

#include "tests/service/harness/service.h"

/* They need no accounts. */
enum {
    ALICE = 60001,
    BOB = 60002
};

/* Skips the test if it cannot act as them. */
void open_to_all_users(const struct service *service);

/* Runs a function in a child, as a user with a client of their own. */
void act_as(uid_t user, void (*act)(amxgemm_client *, const struct problem *),
            const struct service *service, const struct problem *problem);

#endif
