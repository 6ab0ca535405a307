/* The descriptors that a service manager passed to this process. */
#ifndef STORE_INHERITANCE_H
#define STORE_INHERITANCE_H

#include "daemon/platform/failure.h"

struct stored_fd {
    int descriptor;
    char *name;
    bool is_pipe; /* and so a lifeline, not a weight */
};

struct inheritance {
    int listener, roster, catalog; /* for whoever uses them to close; -1 if none */
    struct stored_fd *stored;
    int count; /* of all the other descriptors */
};

bool inheritance_receive(struct inheritance *inheritance, struct failure *failure);

/* Closes the stored descriptors, of which the manager has its own copies. It may be called again.
 */
void inheritance_clear(struct inheritance *inheritance);

#endif
