/* The schedule tells the policy enough for convoys to form, and only among ops that gain by it. */
#include "daemon/sched/schedule.h"
#include "tests/support/check.h"

enum {
    CLIENTS = 3,
    WEIGHTS = 96,
    OPS = 1000,
    PASS_NS = 1000000
};

/* A client's whole walk through the weights, as one list in which each op follows the last. */
struct walk {
    struct submission_queue queue;
    struct submission submission;
    struct admitted_op ops[OPS];
};

static void start_walk(struct schedule *schedule, struct walk *walk, int first, int64_t rows)
{
    static struct content contents[WEIGHTS];
    *walk =
        (struct walk){.submission = {.batch = {walk->ops, .count = OPS}, .queue = &walk->queue}};
    for (int step = 0; step < OPS; step++) {
        struct content *content = &contents[(first + step) % WEIGHTS];
        content->serial = content - contents + 1;
        content->packed =
            packed_weight_layout(format_find(AMXGEMM_BF16), 4096, 4096, (struct scaling){0});
        walk->ops[step] =
            (struct admitted_op){{content}, &content->packed, .rows.rows = rows, .stage = step};
    }
    schedule_add(schedule, &walk->submission, 0);
}

static void route_walk(struct walk *walk, int64_t per_row)
{
    for (struct admitted_op *op = walk->ops; op < walk->ops + OPS; op++) {
        op->contents[0]->packed.experts = per_row ? 128 : 0;
        op->routing.per_row = per_row;
    }
}

/* Plays the dispatcher, with no engine, for clients that start far apart. */
static int64_t count_passes(int64_t rows, int64_t per_row)
{
    static struct schedule schedule;
    static struct walk walks[CLIENTS];
    static struct pass pass;
    memset(&schedule, 0, sizeof schedule);
    schedule_init(&schedule);
    for (int i = 0; i < CLIENTS; i++) {
        start_walk(&schedule, &walks[i], i * WEIGHTS / CLIENTS, rows);
        route_walk(&walks[i], per_row);
    }

    int64_t passes = 0;
    for (int64_t now_ns = 0; schedule.submission_count > 0; now_ns += PASS_NS) {
        struct submission *lead = schedule_next(&schedule, now_ns, &(bool){false});
        if (!lead)
            continue;
        pass_gather(&pass, lead, &schedule.policy);
        schedule_begin_run(&schedule, lead);
        schedule_end_run(&schedule, lead, true, now_ns + PASS_NS);
        passes++;
    }
    for (int i = 0; i < CLIENTS; i++)
        assert_int_equal(walks[i].submission.done, OPS);
    return passes;
}

static void walks_of_few_rows_fall_into_step(void **state)
{
    (void)state;
    assert_in_range(count_passes(1, 0), OPS, OPS + 3 * WEIGHTS);
    assert_in_range(count_passes(PASS_FEW_ROWS, 0), OPS, OPS + 3 * WEIGHTS);
}

static void so_do_walks_through_stacks(void **state)
{
    (void)state;
    assert_in_range(count_passes(1, 8), OPS, OPS + 3 * WEIGHTS);
}

static void walks_of_many_rows_just_take_turns(void **state)
{
    (void)state;
    assert_int_equal(count_passes(PASS_FEW_ROWS + 1, 0), CLIENTS * OPS);
}

static void a_list_with_an_unchecked_weight_joins_no_pass(void **state)
{
    (void)state;
    static struct schedule schedule;
    static struct walk walks[3];
    static struct pass pass;
    schedule_init(&schedule);
    for (size_t i = 0; i < COUNT(walks); i++)
        start_walk(&schedule, &walks[i], 0, 1);
    walks[1].submission.batch.awaits_check = true;
    pass_gather(&pass, &walks[0].submission, &schedule.policy);
    assert_null(walks[1].submission.pass);
    assert_ptr_equal(walks[2].submission.pass, &pass);
}

static struct schedule *empty_schedule(void)
{
    static struct schedule schedule;
    memset(&schedule, 0, sizeof schedule);
    schedule_init(&schedule);
    return &schedule;
}

/* On a plain weight, these would all be one pass. */
static void one_row_on_a_stack_does_not_wait_for_a_dozen(void **state)
{
    (void)state;
    static struct walk walks[3];
    static struct pass pass;
    struct schedule *schedule = empty_schedule();
    for (size_t i = 0; i < COUNT(walks); i++)
        start_walk(schedule, &walks[i], 0, (const int64_t[]){1, 12, 3}[i]);
    for (size_t i = 0; i < COUNT(walks); i++)
        route_walk(&walks[i], 8);
    pass_gather(&pass, &walks[0].submission, &schedule->policy);
    assert_null(walks[1].submission.pass);
    assert_ptr_equal(walks[2].submission.pass, &pass);
}

static void cancel(struct schedule *schedule, struct submission *submission)
{
    submission->cancelled = true;
    schedule_sweep(schedule, submission->queue, 0);
}

static void
a_cancelled_submission_waits_neither_for_its_turn_nor_for_earlier_submissions(void **state)
{
    (void)state;
    static struct walk walk;
    struct schedule *schedule = empty_schedule();
    start_walk(schedule, &walk, 0, 1);
    struct submission later = {.batch = walk.submission.batch, .queue = &walk.queue};
    schedule_add(schedule, &later, 0);

    cancel(schedule, &later);
    assert_ptr_equal(TAILQ_FIRST(&schedule->finished), &later);
    cancel(schedule, &walk.submission);
    assert_ptr_equal(TAILQ_NEXT(&later, link), &walk.submission);
    assert_null(schedule_next(schedule, 0, &(bool){false}));
}

static void a_paused_pass_that_is_cancelled_ends_next(void **state)
{
    (void)state;
    static struct walk walks[2];
    static struct pass pass;
    struct schedule *schedule = empty_schedule();
    start_walk(schedule, &walks[0], 0, 1);
    start_walk(schedule, &walks[1], 1, 1);
    struct submission *lead = schedule_next(schedule, 0, &(bool){false});
    pass_gather(&pass, lead, &schedule->policy);
    schedule_begin_run(schedule, lead);
    schedule_end_run(schedule, lead, false, PASS_NS);

    cancel(schedule, lead);
    assert_true(TAILQ_EMPTY(&schedule->finished));
    assert_ptr_equal(schedule_next(schedule, PASS_NS, &(bool){false}), lead);
    schedule_begin_run(schedule, lead);
    schedule_end_run(schedule, lead, true, PASS_NS);
    assert_ptr_equal(TAILQ_FIRST(&schedule->finished), lead);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(walks_of_few_rows_fall_into_step),
        cmocka_unit_test(so_do_walks_through_stacks),
        cmocka_unit_test(walks_of_many_rows_just_take_turns),
        cmocka_unit_test(a_list_with_an_unchecked_weight_joins_no_pass),
        cmocka_unit_test(one_row_on_a_stack_does_not_wait_for_a_dozen),
        cmocka_unit_test(
            a_cancelled_submission_waits_neither_for_its_turn_nor_for_earlier_submissions),
        cmocka_unit_test(a_paused_pass_that_is_cancelled_ends_next),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
