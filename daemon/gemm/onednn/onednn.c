/* Keeps the generated kernels, by method and shape of tile. Heights are rounded up to a few
 * classes, so that a new M seldom needs new code. */
#include "daemon/gemm/onednn/onednn.h"

#include "daemon/gemm/onednn/accumulate.h"
#include "daemon/gemm/onednn/generator.h"
#include "daemon/gemm/onednn/probe.h"
#include "daemon/platform/cpu.h"
#include "daemon/platform/mapping.h"
#include "daemon/platform/tiles.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>

static const int64_t heights[] = {1, 2, 4, 8, 16, 32, 48, GENERATOR_MAX_ROWS};

enum {
    HEIGHTS = sizeof heights / sizeof heights[0]
};

/* oneDNN does not say what it allocates, so these are allowances: for its own start-up and our
 * probe; for a kernel's code and descriptors; and for each thread's stream and memory objects. */
#define START_UP_BYTES (4 * MIB)
#define VARIANT_BYTES (96 * KIB)
#define VARIANT_THREAD_BYTES (4 * KIB)

struct variant {
    struct generated *generated; /* NULL until needed, and after eviction */
    const char *refusal;         /* remembered for good */
    int users;
    TAILQ_ENTRY(variant) link; /* in `unused`, while it is generated and has no users */
};

/* Everything for one method whose panels oneDNN can read. */
struct family {
    const struct method *method;
    struct kernel kernel;
    struct kernel restarting; /* the native kernel, made to start each slice from zero */
    struct onednn_offer offer;
    const struct kernel *native;
    struct onednn *onednn;
    char name[32];
    struct variant variants[HEIGHTS][MAX_KC][2];
};

struct onednn {
    int threads;            /* the engine's, and one more for the probe */
    struct mapping scratch; /* GENERATOR_SCRATCH_BYTES for each thread */
    int variant_count;
    TAILQ_HEAD(, variant) unused; /* least recently used first */
    size_t family_count;
    struct family families[];
};

#define FAMILY_OF(pointer, member)                                                                 \
    ((struct family *)((char *)(pointer)-offsetof(struct family, member)))

static char *scratch_for(const struct family *family, int thread)
{
    return family->onednn->scratch.base + thread * GENERATOR_SCRATCH_BYTES;
}

/* On AMX nothing is lower than a tile: oneDNN would leave AMX, and the bits would change. */
static int height_class(const struct family *family, int64_t rows)
{
    int index = 0;
    while (heights[index] < larger(rows, family->native->row_unit))
        index++;
    return index;
}

static struct variant *find_variant(struct family *family, struct tile_shape shape)
{
    return &family->variants[height_class(family, shape.rows)][shape.chunks - 1][shape.accumulate];
}

static struct kernel_call tile_of(const struct kernel_call *call, int64_t first_row)
{
    struct kernel_call tile = *call;
    tile.rows = smaller(call->mr, call->rows - first_row);
    tile.a += first_row * call->chunks * CHUNK_BYTES;
    tile.accumulators += first_row * ACCUMULATOR_ROW_BYTES;
    return tile;
}

static void multiply(const struct kernel_call *call)
{
    struct family *family = FAMILY_OF(call->kernel, kernel);
    for (int64_t row = 0; row < call->rows; row += call->mr) {
        struct kernel_call tile = tile_of(call, row);
        struct tile_shape shape = {tile.rows, tile.chunks, tile.accumulate};
        generated_multiply(find_variant(family, shape)->generated, &tile,
                           scratch_for(family, call->thread));
    }
}

static void multiply_restarting(const struct kernel_call *call)
{
    const struct family *family = FAMILY_OF(call->kernel, restarting);
    for (int64_t row = 0; row < call->rows; row += call->mr) {
        struct kernel_call tile = tile_of(call, row);
        struct kernel_call from_zero = tile;
        from_zero.accumulators = scratch_for(family, call->thread);
        from_zero.accumulate = false;
        from_zero.upcoming = row == 0 ? call->upcoming : (struct prefetch_range){0};
        family->native->multiply(&from_zero);
        accumulate_panel(&tile, family->method->onednn_dtype, from_zero.accumulators,
                         ACCUMULATOR_ROW_BYTES);
    }
}

static void evict_down_to(struct onednn *onednn, int count)
{
    while (onednn->variant_count > count && !TAILQ_EMPTY(&onednn->unused)) {
        struct variant *variant = TAILQ_FIRST(&onednn->unused);
        TAILQ_REMOVE(&onednn->unused, variant, link);
        generated_destroy(variant->generated);
        variant->generated = NULL;
        onednn->variant_count--;
    }
}

static void generate(struct family *family, struct variant *variant, struct tile_shape shape)
{
    struct onednn *onednn = family->onednn;
    shape.rows = heights[height_class(family, shape.rows)];
    variant->generated =
        generated_create(family->method->onednn_dtype, shape, onednn->threads, &variant->refusal);
    if (!variant->generated)
        return;
    if (probe_same_bits(family->method, &family->kernel, family->offer.twin, shape,
                        onednn->threads - 1)) {
        TAILQ_INSERT_TAIL(&onednn->unused, variant, link);
        onednn->variant_count++;
        return;
    }
    generated_destroy(variant->generated);
    *variant = (struct variant){.refusal = "oneDNN's kernel for this shape gives other bits"};
}

