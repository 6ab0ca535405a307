/* Holds that are kept for a client without a connection, which is expected back:
 *
 *   - after a restart, for each process in the roster, until it ends. If the process cannot be
 *     watched, or the holders of a weight are not known, the grace period is all that they get;
 *   - for a client that gave up on this daemon while it was stalled, until it closes that socket.
 */
#ifndef SERVER_ABSENTEE_H
#define SERVER_ABSENTEE_H

#include "daemon/store/hold.h"

struct server;

/* For a store that has just been recovered. Drops the transient weights whose holders have ended.
 */
bool absentees_restore(struct server *server, struct failure *failure);

/* Takes over the holds of a connection that the client has half closed. The socket stays the
 * caller's. Without memory or a descriptor, the holds stay where they are. */
void absentee_await_return(struct server *server, struct holder *holder, int socket);

void absentees_clear(struct server *server);

#endif
