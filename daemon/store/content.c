/* Takes packed memory from empty to sealed, or from inherited to trusted, and accounts for it. */
#include "daemon/store/content.h"

#include "daemon/store/budget.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHECK_BYTES_PER_THREAD (8 * MIB)
#define SHORTAGE_PAUSE_US 1000 /* while clients have taken every descriptor */

/* Takes over the charge for it. */
static struct content *allocate(struct content_context *context, struct account *account,
                                const struct identity *identity, int64_t payload_bytes,
                                struct failure *failure)
{
    int64_t bytes = label_file_bytes(payload_bytes);
    struct content *content = failure_calloc(sizeof *content, failure);
    if (!content) {
        account_add_items(account, RESOURCE_WEIGHTS, -1, -bytes);
        return NULL;
    }
    *content = (struct content){
        .identity = *identity,
        .context = context,
        .account = account,
        .bytes = bytes,
        .payload_bytes = payload_bytes,
        .serial = ++context->last_serial,
        .references = 1,
        .packed = label_layout(identity),
        .descriptor = -1,
        .pinned_file = -1,
    };
    spread_choose(&context->page_state.spreader, &content->packed);
    return content;
}

static bool map(struct content *content, int descriptor, int64_t bytes, int protection)
{
    if (!mapping_open_file(&content->mapping, descriptor, 0, bytes, protection))
        return false;
    content->packed.data = content->mapping.base + CONTENT_PAYLOAD_OFFSET;
    return true;
}

/* For a content that has been mapped. */
static void take_label(struct content *content, const struct label *label)
{
    content->health = CONTENT_UNCHECKED;
    content->stamp = label->stamp;
    content->labelled_checksum = label->payload_checksum;
    if (label->compressed_bytes)
        content->packed.format->codec->adopt(&content->packed, content->payload_bytes);
}

static void set_unfilled_bytes(struct content *content, int64_t bytes)
{
    account_add(content->account, RESOURCE_UNFILLED_BYTES, bytes - content->unfilled_bytes);
    content->unfilled_bytes = bytes;
}