static const char *acquire(const struct kernel *kernel, struct tile_shape shape)
{
    struct family *family = FAMILY_OF(kernel, kernel);
    struct variant *variant = find_variant(family, shape);
    if (!variant->generated && !variant->refusal) {
        evict_down_to(family->onednn, ONEDNN_MAX_VARIANTS - 1);
        if (family->onednn->variant_count == ONEDNN_MAX_VARIANTS)
            return "jobs were using all the kernels that oneDNN may generate";
        generate(family, variant, shape);
    }
    if (variant->generated && variant->users++ == 0)
        TAILQ_REMOVE(&family->onednn->unused, variant, link);
    return variant->refusal;
}

static void release(const struct kernel *kernel, struct tile_shape shape)
{
    struct family *family = FAMILY_OF(kernel, kernel);
    struct variant *variant = find_variant(family, shape);
    if (--variant->users == 0)
        TAILQ_INSERT_TAIL(&family->onednn->unused, variant, link);
}

static const char *why_unfit(const struct method *method, const struct kernel *native)
{
    if (native->isa == ISA_PORTABLE)
        return "oneDNN has no portable kernels";
    if (native->features & CPU_AVXVNNI)
        return "oneDNN is held to plain AVX2, where it saturates int8 products";
    if (native->planes == 1)
        return NULL;
    return method->is_exact ? "without VNNI, oneDNN saturates int8 products"
                            : "without bf16 instructions, oneDNN has no bf16 kernel";
}

static void init_family(struct family *family, struct onednn *onednn, const struct method *method,
                        const struct kernel *native)
{
    family->method = method;
    family->onednn = onednn;
    family->native = native;
    family->offer = (struct onednn_offer){.refusal = why_unfit(method, native), .twin = native};
    if (family->offer.refusal)
        return;

    if (native->any_kc && !method->is_exact && !generator.can_resume) {
        family->restarting = *native;
        family->restarting.multiply = multiply_restarting;
        family->restarting.call_panels = 1;
        family->restarting.takes_strides = false;
        family->restarting.multiply_compressed = NULL;
        family->restarting.kc = FIXED_KC_ELEMENTS / method->format->chunk_elements;
        family->restarting.any_kc = false;
        family->offer.twin = &family->restarting;
    }

    snprintf(family->name, sizeof family->name, "%.*s_onednn_%s", (int)strcspn(native->name, "_"),
             native->name, generator.name);
    family->kernel = *family->offer.twin;
    family->kernel.name = family->name;
    family->kernel.multiply = multiply;
    family->kernel.acquire = acquire;
    family->kernel.release = release;
    family->kernel.mr = GENERATOR_MAX_ROWS;
    family->kernel.row_unit = TILE_HEIGHT; /* so that only the last tile is rounded up */
    family->kernel.call_panels = 1;
    family->kernel.takes_strides = false;
    family->kernel.multiply_compressed = NULL;
    family->kernel.row_major = generator.row_major;
    family->offer.kernel = &family->kernel;
}

struct onednn *onednn_create(enum isa isa, unsigned features, int threads)
{
    if (isa < ISA_AMX)
        dnnl_set_max_cpu_isa(isa == ISA_AVX512 ? dnnl_cpu_isa_avx512_core_bf16 : dnnl_cpu_isa_avx2);

    threads++;
    size_t families = 0;
    for (size_t i = 0; method_at(i); i++)
        families += method_at(i)->onednn_dtype != 0;
    struct onednn *onednn = calloc(1, sizeof *onednn + families * sizeof *onednn->families);
    if (!onednn || !mapping_open_private(&onednn->scratch, threads * GENERATOR_SCRATCH_BYTES)) {
        free(onednn);
        return NULL;
    }
    onednn->threads = threads;
    TAILQ_INIT(&onednn->unused);
    const struct method *method;
    for (size_t i = 0; (method = method_at(i)); i++)
        if (method->onednn_dtype)
            init_family(&onednn->families[onednn->family_count++], onednn, method,
                        method_kernel(method, isa, features));
    return onednn;
}

void onednn_destroy(struct onednn *onednn)
{
    if (!onednn)
        return;
    evict_down_to(onednn, 0);
    mapping_close(&onednn->scratch);
    free(onednn);
}

int64_t onednn_max_bytes(int threads)
{
    threads++;
    return START_UP_BYTES + threads * GENERATOR_SCRATCH_BYTES +
           ONEDNN_MAX_VARIANTS * (VARIANT_BYTES + threads * VARIANT_THREAD_BYTES);
}

struct onednn_offer onednn_offer(const struct onednn *onednn, const struct kernel *native)
{
    for (size_t i = 0; i < onednn->family_count; i++)
        if (onednn->families[i].native == native)
            return onednn->families[i].offer;
    return (struct onednn_offer){.refusal = "oneDNN cannot read this format, or its scales",
                                 .twin = native};
}

int onednn_variant_count(const struct onednn *onednn)
{
    return onednn->variant_count;
}
