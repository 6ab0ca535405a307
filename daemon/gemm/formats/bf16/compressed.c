/* Compressed bf16, which gives the bits that the plain weight would.
 *
 * The first tile decodes the weight in registers, behind its own arithmetic, and leaves a plain
 * copy in the cache for any others. A kernel that cannot decode is given that copy from the start.
 */
#include "daemon/gemm/formats/bf16/bf16.h"
#include "daemon/gemm/formats/common/floats.h"
#include "daemon/gemm/packed_a.h"
#include "daemon/gemm/tiles/tile.h"

/* The chunks start and end with parcels. */
static struct byte_range locate(const struct packed_weight *weight, int64_t panel,
                                struct span chunks)
{
    const int64_t *offset =
        weight->directory + panel * bf16_panel_parcels(weight) + chunks.first / PARCEL_CHUNKS;
    return (struct byte_range){weight->data + offset[0],
                               offset[divide_up(chunks.count, PARCEL_CHUNKS)] - offset[0]};
}

struct parcel bf16_parcel(const struct packed_weight *weight, int64_t panel, int64_t chunk)
{
    const struct span chunks = {chunk, smaller(PARCEL_CHUNKS, weight->chunks - chunk)};
    const struct byte_range kept = locate(weight, panel, chunks);
    return (struct parcel){kept.data, kept.bytes, chunks.count * PANEL_CHUNK_BYTES};
}

static bool is_well_formed(const struct packed_weight *weight)
{
    const int64_t parcels = bf16_panel_parcels(weight);
    const int64_t bytes = (const char *)weight->directory - weight->data;
    for (int64_t i = 0; i < weight->panels * parcels; i++) {
        const int64_t *offset = &weight->directory[i];
        if ((i == 0 && offset[0] != 0) || offset[1] < offset[0] || offset[1] > bytes ||
            !parcel_is_well_formed(bf16_parcel(weight, i / parcels, i % parcels * PARCEL_CHUNKS)))
            return false;
    }
    return true;
}

static void read_row(const struct packed_weight *weight, int64_t channel, unaligned_f32 *out)
{
    _Alignas(CHUNK_BYTES) uint16_t plain[PARCEL_MAX_BYTES / sizeof(uint16_t)];
    for (int64_t first = 0; first < weight->k; first += FIXED_KC_ELEMENTS) {
        expand_portable((char *)plain,
                        bf16_parcel(weight, channel / NR, first / BF16_CHUNK_ELEMENTS));
        bf16_read_column(weight, (char *)plain, channel % NR,
                         smaller(FIXED_KC_ELEMENTS, weight->k - first), out + first);
    }
}

/* The first tile of rows, against one parcel, which starts so many chunks into the call's slice. */
static void decode_parcel(struct kernel_call *call, int64_t panel, int64_t chunk,
                          struct parcel parcel, char *copy)
{
    struct kernel_call first = *call;
    first.rows = smaller(call->rows, call->mr);
    first.panels = 1;
    first.chunks = parcel.plain_bytes / PANEL_CHUNK_BYTES;
    first.a += chunk * tile_at(call, 0, (int)call->kernel->planes).a_chunk_bytes;
    first.w = parcel.data;
    first.accumulators += panel * PANEL_WORD_BYTES;
    first.accumulate |= chunk > 0;
    bool is_last = chunk + first.chunks == call->chunks;
    first.c = call->c && is_last ? call->c + panel * PANEL_WORD_BYTES : NULL;
    int64_t chunks_left = (call->panels * call_tiles(call) - panel) * call->chunks - chunk;
    first.upcoming =
        take_share(&call->upcoming, call->upcoming.half_bytes * first.chunks / chunks_left);

    bool is_shared = first.rows < call->rows;
    if (!parcel_is_plain(parcel)) {
        call->kernel->multiply_compressed(&first, is_shared ? copy : NULL);
        return;
    }
    call->kernel->multiply(&first);
    if (is_shared)
        memcpy(copy, parcel.data, parcel.bytes);
}

static void multiply(struct kernel_call *call, const struct call_site *site)
{
    const struct kernel *kernel = call->kernel;
    struct kernel_call rest = *call;
    rest.w = site->scratch;
    rest.panel_stride_bytes = call->chunks * PANEL_CHUNK_BYTES;
    for (int64_t i = 0; i < call->panels; i++) {
        for (int64_t done = 0; done < call->chunks; done += PARCEL_CHUNKS) {
            struct parcel parcel =
                bf16_parcel(site->a->weight, site->panel + i, site->chunk + done);
            char *copy = site->scratch + i * rest.panel_stride_bytes + done * PANEL_CHUNK_BYTES;
            if (kernel->multiply_compressed)
                decode_parcel(&rest, i, done, parcel, copy);
            else
                expand_select(kernel->isa)(copy, parcel);
        }
    }
    if (kernel->multiply_compressed) {
        if (call->rows <= call->mr)
            return;
        skip_tile(&rest);
    }
    kernel->multiply(&rest);
}

static const struct method method = {
    .format = &bf16_compressed_format,
    .takes = floats_are_taken,
    .a_packer = &a_as_bf16,
    .kernels = bf16_kernels,
    .flushes_subnormals = true,
    .multiply = multiply,
};

static const struct method wide_method = {
    .format = &bf16_compressed_format,
    .takes = floats_are_taken_wide,
    .a_packer = &a_as_f32_planes,
    .kernels = bf16_widening_kernels,
    .multiply = multiply,
};

const struct format bf16_compressed_format = {
    .dtype = AMXGEMM_BF16,
    .chunk_elements = BF16_CHUNK_ELEMENTS,
    .panel_chunk_bytes = PANEL_CHUNK_BYTES,
    .max_k = FORMAT_MAX_K,
    .read_row = read_row,
    .methods = (const struct method *const[]){&method, &wide_method, NULL},
    .is_compressed = true,
    .locate = locate,
    .is_well_formed = is_well_formed,
};
