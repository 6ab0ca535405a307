/* One client's socket: requests in, replies out, and neither ever blocks. */
#ifndef SERVER_CONNECTION_H
#define SERVER_CONNECTION_H

#include "daemon/server/server.h"

struct connection {
    struct server *server;
    TAILQ_ENTRY(connection) link;
    uint64_t serial; /* rises in the order of arrival, from 1 */
    pid_t pid;
    int socket;
    uv_poll_t poll;
    bool open;
    bool is_parting;  /* all that is left is to send the goodbye */
    int references;   /* the poll handle's and the dispatcher's; the last closes the socket */
    uint32_t version; /* of the protocol; 0 until the handshake */
    uint64_t heartbeat_ms, last_heartbeat_ms; /* the former is 0 if the client wants none */

    /* The registration that has waited longest for memory. */
    struct shortage {
        int64_t since_ns; /* 0 if there is none */
        int64_t n, k;
    } shortage;

    struct tenant tenant;
    struct submission_queue queue;
    struct port *port; /* NULL without a ring */
    struct bell cancellation;
    struct submission drain_submission, close_submission;
    LIST_HEAD(, deferred) deferred;
    STAILQ_HEAD(, unsent_reply) unsent;

    /* IDs by which to find where its latest lists stopped, so that each page need not start from
     * the head. They are only hints, since what they name may go. */
    uint64_t next_listed_weight, next_listed_version;
};

/* Takes over the socket. A client past its user's limit is told so. */
void connection_open(struct server *server, int socket);

/* Cancels the client's work and gives up what it owns. It may be called again, and the struct
 * stays valid until the loop's current callback returns.
 *
 * The client sees the socket end only once no work can touch its memory, since it may then repeat
 * that work elsewhere. */
void connection_close(struct connection *connection);

/* Whether the client has hung up or given up, even if the loop has yet to notice. */
bool connection_is_abandoned(const struct connection *connection);

/* For when what the client is waiting for has made progress: tells it so, if that is due. */
void connection_send_heartbeat(struct connection *connection);

/* For a server that is stopping: reads no more requests. When those it has are answered, and
 * the goodbye sent, it calls server_settle. */
void connection_drain(struct connection *connection);

/* These copy what they cannot send at once, and do nothing on a closed connection. */
void connection_send(struct connection *connection, struct wire_header header, const void *body,
                     size_t bytes);
void connection_reply(struct connection *connection, uint64_t tag, const void *body, size_t bytes);
void connection_refuse(struct connection *connection, uint64_t tag, const struct failure *failure);

#endif
