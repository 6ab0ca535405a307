/* Handlers that put weights to use: lists of ops, and reading rows back. */
#include "daemon/server/deferred.h"
#include "daemon/tenant/access.h"

#include <inttypes.h>

struct op_list {
    struct deferred deferred;
    struct admitted_op ops[];
};

struct row_reading {
    struct deferred deferred;
    struct admitted_op source; /* with only its content */
    struct operand out;
    size_t count;
    int64_t rows[];
};

static uint64_t conclude_ops(struct deferred *deferred)
{
    batch_was_sound(&deferred->submission.batch, &deferred->outcome);
    batch_release(&deferred->submission.batch);
    return 0;
}

static bool check_stamp(struct batch *batch, int64_t latest_stamp, struct failure *failure)
{
    if (batch->stamp <= latest_stamp)
        return true;
    batch_release(batch);
    return FAIL(failure, AMXGEMM_ERR_INTERRUPTED,
                "a weight has been replaced since the list was accepted");
}

static bool start_ops(const struct request *request, const struct wire_submit *submit,
                      int64_t latest_stamp, struct failure *failure)
{
    size_t count;
    if (!batch_count(submit, request->tail_count, &count, failure))
        return false;
    struct op_list *list = deferred_create(request, sizeof *list + count * sizeof list->ops[0],
                                           (int64_t)count, failure);
    if (!list)
        return false;
    struct batch *batch = &list->deferred.submission.batch;
    batch->ops = list->ops;
    if (!batch_admit(batch, request->tenant, submit, request->tail, count, failure) ||
        !check_stamp(batch, latest_stamp, failure)) {
        deferred_discard(&list->deferred);
        return false;
    }
    int64_t stamp = batch->stamp;
    list->deferred.conclude = conclude_ops;
    deferred_start(&list->deferred);

    if (submit->flags & WIRE_SUBMIT_ACKNOWLEDGE) {
        struct wire_header accepted = {.type = WIRE_ACCEPTED, .tag = request->tag};
        connection_send(request->connection, accepted, &stamp, sizeof stamp);
    }
    return true;
}

bool handle_submit(const struct request *request, struct failure *failure)
{
    return start_ops(request, request->body, INT64_MAX, failure);
}

bool handle_resubmit(const struct request *request, struct failure *failure)
{
    const struct wire_resubmit *body = request->body;
    return start_ops(request, &body->submit, body->stamp, failure);
}

bool handle_cancel(const struct request *request, struct failure *failure)
{
    (void)failure;
    deferred_cancel(request->connection, request_number(request));
    return true;
}

static void read_row(void *context, int64_t index, int thread)
{
    (void)thread;
    const struct row_reading *reading = context;
    const struct packed_weight *stack = &reading->source.contents[0]->packed;
    const struct packed_weight expert = stack_expert(stack, reading->rows[index] / stack->n);
    packed_weight_read_row(&expert, reading->rows[index] % stack->n,
                           reading->out.data + index * reading->out.stride_bytes);
}

static bool is_cancelled(void *submission)
{
    return atomic_load(&((struct submission *)submission)->cancelled);
}

static void read_rows(struct submission *submission, struct pool *pool)
{
    struct row_reading *reading = (struct row_reading *)submission;
    struct pool_work work = {
        .run_item = read_row,
        .context = reading,
        .end = (int64_t)reading->count,
        .brake = &(struct pool_brake){is_cancelled, submission},
    };
    pool_run(pool, &work);
}

static uint64_t conclude_rows(struct deferred *deferred)
{
    struct row_reading *reading = (struct row_reading *)deferred;
    segment_release(reading->out.segment);
    return conclude_ops(deferred);
}

static bool check_rows(const int64_t *rows, size_t count, int64_t n, struct failure *failure)
{
    for (size_t i = 0; i < count; i++)
        if (rows[i] < 0 || rows[i] >= n)
            return FAIL(failure, AMXGEMM_ERR_INVALID,
                        "row %" PRId64 " is outside the weight's %" PRId64 " rows", rows[i], n);
    return true;
}

bool handle_read_rows(const struct request *request, struct failure *failure)
{
    static const struct matrix_names names = {"out", "count", "k", "ld", "dtype"};
    const struct wire_read_rows *body = request->body;
    const struct weight *weight = access_find_id(request->tenant, body->weight, failure);
    size_t count = request->tail_count;
    if (!weight ||
        !check_rows(request->tail, count, stack_channels(&weight->content->packed), failure))
        return false;

    size_t index_bytes = count * sizeof(int64_t);
    int64_t items = divide_up((int64_t)index_bytes, sizeof(struct admitted_op));
    struct row_reading *reading =
        deferred_create(request, sizeof *reading + index_bytes, items, failure);
    if (!reading)
        return false;
    struct matrix_shape shape = {&names, (int64_t)count, weight->content->identity.k, 0,
                                 AMXGEMM_F32};
    if (!tenant_resolve_transfer(request->tenant, &body->out, shape, &reading->out, failure)) {
        deferred_discard(&reading->deferred);
        return false;
    }
    reading->source.contents[0] = content_hold(weight->content);
    reading->deferred.submission.batch = (struct batch){
        &reading->source, .count = 1, .awaits_check = weight->content->health != CONTENT_SOUND};
    reading->count = count;
    memcpy(reading->rows, request->tail, index_bytes);
    reading->deferred.submission.kind = SUBMISSION_FUNCTION;
    reading->deferred.submission.function = read_rows;
    reading->deferred.conclude = conclude_rows;
    deferred_start(&reading->deferred);
    return true;
}
