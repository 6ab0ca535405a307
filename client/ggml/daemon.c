/* The library reconnects by itself. This adds the pauses between tries, and survives a fork. */
#include "client/ggml/daemon.h"

#include "client/ggml/ggml_internals.h"
#include "proto/clock.h"

#include <pthread.h>

enum {
    CONNECT_TIMEOUT_MS = 1000, /* short, since ggml's CPU path is there to do the work */
    FIRST_PAUSE_MS = 1000,
    LONGEST_PAUSE_MS = 64000
};

static struct {
    pthread_mutex_t lock;
    amxgemm_client *client;
    int64_t pause_ms; /* 0 unless the daemon is away */
    int64_t retry_ns;
    uint32_t reported; /* a bit for each status that the log has had since the daemon came */
} self = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void lock(void)
{
    pthread_mutex_lock(&self.lock);
}

static void unlock(void)
{
    pthread_mutex_unlock(&self.lock);
}

static amxgemm_status open_client(void)
{
    amxgemm_options options = amxgemm_options_init();
    options.connect_timeout_ms = CONNECT_TIMEOUT_MS;
    return amxgemm_connect(NULL, &options, &self.client);
}

/* The inherited client is of no use. daemon_client makes another. */
static void start_child(void)
{
    self.client = NULL;
    unlock();
}

bool daemon_connect(void)
{
    if (open_client() != AMXGEMM_OK) {
        WARN("%s; running without the daemon", amxgemm_last_error());
        return false;
    }
    pthread_atfork(lock, unlock, start_child);
    return true;
}

static void take_as_away(void)
{
    if (self.pause_ms == 0)
        WARN("%s; using ggml's CPU path until the daemon is back", amxgemm_last_error());
    if (self.pause_ms < LONGEST_PAUSE_MS)
        self.pause_ms = self.pause_ms ? 2 * self.pause_ms : FIRST_PAUSE_MS;
    self.retry_ns = clock_now_ns() + self.pause_ms * NS_PER_MS;
}

amxgemm_client *daemon_client(void)
{
    lock();
    const bool is_due = self.pause_ms == 0 || clock_now_ns() >= self.retry_ns;
    if (is_due && !self.client && open_client() != AMXGEMM_OK)
        take_as_away();
    amxgemm_client *client = is_due ? self.client : NULL;
    unlock();
    return client;
}

bool daemon_check(amxgemm_status status)
{
    lock();
    if (status == AMXGEMM_ERR_UNAVAILABLE) {
        take_as_away();
    } else if (status == AMXGEMM_OK && self.pause_ms != 0) {
        WARN("%s", "the daemon is back");
        self.pause_ms = 0;
        self.reported = 0;
    } else if (status != AMXGEMM_OK && !(self.reported & 1U << status)) {
        WARN("%s; ggml's CPU path does that work", amxgemm_last_error());
        self.reported |= 1U << status;
    }
    unlock();
    return status == AMXGEMM_OK;
}

bool daemon_is_away(void)
{
    lock();
    const bool is_away = self.pause_ms != 0;
    unlock();
    return is_away;
}

void daemon_disconnect(void)
{
    lock();
    amxgemm_client *client = self.client;
    self.client = NULL;
    unlock();
    amxgemm_disconnect(client);
}
