/* Waiting for something that should happen soon. The limit only turns a hang into a failure. */
#ifndef SERVICE_PATIENCE_H
#define SERVICE_PATIENCE_H

#include "proto/clock.h"
#include "tests/support/check.h"

#include <unistd.h>

enum {
    PATIENCE_MS = 30000
};

static inline int64_t now_ms(void)
{
    return clock_now_ns() / NS_PER_MS;
}

#define assert_eventually(condition)                                                               \
    do {                                                                                           \
        for (int64_t give_up_ms = now_ms() + PATIENCE_MS; !(condition); usleep(500))               \
            if (now_ms() > give_up_ms)                                                             \
                fail_with("%s never became true", #condition);                                     \
    } while (0)

#endif
