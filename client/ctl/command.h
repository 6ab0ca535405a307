/* The commands. A new one is a function here and a row in options.c.
 *
 * Each prints its result on stdout, or fails and leaves the problem for main to print. The client
 * is NULL for those whose row says that they connect themselves. */
#ifndef CTL_COMMAND_H
#define CTL_COMMAND_H

#include "amxgemm.h"
#include "client/ctl/problem.h"

struct options;

typedef bool command_function(amxgemm_client *client, const struct options *options,
                              struct problem *problem);

command_function command_status, command_list, command_plans;
command_function command_models, command_show, command_ready;
command_function command_drop, command_load, command_read, command_matmul;
command_function command_metrics, command_top, command_doctor;

/* Whether a call to the library succeeded. If not, its reason becomes the problem. */
static inline bool succeeded(amxgemm_status status, struct problem *problem)
{
    return status == AMXGEMM_OK || PROBLEM(problem, "%s", amxgemm_last_error());
}

#endif
