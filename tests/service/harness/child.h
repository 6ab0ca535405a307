/* Child processes that cannot outlive their test. For the main thread only. */
#ifndef SERVICE_CHILD_H
#define SERVICE_CHILD_H

#include <sys/types.h>

/* Like fork. In the child, a failed assertion aborts, and success is _exit(0). */
pid_t child_fork(void);

/* In a child of root: gives up root for good. */
void child_become(uid_t user);

/* Returns once the child has stopped. A child says "I am ready" with raise(SIGSTOP). */
void child_await_stop(pid_t child);

/* Returns the exit status, or as a shell does, 128 plus the fatal signal. */
int child_wait(pid_t child);

void child_kill_all(void);

#endif
