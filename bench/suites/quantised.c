/* The speed of each stored type over that of bf16, with the same values and the same bf16 A. */
#include "bench/harness/die.h"
#include "bench/harness/rounds.h"
#include "bench/harness/service.h"
#include "proto/number.h"

#include <math.h>
#include <stdlib.h>

enum {
    CHECKED_CHANNELS = 16
};

/* The first is the baseline. Their names are the type, any group size, and the bits of A. */
static const struct {
    const char *name;
    amxgemm_dtype store_as;
    int64_t group_size, activation_bits;
} formats[] = {
    {"bf16", AMXGEMM_BF16, 0, 0},       {"f16", AMXGEMM_F16, 0, 0},
    {"fp8", AMXGEMM_F8_E4M3, 0, 0},     {"s8/8", AMXGEMM_S8, 0, 8},
    {"s8/16", AMXGEMM_S8, 0, 16},       {"s4:128/8", AMXGEMM_S4, 128, 8},
    {"s4:128/16", AMXGEMM_S4, 128, 16}, {"s4:32/8", AMXGEMM_S4, 32, 8},
    {"s4:32/16", AMXGEMM_S4, 32, 16},
};

enum {
    FORMATS = sizeof formats / sizeof *formats
};

/* Against the weight as it is stored. Quantising A, which is within 1, errs by about 0.002 of the
 * channel's length, and a product is about 0.6 of it. */
static void require_right(const struct service *service, const struct workload *workload)
{
    float *w = malloc(workload->k * sizeof *w);
    for (int64_t sample = 0; sample < CHECKED_CHANNELS; sample++) {
        int64_t i = sample * (workload->m - 1) / (CHECKED_CHANNELS - 1);
        int64_t j = sample * (workload->n - 1) / (CHECKED_CHANNELS - 1);
        MUST(amxgemm_read_rows(service->client, service->op.weight, &j, 1, w));
        double sum = 0;
        double squares = 0;
        for (int64_t p = 0; p < workload->k; p++) {
            sum += (double)w[p] *
                   f32_from_bf16(((const uint16_t *)service->op.a)[i * workload->k + p]);
            squares += (double)w[p] * w[p];
        }
        if (!(fabs(((const float *)service->op.c)[i * workload->n + j] - sum) <
              0.02 * sqrt(squares)))
            die("our result for %ldx%ldx%ld is WRONG", workload->m, workload->k, workload->n);
    }
    free(w);
}

static json_t *compare(const struct bench *bench, struct service *service,
                       const struct workload *workload, const amxgemm_weight_id *weights)
{
    static double seconds[FORMATS][BENCH_MAX_PAIRS];
    service_share_operands(service, workload);
    for (int round = 0; round < bench->pairs; round++) {
        for (int turn = 0; turn < FORMATS; turn++) {
            int format = round % 2 ? FORMATS - 1 - turn : turn;
            service->op.weight = weights[format];
            seconds[format][round] = workload_time(service_multiply, service);
            if (round == 0)
                require_right(service, workload);
        }
    }

    json_t *row = bench_shape_row(workload);
    printf("%5ld %6ld %6ld", workload->m, workload->k, workload->n);
    for (int format = 1; format < FORMATS; format++) {
        double ratio = median_ratio(seconds[0], seconds[format], bench->pairs);
        printf(" %8.2fx", ratio);
        json_object_set_new(row, formats[format].name, json_real(ratio));
    }
    double gops = workload_operations(workload) / median_of(seconds[0], bench->pairs) * 1e-9;
    printf(" %11.1f\n", gops);
    json_object_set_new(row, "bf16_gops", json_real(gops));
    return row;
}

static void register_formats(const struct service *service, const struct workload *workload,
                             amxgemm_weight_id *weights)
{
    struct mapping values = workload_create_w(workload);
    for (int format = 0; format < FORMATS; format++) {
        amxgemm_weight_desc desc = service_describe_weight(workload, values.base);
        desc.name = NULL;
        desc.store_as = formats[format].store_as;
        desc.group_size = formats[format].group_size;
        desc.activation_bits = formats[format].activation_bits;
        MUST(amxgemm_register(service->client, &desc, &weights[format]));
    }
    mapping_close(&values);
}

void bench_quantised(const struct bench *bench)
{
    const int64_t heights[] = {1, 8, 32, bench->quick ? 256 : 512, 0};
    struct service service;
    service_start(&service, bench);
    printf("\nspeed over bf16's, by type:group/bits of A; medians of %d rounds\n%5s %6s %6s",
           bench->pairs, "M", "K", "N");
    for (int format = 1; format < FORMATS; format++)
        printf(" %9s", formats[format].name);
    printf(" %11s\n", "bf16 Gop/s");
    json_t *rows = json_array();
    for (const int64_t(*layer)[2] = bench_layers(bench); (*layer)[0]; layer++) {
        struct workload workload = bench_shape(bench, 1, (*layer)[0], (*layer)[1]);
        amxgemm_weight_id weights[FORMATS];
        register_formats(&service, &workload, weights);
        for (const int64_t *m = heights; *m; m++) {
            workload.m = *m;
            json_array_append_new(rows, compare(bench, &service, &workload, weights));
        }
        for (int format = 0; format < FORMATS; format++)
            MUST(amxgemm_unregister(service.client, weights[format]));
    }
    json_object_set_new(bench->results, "quantised", rows);
    service_stop(&service);
}
