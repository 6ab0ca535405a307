/* Reads all the labels, and then installs their weights in the order in which they were published,
 * so that a replacement wins as it did the first time. */
#include "daemon/store/recovery.h"

#include "daemon/platform/log.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

struct survivor {
    struct label label;
    int descriptor, slot;
};

static bool examine(struct recovery *recovery, const struct stored_fd *stored,
                    struct keeper *keeper, struct ledger *ledger, struct survivor *survivor)
{
    struct failure why = {.message = "its name is not one of ours"};
    survivor->descriptor = stored->descriptor;
    survivor->slot = keeper_claim(keeper, stored->name);
    enum label_verdict verdict = LABEL_FOREIGN;
    if (survivor->slot != KEEPER_NO_SLOT)
        verdict = label_read(&survivor->label, stored->descriptor, &why);

    if (verdict == LABEL_FOREIGN) {
        log_line("warning: leaving stored descriptor %s unused: %s", quote_name(stored->name).text,
                 why.message);
        recovery->foreign++;
        struct stat file;
        if (fstat(stored->descriptor, &file) == 0)
            ledger->foreign_bytes += file.st_size;
    } else if (verdict == LABEL_DAMAGED) {
        log_line("warning: discarding stored descriptor %s, which is damaged: %s",
                 quote_name(stored->name).text, why.message);
        keeper_withdraw(keeper, survivor->slot);
        recovery->damaged++;
    }
    return verdict == LABEL_GOOD;
}

static int compare_stamps(const void *left, const void *right)
{
    int64_t a = ((const struct survivor *)left)->label.stamp;
    int64_t b = ((const struct survivor *)right)->label.stamp;
    return (a > b) - (a < b);
}

static bool install(const struct survivor *survivor, struct store *store, struct ledger *ledger,
                    struct failure *failure)
{
    const struct label *label = &survivor->label;
    struct account *account = ledger_account(ledger, label->owner, failure);
    struct content *content =
        account ? content_adopt(&store->depot, account, label, survivor->descriptor, failure)
                : NULL;
    if (!content)
        return false;

    char name[LABEL_NAME_BYTES + 1] = {0};
    memcpy(name, label->name, label->name_bytes);
    struct title title = {label->owner, label->flags, name};
    struct weight *weight = store_install(store, title, content, survivor->slot, failure);
    content_release(content);
    return weight != NULL;
}

bool recovery_run(struct recovery *recovery, const struct inheritance *inheritance,
                  struct store *store, struct ledger *ledger, struct failure *failure)
{
    struct survivor *survivors =
        failure_calloc((inheritance->count + 1) * sizeof *survivors, failure);
    if (!survivors)
        return false;
    size_t count = 0;
    for (int i = 0; i < inheritance->count; i++)
        if (!inheritance->stored[i].is_pipe)
            count += examine(recovery, &inheritance->stored[i], &store->keeper, ledger,
                             &survivors[count]);
    qsort(survivors, count, sizeof *survivors, compare_stamps);

    bool installed = true;
    for (size_t i = 0; i < count && installed; i++)
        installed = install(&survivors[i], store, ledger, failure);
    free(survivors);

    recovery->kept = store->count;
    int64_t bytes = ledger->used[RESOURCE_WEIGHT_BYTES];
    if (installed && recovery->kept > 0)
        log_line("took over %" PRId64 " weights, in %" PRId64 " bytes", recovery->kept, bytes);
    if (bytes > ledger->limits.daemon[RESOURCE_WEIGHT_BYTES])
        log_line("warning: that is over the memory limit; no more can be registered");
    return installed;
}
