/* One tile of rows against a panel that vector code must first make into bf16, a chunk at a time,
 * while the tiles multiply the chunks before. It sums as amx.h does. */
#ifndef GEMM_TILES_DECODING_AMX_H
#define GEMM_TILES_DECODING_AMX_H

#include "daemon/gemm/tiles/amx_registers.h"

#include <stdalign.h>

/* A tile cannot be loaded from stores that are still on their way, so decoding stays so many chunks
 * ahead. If no other rows need them, the chunks take turns in a few places. */
#define LEAD_CHUNKS 2
#define RING_CHUNKS 4

/* Writes a chunk of the call's panel. It is asked for each in order. */
typedef void chunk_decoder(void *context, int64_t chunk, char *to);

static ALWAYS_INLINE void multiply_decoded_chunk(const struct tile *tile, int64_t chunk,
                                                 const char *w)
{
    const char *a = tile->a + chunk * tile->a_chunk_bytes;
    TILE_STREAM(A0, a, tile->a_row_bytes);
    TILE_LOAD(W0, w, PANEL_WORD_BYTES);
    TILE_MULTIPLY("tdpbf16ps", ACC0, A0, W0);
    TILE_LOAD(W1, w + TILE_ROW_BYTES, PANEL_WORD_BYTES);
    TILE_MULTIPLY("tdpbf16ps", ACC1, A0, W1);
    if (tile->rows > TILE_HEIGHT) {
        TILE_STREAM(A1, a + TILE_HEIGHT * tile->a_row_bytes, tile->a_row_bytes);
        TILE_MULTIPLY("tdpbf16ps", ACC2, A1, W0);
        TILE_MULTIPLY("tdpbf16ps", ACC3, A1, W1);
    }
}

/* It leaves the decoded panel in `copy`, unless that is NULL. Pass a constant for `decode`. */
static ALWAYS_INLINE void multiply_decoding(const struct kernel_call *call, char *copy,
                                            chunk_decoder *decode, void *context)
{
    alignas(LINE_BYTES) char ring[RING_CHUNKS * PANEL_CHUNK_BYTES];
    char *places = copy ? copy : ring;
    const int64_t mask = (copy ? MAX_KC : RING_CHUNKS) - 1;
    const struct tile tile = tile_at(call, 0, 1);
    struct trickle trickle = trickle_start(&call->upcoming, 2 * call->chunks);

    tiles_configure();
    BEGIN_ACC(ACC0, ACC1, tile.earlier, tile.earlier_row_bytes, call->accumulate);
    if (tile.rows > TILE_HEIGHT)
        BEGIN_ACC(ACC2, ACC3, tile.earlier + TILE_HEIGHT * tile.earlier_row_bytes,
                  tile.earlier_row_bytes, call->accumulate);
    for (int64_t chunk = -LEAD_CHUNKS, ahead = 0; chunk < call->chunks; chunk++, ahead++) {
        if (chunk >= 0) {
            trickle_step(&trickle);
            multiply_decoded_chunk(&tile, chunk, places + (chunk & mask) * PANEL_CHUNK_BYTES);
        }
        if (ahead < call->chunks) {
            trickle_step(&trickle);
            decode(context, ahead, places + (ahead & mask) * PANEL_CHUNK_BYTES);
        }
    }
    STORE_ACC(ACC0, ACC1, tile.out, tile.out_row_bytes);
    if (tile.rows > TILE_HEIGHT)
        STORE_ACC(ACC2, ACC3, tile.out + TILE_HEIGHT * tile.out_row_bytes, tile.out_row_bytes);
}

#endif
