/* Packs A. */
#include "daemon/gemm/band.h"

/* Enough to be worth another thread's while, and little enough to spread one long tile. */
#define BYTES_PER_TASK (64 * KIB)

/* Beyond this, a copy is cheap beside the arithmetic, and spares the caches A's strides. */
#define MAX_IN_PLACE_PANELS 64

/* A chunk of one row, in the weight's type. */
union chunk {
    float f32[CHUNK_BYTES / sizeof(float)];
    uint16_t bf16[CHUNK_BYTES / sizeof(uint16_t)];
    uint32_t words[CHUNK_WORDS];
};

/* A piece is one segment of one tile. Tasks take consecutive pieces, along K first. */
struct packing {
    const struct band *band;
    int64_t segments, pieces, pieces_per_task;
};

static int64_t tiles_bytes(const struct band *band)
{
    return band->rows.count * band->plan->chunks * band->plan->kernel->planes * CHUNK_BYTES;
}

static int64_t factors_bytes(const struct band *band)
{
    return band->rows.count * packed_weight_steps(band->weight) *
           (int64_t)sizeof(struct step_factors);
}

static int64_t stretches_in(int64_t chunks)
{
    return divide_up(chunks * CHUNK_BYTES, MAX_STEP);
}

int64_t band_row_bytes(const struct kernel *kernel, const struct packed_weight *weight)
{
    int64_t bytes = weight->chunks * kernel->planes * CHUNK_BYTES;
    if (!kernel->is_scaled)
        return bytes;
    return bytes + packed_weight_steps(weight) * (int64_t)sizeof(struct step_factors) +
           stretches_in(weight->chunks) * (MAX_OUTLIERS * (int64_t)sizeof(struct outlier) + 1);
}

int64_t band_bytes(const struct band *band)
{
    return round_up(band->rows.count * band_row_bytes(band->plan->kernel, band->weight),
                    CHUNK_BYTES);
}

struct row_outliers band_outliers(const struct band *band, int64_t row)
{
    const int64_t stretches = stretches_in(band->plan->chunks);
    struct outlier(*lists)[MAX_OUTLIERS] =
        (void *)(band->data + tiles_bytes(band) + factors_bytes(band));
    uint8_t *counts = (uint8_t *)(lists + band->rows.count * stretches);
    const int64_t first = (row - band->rows.first) * stretches;
    return (struct row_outliers){stretches, counts + first, lists + first};
}

struct step_factors *band_factors(const struct band *band, int64_t row, int64_t chunk)
{
    return (struct step_factors *)(band->data + tiles_bytes(band)) +
           (row - band->rows.first) * packed_weight_steps(band->weight) +
           chunk * CHUNK_BYTES / band->weight->step;
}

char *band_segment(const struct band *band, struct span block_rows, int64_t chunk)
{
    const struct plan *plan = band->plan;
    int64_t chunks_before =
        (block_rows.first - band->rows.first) * plan->chunks + block_rows.count * chunk;
    return band->data + chunks_before * plan->kernel->planes * CHUNK_BYTES;
}

/* Whether A's elements already have the weight's size and kind. */
static bool is_plain(amxgemm_dtype to, amxgemm_dtype from)
{
    return from == to || from == AMXGEMM_U8;
}

bool band_stays_in_place(const struct band *band)
{
    const struct plan *plan = band->plan;
    const struct row_group *group = band->groups;
    bool is_as_packed = is_plain(layout_word_type(band->weight->dtype), group->a_dtype) &&
                        group->a_dtype != AMXGEMM_S8 && plan->kernel->planes == 1 &&
                        band->weight->k % layout_chunk_elements(band->weight->dtype) == 0;
    return plan->panels <= MAX_IN_PLACE_PANELS && plan_can_use_strides(plan) && is_as_packed &&
           group->rows == plan->m && group->a_stride_bytes > 0;
}

static inline void copy_chunk(uint32_t *restrict to, const char *restrict source,
                              amxgemm_dtype from)
{
    uint32_t offset = from == AMXGEMM_S8 ? SIGNED_A_OFFSET * 0x01010101u : 0;
    for (int i = 0; i < CHUNK_WORDS; i++)
        to[i] = ((const unaligned_u32 *)source)[i] ^ offset;
}

/* Reads a whole chunk's worth of elements. */
static inline void convert_chunk(union chunk *chunk, amxgemm_dtype to, const char *source,
                                 amxgemm_dtype from)
{
    const unaligned_u16 *halves = (const unaligned_u16 *)source;
    const unaligned_u32 *words = (const unaligned_u32 *)source;
    if (is_plain(to, from)) {
        copy_chunk(chunk->words, source, from);
    } else if (to == AMXGEMM_F32) {
        for (int i = 0; i < CHUNK_WORDS; i++)
            chunk->f32[i] =
                from == AMXGEMM_F16 ? f32_from_f16(halves[i]) : f32_from_bf16(halves[i]);
    } else {
        for (int i = 0; i < 2 * CHUNK_WORDS; i++)
            chunk->bf16[i] = bf16_from_f32(from == AMXGEMM_F16 ? f32_from_f16(halves[i])
                                                               : f32_from_bits(words[i]));
    }
}

/* Writes the planes that kernel.h describes. */
static inline void store_chunk(char *to, const union chunk *chunk, amxgemm_dtype dtype, bool split)
{
    if (!split) {
        memcpy(to, chunk, sizeof *chunk);
        return;
    }
    bool bf16 = dtype == AMXGEMM_BF16;
    uint32_t *planes = (uint32_t *)to;
    for (int i = 0; i < CHUNK_WORDS; i++) {
        uint32_t word = chunk->words[i];
        planes[i] = bf16 ? word & 0xFFFF0000 : word & 0x00FF00FF;
        planes[CHUNK_WORDS + i] = bf16 ? word << 16 : word >> 8 & 0x00FF00FF;
    }
}

