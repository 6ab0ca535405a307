/* Usage: every_call ring|socket
 *
 * Makes every call of the last release's library, and sets every field, so it uses nothing newer.
 * It prints "right", and does it all again on the same connection for each byte on stdin. All its
 * values are small whole numbers, so results are exact. */
#include <amxgemm.h>

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    M = 3,
    N = 40,
    K = 64,
    LDA = K + 5,
    LDC = N + 3,
    GROUP = 32,
    GROUPS = K / GROUP,
    A_ZERO_POINT = 3,
    PAGE_BYTES = 4096,
    PATIENCE_MS = 30000
};

#define REQUIRE(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))
#define MUST(call) REQUIRE((call) == AMXGEMM_OK)

static amxgemm_client *client;

/* Each ends at a guard page, so that a library whose structs have grown cannot go past it. */
static amxgemm_options *options;
static amxgemm_weight_desc *desc;
static amxgemm_weight_info *info;
static amxgemm_op *ops; /* two */

struct operands {
    float a[M][LDA], c[2][M][LDC], mul[M][LDC];
    float a_scales[M], bias[N];
    uint8_t integer_a[M][K];
};

_Noreturn static void fail(int line, const char *condition)
{
    fprintf(stderr, "every_call.c:%d: %s; last error: %s\n", line, condition, amxgemm_last_error());
    exit(EXIT_FAILURE);
}

