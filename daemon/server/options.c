/* Parses and checks the command line. */
#include "daemon/server/options.h"

#include "daemon/platform/arithmetic.h"
#include "daemon/platform/log.h"

#include <ctype.h>
#include <getopt.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

enum {
    EXIT_USAGE = 2,
    DEFAULT_GROUP_MODE = 0660,
    DEFAULT_DRAIN_SECONDS = 2, /* a client that is connecting waits for 3 */
    DEFAULT_GRACE_SECONDS = 600,
    DEFAULT_STALL_SECONDS = 20, /* a client gives up on a silent daemon after 30 */
    MAX_SECONDS = 24 * 60 * 60
};

#define LEAST_SHARE 0.01
#define GREATEST_SHARE 100.0

#define REFUSE(...) (log_line(__VA_ARGS__), exit(EXIT_USAGE))

static const char usage[] =
    "Usage: amxgemmd [OPTION]...\n"
    "Serve matrix multiplications against shared, packed weights.\n"
    "\n"
    "  --socket PATH        listen here (default: /run/amxgemmd/node<N>.sock, or for several\n"
    "                       nodes /run/amxgemmd/nodeall.sock)\n"
    "  --socket-group NAME  give the socket to this group, by name or ID (default: the daemon's)\n"
    "  --socket-mode MODE   the socket's mode, in octal; whoever may write may connect\n"
    "                       (default: 660 with --socket-group, or else by the umask)\n"
    "  --state-dir DIR      keep named weights and models here, over a stop or a reboot\n"
    "  --numa-node LIST     keep threads and memory on this node; or span several, such as 0-2\n"
    "                       or all, and split the weights among them (default: the first CPU's)\n"
    "  --threads N          workers (default: one per physical core, within the CPU quota; of 16\n"
    "                       or more cores, one in 8 is left to clients unless --cpus is given)\n"
    "  --cpus LIST          run on these CPUs, such as 0-15,32-47 (default: the node's)\n"
    "  --memory-limit SIZE  for packed weights, such as 512M or 1.5G\n"
    "                       (default: up to 80% of the node's memory, or of the cgroup's limit)\n"
    "  --user-limit WHAT=N  for each user: connections, blocks, block-bytes, weights,\n"
    "                       weight-bytes, ops, holds or names; it may be repeated\n"
    "  --user-share USER=N  a user's share of the pool, from 0.01 to 100, by name or ID; it may\n"
    "                       be repeated (default: 1)\n"
    "  --drain-seconds N    on SIGTERM, go on with accepted work for this long (default: 2)\n"
    "  --grace-seconds N    after a restart, keep what clients held for this long (default: 600)\n"
    "  --stall-seconds N    wait this long for a silent uploader or service manager (default: 20)\n"
    "  --isa NAME           auto, amx, avx512, avx2 or portable (default: auto)\n"
    "  --backend NAME       auto, native or onednn (default: auto)\n"
    "  --compress WHEN      store bf16 in 12 bits, without loss: auto, on or off (default: auto)\n"
    "  --autotune-rounds N  times to try each candidate plan, up to 32; 0 for none (default: 16)\n"
    "  --version            print the version\n"
    "  --help               print this\n";

static int parse_integer(const char *option, const char *text, long least, long most)
{
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end != '\0' || value < least || value > most)
        REFUSE("%s \"%s\" is not a whole number from %ld to %ld", option, text, least, most);
    return (int)value;
}

/* Units are powers of 1,024, as in systemd, whether written G, GB or GiB. */
static int64_t parse_size(const char *option, const char *text)
{
    static const char units[] = "KMGT";
    char *rest;
    double bytes = strtod(text, &rest);
    const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    if (unit) {
        bytes *= (double)(KIB << 10 * (unit - units));
        rest += strcasecmp(rest + 1, "iB") == 0 ? 2 : 1;
    }
    if (!(bytes >= 1 && bytes < 0x1p62) || (*rest && strcasecmp(rest, "B") != 0))
        REFUSE("%s \"%s\" is not a size such as 512M or 1.5G", option, text);
    return (int64_t)bytes;
}

