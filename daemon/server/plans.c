/* The handler that shows, in JSON, which plan each kind of job runs with and why. */
#include "daemon/server/report.h"
#include "daemon/tenant/access.h"
#include "proto/dtype.h"

#include <math.h>

enum {
    KINDS_PER_PAGE = 16 /* each takes under 3 KiB */
};

static json_t *describe_plan(const struct plan *plan)
{
    if (!plan->kernel)
        return json_null();
    int64_t chunk_elements = plan->method->format->chunk_elements;
    const struct report_field fields[] = {
        {"m", json_integer(plan->m)},
        {"tile_rows", json_integer(plan->mr)},
        {"block_rows", json_integer(plan_mc(plan))},
        {"block_columns", json_integer(plan_nc(plan) * NR)},
        {"super_block_k", json_integer(smaller(plan->l2_kc, plan->chunks) * chunk_elements)},
        {"m_blocks", json_integer(plan->m_blocks)},
        {"n_blocks", json_integer(plan->n_blocks)},
        {"k_parts", json_integer(plan->k_parts)},
        {"fetch_streams", json_integer(plan->prefetch.streams)},
        {"fetch_cache", json_integer(plan->prefetch.cache)},
        {0},
    };
    return report_object(fields);
}

static const char *outcome_of(const struct tuning *tuning, int entry)
{
    const struct contest *contest = &tuning->contest;
    const struct contestant *contestant = &contest->entries[entry];
    if (entry == contest->winner)
        return "chosen";
    if (entry == CONTEST_DEFAULT)
        return "beaten";
    if (tuning->excuses[entry])
        return tuning->excuses[entry];
    if (contestant->out)
        return "pruned";
    if (contestant->rounds == contest->rounds)
        return "not fast enough";
    return contestant->rounds ? "being timed" : "waiting for tuning time";
}

static json_t *describe_candidates(const struct tuning *tuning)
{
    json_t *list = json_array();
    for (int entry = 0; entry < tuning->contest.count; entry++) {
        const struct candidate *candidate = &tuning->candidates.list[entry];
        const struct contestant *contestant = &tuning->contest.entries[entry];
        double ratio = round(1000 * contestant_ratio(contestant)) / 1000;
        const struct report_field fields[] = {
            {"name", json_string(candidate->name)},
            {"kernel", json_string(candidate->recipe.kernel->name)},
            {"rounds", json_integer(contestant->rounds)},
            {"relative_time", contestant->rounds ? json_real(ratio) : json_null()},
            {"outcome", json_string(outcome_of(tuning, entry))},
            {0},
        };
        json_array_append_new(list, report_object(fields));
    }
    return list;
}

static json_t *explain_choice(const struct tuning *tuning)
{
    const struct contest *contest = &tuning->contest;
    if (contest->winner != CONTEST_DEFAULT) {
        const struct contestant *winner = &contest->entries[contest->winner];
        return json_sprintf("%s: %.0f%% less time than the model's plan, over %d rounds",
                            tuning->candidates.list[contest->winner].name,
                            100 * (1 - contestant_ratio(winner)), winner->rounds);
    }
    const char *note = tuning->candidates.note;
    const char *progress = contest->count == 1 ? "untuned"
                           : contest->decided  ? "no other was clearly faster"
                                               : "still tuning";
    return json_sprintf("the model's plan: %s%s%s", progress, note ? "; " : "", note ? note : "");
}

/* The store gives a weight its space of names as its scope, so no kind mixes the jobs of two users'
 * private weights, or of private and public ones. */
static bool is_public(const struct tuning *tuning)
{
    return tuning->kind.scope == STORE_PUBLIC_SPACE;
}

static json_t *describe_kind(const struct tuning *tuning)
{
    int winner = tuning->contest.winner;
    const struct kernel *kernel = tuning->candidates.list[winner].recipe.kernel;
    const struct report_field fields[] = {
        {"owner", is_public(tuning) ? json_null() : json_integer(tuning->kind.scope)},
        {"dtype", json_string(dtype_name(tuning->kind.method->format->dtype))},
        {"k", json_integer(tuning->kind.k)},
        {"n", json_integer(tuning->kind.n)},
        {"step", json_integer(tuning->kind.step)},
        {"compressed", json_boolean(tuning->kind.method->format->is_compressed)},
        {"m_from", json_integer(tuning->kind.m_limit / 2 + 1)},
        {"m_to", json_integer(tuning->kind.m_limit)},
        {"jobs", json_integer(tuning->jobs)},
        {"backend", json_string(backend_name(kernel->acquire ? BACKEND_ONEDNN : BACKEND_NATIVE))},
        {"kernel", json_string(kernel->name)},
        {"settled", json_boolean(tuning->contest.decided)},
        {"why", explain_choice(tuning)},
        {"plan", describe_plan(&tuning->plans[winner])},
        {"candidates", describe_candidates(tuning)},
        {0},
    };
    return report_object(fields);
}

static bool find_visible(const struct request *request, uint64_t serial, struct tuning *tuning)
{
    struct tuner *tuner = engine_tuner(request->connection->server->config.engine);
    for (; tuner_inspect(tuner, serial, tuning); serial = tuning->serial + 1)
        if (is_public(tuning) || access_acts_for(request->tenant, (uid_t)tuning->kind.scope))
            return true;
    return false;
}

bool handle_plans(const struct request *request, struct failure *failure)
{
    json_t *page = json_array();
    struct tuning tuning;
    bool more = find_visible(request, request_number(request), &tuning);
    for (int i = 0; more && i < KINDS_PER_PAGE; i++) {
        json_array_append_new(page, describe_kind(&tuning));
        more = find_visible(request, tuning.serial + 1, &tuning);
    }
    return report_page(request, "plans", page, more ? tuning.serial : 0, failure);
}