static void *before_guard_page(size_t bytes)
{
    char *pages =
        mmap(NULL, 2 * PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(pages != MAP_FAILED && mprotect(pages + PAGE_BYTES, PAGE_BYTES, PROT_NONE) == 0);
    return pages + PAGE_BYTES - bytes;
}

static int a_at(int i, int k)
{
    return (i * 5 + k * 3) % 11 - A_ZERO_POINT;
}

static int w_at(int j, int k)
{
    return (j * 7 + k) % 13 - 6;
}

static float product_at(int i, int j)
{
    int sum = 0;
    for (int k = 0; k < K; k++)
        sum += a_at(i, k) * w_at(j, k);
    return (float)sum;
}

static void fill(struct operands *operands)
{
    for (int i = 0; i < M; i++) {
        operands->a_scales[i] = (float)(i + 1);
        for (int k = 0; k < K; k++) {
            operands->a[i][k] = (float)a_at(i, k);
            operands->integer_a[i][k] = (uint8_t)(a_at(i, k) + A_ZERO_POINT);
        }
        for (int j = 0; j < N; j++) {
            operands->bias[j] = (float)(j - 20);
            operands->mul[i][j] = (float)(j % 3 + i);
            operands->c[0][i][j] = operands->c[1][i][j] = 7;
        }
    }
}

/* ---- Weights -------------------------------------------------------------------------------- */

static amxgemm_weight_id register_floats(uint32_t flags)
{
    static float values[K][LDC];
    for (int k = 0; k < K; k++)
        for (int j = 0; j < N; j++)
            values[k][j] = (float)w_at(j, k);
    *desc = amxgemm_weight_desc_init();
    desc->name = "floats";
    desc->data = values;
    desc->n = N, desc->k = K, desc->ld = LDC;
    desc->dtype = AMXGEMM_F32, desc->store_as = AMXGEMM_BF16;
    desc->layout = AMXGEMM_KN;
    desc->flags = flags;
    amxgemm_weight_id id;
    MUST(amxgemm_register(client, desc, &id));
    return id;
}

/* With a group size, it has zero points and scales, which give back the same values. */
static amxgemm_weight_id register_integers(const char *name, int64_t group_size)
{
    static int8_t values[N][K], zero_points[N][GROUPS];
    static float scales[N][GROUPS];
    for (int j = 0; j < N; j++) {
        for (int k = 0; k < K; k++) {
            int zero_point = j % 5 + k / GROUP;
            zero_points[j][k / GROUP] = (int8_t)zero_point;
            scales[j][k / GROUP] = 0.5F;
            values[j][k] = (int8_t)(group_size ? 2 * w_at(j, k) + zero_point : w_at(j, k));
        }
    }
    *desc = amxgemm_weight_desc_init();
    desc->name = name;
    desc->data = values;
    desc->n = N, desc->k = K;
    desc->dtype = AMXGEMM_S8;
    desc->flags = name ? AMXGEMM_TRANSIENT : 0;
    desc->group_size = group_size;
    desc->scales = group_size ? &scales[0][0] : NULL;
    desc->zero_points = group_size ? &zero_points[0][0] : NULL;
    amxgemm_weight_id id;
    MUST(amxgemm_register(client, desc, &id));
    return id;
}

static void check_weight(const char *name, amxgemm_weight_id id, amxgemm_dtype dtype, int group)
{
    *info = amxgemm_weight_info_init();
    MUST(amxgemm_lookup(client, name, info));
    REQUIRE(info->id == id && info->n == N && info->k == K);
    REQUIRE(info->dtype == dtype && info->group_size == group && info->packed_bytes >= N * K);

    const int64_t rows[] = {N - 1, 0};
    float values[2][K];
    MUST(amxgemm_read_rows(client, id, rows, 2, &values[0][0]));
    for (int k = 0; k < K; k++)
        REQUIRE(values[0][k] == w_at(N - 1, k) && values[1][k] == w_at(0, k));
}

/* ---- Products ------------------------------------------------------------------------------- */

/* The first has every part of a layer, and the second an integer A. */
static void describe_ops(struct operands *operands, const amxgemm_weight_id weights[2])
{
    fill(operands);
    for (int i = 0; i < 2; i++) {
        ops[i] = amxgemm_op_init();
        ops[i].weight = weights[i];
        ops[i].m = M;
        ops[i].c = operands->c[i], ops[i].ldc = LDC, ops[i].c_dtype = AMXGEMM_F32;
    }
    ops[0].a = operands->a, ops[0].lda = LDA, ops[0].a_dtype = AMXGEMM_F32;
    ops[0].alpha = 2, ops[0].beta = 3;
    ops[0].a_scales = operands->a_scales;
    ops[0].bias = operands->bias;
    ops[0].activation = AMXGEMM_ACT_RELU;
    ops[0].mul = operands->mul, ops[0].ldmul = LDC;
    ops[1].a = operands->integer_a, ops[1].a_dtype = AMXGEMM_U8;
    ops[1].a_zero_point = A_ZERO_POINT;
}

static void check_results(const struct operands *operands)
{
    for (int i = 0; i < M; i++) {
        for (int j = 0; j < N; j++) {
            float layer = 2 * operands->a_scales[i] * product_at(i, j) + operands->bias[j];
            REQUIRE(operands->c[0][i][j] == (layer > 0 ? layer : 0) * operands->mul[i][j] + 3 * 7);
            REQUIRE(operands->c[1][i][j] == product_at(i, j));
        }
    }
}

static amxgemm_ticket wait_by_descriptor(void)
{
    struct pollfd event = {.fd = amxgemm_event_fd(client), .events = POLLIN};
    amxgemm_ticket ticket;
    amxgemm_status status;
    while ((status = amxgemm_wait_any(client, 0, &ticket)) == AMXGEMM_ERR_TIMEOUT)
        REQUIRE(poll(&event, 1, PATIENCE_MS) == 1);
    MUST(status);
    return ticket;
}

static void multiply_in_every_way(struct operands *operands, const amxgemm_weight_id weights[2])
{
    describe_ops(operands, weights);
    MUST(amxgemm_matmul(client, &ops[0]));
    MUST(amxgemm_matmul(client, &ops[1]));
    check_results(operands);

    amxgemm_ticket ticket;
    describe_ops(operands, weights);
    MUST(amxgemm_submit(client, ops, 2, &ticket));
    MUST(amxgemm_wait(client, ticket, -1));
    check_results(operands);

    describe_ops(operands, weights);
    MUST(amxgemm_submit(client, ops, 2, &ticket));
    REQUIRE(wait_by_descriptor() == ticket);
    check_results(operands);
}

static void make_every_call(struct operands *shared)
{
    const amxgemm_weight_id weights[] = {register_floats(0), register_integers(NULL, 0)};
    REQUIRE(register_floats(AMXGEMM_REPLACE) == weights[0]);
    check_weight("floats", weights[0], AMXGEMM_BF16, 0);
    check_weight("groups", register_integers("groups", GROUP), AMXGEMM_S8, GROUP);

    static struct operands ordinary;
    multiply_in_every_way(shared, weights);
    multiply_in_every_way(&ordinary, weights);

    amxgemm_ticket ticket;
    MUST(amxgemm_submit(client, ops, 1, &ticket));
    MUST(amxgemm_cancel(client, ticket));
    REQUIRE(amxgemm_wait(client, ticket, 0) == AMXGEMM_ERR_INVALID);

    MUST(amxgemm_unregister(client, weights[0]));
    REQUIRE(amxgemm_matmul(client, &ops[0]) == AMXGEMM_ERR_NOT_FOUND);
    REQUIRE(amxgemm_lookup(client, "floats", info) == AMXGEMM_ERR_NOT_FOUND);
    REQUIRE(strstr(amxgemm_last_error(), "floats") && *amxgemm_strerror(AMXGEMM_ERR_NOT_FOUND));
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 2);
    options = before_guard_page(sizeof *options);
    desc = before_guard_page(sizeof *desc);
    info = before_guard_page(sizeof *info);
    ops = before_guard_page(2 * sizeof *ops);

    *options = amxgemm_options_init();
    options->priority = 1;
    options->transport =
        strcmp(argv[1], "ring") == 0 ? AMXGEMM_TRANSPORT_RING : AMXGEMM_TRANSPORT_SOCKET;
    options->connect_timeout_ms = PATIENCE_MS;
    MUST(amxgemm_connect(NULL, options, &client));

    void *block;
    MUST(amxgemm_alloc(client, sizeof(struct operands), &block));
    do {
        make_every_call(block);
        REQUIRE(puts("right") >= 0 && fflush(stdout) == 0);
    } while (getchar() != EOF);
    MUST(amxgemm_free(client, block));
    amxgemm_disconnect(client);
    return EXIT_SUCCESS;
}