static void parse_user_limit(struct limits *limits, const char *text)
{
    size_t length = strcspn(text, "=");
    for (enum resource resource = 0; text[length] && resource < RESOURCE_LIMITED; resource++) {
        const char *name = resource_name(resource);
        if (strlen(name) != length || strncmp(text, name, length) != 0)
            continue;
        const char *value = text + length + 1;
        limits->user[resource] =
            resource == RESOURCE_BLOCK_BYTES || resource == RESOURCE_WEIGHT_BYTES
                ? parse_size("--user-limit", value)
                : parse_integer("--user-limit", value, 1, INT_MAX);
        return;
    }
    REFUSE("--user-limit \"%s\" is not WHAT=N, with one of connections, blocks, block-bytes, "
           "weights, weight-bytes, ops, holds and names",
           text);
}

static bool parse_id(const char *text, id_t *id)
{
    char *end;
    unsigned long number = strtoul(text, &end, 10);
    *id = (id_t)number;
    return isdigit((unsigned char)*text) && *end == '\0' && number < (id_t)-1;
}

static gid_t parse_group(const char *text)
{
    id_t id;
    if (parse_id(text, &id))
        return id;
    const struct group *entry = getgrnam(text);
    if (!entry)
        REFUSE("--socket-group: there is no group \"%s\"; give a name or a group ID", text);
    return entry->gr_gid;
}

/* The owner must be able to connect, for that is how the next daemon knows that this one died. */
static mode_t parse_mode(const char *text)
{
    char *end;
    unsigned long mode = strtoul(text, &end, 8);
    if (!isdigit((unsigned char)*text) || *end != '\0' || mode > ACCESSPERMS || !(mode & S_IWUSR))
        REFUSE("--socket-mode \"%s\" is not an octal mode that lets the owner write, such as 660",
               text);
    return (mode_t)mode;
}

static uid_t parse_user(const char *text)
{
    id_t id;
    if (parse_id(text, &id))
        return id;
    const struct passwd *entry = getpwnam(text);
    if (!entry)
        REFUSE("--user-share: there is no user \"%s\"; give a name or a user ID", text);
    return entry->pw_uid;
}

static void parse_user_share(struct limits *limits, const char *text)
{
    const char *equals = strrchr(text, '=');
    char *end = NULL;
    double share = equals ? strtod(equals + 1, &end) : 0;
    if (!(share >= LEAST_SHARE && share <= GREATEST_SHARE) || *end != '\0')
        REFUSE("--user-share \"%s\" is not USER=N, with N from %g to %g", text, LEAST_SHARE,
               GREATEST_SHARE);
    char user[LOGIN_NAME_MAX];
    snprintf(user, sizeof user, "%.*s", (int)(equals - text), text);

    limits->shares = reallocarray(limits->shares, limits->share_count + 1, sizeof *limits->shares);
    if (!limits->shares)
        REFUSE("there is no memory for --user-share");
    limits->shares[limits->share_count++] = (struct user_share){parse_user(user), share};
}

static enum isa parse_isa(const char *text)
{
    for (enum isa isa = 0; isa < ISA_COUNT; isa++)
        if (strcmp(text, isa_name(isa)) == 0)
            return isa;
    REFUSE("--isa \"%s\" is not one of auto, amx, avx512, avx2 and portable", text);
}

static enum backend parse_backend(const char *text)
{
    for (enum backend backend = 0; backend < BACKEND_COUNT; backend++)
        if (strcmp(text, backend_name(backend)) == 0)
            return backend;
    REFUSE("--backend \"%s\" is not one of auto, native and onednn", text);
}

static enum compression parse_compression(const char *text)
{
    for (enum compression compression = 0; compression < COMPRESSION_COUNT; compression++)
        if (strcmp(text, compression_name(compression)) == 0)
            return compression;
    REFUSE("--compress \"%s\" is not one of auto, on and off", text);
}

static void parse_nodes(struct placement_request *request, const char *text)
{
    request->nodes = (struct id_set){0};
    request->spans_all = strcmp(text, "all") == 0;
    if (!request->spans_all && !id_set_parse(text, &request->nodes))
        REFUSE("--numa-node \"%s\" is not a node, a list such as 0-2,4, or all", text);
}

