/* Forks a child for each act. */
#include "tests/service/harness/users.h"

#include <sys/stat.h>

void open_to_all_users(const struct service *service)
{
    if (geteuid() != 0)
        skip_because("acting as other users takes root");
    require(chmod(service->daemon.socket.text, 0666) == 0);
}

void act_as(uid_t user, void (*act)(amxgemm_client *, const struct problem *),
            const struct service *service, const struct problem *problem)
{
    pid_t child = child_fork();
    if (child == 0) {
        child_become(user);
        act(daemon_connect(&service->daemon), problem);
        _exit(0);
    }
    assert_int_equal(child_wait(child), 0);
}
