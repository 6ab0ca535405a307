/* Writes labels, and believes one only after checking all that later code relies on. */
#include "daemon/store/label.h"

#include "daemon/gemm/compression.h"
#include "daemon/gemm/engine.h"
#include "daemon/platform/mapping.h"
#include "proto/linux.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#define SEALS (F_SEAL_FUTURE_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)
#define KNOWN_FLAGS ((uint32_t)(AMXGEMM_PUBLIC | AMXGEMM_TRANSIENT))

#define REJECT(verdict, why, ...) (failure_set(why, AMXGEMM_ERR_INVALID, __VA_ARGS__), verdict)

static const char magic[8] = "amxgemm";

/* The parts of an encoding. */
enum {
    IN_PANELS = 1,
    TRAITS_SHIFT = 1,
    GROUP_SHIFT = 8
};

uint32_t label_encoding(struct scaling scaling)
{
    return IN_PANELS | scaling.traits << TRAITS_SHIFT | scaling.group_size << GROUP_SHIFT;
}

static struct scaling scaling_of(uint32_t encoding)
{
    return (struct scaling){encoding >> GROUP_SHIFT, (uint8_t)encoding >> TRAITS_SHIFT};
}

struct packed_weight label_layout(const struct identity *identity)
{
    struct packed_weight packed = packed_weight_layout(format_find(identity->dtype), identity->n,
                                                       identity->k, scaling_of(identity->encoding));
    packed.experts = identity->experts;
    return packed;
}

int64_t label_payload_bytes(const struct label *label)
{
    struct packed_weight packed = label_layout(&label->identity);
    return label->compressed_bytes ? label->compressed_bytes
                                   : stack_bytes(&packed, stack_channels(&packed));
}

int64_t label_file_bytes(int64_t payload_bytes)
{
    return round_up((int64_t)sizeof(struct label) + payload_bytes, PAGE_BYTES);
}

static uint64_t checksum_of(struct label label)
{
    label.checksum = 0;
    return XXH3_64bits(&label, sizeof label);
}

bool label_write(struct label *label, int descriptor)
{
    memcpy(label->magic, magic, sizeof magic);
    label->version = label->compressed_bytes ? LABEL_COMPRESSED_VERSION : LABEL_PLAIN_VERSION;
    label->checksum = checksum_of(*label);
    return pwrite(descriptor, label, sizeof *label, 0) == sizeof *label &&
           fcntl(descriptor, F_ADD_SEALS, SEALS) == 0;
}

static bool makes_sense(const struct label *label)
{
    const struct identity *identity = &label->identity;
    return label->id != 0 && label->stamp > 0 && label->stamp < INT64_MAX / 2 &&
           label->owner != (uid_t)-1 && label->name_bytes > 0 &&
           strnlen(label->name, sizeof label->name) == label->name_bytes && identity->n >= 1 &&
           identity->n <= ENGINE_MAX_DIMENSION / larger(identity->experts, 1) &&
           identity->k > scaling_of(identity->encoding).group_size &&
           identity->k <= format_find(identity->dtype)->max_k &&
           format_takes_k(format_find(identity->dtype), identity->k);
}

static bool fits_its_version(const struct label *label)
{
    if (label->version == LABEL_PLAIN_VERSION)
        return label->compressed_bytes == 0;
    struct packed_weight packed = label_layout(&label->identity);
    return compression_could_give(&packed, label->compressed_bytes);
}

enum label_verdict label_read(struct label *label, int descriptor, struct failure *why)
{
    *label = (struct label){0};
    int seals = fcntl(descriptor, F_GET_SEALS);
    if (seals < 0 || (seals & SEALS) != SEALS)
        return REJECT(LABEL_DAMAGED, why, "it is not a sealed memfd");
    struct stat file;
    if (fstat(descriptor, &file) != 0 || pread(descriptor, label, sizeof *label, 0) < 0 ||
        memcmp(label->magic, magic, sizeof magic) != 0)
        return REJECT(LABEL_DAMAGED, why, "it does not start with a label");
    if (label->version != LABEL_PLAIN_VERSION && label->version != LABEL_COMPRESSED_VERSION)
        return REJECT(LABEL_FOREIGN, why, "its format is version %" PRIu32 ", and we know up to %d",
                      label->version, LABEL_COMPRESSED_VERSION);
    if (label->checksum != checksum_of(*label))
        return REJECT(LABEL_DAMAGED, why, "its label has the wrong checksum");

    const struct identity *identity = &label->identity;
    const struct format *format = format_find(identity->dtype);
    if (!(identity->encoding & IN_PANELS) || !format ||
        !format_takes_scaling(format, scaling_of(identity->encoding), INT64_MAX) ||
        label->flags & ~KNOWN_FLAGS)
        return REJECT(LABEL_FOREIGN, why,
                      "encoding %" PRIu32 " of type %" PRIu16 " with flags %#" PRIx32 " is unknown",
                      identity->encoding, identity->dtype, label->flags);
    if (!makes_sense(label) || !fits_its_version(label))
        return REJECT(LABEL_DAMAGED, why, "its label has a value out of range");
    int64_t bytes = label_file_bytes(label_payload_bytes(label));
    if (file.st_size != bytes)
        return REJECT(LABEL_DAMAGED, why, "it has %" PRId64 " bytes, but its shape needs %" PRId64,
                      (int64_t)file.st_size, bytes);
    return LABEL_GOOD;
}
