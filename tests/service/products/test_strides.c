/* Strides that pass 32 bits reach the right rows, on every variant. The memory stays sparse. */
#include "tests/service/harness/raw.h"
#include "tests/service/harness/variant.h"

#include <fcntl.h>
#include <sys/mman.h>

#define LD (INT64_C(1) << 30)
#define SPAN_BYTES ((INT64_C(4) << 30) + 4096) /* rows start at 0, 2 and 4 GiB */

enum {
    M = 3,
    K = 32,
    N = 17,
    C_OFFSET = 1024
};

static const struct types bf16_types = {AMXGEMM_BF16, AMXGEMM_BF16, AMXGEMM_F32};

static char *map_span(int flags, int descriptor)
{
    char *span = mmap(NULL, SPAN_BYTES, PROT_READ | PROT_WRITE, flags, descriptor, 0);
    require(span != MAP_FAILED);
    return span;
}

static struct matrix spread_random(struct service *service, char *start, amxgemm_dtype dtype,
                                   int64_t columns)
{
    struct matrix matrix = matrix_view(start, dtype, M, columns, 2 * LD / element_bytes(dtype));
    matrix_randomise(&matrix, &service->random);
    return matrix;
}

static void ordinary_rows_may_be_gigabytes_apart(void **state)
{
    struct service *service = *state;
    char *spans[3];
    for (size_t i = 0; i < COUNT(spans); i++)
        spans[i] = map_span(MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    struct matrix a = spread_random(service, spans[0], AMXGEMM_BF16, K);
    struct matrix w = spread_random(service, spans[1], AMXGEMM_BF16, K);
    struct matrix c = spread_random(service, spans[2], AMXGEMM_F32, M);

    amxgemm_op op = op_of(register_matrix(service->client, "w", &w), &a, &c);
    assert_int_equal(op.lda, LD);
    assert_ok(amxgemm_matmul(service->client, &op));
    assert_true(product_is_right(&(struct product){&a, &w, &c, .alpha = 1}));
    for (size_t i = 0; i < COUNT(spans); i++)
        munmap(spans[i], SPAN_BYTES);
}

static void shared_rows_may_be_gigabytes_apart(void **state)
{
    struct service *service = *state;
    int socket = raw_connect(service->daemon.socket.text);
    int memfd = raw_memfd(SPAN_BYTES, F_SEAL_SHRINK);
    struct wire_attach attach = {.segment = 1, .bytes = SPAN_BYTES};
    struct wire_message attaching = RAW_MESSAGE(WIRE_ATTACH, &attach);
    attaching.descriptor = &memfd;
    if (raw_call(socket, attaching).header.status == AMXGEMM_ERR_LIMIT)
        skip_because("the daemon admits a 4 GiB segment only with over 8 GiB of memory");

    struct problem problem =
        problem_create(service->client, &service->random, bf16_types, (struct shape){M, K, N});
    char *span = map_span(MAP_SHARED, memfd);
    struct matrix a = spread_random(service, span, AMXGEMM_BF16, K);
    struct matrix c = spread_random(service, span + C_OFFSET, AMXGEMM_F32, N);
    struct wire_submit submit = {.op_bytes = sizeof(struct wire_op)};
    struct wire_op op = {problem.op.weight, M,       {1, 0, a.ld}, {1, C_OFFSET, c.ld},
                         a.dtype,           c.dtype, .alpha = 1};
    raw_call_ok(socket, raw_with_tail(RAW_MESSAGE(WIRE_SUBMIT, &submit), &op, sizeof op));
    assert_true(product_is_right(&(struct product){&a, &problem.w, &c, .alpha = 1}));

    munmap(span, SPAN_BYTES);
    close(memfd);
    close(socket);
    problem_destroy(&problem);
}

static void a_lone_row_may_have_any_stride(void **state)
{
    struct service *service = *state;
    struct problem problem =
        problem_create(service->client, &service->random, f32_types, (struct shape){1, K, N});
    struct matrix both = matrix_create(AMXGEMM_F32, 1, K + N, 0, 0);
    move_to_block(service->client, &both, 0);
    struct matrix a = matrix_view(both.data, AMXGEMM_F32, 1, K, INT64_MAX / 4);
    struct matrix c = matrix_view(both.data + K * sizeof(float), AMXGEMM_F32, 1, N, INT64_MAX / 4);
    matrix_randomise(&a, &service->random);

    amxgemm_op op = op_of(problem.op.weight, &a, &c);
    assert_ok(amxgemm_matmul(service->client, &op));
    assert_true(product_is_right(&(struct product){&a, &problem.w, &c, .alpha = 1}));
    op.c = both.data + sizeof(float);
    assert_fails(amxgemm_matmul(service->client, &op), INVALID, "overlaps A");
    problem_destroy(&problem);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(ordinary_rows_may_be_gigabytes_apart),
        SERVICE_TEST(shared_rows_may_be_gigabytes_apart),
        SERVICE_TEST(a_lone_row_may_have_any_stride),
    };
    return variant_run_tests(tests, COUNT(tests));
}
