/* Somewhere to run a loop whose iterations are independent, for code that owns no threads. */
#ifndef PLATFORM_EXECUTOR_H
#define PLATFORM_EXECUTOR_H

#include <stdint.h>

/* `thread` differs between calls that overlap in time. */
typedef void item_function(void *context, int64_t item, int thread);

struct executor {
    /* Runs the items from `first` up to `end`, in any order, and returns when all are done. */
    void (*for_each)(void *self, int64_t first, int64_t end, item_function *run, void *context);
    void *self;
};

#endif
