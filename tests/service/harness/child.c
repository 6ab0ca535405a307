/* Keeps a list of the living children, and has the kernel kill them if this process dies. */
#include "tests/service/harness/child.h"

#include "tests/support/check.h"

#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static pid_t living[512];
static size_t living_count;

static void die_with(pid_t parent)
{
    require(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent);
}

pid_t child_fork(void)
{
    require(living_count < COUNT(living));
    fflush(NULL);
    pid_t parent = getpid();
    pid_t child = fork();
    require(child >= 0);
    if (child > 0) {
        living[living_count++] = child;
        return child;
    }

    /* Otherwise cmocka would catch a failure, and run the remaining tests in the child too. */
    setenv("CMOCKA_TEST_ABORT", "1", true);
    living_count = 0;
    die_with(parent);
    return 0;
}

void child_become(uid_t user)
{
    pid_t parent = getppid();
    require(setgroups(0, NULL) == 0 && setgid(user) == 0 && setuid(user) == 0);
    die_with(parent); /* a change of user clears the request */
}

void child_await_stop(pid_t child)
{
    siginfo_t event;
    require(waitid(P_PID, child, &event, WSTOPPED | WEXITED | WNOWAIT) == 0);
    assert_int_equal(event.si_code, CLD_STOPPED);
}

int child_wait(pid_t child)
{
    int status;
    require(waitpid(child, &status, 0) == child);
    for (size_t i = 0; i < living_count; i++)
        if (living[i] == child)
            living[i] = living[--living_count];
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void child_kill_all(void)
{
    while (living_count > 0) {
        kill(living[0], SIGKILL);
        child_wait(living[0]);
    }
}
