/* The table of job kinds, and the work between a contest's choice and a plan that can run. */
#include "daemon/gemm/tuning/tuner.h"

#include "daemon/platform/clock.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <sys/queue.h>

/* Generating and checking a plan's kernels, with oneDNN's own start-up the first time. */
#define GENERATION_NS INT64_C(20000000)

struct record {
    struct tuning tuning; /* which starts with its kind, the key */
    TAILQ_ENTRY(record) link;
};

struct tuner {
    struct toolkit toolkit;
    int rounds;

    pthread_mutex_t lock; /* held to change anything below, or to read it from another thread */
    void *by_kind;        /* a tsearch tree */
    TAILQ_HEAD(, record) by_use;
    uint64_t last_serial;
    int64_t used;
    struct record records[TUNER_MAX_KINDS];
};

struct tuner *tuner_create(const struct toolkit *toolkit, int rounds)
{
    struct tuner *tuner = calloc(1, sizeof *tuner);
    if (!tuner)
        return NULL;
    tuner->toolkit = *toolkit;
    tuner->rounds = rounds;
    pthread_mutex_init(&tuner->lock, NULL);
    TAILQ_INIT(&tuner->by_use);
    return tuner;
}

int64_t tuner_max_bytes(void)
{
    const int64_t tree_node_bytes = 64;
    return (int64_t)sizeof(struct tuner) + TUNER_MAX_KINDS * tree_node_bytes;
}

static void keep(void *record)
{
    (void)record;
}

void tuner_destroy(struct tuner *tuner)
{
    if (!tuner)
        return;
    tdestroy(tuner->by_kind, keep);
    pthread_mutex_destroy(&tuner->lock);
    free(tuner);
}

static int compare_kinds(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(struct job_kind));
}

static struct record *find(const struct tuner *tuner, const struct job_kind *kind)
{
    struct record **found = tfind(kind, &tuner->by_kind, compare_kinds);
    return found ? *found : NULL;
}

static struct record *vacant_record(struct tuner *tuner)
{
    if (tuner->used < TUNER_MAX_KINDS)
        return &tuner->records[tuner->used++];
    struct record *oldest = TAILQ_FIRST(&tuner->by_use);
    TAILQ_REMOVE(&tuner->by_use, oldest, link);
    if (find(tuner, &oldest->tuning.kind) == oldest)
        tdelete(oldest, &tuner->by_kind, compare_kinds);
    return oldest;
}

static void start_tuning(struct tuner *tuner, struct tuning *tuning, const struct job_kind *kind,
                         const struct packed_weight *weight, int64_t m)
{
    *tuning = (struct tuning){
        .kind = *kind,
        .serial = ++tuner->last_serial,
        .candidates = candidates_make(&tuner->toolkit, kind->method, weight, m),
    };
    contest_init(&tuning->contest, tuner->rounds ? tuning->candidates.count : 1, tuner->rounds);
    for (int entry = 1; entry < tuning->contest.count; entry++)
        if (tuning->candidates.list[entry].recipe.kernel->acquire)
            tuning->contest.entries[entry].setup_ns = GENERATION_NS;
}

static struct tuning *tuning_for(struct tuner *tuner, const struct method *method,
                                 const struct packed_weight *weight, int64_t m)
{
    struct job_kind kind = {
        .method = method,
        .k = weight->k,
        .n = weight->n,
        .step = method->a_packer->is_in_steps ? weight->step : 0,
        .scope = weight->scope,
        .m_limit = 1,
    };
    while (kind.m_limit < m)
        kind.m_limit *= 2;

    struct record *record = find(tuner, &kind);
    if (record) {
        TAILQ_REMOVE(&tuner->by_use, record, link);
    } else {
        record = vacant_record(tuner);
        start_tuning(tuner, &record->tuning, &kind, weight, m);
        tsearch(record, &tuner->by_kind, compare_kinds); /* without memory, it is just not found */
    }
    TAILQ_INSERT_TAIL(&tuner->by_use, record, link);
    return &record->tuning;
}