/* Packs one row's part of a segment, its chunks `stride_bytes` apart. */
static void pack_row(const struct band *band, struct row_cursor source, struct span chunks,
                     char *to, int64_t stride_bytes)
{
    const bool split = band->plan->kernel->planes == 2;
    const amxgemm_dtype dtype = layout_word_type(band->weight->dtype);
    const amxgemm_dtype a_dtype = source.group->a_dtype;
    const char *row = source.group->a + source.row * source.group->a_stride_bytes;
    int64_t row_bytes = band->weight->k * number_bytes(a_dtype);
    int64_t step = CHUNK_BYTES / number_bytes(dtype) * number_bytes(a_dtype);
    int64_t end = smaller(span_end(chunks) * step, row_bytes);

    int64_t at = chunks.first * step;
    if (is_plain(dtype, a_dtype) && !split) /* the usual case, in a loop of its own for speed */
        for (; at + CHUNK_BYTES <= end; at += CHUNK_BYTES, to += stride_bytes)
            copy_chunk((uint32_t *)to, row + at, a_dtype);

    char padded[2 * CHUNK_BYTES]; /* the widest step: f32 for a bf16 weight */
    for (; at < end; at += step, to += stride_bytes) {
        const char *from = row + at;
        if (end - at < step) {
            memset(padded, 0, sizeof padded);
            from = memcpy(padded, from, end - at);
        }
        union chunk chunk;
        convert_chunk(&chunk, dtype, from, a_dtype);
        store_chunk(to, &chunk, dtype, split);
    }
}

/* The same for a scaled kernel. */
static void quantise_row(const struct band *band, struct row_cursor source, struct span chunks,
                         char *to, int64_t stride_bytes, int64_t job_row)
{
    struct step_factors *factors = band_factors(band, job_row, chunks.first);
    const struct row_outliers outliers = band_outliers(band, job_row);
    const struct packed_weight *weight = band->weight;
    const amxgemm_dtype a_dtype = source.group->a_dtype;
    const char *row = source.group->a + source.row * source.group->a_stride_bytes;
    const int64_t end = span_end(chunks) * CHUNK_BYTES;
    for (int64_t first = chunks.first * CHUNK_BYTES; first < end; first += MAX_STEP) {
        struct quantised stretch;
        quantise_stretch(&stretch, row + first * number_bytes(a_dtype), source.group,
                         smaller(weight->k - first, MAX_STEP), weight->step);
        outliers.counts[first / MAX_STEP] = (uint8_t)stretch.outlier_count;
        for (int64_t i = 0; i < stretch.outlier_count; i++)
            outliers.lists[first / MAX_STEP][i] = (struct outlier){
                stretch.outliers[i].value, (int32_t)first + stretch.outliers[i].element};
        int64_t elements = smaller(end - first, MAX_STEP);
        for (int64_t at = 0, step = 0; at < elements; at += weight->step)
            *factors++ = stretch.factors[step++];
        for (int64_t at = 0; at < elements; at += CHUNK_BYTES, to += stride_bytes)
            quantise_store_chunk(to, stretch.values + at, band->plan->kernel->planes);
    }
}

static void pack_piece(const struct band *band, int64_t tile_in_band, int64_t segment)
{
    const struct plan *plan = band->plan;
    const struct kernel *kernel = plan->kernel;
    int64_t first_row = band->rows.first + tile_in_band * plan->tile_rows;
    int64_t rows = smaller(plan->tile_rows, plan->m - first_row);
    struct span chunks = {.first = segment * plan->segment_chunks};
    chunks.count = smaller(plan->segment_chunks, plan->chunks - chunks.first);

    struct span block_rows = plan_rows_around(plan, first_row / plan->tile_rows);
    char *tile = band_segment(band, block_rows, chunks.first) +
                 (first_row - block_rows.first) * chunks.count * kernel->planes * CHUNK_BYTES;
    struct row_cursor source = {.group = band->groups};
    for (int64_t row = 0; row < rows; row++) {
        source = row_cursor_skip(source, row == 0 ? first_row : 1);
        char *to = tile + kernel_a_offset(kernel, rows, chunks.count, row, 0);
        int64_t stride_bytes = kernel_a_offset(kernel, rows, chunks.count, 0, 1);
        if (kernel->is_scaled)
            quantise_row(band, source, chunks, to, stride_bytes, first_row + row);
        else
            pack_row(band, source, chunks, to, stride_bytes);
    }
}

static void pack_task(void *context, int64_t task, int thread)
{
    (void)thread;
    const struct packing *packing = context;
    int64_t end = smaller((task + 1) * packing->pieces_per_task, packing->pieces);
    for (int64_t piece = task * packing->pieces_per_task; piece < end; piece++)
        pack_piece(packing->band, piece / packing->segments, piece % packing->segments);
}

void band_pack(const struct band *band, struct pool *pool)
{
    const struct plan *plan = band->plan;
    int64_t piece_chunks =
        smaller(plan->tile_rows, plan->m) * smaller(plan->segment_chunks, plan->chunks);
    struct packing packing = {
        .band = band,
        .segments = plan_segments(plan),
        .pieces_per_task = divide_up(BYTES_PER_TASK, piece_chunks * CHUNK_BYTES),
    };
    packing.pieces = divide_up(band->rows.count, plan->tile_rows) * packing.segments;

    struct pool_work work = {
        .run_block = pack_task,
        .context = &packing,
        .end = divide_up(packing.pieces, packing.pieces_per_task),
    };
    pool_run(pool, &work);
}
