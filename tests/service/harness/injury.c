/* A sealed memfd cannot be changed, so an injured copy takes its place. */
#include "tests/service/harness/injury.h"

#include "proto/linux.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <xxhash.h>

#define SEALS (F_SEAL_FUTURE_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

void stored_injure(struct stored *stored, struct memfd_injury injury)
{
    struct stat file;
    require(fstat(stored->descriptor, &file) == 0);
    uint8_t *bytes = malloc(file.st_size);
    require(bytes && pread(stored->descriptor, bytes, file.st_size, 0) == file.st_size);
    bytes[injury.at] ^= injury.bits;
    if (injury.is_disguised) {
        memset(bytes + AT_CHECKSUM, 0, sizeof(uint64_t));
        memcpy(bytes + AT_CHECKSUM, &(uint64_t){XXH3_64bits(bytes, AT_PAYLOAD)}, sizeof(uint64_t));
    }
    close(stored->descriptor);
    stored->descriptor = memfd_create("injured", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    off_t size = file.st_size - injury.shrinkage;
    require(write(stored->descriptor, bytes, size) == size);
    require(fcntl(stored->descriptor, F_ADD_SEALS, SEALS & ~injury.missing_seals) == 0);
    free(bytes);
}
