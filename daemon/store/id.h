/* IDs of weights, and versions of models. Each is a hash of what it stands for, so that a daemon
 * with no state gives the same thing the same ID again. */
#ifndef STORE_ID_H
#define STORE_ID_H

#include <stdint.h>
#include <sys/types.h>

/* Each user has a space of names, and public weights share one more. */
#define STORE_PUBLIC_SPACE ((uid_t)-1)

/* Never 0. Its last byte comes from the space alone, so whatever a user makes its hash come to, it
 * cannot take an ID that is public or root's. */
uint64_t id_from_hash(uid_t space, uint64_t hash);

/* The one to try if another thing has this. */
uint64_t id_after(uid_t space, uint64_t id);

#endif
