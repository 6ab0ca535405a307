/* Lends the descriptor store a pipe, and watches its other end. */
#include "daemon/store/fdstore/probe.h"

#include "daemon/platform/log.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#define NAME "FDNAME=probe"

enum {
    FIRST_WAIT_MS = 500
};

/* Without FDPOLL=0, systemd drops its end by itself if we die. The second message means nothing,
 * but a manager that has read it has finished with the first. */
static void send_probe(struct probe *probe, const struct keeper *keeper)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return;
    probe->is_running = true;
    probe->pipe = ends[1];
    bool is_sent = notifier_send(keeper->notifier, "FDSTORE=1\n" NAME, &ends[0]) &&
                   notifier_send(keeper->notifier, "X_AMXGEMMD_PROBE=1", NULL);
    close(ends[0]);
    if (is_sent)
        probe->proven_count = keeper->count;
    else
        probe_stop(probe, keeper);
}

void probe_stop(struct probe *probe, const struct keeper *keeper)
{
    if (!probe->is_running)
        return;
    notifier_send(keeper->notifier, "FDSTOREREMOVE=1\n" NAME, NULL);
    close(probe->pipe);
    probe->is_running = false;
}

static void collect_verdict(struct probe *probe, const struct keeper *keeper)
{
    bool is_heard = notifier_is_heard(keeper->notifier);
    bool is_closed = poll(&(struct pollfd){.fd = probe->pipe}, 1, 0) > 0;
    if (!is_closed && !is_heard)
        return;
    probe_stop(probe, keeper);
    if (!is_closed) {
        probe->verdict = KEEPING_CONFIRMED;
        return;
    }
    probe->verdict = probe->verdict == KEEPING_CONFIRMED ? KEEPING_STORE_FULL : KEEPING_NO_STORE;
    log_line("warning: %s, so a restart loses weights; raise FileDescriptorStoreMax=",
             probe->verdict == KEEPING_NO_STORE ? "the service manager stores no descriptors"
                                                : "the descriptor store is full");
}

void probe_continue(struct probe *probe, const struct keeper *keeper)
{
    bool has_grown = probe->verdict == KEEPING_CONFIRMED && keeper->count > probe->proven_count;
    if (probe->is_running)
        collect_verdict(probe, keeper);
    else if (has_grown || probe->verdict == KEEPING_NO_ANSWER)
        send_probe(probe, keeper);
}

void probe_start(struct probe *probe, const struct keeper *keeper)
{
    probe->verdict = keeper->count > 0 ? KEEPING_CONFIRMED : KEEPING_NO_ANSWER;
    for (int ms = 0; probe->verdict == KEEPING_NO_ANSWER && ms < FIRST_WAIT_MS; ms++) {
        probe_continue(probe, keeper);
        if (probe->is_running)
            usleep(1000);
        notifier_flush(keeper->notifier);
    }
}
