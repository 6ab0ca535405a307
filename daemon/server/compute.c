/* Handlers that put weights to use: lists of ops, and reading rows or bytes back. */
#include "daemon/server/deferred.h"
#include "daemon/tenant/access.h"

#include <inttypes.h>

struct op_list {
    struct deferred deferred;
    struct admitted_op ops[];
};

struct reading {
    struct deferred deferred;
    struct admitted_op source; /* with only its content */
    struct operand out;
    size_t count;   /* of rows, or of bytes... */
    int64_t offset; /* ...from here */
    int64_t rows[];
};

static uint64_t conclude_ops(struct deferred *deferred)
{
    batch_was_sound(&deferred->submission.batch, &deferred->outcome);
    batch_release(&deferred->submission.batch);
    return 0;
}

static bool check_fingerprint(struct batch *batch, const struct wire_resubmit *repeat,
                              struct failure *failure)
{
    if (!repeat || batch->fingerprint == (uint64_t)repeat->stamp)
        return true;
    batch_release(batch);
    return FAIL(failure, AMXGEMM_ERR_INTERRUPTED,
                "a weight has been replaced since the list was accepted");
}

static bool start_ops(const struct request *request, const struct wire_submit *submit,
                      const struct wire_resubmit *repeat, struct failure *failure)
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
        !check_fingerprint(batch, repeat, failure)) {
        deferred_discard(&list->deferred);
        return false;
    }
    uint64_t stamp = batch->fingerprint;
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
    return start_ops(request, request->body, NULL, failure);
}

bool handle_resubmit(const struct request *request, struct failure *failure)
{
    const struct wire_resubmit *body = request->body;
    return start_ops(request, &body->submit, body, failure);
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
    const struct reading *reading = context;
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
    struct reading *reading = (struct reading *)submission;
    struct pool_work work = {
        .run_item = read_row,
        .context = reading,
        .end = (int64_t)reading->count,
        .brake = &(struct pool_brake){is_cancelled, submission},
    };
    pool_run(pool, &work);
}

static void read_bytes(struct submission *submission, struct pool *pool)
{
    (void)pool;
    const struct reading *reading = (struct reading *)submission;
    memcpy(reading->out.data, reading->source.contents[0]->packed.data + reading->offset,
           reading->count);
}

static uint64_t conclude_reading(struct deferred *deferred)
{
    struct reading *reading = (struct reading *)deferred;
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

/* `out` has a row for each row that the request's tail lists, or for each byte from `offset` on. */
static bool start_reading(const struct request *request, const struct weight *weight,
                          int64_t offset, const struct wire_matrix *out, struct matrix_shape shape,
                          struct failure *failure)
{
    size_t index_bytes = request->tail_count * sizeof(int64_t);
    int64_t items = larger(divide_up((int64_t)index_bytes, sizeof(struct admitted_op)), 1);
    struct reading *reading =
        deferred_create(request, sizeof *reading + index_bytes, items, failure);
    if (!reading)
        return false;
    if (!tenant_resolve_transfer(request->tenant, out, shape, &reading->out, failure)) {
        deferred_discard(&reading->deferred);
        return false;
    }
    struct content *content = reading->source.contents[0] = content_hold(weight->blob->content);
    reading->deferred.submission.batch = (struct batch){
        &reading->source, .count = 1, .awaits_check = content->health != CONTENT_SOUND};
    reading->count = shape.rows;
    reading->offset = offset;
    memcpy(reading->rows, request->tail, index_bytes);
    reading->deferred.submission.kind = SUBMISSION_FUNCTION;
    reading->deferred.submission.function = content->packed.format ? read_rows : read_bytes;
    reading->deferred.conclude = conclude_reading;
    deferred_start(&reading->deferred);
    return true;
}

bool handle_read_rows(const struct request *request, struct failure *failure)
{
    static const struct matrix_names names = {"out", "count", "k", "ld", "dtype"};
    const struct wire_read_rows *body = request->body;
    const struct weight *weight = access_find_id(request->tenant, body->weight, failure);
    size_t count = request->tail_count;
    if (!weight || !check_rows(request->tail, count, stack_channels(weight_view(weight)), failure))
        return false;
    struct matrix_shape shape = {&names, (int64_t)count, weight->blob->identity.k, 0, AMXGEMM_F32};
    return start_reading(request, weight, 0, &body->out, shape, failure);
}

bool handle_read(const struct request *request, struct failure *failure)
{
    static const struct matrix_names names = {"out", "bytes", "columns", "ld", "dtype"};
    const struct wire_read *body = request->body;
    const struct weight *weight = access_find_bytes(request->tenant, body->id, failure);
    if (!weight)
        return false;
    const int64_t all = weight->blob->identity.n;
    if (body->offset < 0 || body->bytes < 1 || body->bytes > all - body->offset ||
        body->out.ld != 0)
        return FAIL(failure, AMXGEMM_ERR_INVALID,
                    "%" PRId64 " bytes from %" PRId64 " are not a dense part of the %" PRId64
                    " that there are",
                    body->bytes, body->offset, all);
    struct matrix_shape shape = {&names, body->bytes, 1, 0, AMXGEMM_U8};
    return start_reading(request, weight, body->offset, &body->out, shape, failure);
}
