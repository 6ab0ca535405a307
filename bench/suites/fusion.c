/* What a bias and the slowest activation add to a large multiplication. */
#include "bench/harness/die.h"
#include "bench/harness/rounds.h"
#include "bench/harness/service.h"

#include <math.h>
#include <stdlib.h>

enum {
    CHECK_STRIDE = 101
};

static void require_right(struct service *service, const amxgemm_op *plain, const amxgemm_op *fused)
{
    int64_t bytes = workload_c_bytes(&service->workload);
    MUST(amxgemm_matmul(service->client, fused));
    float *results = memcpy(malloc(bytes), fused->c, bytes);
    MUST(amxgemm_matmul(service->client, plain));
    workload_require_right(&service->workload, plain->c);
    for (int64_t i = 0; i < bytes / (int64_t)sizeof *results; i += CHECK_STRIDE) {
        double x = ((const float *)plain->c)[i] + fused->bias[i % service->workload.n];
        if (!(fabs(results[i] - x * erfc(-x / sqrt(2)) / 2) <= 1e-6 * fabs(x)))
            die("our fused result is WRONG");
    }
    free(results);
}

static double time_extra(const struct bench *bench, struct service *service)
{
    float *bias;
    MUST(amxgemm_alloc(service->client, service->workload.n * sizeof *bias, (void **)&bias));
    for (int64_t j = 0; j < service->workload.n; j++)
        bias[j] = (float)(j % 7 - 3);
    amxgemm_op ops[] = {service->op, service->op};
    ops[1].bias = bias;
    ops[1].activation = AMXGEMM_ACT_GELU;
    require_right(service, &ops[0], &ops[1]);

    static double seconds[2][BENCH_MAX_PAIRS];
    for (int turn = 0; turn < 2 * bench->pairs; turn++) {
        int side = (turn + turn / 2) % 2;
        service->op = ops[side];
        seconds[side][turn / 2] = workload_time(service_multiply, service);
    }
    service->op = ops[0];
    MUST(amxgemm_free(service->client, bias));
    return median_ratio(seconds[1], seconds[0], bench->pairs) - 1;
}

void bench_fusion(const struct bench *bench)
{
    struct service service;
    service_start(&service, bench);
    printf("\ntime that bias and GELU add, %s to f32; medians of %d pairs\n%5s %6s %6s %8s\n",
           bench->type, bench->pairs, "M", "K", "N", "more");
    json_t *rows = json_array();
    for (const int64_t(*layer)[2] = bench_layers(bench); (*layer)[0]; layer++) {
        for (int64_t m = 128; m <= (bench->quick ? 128 : 512); m *= 2) {
            struct workload workload = bench_shape(bench, m, (*layer)[0], (*layer)[1]);
            workload.c = AMXGEMM_F32;
            service_prepare(&service, &workload);
            double extra = time_extra(bench, &service);
            printf("%5ld %6ld %6ld %+7.1f%%\n", m, workload.k, workload.n, 100 * extra);
            json_array_append_new(rows, json_pack("{s:I, s:I, s:I, s:f}", "m", (json_int_t)m, "k",
                                                  (json_int_t)workload.k, "n",
                                                  (json_int_t)workload.n, "extra", extra));
        }
    }
    json_object_set_new(bench->results, "fusion", rows);
    service_stop(&service);
}
