/* Looks at the host's ggml, its devices and its options. */
#include "client/ggml/host.h"

#include "client/ggml/local.h"

#include <stdio.h>

/* git abbreviates to no fixed length, and ggml may append "-dirty". */
static bool is_other_commit(const char *ours, const char *theirs)
{
    const size_t digits = MIN(strlen(ours), strcspn(theirs, "-"));
    return strcmp(theirs, "unknown") != 0 && strncmp(ours, theirs, digits) != 0;
}

/* ggml changes its tables of functions and its list of ops without a new API version, and between
 * releases too. For source that has no commit, the place of a late op shows most such changes. */
static bool is_our_ggml(void)
{
    return strcmp(ggml_version(), BUILT_FOR_VERSION) == 0 &&
           !is_other_commit(BUILT_FOR_COMMIT, ggml_commit()) &&
           strcmp(ggml_op_name(GGML_OP_GLU), "GLU") == 0;
}

static bool is_split_option(const char *argument)
{
    return strcmp(argument, "-sm") == 0 || strcmp(argument, "--split-mode") == 0 ||
           strcmp(argument, "--split_mode") == 0;
}

/* In that mode llama.cpp gives a share of every tensor to each device that has a buffer type, which
 * would hold GPUs to the CPU's pace. It asks a device nothing by which that could decline. */
static bool splits_tensors(void)
{
    const char *variable = getenv("LLAMA_ARG_SPLIT_MODE");
    bool splits = variable && strcmp(variable, "tensor") == 0;
    FILE *arguments = fopen("/proc/self/cmdline", "re");
    if (!arguments)
        return splits;
    char *argument = NULL;
    size_t capacity = 0;
    for (bool is_mode = false; getdelim(&argument, &capacity, 0, arguments) > 0;) {
        if (is_mode)
            splits = strstr(argument, "tensor"); /* llama-bench takes a list */
        is_mode = is_split_option(argument);
    }
    free(argument);
    fclose(arguments);
    return splits;
}

bool host_is_suitable(void)
{
    if (!is_our_ggml())
        WARN("this backend was built for ggml %s (commit %s), and the program has %s (commit %s); "
             "build it with `make ggml GGML=` and the program's source",
             BUILT_FOR_VERSION, *BUILT_FOR_COMMIT ? BUILT_FOR_COMMIT : "unknown", ggml_version(),
             ggml_commit());
    else if (!local_device())
        WARN("%s", "this backend needs ggml's CPU backend; load that first");
    else if (splits_tensors())
        WARN("%s", "--split-mode tensor is for GPUs alone; running without the daemon");
    else
        return true;
    return false;
}

bool host_has_gpu(ggml_backend_dev_t ours)
{
    for (size_t i = 0; i < ggml_backend_dev_count(); i++) {
        ggml_backend_dev_t other = ggml_backend_dev_get(i);
        if (other != ours && (ggml_backend_dev_type(other) == GGML_BACKEND_DEVICE_TYPE_GPU ||
                              ggml_backend_dev_type(other) == GGML_BACKEND_DEVICE_TYPE_IGPU))
            return true;
    }
    return false;
}
