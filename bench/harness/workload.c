/* Generates operands, checks results and times calls, the same way for every library. */
#include "bench/harness/workload.h"

#include "bench/harness/die.h"
#include "daemon/platform/clock.h"
#include "proto/blocks.h"

#include <math.h>

#define BURST_NS INT64_C(30000000)
#define SAMPLES 512
#define WEIGHT_DEVIATION 0.02F /* the standard deviation that models commonly start from */
#define A_SEED (UINT64_C(1) << 60)
#define W_SEED (UINT64_C(2) << 60)

static int64_t stride(const struct workload *workload, int64_t columns, amxgemm_dtype dtype)
{
    return workload->padded ? round_up(columns, PAGE_BYTES / number_bytes(dtype)) : columns;
}

int64_t workload_lda(const struct workload *workload)
{
    return stride(workload, workload->k, workload->a);
}

int64_t workload_ldc(const struct workload *workload)
{
    return stride(workload, workload->n, workload->c);
}

int64_t workload_a_bytes(const struct workload *workload)
{
    return workload->m * workload_lda(workload) * number_bytes(workload->a);
}

int64_t workload_w_bytes(const struct workload *workload)
{
    return workload->n * number_row_bytes(workload->w, workload->k);
}

int64_t workload_c_bytes(const struct workload *workload)
{
    return workload->m * workload_ldc(workload) * number_bytes(workload->c);
}

double workload_operations(const struct workload *workload)
{
    return 2.0 * (double)workload->m * (double)workload->k * (double)workload->n;
}

bool workload_shares_weight(const struct workload *left, const struct workload *right)
{
    return left->w == right->w && left->k == right->k && left->n == right->n &&
           left->w_offset == right->w_offset;
}

/* It rounds, because GCC 12 can lose a plain clearing of a float's low 16 bits (checked). */
static inline float round_to_bf16(float value)
{
    return f32_from_bf16(bf16_from_f32(value));
}

static inline int32_t bits_at(uint64_t position)
{
    uint64_t mixed = position * 0x9E3779B97F4A7C15;
    return (int32_t)((mixed ^ mixed >> 29) * 0xBF58476D1CE4E5B9 >> 32);
}

/* All bits vary, as they do in a model: plainer values would draw less power and clock higher. */
static inline float value_at(amxgemm_dtype dtype, uint64_t position)
{
    int32_t bits = bits_at(position);
    if (dtype == AMXGEMM_S8 || dtype == AMXGEMM_U8)
        return (float)((bits >> 24) + (dtype == AMXGEMM_U8 ? 128 : 0));
    float value = (float)bits * 0x1p-31F;
    return dtype == AMXGEMM_BF16 ? round_to_bf16(value) : value;
}

/* How well a bf16 weight compresses depends on its exponents, so its values are roughly normal, as
 * trained ones are. A sum of four uniform values within 1 has a variance of 4/3. */
static inline float weight_at(amxgemm_dtype dtype, uint64_t position)
{
    if (dtype != AMXGEMM_BF16)
        return value_at(dtype, position);
    float sum = 0;
    for (int term = 0; term < 4; term++)
        sum += value_at(AMXGEMM_F32, 4 * position + term);
    return round_to_bf16(sum * (WEIGHT_DEVIATION / sqrtf(4.0F / 3)));
}

static inline void fill(void *out, amxgemm_dtype dtype, int64_t count, uint64_t seed,
                        float (*generate)(amxgemm_dtype dtype, uint64_t position))
{
    for (int64_t i = 0; i < count; i++) {
        float value = generate(dtype, seed + i);
        if (dtype == AMXGEMM_F32)
            ((float *)out)[i] = value;
        else if (dtype == AMXGEMM_BF16)
            ((uint16_t *)out)[i] = f32_to_bits(value) >> 16;
        else
            ((uint8_t *)out)[i] = (uint8_t)(int)value;
    }
}

void workload_fill_a(const struct workload *workload, void *a)
{
    fill(a, workload->a, workload->m * workload_lda(workload), A_SEED + workload->a_offset,
         value_at);
}

/* One of ggml's blocks, from the position of its first element: any bits, with modest scales. */
static void fill_block(char *block, amxgemm_dtype dtype, uint64_t position)
{
    const int64_t bytes = number_block(dtype).bytes;
    for (int64_t at = 0; at < bytes; at += 4)
        *(unaligned_u32 *)(block + smaller(at, bytes - 4)) = bits_at(position + at / 2);
    char *scales = block + block_scales_offset(dtype);
    if (scheme_of(dtype)->has_exponents)
        *scales = (char)(118 + (*scales & 3));
    for (int i = 0; !scheme_of(dtype)->has_exponents && i <= scheme_of(dtype)->has_minima; i++)
        ((unaligned_u16 *)scales)[i] = 0x1000 | (((unaligned_u16 *)scales)[i] & 0x7FF);
}

