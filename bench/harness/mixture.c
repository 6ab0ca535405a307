/* Makes up the experts and the router's choices, and checks a layer's result. */
#include "bench/harness/mixture.h"

#include "daemon/platform/arithmetic.h"
#include "proto/blocks.h"

#include <math.h>
#include <stdlib.h>

/* Three products with 8-bit activations err by about 0.015 of the row's length. */
#define TOLERANCE 0.05

int64_t mixture_matrix_bytes(amxgemm_dtype dtype)
{
    return MIXTURE_HIDDEN * number_row_bytes(dtype, MIXTURE_K);
}

struct workload mixture_shape(amxgemm_dtype dtype, enum mixture_stack stack)
{
    return (struct workload){.a = AMXGEMM_F32,
                             .w = dtype,
                             .c = AMXGEMM_F32,
                             .k = stack == MIXTURE_DOWN ? MIXTURE_HIDDEN : MIXTURE_K,
                             .n = stack == MIXTURE_DOWN ? MIXTURE_K : MIXTURE_HIDDEN};
}

void mixture_open(struct mixture *mixture, amxgemm_dtype dtype, int layers)
{
    struct workload envelope = mixture_shape(dtype, MIXTURE_GATE);
    envelope.n += (int64_t)layers * MIXTURE_STACKS * MIXTURE_EXPERTS;
    mapping_close(&mixture->source);
    *mixture =
        (struct mixture){.dtype = dtype, .layers = layers, .source = workload_create_w(&envelope)};
}

const char *mixture_expert(const struct mixture *mixture, int layer, enum mixture_stack stack,
                           int expert)
{
    const int index = (layer * MIXTURE_STACKS + (int)stack) * MIXTURE_EXPERTS + expert;
    return mixture->source.base + index * number_row_bytes(mixture->dtype, MIXTURE_K);
}

/* Random blocks with minima have a mean far from 0, which would open or shut all gates together. */
static void centre(float *row)
{
    float sum = 0;
    for (int64_t p = 0; p < MIXTURE_K; p++)
        sum += row[p];
    for (int64_t p = 0; p < MIXTURE_K; p++)
        row[p] -= sum / MIXTURE_K;
}

/* A row's experts are distinct, and all are as likely. They are numbered as they first appear. */
void mixture_route(struct mixture *mixture, int64_t m)
{
    struct workload rows = mixture_shape(mixture->dtype, MIXTURE_GATE);
    rows.m = mixture->m = m;
    workload_fill_a(&rows, mixture->a);
    for (int64_t i = 0; i < m; i++)
        centre(mixture->a + i * MIXTURE_K);

    unsigned short seed[3] = {1, 2, 3};
    int32_t order[MIXTURE_EXPERTS];
    int32_t numbers[MIXTURE_EXPERTS] = {0}; /* from 1 */
    for (int32_t e = 0; e < MIXTURE_EXPERTS; e++)
        order[e] = e;
    mixture->visited = 0;
    for (int64_t i = 0; i < m * MIXTURE_PER_ROW; i++) {
        const int64_t choice = i % MIXTURE_PER_ROW;
        const int64_t pick = choice + nrand48(seed) % (MIXTURE_EXPERTS - choice);
        const int32_t expert = order[pick];
        order[pick] = order[choice];
        order[choice] = expert;
        if (numbers[expert] == 0)
            numbers[expert] = ++mixture->visited;
        mixture->lists[i] = numbers[expert] - 1;
        mixture->factors[i] = 1 / (float)(choice + 3);
    }
}

/* An odd multiple scatters the experts over the stack. */
void mixture_advance(struct mixture *mixture)
{
    mixture->first += mixture->visited;
    if (mixture->first + mixture->visited > MIXTURE_EXPERTS) {
        mixture->first = 0;
        mixture->layer = (mixture->layer + 1) % mixture->layers;
    }
    for (int64_t i = 0; i < mixture->m * MIXTURE_PER_ROW; i++)
        mixture->experts[i] = (mixture->first + mixture->lists[i]) * 37 % MIXTURE_EXPERTS;
}

static void project(const struct mixture *mixture, enum mixture_stack stack, int expert,
                    const double *in, double *out)
{
    const struct workload shape = mixture_shape(mixture->dtype, stack);
    const char *channel = mixture_expert(mixture, mixture->layer, stack, expert);
    for (int64_t j = 0; j < shape.n; j++, channel += number_row_bytes(shape.w, shape.k)) {
        float w[MIXTURE_K];
        blocks_widen(w, channel, shape.w, shape.k);
        out[j] = 0;
        for (int64_t p = 0; p < shape.k; p++)
            out[j] += in[p] * w[p];
    }
}

bool mixture_check(const struct mixture *mixture, const float *c)
{
    const int64_t row = mixture->m - 1;
    double a[MIXTURE_K];
    double sums[MIXTURE_K] = {0};
    for (int64_t p = 0; p < MIXTURE_K; p++)
        a[p] = mixture->a[row * MIXTURE_K + p];
    for (int64_t i = row * MIXTURE_PER_ROW; i < (row + 1) * MIXTURE_PER_ROW; i++) {
        double results[MIXTURE_STACKS][MIXTURE_K] = {{0}};
        double *hidden = results[MIXTURE_GATE];
        project(mixture, MIXTURE_GATE, mixture->experts[i], a, hidden);
        project(mixture, MIXTURE_UP, mixture->experts[i], a, results[MIXTURE_UP]);
        for (int64_t j = 0; j < MIXTURE_HIDDEN; j++)
            hidden[j] = hidden[j] / (1 + exp(-hidden[j])) * results[MIXTURE_UP][j];
        project(mixture, MIXTURE_DOWN, mixture->experts[i], hidden, results[MIXTURE_DOWN]);
        for (int64_t j = 0; j < MIXTURE_K; j++)
            sums[j] += mixture->factors[i] * results[MIXTURE_DOWN][j];
    }
    double length = 0;
    double error = 0;
    for (int64_t j = 0; j < MIXTURE_K; j++) {
        length = hypot(length, sums[j]);
        error = hypot(error, sums[j] - c[row * MIXTURE_K + j]);
    }
    return error < TOLERANCE * length;
}
