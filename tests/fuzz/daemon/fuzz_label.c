/* Fuzzes the taking over of kept weights. Each step of an input is one stored descriptor. Its
 * checksums, size and seals are made right, unless the step asks for that flaw, so that the checks
 * behind them are reached. */
#include "daemon/gemm/engine.h"
#include "daemon/store/hold.h"
#include "daemon/store/record.h"
#include "daemon/store/recovery/recovery.h"
#include "tests/fuzz/daemon/script.h"
#include "tests/fuzz/daemon/world.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#define SEALS (F_SEAL_FUTURE_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)
#define PIECE_BYTES (256 * KIB)

enum {
    MAX_HEIRLOOMS = 6,
    MAX_PAYLOAD_BYTES = 2200 * KIB /* past one huge page */
};

/* A step's action. Its argument is the flaw's size or place. */
enum flaw {
    NO_FLAW,
    BAD_PAYLOAD, /* the only one that the label does not give away */
    BAD_CHECKSUM,
    BAD_SIZE,
    BAD_SEALS,
    FLAWS
};

/* A step's data. */
struct deposit {
    char slot[8];
    struct label label;
};

static struct commons commons;

static struct {
    struct inheritance inheritance;
    struct stored_fd stored[MAX_HEIRLOOMS];
    struct deposit deposits[MAX_HEIRLOOMS];
    enum flaw flaws[MAX_HEIRLOOMS];
} kept;

void fuzz_set_up(void)
{
    world_pool();
}

static int64_t payload_bytes_by_the_daemon(const struct identity *identity)
{
    const struct format *format = format_find(identity->dtype);
    const struct scaling scaling = {identity->encoding / 256, identity->encoding % 256 / 2};
    if (!format || !format_takes_scaling(format, scaling, identity->k))
        return 0;
    int64_t bytes = label_payload_bytes(&(struct label){.identity = *identity});
    return bytes <= MAX_PAYLOAD_BYTES ? bytes : 0;
}

/* For the first kinds of weight, by the format and not by the daemon's code. Returns 0 for a shape
 * that gets no payload. */
static int64_t payload_bytes_of(const struct identity *identity)
{
    if (identity->n < 1 || identity->n > MAX_PAYLOAD_BYTES || identity->k < 1 ||
        identity->k > MAX_PAYLOAD_BYTES)
        return 0;
    if (identity->dtype == AMXGEMM_U8)
        return identity->n;
    if (identity->dtype > AMXGEMM_S4 || identity->encoding % 256 > 7 || identity->experts > 0)
        return payload_bytes_by_the_daemon(identity);
    bool is_s8 = identity->dtype == AMXGEMM_S8;
    bool is_s4 = identity->dtype == AMXGEMM_S4;
    int64_t row_bytes = round_up(number_row_bytes(identity->dtype, identity->k),
                                 is_s4 || identity->dtype == AMXGEMM_F16 ? 32 : 64);
    int64_t group_size = identity->encoding / 256;
    int64_t records = is_s4 || identity->encoding > 1;
    if (group_size > 0)
        records = divide_up(round_up(identity->k, 64), smaller(group_size & -group_size, 256));
    int64_t bytes = divide_up(identity->n, 32) *
                    (32 * row_bytes + round_up(160 * records, 128) + (is_s8 ? 128 : 0));
    return bytes <= MAX_PAYLOAD_BYTES ? bytes : 0;
}

static int64_t labelled_bytes(const struct label *label)
{
    bool is_usable = label->compressed_bytes > 0 && label->compressed_bytes <= MAX_PAYLOAD_BYTES;
    return is_usable ? label->compressed_bytes : payload_bytes_of(&label->identity);
}

static uint64_t checksum_of_zeroes(int64_t bytes)
{
    static const char zeroes[PIECE_BYTES];
    uint64_t sum = 0;
    for (int64_t piece = 0; piece * PIECE_BYTES < bytes; piece++)
        sum +=
            XXH3_64bits_withSeed(zeroes, smaller(PIECE_BYTES, bytes - piece * PIECE_BYTES), piece);
    return sum;
}

