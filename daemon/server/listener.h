/* The listening socket and its file. */
#ifndef SERVER_LISTENER_H
#define SERVER_LISTENER_H

#include "daemon/platform/failure.h"

#include <sys/stat.h>
#include <sys/un.h>

#define LISTENER_OWN_GROUP ((gid_t)-1)
#define LISTENER_UMASK_MODE ((mode_t)-1)

struct listener_settings {
    const char *path;
    mode_t mode;
    gid_t group; /* any but LISTENER_OWN_GROUP needs a mode */
};

struct listener {
    struct sockaddr_un address;
    bool owns_file;
    struct stat file; /* as we made it */
    int socket;       /* -1 once closed */
    uid_t stranger;   /* what all users from outside our user namespace look like, or else -1 */
    int spare;        /* held only to be given up when descriptors run out */
};

/* Takes over a socket file that a dead daemon left, but not a live daemon's or any other file.
 * The file has its group and mode from the moment that it appears at the path. */
bool listener_open(struct listener *listener, const struct listener_settings *settings,
                   struct failure *failure);

/* Takes over a socket that is listening already. Its file stays the service manager's. */
void listener_adopt(struct listener *listener, int socket);

/* Removes our socket file, unless another has taken its place. It may be called again. */
void listener_close(struct listener *listener);

/* Returns a new non-blocking socket, or -1. A client is turned away, with the reason, if there is
 * no descriptor for it or its user cannot be told from others. */
int listener_accept(struct listener *listener);

/* Gives a newly accepted client the reason, and closes its socket. */
void listener_turn_away(int socket, const struct failure *failure);

/* For an inherited socket on which no daemon can ever serve: gives the waiting clients the reason,
 * and refuses later ones. systemd then fails the socket's unit, which starts no more daemons. */
void listener_shut_for_good(int socket, const struct failure *failure);

#endif
