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

struct scaling label_scaling(const struct identity *identity)
{
    uint32_t encoding = identity->encoding;
    return (struct scaling){encoding >> GROUP_SHIFT, (uint8_t)encoding >> TRAITS_SHIFT};
}

bool identity_has_hash(const struct identity *identity)
{
    static const uint8_t unknown[WIRE_HASH_BYTES];
    return memcmp(identity->hash, unknown, sizeof unknown) != 0;
}

void identity_make_unique(struct identity *identity, int64_t stamp)
{
    if (!identity_has_hash(identity))
        memcpy(identity->hash, &stamp, sizeof stamp);
}

struct packed_weight label_layout(const struct identity *identity)
{
    if (identity_is_bytes(identity))
        return (struct packed_weight){.n = identity->n, .k = 1};
    struct packed_weight packed = packed_weight_layout(format_find(identity->dtype), identity->n,
                                                       identity->k, label_scaling(identity));
    packed.experts = identity->experts;
    return packed;
}

int64_t label_payload_bytes(const struct label *label)
{
    if (identity_is_bytes(&label->identity))
        return label->identity.n;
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

void label_complete(struct label *label)
{
    memcpy(label->magic, magic, sizeof magic);
    label->version = LABEL_VERSION;
    label->checksum = checksum_of(*label);
}

bool label_write(const struct label *label, int descriptor)
{
    return pwrite(descriptor, label, sizeof *label, 0) == sizeof *label &&
           fcntl(descriptor, F_ADD_SEALS, SEALS) == 0;
}

/* ---- Checking ---- */

static bool makes_sense(const struct label *label)
{
    bool has_name = label->kind != LABEL_CONTENT || label->version < LABEL_VERSION;
    return label->stamp > 0 && label->stamp < INT64_MAX / 2 && label->owner != (uid_t)-1 &&
           label->content_owner != (uid_t)-1 && (label->id != 0) == has_name &&
           (label->name_bytes > 0) == has_name &&
           strnlen(label->name, sizeof label->name) == label->name_bytes;
}

static enum label_verdict check_any(const struct label *label, struct failure *why)
{
    if (memcmp(label->magic, magic, sizeof magic) != 0)
        return REJECT(LABEL_DAMAGED, why, "it does not start with a label");
    if (label->version < LABEL_PLAIN_VERSION || label->version > LABEL_VERSION)
        return REJECT(LABEL_FOREIGN, why, "its format is version %" PRIu32 ", and we know up to %d",
                      label->version, LABEL_VERSION);
    if (label->checksum != checksum_of(*label))
        return REJECT(LABEL_DAMAGED, why, "its label has the wrong checksum");
    if (label->kind > LABEL_RETIRED || label->flags & ~TITLE_FLAGS)
        return REJECT(LABEL_FOREIGN, why, "kind %" PRIu32 " with flags %#" PRIx32 " is unknown",
                      label->kind, label->flags);
    return makes_sense(label) ? LABEL_GOOD
                              : REJECT(LABEL_DAMAGED, why, "its label has a value out of range");
}

enum label_verdict label_check_record(const struct label *label, struct failure *why)
{
    enum label_verdict verdict = check_any(label, why);
    if (verdict == LABEL_GOOD && (label->kind == LABEL_CONTENT || label->version < LABEL_VERSION))
        return REJECT(LABEL_DAMAGED, why, "its label is not a record's");
    return verdict;
}

static bool is_known(const struct identity *identity)
{
    if (identity_is_bytes(identity))
        return identity->encoding == ENCODING_BYTES || identity->encoding == ENCODING_MANIFEST;
    const struct format *format = format_find(identity->dtype);
    return identity->encoding & IN_PANELS && format &&
           format_takes_scaling(format, label_scaling(identity), INT64_MAX);
}

static bool has_possible_shape(const struct identity *identity)
{
    if (identity_is_bytes(identity))
        return identity->n >= 1 && identity->n <= IDENTITY_MAX_BYTES && identity->k == 1 &&
               identity->experts == 0;
    const struct format *format = format_find(identity->dtype);
    return identity->n >= 1 && identity->n <= ENGINE_MAX_DIMENSION / larger(identity->experts, 1) &&
           identity->k > label_scaling(identity).group_size && identity->k <= format->max_k &&
           format_takes_k(format, identity->k);
}

static bool fits_its_version(const struct label *label)
{
    if (identity_is_bytes(&label->identity))
        return label->version == LABEL_VERSION && label->compressed_bytes == 0;
    if (label->compressed_bytes == 0)
        return label->version != LABEL_COMPRESSED_VERSION;
    struct packed_weight packed = label_layout(&label->identity);
    return label->version != LABEL_PLAIN_VERSION &&
           compression_could_give(&packed, label->compressed_bytes);
}

enum label_verdict label_read_file(struct label *label, int descriptor, struct failure *why)
{
    *label = (struct label){0};
    struct stat file;
    if (fstat(descriptor, &file) != 0 || pread(descriptor, label, sizeof *label, 0) < 0)
        return REJECT(LABEL_DAMAGED, why, "it cannot be read: %m");
    enum label_verdict verdict = check_any(label, why);
    if (verdict != LABEL_GOOD)
        return verdict;

    const struct identity *identity = &label->identity;
    if (!is_known(identity))
        return REJECT(LABEL_FOREIGN, why, "encoding %" PRIu32 " of type %" PRIu16 " is unknown",
                      identity->encoding, identity->dtype);
    if (label->kind != LABEL_CONTENT || !has_possible_shape(identity) || !fits_its_version(label))
        return REJECT(LABEL_DAMAGED, why, "its label has a value out of range");
    int64_t bytes = label_file_bytes(label_payload_bytes(label));
    if (file.st_size != bytes)
        return REJECT(LABEL_DAMAGED, why, "it has %" PRId64 " bytes, but its shape needs %" PRId64,
                      (int64_t)file.st_size, bytes);
    identity_make_unique(&label->identity, label->stamp);
    return LABEL_GOOD;
}

enum label_verdict label_read(struct label *label, int descriptor, struct failure *why)
{
    int seals = fcntl(descriptor, F_GET_SEALS);
    if (seals >= 0 && (seals & SEALS) == SEALS)
        return label_read_file(label, descriptor, why);
    *label = (struct label){0};
    return REJECT(LABEL_DAMAGED, why, "it is not a sealed memfd");
}