static int make_memfd(struct label *label, enum flaw flaw, uint8_t argument)
{
    int64_t payload_bytes = labelled_bytes(label);
    label->payload_checksum = checksum_of_zeroes(payload_bytes);
    label->checksum = 0;
    label->checksum = XXH3_64bits(label, sizeof *label) + (flaw == BAD_CHECKSUM);

    int memfd = world_memfd(0, 0);
    REQUIRE(pwrite(memfd, label, sizeof *label, 0) == sizeof *label);
    if (flaw == BAD_PAYLOAD) {
        int64_t offset =
            (int64_t)sizeof *label + larger(payload_bytes - 1, 0) * argument / UINT8_MAX;
        REQUIRE(pwrite(memfd, "!", 1, offset) == 1);
    }
    int64_t bytes = round_up((int64_t)sizeof *label + payload_bytes, PAGE_BYTES);
    if (flaw == BAD_SIZE)
        bytes = larger(bytes + ((int8_t)argument | 1) * (argument & 1 ? 1 : PAGE_BYTES), 0);
    const int seals[] = {F_SEAL_FUTURE_WRITE, F_SEAL_SHRINK, F_SEAL_GROW, F_SEAL_SEAL};
    int missing_seal = flaw == BAD_SEALS ? seals[argument % COUNT(seals)] : 0;
    REQUIRE(ftruncate(memfd, bytes) == 0 && fcntl(memfd, F_ADD_SEALS, SEALS & ~missing_seal) == 0);
    return memfd;
}

static void take(const struct step *step)
{
    if (kept.inheritance.count == MAX_HEIRLOOMS)
        return;
    int i = kept.inheritance.count++;
    struct deposit *deposit = &kept.deposits[i];
    step_read(step, deposit, sizeof *deposit);
    kept.flaws[i] = step->cue.action % FLAWS;
    kept.stored[i].name = strndup(deposit->slot, sizeof deposit->slot);
    kept.stored[i].descriptor = make_memfd(&deposit->label, kept.flaws[i], step->cue.argument);
}

/* A slot goes to the first descriptor that is named for it. */
static int find_source(const struct blob *blob)
{
    int i = 0;
    while (i < kept.inheritance.count && strcmp(kept.stored[i].name, l64a(blob->slot)) != 0)
        i++;
    REQUIRE(i < kept.inheritance.count);
    return i;
}

static bool is_named_by(const struct weight *weight, const struct label *label)
{
    return label->version == (label->compressed_bytes ? 2U : 1U) &&
           weight->title.owner == label->owner && weight->title.flags == label->flags &&
           label->name_bytes > 0 && strlen(weight->title.name) == label->name_bytes &&
           memcmp(weight->title.name, label->name, label->name_bytes) == 0 &&
           identity_has_same_shape(&weight->blob->identity, &label->identity);
}

static void check_weight(const struct weight *weight)
{
    int i = 0;
    while (i < kept.inheritance.count && !is_named_by(weight, &kept.deposits[i].label))
        i++;
    REQUIRE(i < kept.inheritance.count);
}

static void check_blob(const struct blob *blob)
{
    int source = find_source(blob);
    enum flaw flaw = kept.flaws[source];
    REQUIRE(flaw == NO_FLAW || flaw == BAD_PAYLOAD);
    const struct label *label = &kept.deposits[source].label;
    const struct identity *identity = &blob->identity;
    REQUIRE(memcmp(label->magic, "amxgemm", sizeof label->magic) == 0);
    REQUIRE(identity_equals(identity, &label->identity) || !identity_has_hash(&label->identity));
    REQUIRE((identity->encoding & 0x1F01) == 1 && blob->owner == label->owner);
    REQUIRE(format_find(identity->dtype) && identity->k <= format_find(identity->dtype)->max_k);

    struct content *content = blob->content;
    int64_t payload_bytes = labelled_bytes(label);
    REQUIRE(payload_bytes > 0);
    REQUIRE(content->packed.data + payload_bytes <= content->mapping.base + content->mapping.bytes);
    REQUIRE(content->health == CONTENT_UNCHECKED);
    while (content_check_some(content, world_pool()) == CONTENT_UNCHECKED)
        continue;
    /* Zeroes make no directory, whatever their checksum. */
    bool is_sound = flaw == NO_FLAW && !label->compressed_bytes;
    REQUIRE(content->health == (is_sound ? CONTENT_SOUND : CONTENT_DAMAGED));
}

