/* The guest's client, for what amxgemmctl cannot do: IDs, many weights, and a checked load.
 *
 *     client register COUNT SIDE    registers the square weights w0, w1, ... and prints their IDs
 *     client multiply ID            multiplies by a weight of at most MAX_SIDE
 *     client check COUNT SIDE       multiplies by those weights once, and checks the results
 *     client drop ID
 *     client load COUNT SIDE        multiplies by those weights for ever, printing a dot a round
 *
 * It exits with 1 and the reason at the first error or wrong result. */
#include "tests/support/random.h"

#include <amxgemm.h>

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    ROWS = 8,
    MAX_SIDE = 2048,
    INPUTS = 2, /* for each weight, so that even with one, a stale C is a wrong result */
    PATIENCE_MS = 120 * 1000 /* an emulated machine may take long to start a daemon */
};

static amxgemm_client *client;

static _Noreturn void die(const char *what, const char *why)
{
    fprintf(stderr, "client: %s: %s\n", what, why);
    exit(EXIT_FAILURE);
}

static void must(amxgemm_status status)
{
    if (status != AMXGEMM_OK)
        die(amxgemm_strerror(status), amxgemm_last_error());
}

static void *allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        die("calloc", "out of memory");
    return memory;
}

static void *allocate_shared(size_t bytes)
{
    void *block;
    must(amxgemm_alloc(client, bytes, &block));
    return block;
}

static void fill(int8_t *values, int64_t count, uint32_t seed)
{
    struct random random = random_seeded(seed);
    for (int64_t i = 0; i < count; i++)
        values[i] = (int8_t)random_between(&random, INT8_MIN, INT8_MAX);
}

struct name {
    char text[32];
};

static struct name name_of(int64_t index)
{
    struct name name;
    snprintf(name.text, sizeof name.text, "w%" PRId64, index);
    return name;
}

static void register_weights(int64_t count, int64_t side)
{
    int8_t *w = allocate(side * side);
    for (int64_t index = 0; index < count; index++) {
        fill(w, side * side, index);
        struct name name = name_of(index);
        amxgemm_weight_desc desc = amxgemm_weight_desc_init();
        desc.name = name.text;
        desc.data = w;
        desc.dtype = AMXGEMM_S8;
        desc.n = desc.k = side;
        amxgemm_weight_id id;
        must(amxgemm_register(client, &desc, &id));
        printf("%016" PRIx64 "\n", id);
    }
    free(w);
}

/* A is in a shared block, which has to outlive the daemon too. */
static amxgemm_op make_op(amxgemm_weight_id id, int64_t side, uint32_t seed, int32_t *c)
{
    int8_t *a = allocate_shared(ROWS * side);
    fill(a, ROWS * side, seed);
    amxgemm_op op = amxgemm_op_init();
    op.weight = id;
    op.m = ROWS;
    op.a = a;
    op.a_dtype = AMXGEMM_S8;
    op.c = c;
    op.c_dtype = AMXGEMM_S32;
    return op;
}

static void multiply(amxgemm_weight_id id)
{
    static int32_t c[ROWS * MAX_SIDE];
    amxgemm_op op = make_op(id, MAX_SIDE, 0, c);
    must(amxgemm_matmul(client, &op));
}

static int32_t *expected_product(const int8_t *a, const int8_t *w, int64_t side)
{
    int32_t *c = allocate(ROWS * side * sizeof *c);
    for (int64_t i = 0; i < ROWS * side; i++)
        for (int64_t k = 0; k < side; k++)
            c[i] += a[i / side * side + k] * w[i % side * side + k];
    return c;
}

/* The answers are worked out beforehand, so that a signal nearly always finds an op in flight. */
static void load(int64_t count, int64_t side, bool repeats)
{
    struct trial {
        amxgemm_op op;
        int32_t *expected;
    } *trials = allocate(count * INPUTS * sizeof *trials);
    const size_t c_bytes = ROWS * side * sizeof(int32_t);
    int32_t *c = allocate_shared(c_bytes);
    int8_t *w = allocate(side * side);

    for (int64_t i = 0; i < count * INPUTS; i++) {
        amxgemm_weight_info weight = amxgemm_weight_info_init();
        must(amxgemm_lookup(client, name_of(i % count).text, &weight));
        fill(w, side * side, i % count);
        trials[i].op = make_op(weight.id, side, count + i, c);
        trials[i].expected = expected_product(trials[i].op.a, w, side);
    }
    do {
        for (int64_t i = 0; i < count * INPUTS; i++) {
            must(amxgemm_matmul(client, &trials[i].op));
            if (memcmp(c, trials[i].expected, c_bytes) != 0)
                die(name_of(i % count).text, "wrong result");
        }
        putchar('.');
        fflush(stdout);
    } while (repeats);
    for (int64_t i = 0; i < count * INPUTS; i++)
        free(trials[i].expected);
    free(trials);
    free(w);
}

int main(int argc, char **argv)
{
    amxgemm_options options = amxgemm_options_init();
    options.connect_timeout_ms = PATIENCE_MS;
    must(amxgemm_connect(NULL, &options, &client));

    if (argc == 4 && strcmp(argv[1], "register") == 0)
        register_weights(strtoll(argv[2], NULL, 10), strtoll(argv[3], NULL, 10));
    else if (argc == 4 && (strcmp(argv[1], "load") == 0 || strcmp(argv[1], "check") == 0))
        load(strtoll(argv[2], NULL, 10), strtoll(argv[3], NULL, 10), strcmp(argv[1], "load") == 0);
    else if (argc == 3 && strcmp(argv[1], "multiply") == 0)
        multiply(strtoull(argv[2], NULL, 16));
    else if (argc == 3 && strcmp(argv[1], "drop") == 0)
        must(amxgemm_unregister(client, strtoull(argv[2], NULL, 16)));
    else
        die("usage",
            "register COUNT SIDE | load COUNT SIDE | check COUNT SIDE | multiply ID | drop ID");
    amxgemm_disconnect(client);
    return EXIT_SUCCESS;
}
