/* The process's one connection, and what is done about a daemon that fails. Any thread may call. */
#ifndef GGML_DAEMON_H
#define GGML_DAEMON_H

#include <amxgemm.h>
#include <stdbool.h>

/* Makes the first connection, or says why it cannot. */
bool daemon_connect(void);

/* NULL while the daemon is taken to be away. It is tried again after a pause, which doubles. */
amxgemm_client *daemon_client(void);

/* Is told the result of each call that reaches the daemon, and returns whether that was OK. */
bool daemon_check(amxgemm_status status);

bool daemon_is_away(void);

/* Gives up all that the process holds, without the daemon's help. No thread may be using the
 * client. daemon_client makes another. */
void daemon_disconnect(void);

#endif
