/* Runs the converter as `COMMAND PATH >FILE`. `python -m amxgemm load` sets the command. */
#include "client/ctl/readers/converter.h"

#include "client/ctl/readers/mapped_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define VARIABLE "AMXGEMM_CONVERTER"

/* NULL if it is unset or empty. */
static const char *setting(const char *name)
{
    const char *value = secure_getenv(name);
    return value && value[0] ? value : NULL;
}

bool converter_is_set(void)
{
    return setting(VARIABLE) != NULL;
}

/* Returns -1 on failure. */
static int make_nameless_file(struct problem *problem)
{
    const char *folder = setting("TMPDIR");
    folder = folder ? folder : P_tmpdir;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/amxgemmctl-XXXXXX", folder);
    const int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor < 0)
        problem_set(problem, "cannot write a converted copy in %s: %m; set TMPDIR", folder);
    else
        unlink(path);
    return descriptor;
}

static bool run(const char *path, int output, struct problem *problem)
{
    signal(SIGCHLD, SIG_DFL); /* if it came ignored, there would be no status to wait for */
    const pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (dup2(output, STDOUT_FILENO) >= 0)
            execl("/bin/sh", "sh", "-c", "eval \"exec $" VARIABLE "\" '\"$1\"'", "sh", path, NULL);
        _exit(EXIT_FAILURE);
    }
    int status = 0;
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return PROBLEM(problem, "cannot run its converter: %m");
    if (WIFSIGNALED(status))
        return PROBLEM(problem, "its converter was ended: %s", strsignal(WTERMSIG(status)));
    return status == 0 || PROBLEM(problem, "it could not be converted, so nothing was loaded");
}

bool converter_open(struct bytes *file, const char *path, struct problem *problem)
{
    const int output = make_nameless_file(problem);
    if (output < 0)
        return false;
    const bool is_open =
        run(path, output, problem) && mapped_file_open_own(file, output, path, problem);
    close(output);
    return is_open;
}
