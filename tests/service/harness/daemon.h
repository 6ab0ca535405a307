/* Runs the amxgemmd of $AMXGEMM_BUILD on a private socket, and looks at it from outside. */
#ifndef SERVICE_DAEMON_H
#define SERVICE_DAEMON_H

#include "amxgemm.h"
#include "proto/wire.h"
#include "tests/manager/manager.h"
#include "tests/service/harness/scratch.h"

#include <jansson.h>
#include <sys/types.h>

/* All of it is optional. Each array ends at its first NULL. */
struct daemon_setup {
    const char *flags[16];
    const char *environment[4]; /* NAME=value */
    void (*before_exec)(void);  /* runs in the daemon's process */
    const char *socket;         /* by default, a new scratch path */
    struct manager *manager;    /* which listens on `socket` */
};

struct daemon {
    pid_t pid; /* 0 once it has ended */
    int log;   /* holds its standard output and error */
    struct path socket;
};

/* The same, with one more flag, which overrides any earlier use. */
struct daemon_setup daemon_setup_with(struct daemon_setup setup, const char *flag,
                                      const char *value);

const char *daemon_build_folder(void);

/* Returns once the daemon is listening. */
struct daemon daemon_start(struct daemon_setup setup);

/* The same without waiting. */
struct daemon daemon_spawn(struct daemon_setup setup);

/* Sends SIGTERM, and requires exit status 0, which under a sanitizer also means no leaks. */
void daemon_stop(struct daemon *daemon);
void daemon_kill(struct daemon *daemon);

/* For a daemon that has had its SIGTERM: requires status 0, and that it said this. */
void daemon_await_end(struct daemon *daemon, const char *words);

/* Runs a daemon that should end by itself, with this status, having said this. */
void assert_daemon_exits(struct daemon_setup setup, int status, const char *words);

amxgemm_client *daemon_connect(const struct daemon *daemon);
amxgemm_client *daemon_connect_by(const struct daemon *daemon, amxgemm_transport transport);
amxgemm_client *daemon_connect_with(const struct daemon *daemon, amxgemm_options options);

/* For a client that is to give up as soon as the daemon dies. */
amxgemm_client *daemon_connect_once(const struct daemon *daemon);

/* All that it has printed. Valid until the next call. */
const char *daemon_log(const struct daemon *daemon);

/* Its status report, for the caller to release. Asking counts as one more client. */
json_t *daemon_status(const struct daemon *daemon);

/* Any report, or its first page, as the calling user sees it. */
json_t *daemon_report(const struct daemon *daemon, enum wire_type type);

/* One number of the report; a boolean is 0 or 1. */
int64_t daemon_figure(const struct daemon *daemon, const char *name);

/* Its report on the kind of job that this one is, for the caller to release. */
json_t *daemon_plan(const struct daemon *daemon, amxgemm_dtype dtype, int64_t m, int64_t k,
                    int64_t n);

/* A line of its smaps_rollup, in bytes. */
int64_t daemon_measure(const struct daemon *daemon, const char *field);

int daemon_count_descriptors(const struct daemon *daemon);

/* Of weights and blocks. The rest come and go with threads and the allocator. */
int daemon_count_mappings(const struct daemon *daemon);

#endif