struct mapping workload_create_w(const struct workload *workload)
{
    struct mapping w = workload_allocate(workload_w_bytes(workload));
    const uint64_t seed = W_SEED + workload->w_offset;
    const int64_t count = workload->n * workload->k;
    if (!number_is_in_blocks(workload->w)) {
        fill(w.base, workload->w, count, seed, weight_at);
        return w;
    }
    const struct number_block size = number_block(workload->w);
    for (int64_t i = 0; i < count / size.elements; i++)
        fill_block(w.base + i * size.bytes, workload->w, seed + i * size.elements);
    return w;
}

/* Quantising an A that is within 1 errs by about 0.002 of the channel's length, and a product is
 * about 0.6 of it. */
static bool is_near_block_product(const struct workload *workload, uint64_t a_row, uint64_t w_row,
                                  float actual)
{
    const int64_t elements = number_block(workload->w).elements;
    double sum = 0;
    double squares = 0;
    for (int64_t first = 0; first < workload->k; first += elements) {
        char block[SUPER_ELEMENTS];
        float w[SUPER_ELEMENTS];
        fill_block(block, workload->w, w_row + first);
        blocks_widen(w, block, workload->w, elements);
        for (int64_t p = 0; p < elements; p++) {
            sum += (double)value_at(workload->a, a_row + first + p) * w[p];
            squares += (double)w[p] * w[p];
        }
    }
    return fabs(actual - sum) < 0.02 * sqrt(squares);
}

static bool check_element(const struct workload *workload, const void *c, int64_t i, int64_t j)
{
    uint64_t a_row = A_SEED + workload->a_offset + i * workload_lda(workload);
    uint64_t w_row = W_SEED + workload->w_offset + j * workload->k;
    int64_t at = i * workload_ldc(workload) + j;
    if (number_is_in_blocks(workload->w))
        return is_near_block_product(workload, a_row, w_row, ((const float *)c)[at]);
    double sum = 0;
    double magnitude = 0;
    double squares = 0;
    for (int64_t p = 0; p < workload->k; p++) {
        double term = (double)value_at(workload->a, a_row + p) * weight_at(workload->w, w_row + p);
        sum += term;
        magnitude += fabs(term);
        squares += term * term;
    }
    if (workload->store_as) /* four bits err by about a tenth of each term */
        return fabs(((const float *)c)[at] - sum) <= 0.6 * sqrt(squares);
    if (workload->c == AMXGEMM_S32)
        return ((const int32_t *)c)[at] == sum;
    return fabs(((const float *)c)[at] - sum) <= 0x1p-20 * magnitude;
}

bool workload_check(const struct workload *workload, const void *c)
{
    int64_t samples = larger(SAMPLES, workload->m);
    for (int64_t i = 0; i < samples; i++)
        if (!check_element(workload, c, i % workload->m, i * (workload->n - 1) / (samples - 1)))
            return false;
    return true;
}

void workload_require_right(const struct workload *workload, const void *c)
{
    if (!workload_check(workload, c))
        die("our result for %ldx%ldx%ld is WRONG", workload->m, workload->k, workload->n);
}

struct mapping workload_allocate(int64_t bytes)
{
    struct mapping mapping;
    if (!mapping_open_private(&mapping, round_up(bytes, HUGE_PAGE_BYTES)))
        die("cannot allocate %ld bytes: %m", bytes);
    return mapping;
}

double workload_time(void (*call)(void *context), void *context)
{
    int64_t start = clock_now_ns();
    call(context);
    int64_t elapsed = clock_now_ns() - start;
    if (elapsed >= 2 * BURST_NS) /* so long that waking threads and caches made no difference */
        return (double)elapsed * 1e-9;

    int64_t calls = 0;
    start = clock_now_ns();
    do {
        call(context);
        calls++;
    } while ((elapsed = clock_now_ns() - start) < BURST_NS);
    return (double)elapsed * 1e-9 / (double)calls;
}

struct workload model_step(const struct model *model, int weight)
{
    struct workload step = model->shapes[weight % model->shape_count];
    step.a_offset = model->a_offset;
    step.w_offset = weight * step.k;
    return step;
}

struct workload model_envelope(const struct model *model)
{
    struct workload envelope = model_step(model, 0);
    for (int i = 1; i < model->shape_count; i++) {
        envelope.k = larger(envelope.k, model->shapes[i].k);
        envelope.n = larger(envelope.n, model->shapes[i].n);
    }
    envelope.n += model->weights - 1;
    return envelope;
}

void *model_find_weight(const struct model *model, const struct mapping *source, int weight)
{
    struct workload step = model_step(model, weight);
    return source->base + step.w_offset * number_bytes(step.w);
}

int64_t model_bytes(const struct model *model)
{
    int64_t bytes = 0;
    for (int i = 0; i < model->weights; i++)
        bytes += workload_w_bytes(&model->shapes[i % model->shape_count]);
    return bytes;
}
