/* The daemon's command line. */
#ifndef SERVER_OPTIONS_H
#define SERVER_OPTIONS_H

#include "daemon/gemm/compression.h"
#include "daemon/gemm/engine.h"
#include "daemon/platform/placement.h"
#include "daemon/server/listener.h"
#include "daemon/store/ledger.h"

struct options {
    struct listener_settings socket; /* with a NULL path for the node's default */
    const char *state_path;          /* NULL: none */
    struct placement_request placement;
    struct limits limits; /* 0 for a default; the shares are the caller's to free */
    int drain_seconds, grace_seconds;
    bool isa_is_forced;
    enum compression compression;
    struct engine_settings engine; /* all but its `cpu` */
};

/* Exits after --help or --version, and with status 2 after explaining a mistake. */
struct options options_parse(int argc, char **argv);

#endif