static void parse_option(struct options *options, int letter, const char *value)
{
    switch (letter) {
    case 's':
        options->socket.path = value;
        break;
    case 'G':
        options->socket.group = parse_group(value);
        if (options->socket.mode == LISTENER_UMASK_MODE)
            options->socket.mode = DEFAULT_GROUP_MODE;
        break;
    case 'M':
        options->socket.mode = parse_mode(value);
        break;
    case 'S':
        options->state_path = value;
        break;
    case 'n':
        parse_nodes(&options->placement, value);
        break;
    case 't':
        options->placement.threads = parse_integer("--threads", value, 1, POOL_MAX_THREADS);
        break;
    case 'c':
        if (!id_set_parse(value, &options->placement.cpus))
            REFUSE("--cpus \"%s\" is not a list such as 0-15,32-47", value);
        break;
    case 'm':
        options->limits.daemon[RESOURCE_WEIGHT_BYTES] = parse_size("--memory-limit", value);
        break;
    case 'u':
        parse_user_limit(&options->limits, value);
        break;
    case 'w':
        parse_user_share(&options->limits, value);
        break;
    case 'd':
        options->drain_seconds = parse_integer("--drain-seconds", value, 0, MAX_SECONDS);
        break;
    case 'g':
        options->grace_seconds = parse_integer("--grace-seconds", value, 0, MAX_SECONDS);
        break;
    case 'l':
        options->limits.stall_seconds = parse_integer("--stall-seconds", value, 1, MAX_SECONDS);
        break;
    case 'i':
        options->isa_is_forced = strcmp(value, "auto") != 0;
        options->engine.isa = options->isa_is_forced ? parse_isa(value) : ISA_AMX;
        break;
    case 'b':
        options->engine.backend = parse_backend(value);
        break;
    case 'z':
        options->compression = parse_compression(value);
        break;
    case 'a':
        options->engine.autotune_rounds =
            parse_integer("--autotune-rounds", value, 0, CONTEST_MAX_ROUNDS);
        break;
    case 'v':
        puts("amxgemmd " AMXGEMM_VERSION_TEXT);
        exit(EXIT_SUCCESS);
    case 'h':
        fputs(usage, stdout);
        exit(EXIT_SUCCESS);
    default:
        REFUSE("see amxgemmd --help"); /* getopt has named the mistake */
    }
}

struct options options_parse(int argc, char **argv)
{
    static const struct option known[] = {
        {"socket", required_argument, NULL, 's'},
        {"socket-group", required_argument, NULL, 'G'},
        {"socket-mode", required_argument, NULL, 'M'},
        {"state-dir", required_argument, NULL, 'S'},
        {"numa-node", required_argument, NULL, 'n'},
        {"threads", required_argument, NULL, 't'},
        {"cpus", required_argument, NULL, 'c'},
        {"memory-limit", required_argument, NULL, 'm'},
        {"user-limit", required_argument, NULL, 'u'},
        {"user-share", required_argument, NULL, 'w'},
        {"drain-seconds", required_argument, NULL, 'd'},
        {"grace-seconds", required_argument, NULL, 'g'},
        {"stall-seconds", required_argument, NULL, 'l'},
        {"isa", required_argument, NULL, 'i'},
        {"backend", required_argument, NULL, 'b'},
        {"compress", required_argument, NULL, 'z'},
        {"autotune-rounds", required_argument, NULL, 'a'},
        {"version", no_argument, NULL, 'v'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    struct options options = {
        .socket = {.mode = LISTENER_UMASK_MODE, .group = LISTENER_OWN_GROUP},
        .drain_seconds = DEFAULT_DRAIN_SECONDS,
        .grace_seconds = DEFAULT_GRACE_SECONDS,
        .limits.stall_seconds = DEFAULT_STALL_SECONDS,
        .compression = COMPRESSION_AUTO,
        .engine = {.isa = ISA_AMX,
                   .backend = BACKEND_AUTO,
                   .autotune_rounds = TUNER_DEFAULT_ROUNDS},
    };
    for (int letter; (letter = getopt_long(argc, argv, "h", known, NULL)) != -1;)
        parse_option(&options, letter, optarg);
    if (optind < argc)
        REFUSE("unexpected argument \"%s\"; see amxgemmd --help", argv[optind]);
    return options;
}
