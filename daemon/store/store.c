/* Sets the store up, and takes it down. */
#include "daemon/store/store.h"

#include "daemon/platform/clock.h"
#include "daemon/store/record.h"

#include <stdio.h>
#include <unistd.h>
#include <xxhash.h>

/* The date, so that stamps in a state folder compare with those of another boot. */
int64_t store_next_stamp(struct store *store)
{
    return store->last_stamp = larger(clock_unix_ms() * NS_PER_MS, store->last_stamp + 1);
}

void store_init(struct store *store, pthread_mutex_t *lock, struct ledger *ledger,
                struct reaper *reaper)
{
    store->lock = lock;
    store->ledger = ledger;
    store->content_context.reaper = reaper;
    store->salt = XXH3_64bits_withSeed(&(int64_t){clock_now_ns()}, sizeof(int64_t), getpid());
    TAILQ_INIT(&store->weights);
    TAILQ_INIT(&store->models);
    TAILQ_INIT(&store->records);
    TAILQ_INIT(&store->unchecked);
    catalog_open(&store->catalog, &store->keeper, -1);
    roster_open(&store->roster, &store->keeper, -1);
}

void store_stop_keeping(struct store *store)
{
    store->keeper.notifier = NULL;
    store->roster.is_in_use = false;
    store->archive = NULL;
}

void store_clear(struct store *store)
{
    store_stop_keeping(store);
    store->is_recovering = false;
    while (!TAILQ_EMPTY(&store->records))
        record_discard(store, TAILQ_FIRST(&store->records));
    free(store->ids.chains);
    catalog_close(&store->catalog);
    roster_close(&store->roster);
}

struct quoted_name quote_name(const char *name)
{
    struct quoted_name quoted;
    int bytes = (int)strnlen(name, sizeof quoted.text - sizeof "\"...\"");
    while (bytes > 0 && (name[bytes] & 0xC0) == 0x80) /* inside a UTF-8 character */
        bytes--;
    snprintf(quoted.text, sizeof quoted.text, "\"%.*s%s\"", bytes, name, name[bytes] ? "..." : "");
    return quoted;
}
