/* Tells the listening socket and the tables from the kept contents and lifelines. */
#include "daemon/store/fdstore/inheritance.h"

#include "daemon/store/fdstore/catalog.h"
#include "daemon/store/fdstore/roster.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

static bool take_listener(struct inheritance *inheritance, int descriptor, struct failure *failure)
{
    if (inheritance->listener >= 0 ||
        sd_is_socket_unix(descriptor, SOCK_SEQPACKET, true, NULL, 0) <= 0)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "the socket unit must have one ListenSequentialPacket=, and Accept=no");
    inheritance->listener = descriptor;
    return true;
}

bool inheritance_receive(struct inheritance *inheritance, struct failure *failure)
{
    *inheritance = (struct inheritance){.listener = -1, .roster = -1, .catalog = -1};
    char **names = NULL;
    int count = sd_listen_fds_with_names(true, &names);
    if (count < 0)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "cannot take the descriptors in LISTEN_FDS: %s",
                    strerror(-count));

    inheritance->stored = failure_calloc((count + 1) * sizeof(struct stored_fd), failure);
    bool received = inheritance->stored != NULL;
    for (int i = 0; i < count; i++) {
        int descriptor = SD_LISTEN_FDS_START + i;
        if (inheritance->roster < 0 && strcmp(names[i], ROSTER_NAME) == 0) {
            inheritance->roster = descriptor;
            free(names[i]);
        } else if (inheritance->catalog < 0 && strcmp(names[i], CATALOG_NAME) == 0) {
            inheritance->catalog = descriptor;
            free(names[i]);
        } else if (received && sd_is_socket(descriptor, AF_UNSPEC, 0, -1) <= 0) {
            inheritance->stored[inheritance->count++] =
                (struct stored_fd){descriptor, names[i], sd_is_fifo(descriptor, NULL) > 0};
        } else {
            received = received && take_listener(inheritance, descriptor, failure);
            free(names[i]);
        }
    }
    free(names);
    return received;
}

void inheritance_clear(struct inheritance *inheritance)
{
    for (int i = 0; i < inheritance->count; i++) {
        close(inheritance->stored[i].descriptor);
        free(inheritance->stored[i].name);
    }
    free(inheritance->stored);
    inheritance->stored = NULL;
    inheritance->count = 0;
}
