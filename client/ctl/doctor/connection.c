/* Finds out why no daemon can be reached, from the state of its socket. */
#include "client/ctl/doctor/checks.h"
#include "proto/linux.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

struct target {
    struct sockaddr_un address;
    bool is_default;
};

/* The library's first choice, or if that is missing, the next that is there. */
static void find_default(struct sockaddr_un *address)
{
    snprintf(address->sun_path, sizeof address->sun_path, WIRE_SOCKET_FORMAT, linux_numa_node());
    if (access(address->sun_path, F_OK) != 0 && access(WIRE_SPANNING_SOCKET, F_OK) == 0)
        snprintf(address->sun_path, sizeof address->sun_path, "%s", WIRE_SPANNING_SOCKET);
    glob_t all;
    if (access(address->sun_path, F_OK) != 0 &&
        glob(WIRE_SOCKET_DIRECTORY "/node*.sock", 0, NULL, &all) == 0) {
        snprintf(address->sun_path, sizeof address->sun_path, "%s", all.gl_pathv[0]);
        globfree(&all);
    }
}

static struct target find_target(const char *given)
{
    const char *path = given ? given : secure_getenv("AMXGEMM_SOCKET");
    struct target target = {.address.sun_family = AF_UNIX, .is_default = !path || !*path};
    if (target.is_default)
        find_default(&target.address);
    else
        snprintf(target.address.sun_path, sizeof target.address.sun_path, "%s", path);
    return target;
}

/* Returns 0 or an errno, which the library keeps to itself. */
static int knock(const struct sockaddr_un *address)
{
    int probe = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return errno;
    int error = connect(probe, (const struct sockaddr *)address, sizeof *address) == 0 ? 0 : errno;
    close(probe);
    return error;
}

static void advise_starting(const struct check *check, const struct target *target)
{
    if (target->is_default) {
        finding_advise(check, "Start one for each NUMA node, from 0 up: "
                              "`systemctl enable --now amxgemmd@0.socket`. Or one for them "
                              "all: amxgemmd@all.socket");
        finding_advise(check, "If yours listens elsewhere, give its path with --socket or "
                              "$AMXGEMM_SOCKET. A container needs " WIRE_SOCKET_DIRECTORY
                              " mounted from the host.");
    } else {
        finding_advise(check, "Start one there: `amxgemmd --socket %s`", target->address.sun_path);
        finding_advise(check, "For the system's own daemon, leave out --socket and unset "
                              "$AMXGEMM_SOCKET.");
    }
}

static void explain_absence(const struct check *check, const struct target *target)
{
    struct stat file;
    bool exists = stat(target->address.sun_path, &file) == 0;
    int error = knock(&target->address);
    if (exists && (!S_ISSOCK(file.st_mode) || error == EPROTOTYPE)) {
        finding_advise(check, "That file is not a socket of amxgemmd's. Check --socket and "
                              "$AMXGEMM_SOCKET.");
    } else if (error == 0 || error == EAGAIN) {
        finding_advise(check, "Something listens there but does not answer, so the daemon is "
                              "stopped, stuck or failing to start. Read its log, and restart it: "
                              "`systemctl status 'amxgemmd@*'`");
    } else {
        if (exists)
            finding_advise(check, "The socket is left from a daemon that has gone. Its log may say "
                                  "why: `journalctl -u 'amxgemmd@*'`");
        advise_starting(check, target);
    }
}

static void explain_denial(const struct check *check, const char *path)
{
    struct stat file;
    if (stat(path, &file) != 0) {
        finding_advise(check,
                       "You may not enter a folder on the way to it. To see which: `namei -l %s`",
                       path);
        return;
    }
    char number[sizeof "4294967295"];
    snprintf(number, sizeof number, "%u", file.st_gid);
    const struct group *entry = getgrgid(file.st_gid);
    const char *group = entry ? entry->gr_name : number;

    if (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) == 0)
        finding_advise(check, "The socket's mode lets you in. Look for a denial by AppArmor or "
                              "SELinux in the kernel's log.");
    else if ((file.st_mode & S_IWGRP) && file.st_gid != 0)
        finding_advise(check,
                       "The socket admits group %s. Have root add you, and then log in again: "
                       "`usermod -aG %s USER`. A service needs SupplementaryGroups=%s, and a "
                       "container `--group-add %s`.",
                       group, group, group, number);
    else
        finding_advise(check,
                       "Connecting takes permission to write to the socket, which has owner %u, "
                       "group %s and mode %04o. Act as its owner, or have them give it a group of "
                       "yours and mode 0660.",
                       file.st_uid, group, file.st_mode & ACCESSPERMS);
}

void diagnose_connection(const struct check *check, const char *given, amxgemm_status failure)
{
    finding_add(check, VERDICT_PROBLEM, "%s", amxgemm_last_error());
    struct target target = find_target(given);
    if (failure == AMXGEMM_ERR_UNAVAILABLE)
        explain_absence(check, &target);
    else if (failure == AMXGEMM_ERR_DENIED)
        explain_denial(check, target.address.sun_path);
    else if (failure == AMXGEMM_ERR_LIMIT)
        finding_advise(check, "Close some connections, or raise that limit. To see who holds them: "
                              "`ss -xp`");
    else if (failure == AMXGEMM_ERR_UNSUPPORTED)
        finding_advise(check, "Use the amxgemmctl that came with the daemon. After an upgrade, "
                              "restart the daemon.");
}