static bool open_memfd(struct content *content, int64_t bytes)
{
    set_unfilled_bytes(content, content->bytes);
    content->descriptor = memfd_create("amxgemm-weight", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    return content->descriptor >= 0 && ftruncate(content->descriptor, bytes) == 0 &&
           map(content, content->descriptor, bytes, PROT_READ | PROT_WRITE);
}

static bool open_for_packing(struct content *content)
{
    const struct packed_weight *packed = &content->packed;
    int64_t held_bytes = content->account->ledger->used[RESOURCE_WEIGHT_BYTES];
    if (!packed->format || !compression_applies(&content->context->compression, packed, held_bytes))
        return open_memfd(content, content->bytes);
    return compressor_open(&content->compressor, packed) &&
           open_memfd(content, label_file_bytes(packed->format->codec->reach(&content->compressor,
                                                                             packed, packed->n)));
}

static struct content *charge_and_allocate(struct content_context *context, struct account *account,
                                           const struct label *label, bool is_forced,
                                           struct failure *failure)
{
    int64_t payload_bytes = label_payload_bytes(label);
    int64_t bytes = label_file_bytes(payload_bytes);
    if (is_forced)
        account_add_items(account, RESOURCE_WEIGHTS, 1, bytes);
    else if (!account_charge_item(account, RESOURCE_WEIGHTS, bytes, failure))
        return NULL;
    return allocate(context, account, &label->identity, payload_bytes, failure);
}

/* For a system call that set errno. */
static struct content *give_up(struct content *content, const char *what, struct failure *failure)
{
    failure_from_errno(failure, what);
    content_release(content);
    return NULL;
}

struct content *content_create(struct content_context *context, struct account *account,
                               const struct identity *identity, struct failure *failure)
{
    struct content *content = charge_and_allocate(
        context, account, &(struct label){.identity = *identity}, false, failure);
    if (content && !open_for_packing(content))
        return give_up(content, "create memory for the weight", failure);
    return content;
}

struct content *content_expect(struct content_context *context, struct account *account,
                               const struct label *label, int64_t file, struct failure *failure)
{
    struct content *content = charge_and_allocate(context, account, label, false, failure);
    if (!content)
        return NULL;
    if (!open_memfd(content, content->bytes))
        return give_up(content, "create memory for the weight", failure);
    take_label(content, label);
    content->file = file;
    return content;
}

struct content *content_of_manifest(struct content_context *context, struct account *account,
                                    const struct identity *identity, const void *manifest,
                                    bool is_forced, struct failure *failure)
{
    struct content *content = charge_and_allocate(
        context, account, &(struct label){.identity = *identity}, is_forced, failure);
    if (!content)
        return NULL;
    if (!open_memfd(content, content->bytes) ||
        pwrite(content->descriptor, manifest, identity->n, CONTENT_PAYLOAD_OFFSET) != identity->n ||
        mprotect(content->mapping.base, content->bytes, PROT_READ) != 0)
        return give_up(content, "create memory for the model's table", failure);
    set_unfilled_bytes(content, 0);
    content->labelled_checksum = checksum_of_payload(manifest, identity->n);
    return content;
}

struct content *content_adopt(struct content_context *context, struct account *account,
                              const struct label *label, int descriptor, struct failure *failure)
{
    struct content *content = charge_and_allocate(context, account, label, true, failure);
    if (!content)
        return NULL;
    if (!map(content, descriptor, content->bytes, PROT_READ))
        return give_up(content, "map a kept weight", failure);
    take_label(content, label);
    content->is_sealed = content->is_kept = true;
    return content;
}

struct content *content_hold(struct content *content)
{
    content->references++;
    return content;
}

void content_release(struct content *content)
{
    if (!content || --content->references > 0)
        return;
    residence_release(content);
    content_close_file(content);
    if (content->pinned_file >= 0)
        close(content->pinned_file);
    compressor_close(&content->compressor);
    reaper_take(content->context->reaper, &content->mapping);

    struct budget *budget = content->account->ledger->limits.budget;
    if (budget && content->is_kept)
        budget_note_drop(budget, content->bytes);
    set_unfilled_bytes(content, 0);
    account_add_items(content->account, RESOURCE_WEIGHTS, -1, -content->bytes);
    free(content);
}

struct populating {
    struct content *content;
    int file; /* to read the pages from; or -1 */
    atomic_int error;
};

/* The part of the payload that lies in this huge page. */
static void read_page(struct content *content, int file, int64_t page)
{
    int64_t start = larger(page * HUGE_PAGE_BYTES, CONTENT_PAYLOAD_OFFSET);
    int64_t end =
        smaller((page + 1) * HUGE_PAGE_BYTES, CONTENT_PAYLOAD_OFFSET + content->payload_bytes);
    if (!folder_read(file, content->mapping.base + start, end - start, start))
        content->read_errno = errno;
}

static void populate_page(void *context, int64_t page, int thread)
{
    (void)thread;
    struct populating *populating = context;
    struct content *content = populating->content;
    if (!residence_place_page(content, page))
        populating->error = errno;
    if (populating->file >= 0)
        read_page(content, populating->file, page);
}

/* Pages arrive just ahead of their use, so no step is long and they are still cached when filled.
 * The kernel takes longer to clear them than we do to pack, so the whole pool asks. */
static bool populate_through(struct content *content, int64_t payload_bytes, int file,
                             struct pool *pool)
{
    struct populating populating = {.content = content, .file = file};
    int64_t pages = divide_up(CONTENT_PAYLOAD_OFFSET + payload_bytes, HUGE_PAGE_BYTES);
    struct pool_work work = {populate_page, &populating, content->populated_pages,
                             .end = larger(pages, content->populated_pages)};
    content->populated_pages = pool_run(pool, &work);
    errno = populating.error;
    return errno == 0;
}

/* Gives back what compression has saved. A huge page that the new end falls in is broken up. */
static bool shrink(struct content *content)
{
    int64_t bytes = label_file_bytes(content->payload_bytes);
    mapping_shrink(&content->mapping, bytes);
    account_add(content->account, RESOURCE_WEIGHT_BYTES, bytes - content->bytes);
    content->bytes = bytes;
    residence_truncate(content, bytes);
    return ftruncate(content->descriptor, bytes) == 0;
}

/* Only now is it known where each home's part of a compressed weight ends. */
static bool place_again(struct content *content, struct pool *pool)
{
    if (content->packed.parts == 0)
        return true;
    residence_truncate(content, 0);
    content->populated_pages = 0;
    return populate_through(content, content->payload_bytes, -1, pool);
}

static bool finish_filling(struct content *content, struct pool *pool)
{
    if (content->compressor.offsets) {
        content->payload_bytes = content->compressor.bytes;
        compressor_close(&content->compressor);
        if (!shrink(content) || !place_again(content, pool))
            return false;
    }
    return mprotect(content->mapping.base, content->bytes, PROT_READ) == 0;
}

/* Returns how much of the payload is final. */
static int64_t pack_plainly(const struct packed_weight *stack, struct weight_strip strip,
                            struct pool *pool)
{
    const int64_t index = strip.first_channel / stack->n;
    const struct packed_weight expert = stack_expert(stack, index);
    strip.first_channel %= stack->n;
    packed_weight_fill(&expert, &strip, pool_executor(pool));
    const int64_t end = strip.first_channel + strip.channels;
    return stack_offset(stack, index) +
           packed_weight_bytes(&expert, end == expert.n ? end : round_down(end, NR));
}

/* Returns how much of the payload is final, or -1 without pages for the strip. */
static int64_t pack(struct content *content, const struct weight_strip *strip, struct pool *pool)
{
    struct packed_weight *packed = &content->packed;
    struct compressor *compressor = &content->compressor;
    int64_t end = strip->first_channel + strip->channels;
    int64_t reach = compressor->offsets ? packed->format->codec->reach(compressor, packed, end)
                    : packed->format    ? stack_bytes(packed, end)
                                        : end;
    set_unfilled_bytes(content,
                       end == stack_channels(packed) ? 0 : larger(content->bytes - reach, 0));
    if (!populate_through(content, reach, -1, pool))
        return -1;
    if (compressor->offsets) {
        packed->format->codec->fill(compressor, packed, strip, pool_executor(pool));
        if (compressor->is_undone)
            content->checksum = (struct checksum){0};
        return compressor->bytes;
    }
    if (packed->format)
        return pack_plainly(packed, *strip, pool);
    memcpy(packed->data + strip->first_channel, strip->data, strip->channels);
    return end;
}

bool content_fill(struct content *content, const struct weight_strip *strip, struct pool *pool,
                  struct failure *failure)
{
    int64_t end = strip->first_channel + strip->channels;
    if (strip->first_channel != content->filled_channels)
        return FAIL(failure, AMXGEMM_ERR_INVALID, "an earlier strip of this weight failed");
    int64_t final_bytes = pack(content, strip, pool);
    if (final_bytes < 0) {
        failure_from_errno(failure, "get pages for the weight");
        return false;
    }
    if (end == stack_channels(&content->packed) && !finish_filling(content, pool)) {
        failure_from_errno(failure, "finish the weight's memory");
        return false;
    }
    checksum_advance(&content->checksum, content->packed.data, content->payload_bytes, final_bytes,
                     pool);
    content->labelled_checksum = content->checksum.sum;
    content->filled_channels = end;
    if (end == stack_channels(&content->packed))
        residence_copy_to_slab(content);
    return true;
}

const char *content_payload(const struct content *content)
{
    return content->mapping.base ? content->mapping.base + CONTENT_PAYLOAD_OFFSET
                                 : content->packed.data;
}

struct label content_label(const struct content *content)
{
    const struct format *format = content->packed.format;
    struct label label = {
        .payload_checksum = content->labelled_checksum,
        .stamp = content->stamp,
        .identity = content->identity,
        .owner = content->account->uid,
        .compressed_bytes = format && format->is_compressed ? content->payload_bytes : 0,
    };
    label_complete(&label);
    return label;
}

bool content_seal(struct content *content, struct failure *failure)
{
    struct label label = content_label(content);
    content->is_sealed = content->is_sealed || label_write(&label, content->descriptor);
    if (!content->is_sealed)
        failure_from_errno(failure, "seal the weight");
    return content->is_sealed;
}

void content_close_file(struct content *content)
{
    if (content->descriptor >= 0)
        close(content->descriptor);
    content->descriptor = -1;
}

/* ---- Checking ---- */

void content_pin_file(struct content *content)
{
    if (content->file && content->health == CONTENT_UNCHECKED && content->references > 1)
        content->pinned_file =
            folder_open_file(content->context->folder, content->file, FILE_CONTENT);
}

/* The name is deleted only after the file has been pinned. */
static int open_source(struct content *content)
{
    int file = folder_open_file(content->context->folder, content->file, FILE_CONTENT);
    if (file < 0 && content->pinned_file >= 0)
        file = fcntl(content->pinned_file, F_DUPFD_CLOEXEC, 0);
    if (file < 0 && errno != EMFILE && errno != ENFILE && errno != ENOMEM)
        content->read_errno = errno;
    return file;
}

static enum content_health judge(struct content *content, uint64_t checksum)
{
    bool is_sound = content->read_errno == 0 && checksum == content->labelled_checksum &&
                    (!content->packed.format || packed_weight_is_well_formed(&content->packed));
    set_unfilled_bytes(content, 0);
    mprotect(content->mapping.base, content->bytes, PROT_READ);
    if (is_sound)
        residence_copy_to_slab(content);
    content->health = is_sound ? CONTENT_SOUND : CONTENT_DAMAGED;
    return content->health;
}

enum content_health content_check_some(struct content *content, struct pool *pool)
{
    if (content->health != CONTENT_UNCHECKED)
        return content->health;
    int file = content->file ? open_source(content) : -1;
    if (content->file && file < 0 && content->read_errno == 0) {
        usleep(SHORTAGE_PAUSE_US);
        return CONTENT_UNCHECKED;
    }

    int64_t bytes = content->payload_bytes;
    int64_t ready =
        smaller(bytes, content->populated_pages * HUGE_PAGE_BYTES - CONTENT_PAYLOAD_OFFSET +
                           pool_threads(pool) * CHECK_BYTES_PER_THREAD);

    /* A page that the hardware has poisoned fails here, rather than with SIGBUS. */
    if (!populate_through(content, ready, file, pool) && errno != ENOMEM)
        content->read_errno = errno;
    if (file >= 0) {
        set_unfilled_bytes(content, bytes - ready);
        close(file);
    }
    if (content->read_errno == 0)
        checksum_advance(&content->checksum, content->packed.data, bytes, ready, pool);
    return ready == bytes || content->read_errno ? judge(content, content->checksum.sum)
                                                 : CONTENT_UNCHECKED;
}

enum content_health content_check_whole(struct content *content)
{
    if (content->health != CONTENT_UNCHECKED)
        return content->health;
    if (content->file) {
        int file = open_source(content);
        if (file < 0 || !folder_read(file, content->packed.data, content->payload_bytes,
                                     CONTENT_PAYLOAD_OFFSET))
            content->read_errno = errno;
        if (file >= 0)
            close(file);
    }
    return judge(content, checksum_of_payload(content->packed.data, content->payload_bytes));
}