static const struct plan *plan_for(const struct tuner *tuner, struct tuning *tuning, int entry,
                                   const struct packed_weight *weight, int64_t m)
{
    if (tuning->plans[entry].m != m)
        tuning->plans[entry] = planner_plan(&tuning->candidates.list[entry].recipe, weight, m,
                                            &tuner->toolkit.machine);
    return &tuning->plans[entry];
}

/* Called with the lock, which it gives up while code is generated. Returns why the entry cannot or
 * need not run, or NULL once the choice has a plan, acquired. */
static const char *prepare(struct tuner *tuner, struct tuning *tuning, struct choice *choice,
                           const struct packed_weight *weight, int64_t m, bool alone)
{
    int entry = choice->entry;
    choice->plan = *plan_for(tuner, tuning, entry, weight, m);
    if (entry != CONTEST_DEFAULT && tuning->contest.entries[entry].rounds == 0 &&
        plan_equals(&choice->plan, plan_for(tuner, tuning, CONTEST_DEFAULT, weight, m)))
        return "the same as the model's plan";
    if (!alone)
        choice->plan.k_parts = 1;

    pthread_mutex_unlock(&tuner->lock);
    const char *refusal = plan_acquire(&choice->plan);
    pthread_mutex_lock(&tuner->lock);
    return refusal;
}

/* When the default itself cannot run, the fallback takes its place for good. */
static void give_up(struct tuning *tuning, int entry, const char *excuse)
{
    if (entry != CONTEST_DEFAULT) {
        tuning->excuses[entry] = excuse;
        contest_withdraw(&tuning->contest, entry);
        return;
    }
    tuning->candidates.list[entry].recipe = tuning->candidates.fallback;
    tuning->candidates.note = excuse;
    tuning->plans[entry] = (struct plan){0};
    contest_init(&tuning->contest, 1, 0);
}

struct choice tuner_choose(struct tuner *tuner, const struct method *method,
                           const struct packed_weight *weight, int64_t m, bool alone)
{
    pthread_mutex_lock(&tuner->lock);
    struct tuning *tuning = tuning_for(tuner, method, weight, m);
    struct contest *contest = &tuning->contest;
    tuning->jobs++;

    struct choice choice = {.kind = tuning->kind};
    const char *excuse;
    do {
        choice.entry = alone ? contest_choose(contest, m) : contest->winner;
        bool is_trial = choice.entry != contest->winner;
        int64_t start = is_trial ? clock_now_ns() : 0;
        excuse = prepare(tuner, tuning, &choice, weight, m, alone);
        if (is_trial)
            contest_charge(contest, clock_now_ns() - start);
        if (excuse)
            give_up(tuning, choice.entry, excuse);
    } while (excuse);

    choice.is_timed = alone && !contest->decided;
    pthread_mutex_unlock(&tuner->lock);
    return choice;
}

void tuner_finish(struct tuner *tuner, const struct choice *choice, int64_t ns)
{
    plan_release(&choice->plan);
    if (ns == 0)
        return;
    pthread_mutex_lock(&tuner->lock);
    struct record *record = find(tuner, &choice->kind);
    if (record)
        contest_record(&record->tuning.contest, choice->entry, choice->plan.m, ns);
    pthread_mutex_unlock(&tuner->lock);
}

bool tuner_inspect(struct tuner *tuner, uint64_t serial, struct tuning *out)
{
    pthread_mutex_lock(&tuner->lock);
    const struct tuning *next = NULL;
    for (int64_t i = 0; i < tuner->used; i++) {
        const struct tuning *tuning = &tuner->records[i].tuning;
        if (tuning->serial >= serial && (!next || tuning->serial < next->serial))
            next = tuning;
    }
    if (next)
        *out = *next;
    pthread_mutex_unlock(&tuner->lock);
    return next != NULL;
}
