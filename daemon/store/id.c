/* Puts a hash and a space together. */
#include "daemon/store/id.h"

uint64_t id_from_hash(uid_t space, uint64_t hash)
{
    uint64_t last_byte = space == STORE_PUBLIC_SPACE ? 0 : space == 0 ? 1 : 2 + space % 254;
    return (hash << 8 ? hash : 1) << 8 | last_byte;
}

uint64_t id_after(uid_t space, uint64_t id)
{
    return id_from_hash(space, (id >> 8) + 1);
}
