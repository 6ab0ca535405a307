/* amxgemmctl plans: for each kind of job, the plan that it runs with, and why. */
#include "client/ctl/query.h"
#include "client/ctl/terminal.h"

static void print_candidate(const json_t *candidate)
{
    const char *name = text_field(candidate, "name", "?");
    const char *outcome = text_field(candidate, "outcome", "?");
    json_int_t rounds = number_field(candidate, "rounds");
    if (rounds == 0)
        terminal_line(stdout, "    %-24s %s", name, outcome);
    else
        terminal_line(stdout, "    %-24s %s, at %.2fx the time over %lld round%s", name, outcome,
                      json_number_value(json_object_get(candidate, "relative_time")), rounds,
                      plural(rounds));
}

static void print_kind(const json_t *kind)
{
    const json_t *plan = json_object_get(kind, "plan");
    json_int_t jobs = number_field(kind, "jobs");
    terminal_line(stdout, "%s%s, K %lld, N %lld, M %lld to %lld: %lld job%s on %s",
                  flag_field(kind, "compressed") ? "compressed " : "",
                  text_field(kind, "dtype", "?"), number_field(kind, "k"), number_field(kind, "n"),
                  number_field(kind, "m_from"), number_field(kind, "m_to"), jobs, plural(jobs),
                  text_field(kind, "kernel", "?"));
    printf("  split %lld x %lld x %lld over M, N and K; blocks of %lld x %lld, tiles of %lld rows, "
           "super-blocks of %lld\n",
           number_field(plan, "m_blocks"), number_field(plan, "n_blocks"),
           number_field(plan, "k_parts"), number_field(plan, "block_rows"),
           number_field(plan, "block_columns"), number_field(plan, "tile_rows"),
           number_field(plan, "super_block_k"));
    terminal_line(stdout, "  %s", text_field(kind, "why", "?"));

    const json_t *candidates = json_object_get(kind, "candidates");
    for (size_t index = 1; index < json_array_size(candidates); index++)
        print_candidate(json_array_get(candidates, index));
}

static void print_kinds(json_t *kinds)
{
    size_t index;
    const json_t *kind;
    json_array_foreach (kinds, index, kind)
        print_kind(kind);
    if (json_array_size(kinds) == 0)
        puts("No job has run yet.");
}

bool command_plans(amxgemm_client *client, const struct options *options, struct problem *problem)
{
    return query_show(query_pages(client, WIRE_PLANS, "plans", problem), print_kinds, options,
                      problem);
}