void fuzz_run(const char *input, size_t bytes)
{
    world_begin(&commons);
    kept.inheritance = (struct inheritance){.roster = -1, .catalog = -1, .stored = kept.stored};
    script_play(input, bytes, take);

    /* Whatever the store holds, the daemon must start. */
    struct recovery recovery = {0};
    struct failure failure;
    struct store *store = &commons.store;
    REQUIRE(recovery_begin(&recovery, &kept.inheritance, store, &failure));
    struct holder holder = {.account = ledger_account(&commons.ledger, WORLD_ROOT, &failure),
                            .store = store,
                            .lifeline = -1};
    const struct weight *weight;
    TAILQ_FOREACH (weight, &store->weights, in_store)
        if (weight->title.flags & AMXGEMM_TRANSIENT)
            REQUIRE(
                hold_restore(&holder, (struct roster_line){.id = weight->id}, NO_LINE, &failure));
    REQUIRE(recovery_end(&recovery, store, true, &failure));
    REQUIRE(recovery.kept + store->damaged + recovery.foreign <= kept.inheritance.count);

    world_check_store(store);
    TAILQ_FOREACH (weight, &store->weights, in_store)
        check_weight(weight);
    const struct blob *blob;
    TAILQ_FOREACH (blob, &store->unchecked, in_unchecked)
        check_blob(blob);

    hold_release_all(&holder);
    for (int i = 0; i < kept.inheritance.count; i++) {
        close(kept.stored[i].descriptor);
        free(kept.stored[i].name);
    }
    world_end(&commons);
}

/* ---- Seeds ---------------------------------------------------------------------------------- */

static struct deposit deposit_of(char slot, amxgemm_weight_id id, amxgemm_dtype dtype,
                                 uint32_t flags)
{
    return (struct deposit){
        .slot = {slot},
        .label = {.magic = "amxgemm",
                  .version = LABEL_PLAIN_VERSION,
                  .flags = flags,
                  .id = id,
                  .stamp = slot,
                  .identity = {33, 5, {1}, .dtype = dtype, .encoding = 1},
                  .owner = WORLD_USER,
                  .name_bytes = 1,
                  .name = "w"},
    };
}

/* Without the zeroes after the name, on which most mutations would be spent. */
static void add(enum flaw flaw, struct deposit deposit)
{
    script_add((struct cue){.action = flaw}, &deposit,
               offsetof(struct deposit, label.name) + deposit.label.name_bytes);
}

void fuzz_write_seeds(void)
{
    for (enum flaw flaw = 0; flaw < FLAWS; flaw++) {
        add(flaw, deposit_of('0', 1, AMXGEMM_S8, 0));
        script_end();
    }

    /* A replacement whose predecessor was never withdrawn, and a namesake of both. */
    add(NO_FLAW, deposit_of('1', 1, AMXGEMM_BF16, AMXGEMM_PUBLIC));
    add(NO_FLAW, deposit_of('0', 1, AMXGEMM_BF16, AMXGEMM_PUBLIC | AMXGEMM_TRANSIENT));
    add(NO_FLAW, deposit_of('2', 2, AMXGEMM_F32, AMXGEMM_TRANSIENT));
    script_end();

    struct deposit scaled = deposit_of('0', 1, AMXGEMM_S4, 0);
    scaled.label.identity.k = 100;
    scaled.label.identity.encoding = 7 + 256 * 32;
    add(NO_FLAW, scaled);
    script_end();

    static const uint32_t later_kinds[][2] = {
        {AMXGEMM_S4, 63 + 256 * 32}, {AMXGEMM_Q4_K, 1}, {AMXGEMM_F8_E4M3, 11}};
    for (size_t i = 0; i < COUNT(later_kinds); i++) {
        struct deposit later = deposit_of('0', 1, later_kinds[i][0], 0);
        later.label.identity.k = 256;
        later.label.identity.experts = 2;
        later.label.identity.encoding = later_kinds[i][1];
        add(NO_FLAW, later);
        script_end();
    }

    struct deposit compressed = deposit_of('0', 1, AMXGEMM_BF16, 0);
    compressed.label.version = LABEL_COMPRESSED_VERSION;
    compressed.label.compressed_bytes = 2 * 1600 + 3 * 8;
    add(NO_FLAW, compressed);
    script_end();

    struct deposit longest = deposit_of('0', 1, AMXGEMM_F32, 0);
    longest.label.name_bytes = sizeof longest.label.name;
    memset(longest.label.name, 'w', sizeof longest.label.name);
    add(NO_FLAW, longest);
    script_end();
}
