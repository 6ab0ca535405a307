/* Maps only memory that cannot vanish under the daemon, which would raise SIGBUS. */
#include "daemon/tenant/segment.h"

#include "proto/linux.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

static bool check_descriptor(int descriptor, struct failure *failure)
{
    /* Seals come first: asking for them never waits for a file system, and they freeze the size. */
    int seals = fcntl(descriptor, F_GET_SEALS);
    if (seals < 0)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "the segment's descriptor is not a memfd");
    if (!(seals & F_SEAL_SHRINK))
        return FAIL(failure, AMXGEMM_ERR_INVALID, "the segment is not sealed with F_SEAL_SHRINK");
    if (seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE) ||
        (fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_RDWR)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "the segment is not writable; it needs O_RDWR, and no seal against writing");

    struct statfs file_system;
    if (fstatfs(descriptor, &file_system) != 0 || file_system.f_type != TMPFS_MAGIC)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "the segment is hugetlb memory, whose pages can run out; use a plain memfd");
    return true;
}

static bool check_part(const struct wire_attach *part, int descriptor, struct failure *failure)
{
    struct stat file = {0};
    fstat(descriptor, &file);
    uint64_t bytes = part->bytes;
    uint64_t size = file.st_size;
    if (part->offset % PAGE_BYTES != 0)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "the segment's offset %" PRIu64 " is not a multiple of %" PRId64, part->offset,
                    PAGE_BYTES);
    if (bytes == 0 || bytes > size || part->offset > size - bytes)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "the segment is declared as %" PRIu64 " bytes from %" PRIu64
                    ", but its memfd has %" PRIu64,
                    bytes, part->offset, size);
    return true;
}

static int64_t count_resident_bytes(int descriptor, int64_t start, int64_t end)
{
    int64_t bytes = 0;
    while (start < end && (start = lseek(descriptor, start, SEEK_DATA)) >= 0 && start < end) {
        int64_t hole = clamp(lseek(descriptor, start, SEEK_HOLE), start + 1, end);
        bytes += hole - start;
        start = hole;
    }
    return round_up(bytes, PAGE_BYTES);
}

/* A block that an earlier connection had still has its pages, which must not count twice. Finding
 * them takes time, so that is left until it matters. */
static bool charge(struct account *account, const struct wire_attach *part, int descriptor,
                   int64_t bytes, struct failure *failure)
{
    struct claim claim = {account, RESOURCE_BLOCK_BYTES, bytes, .is_item = true};
    if (claim_charge(claim, failure))
        return true;
    claim.resident_bytes = count_resident_bytes(descriptor, (int64_t)part->offset,
                                                (int64_t)(part->offset + part->bytes));
    return claim.resident_bytes > 0 && claim_charge(claim, failure);
}

struct segment *segment_open(struct account *account, struct reaper *reaper,
                             const struct wire_attach *part, int descriptor,
                             struct failure *failure)
{
    if (!check_descriptor(descriptor, failure) || !check_part(part, descriptor, failure))
        return NULL;
    int64_t bytes = round_up(smaller((int64_t)part->bytes, INT64_MAX / 2), PAGE_BYTES);
    if (!charge(account, part, descriptor, bytes, failure))
        return NULL;

    struct segment *segment = malloc(sizeof *segment);
    struct mapping mapping;
    if (!segment || !mapping_open_file(&mapping, descriptor, (int64_t)part->offset, bytes,
                                       PROT_READ | PROT_WRITE)) {
        failure_from_errno(failure, "map the segment for reading and writing");
        account_add_items(account, RESOURCE_BLOCKS, -1, -bytes);
        free(segment);
        return NULL;
    }
    *segment = (struct segment){
        .id = part->segment,
        .bytes = part->bytes,
        .flags = part->flags,
        .mapping = mapping,
        .account = account,
        .reaper = reaper,
        .references = 1,
    };
    return segment;
}

struct segment *segment_hold(struct segment *segment)
{
    segment->references++;
    return segment;
}

void segment_release(struct segment *segment)
{
    if (!segment || --segment->references > 0)
        return;
    int64_t bytes = segment->mapping.bytes;
    reaper_take(segment->reaper, &segment->mapping); /* first, so that it is never uncounted */
    account_add_items(segment->account, RESOURCE_BLOCKS, -1, -bytes);
    free(segment);
}
