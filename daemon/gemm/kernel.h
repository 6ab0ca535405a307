/* The contract between the loops and the micro-kernels.
 *
 * A kernel multiplies some rows of A, a *tile* of mr rows at a time, by a panel or two of the
 * weight, over one *slice* of K, which is kc chunks. It sums each output's products in the order of
 * K, in one of two ways:
 *
 *     fixed kc  from zero, and then adds that to the accumulator, if asked to accumulate;
 *     any kc    onwards from the accumulator, so where the slices end makes no difference.
 *
 * An output depends on nothing but its own row and column, and on a kc that no plan can change.
 * That is why a row gets the same bits whatever the M, the neighbours, the plan or the threads.
 *
 * Accumulators are f32, or else 32-bit integers that wrap, for which any kc will do. */
#ifndef GEMM_KERNEL_H
#define GEMM_KERNEL_H

#include "daemon/gemm/layout.h"
#include "daemon/gemm/row_group.h"

#include <stdbool.h>

#define ALWAYS_INLINE inline __attribute__((always_inline))

#define MAX_KC INT64_C(32)
#define KERNEL_MAX_PANELS INT64_C(2) /* in a call */

/* A fixed kc is part of the promised order of summation. */
#define FIXED_KC_ELEMENTS INT64_C(512)
#define FIXED_KC(element_bytes) (FIXED_KC_ELEMENTS * (element_bytes) / CHUNK_BYTES)

/* A kernel may treat its last tile as up to this many rows taller than it is. It then reads junk
 * from beyond A, and writes junk below the accumulators; there must be room for both. */
#define KERNEL_SPARE_ROWS INT64_C(15)

/* A row of accumulators has room for the widest block, and a cache line more, so that rows use
 * different sets. */
#define MAX_NC INT64_C(16) /* panels */
#define ACCUMULATOR_ROW_BYTES (MAX_NC * PANEL_WORD_BYTES + CHUNK_BYTES)

/* For a kernel that scales its products after each *step* of K. The method sets these, each pointer
 * to the slice's first step, and knows what they point to. */
struct kernel_steps {
    int64_t words;       /* in a step */
    const void *factors; /* of A, [row][step] */
    int64_t factors_per_row;
    const void *records, *upcoming; /* of the weight: this call's, and the next one's */
    int64_t records_per_step;       /* 1, or 0 if one holds for all */
};

struct prefetch_policy {
    int64_t streams; /* places in the weight at once; or 0, to leave it to the hardware */
    int64_t cache;   /* 1 or 2: the level that a vector kernel prefetches to */
};

/* What a later call will read, in two halves. Only prefetch from it. */
struct prefetch_range {
    const char *first;
    int64_t to_second_half, half_bytes;
    struct prefetch_policy policy;
};

/* Packed A, the weight and the accumulators are 64-byte aligned. */
struct kernel_call {
    const struct kernel *kernel;
    int thread; /* as task_run was told */

    int64_t rows;
    int64_t mr;     /* the rows of every tile but the last */
    int64_t panels; /* 1 to the kernel's call_panels */
    int64_t chunks; /* 1 to MAX_KC */

    const char *a; /* [tile][chunk][row][plane][word] */
    const char *w; /* [chunk][word][column] */
    int64_t panel_stride_bytes;
    char *accumulators; /* [row][column] */
    bool accumulate;

    /* For a kernel that takes strides, when `rows` is a multiple of its unit. Any alignment. */
    int64_t a_stride_bytes; /* unless 0, A is not packed, but plain rows this far apart */
    char *c;                /* unless NULL, the totals go here instead of to `accumulators` */
    int64_t c_stride_bytes;
    const char *initial; /* unless NULL, one row that all start from, instead of `accumulators` */

    struct prefetch_range upcoming;   /* the next call's part of the weight */
    struct prefetch_range upcoming_a; /* this call's share of the packed A that comes next */
    struct kernel_steps steps;
    const struct call_site *site; /* for a kernel that finds its own A; its method sets this */
};

/* One row of a block, summed over all of K. */
struct summed_row {
    const struct packed_a *a;
    int64_t row;              /* of the job */
    struct row_cursor target; /* the same row, in its group */
    int64_t first_column;     /* which starts a panel */
    int64_t columns;
    void *accumulators; /* with room for whole panels */
};

/* A size of tile that a plan will ask of a kernel. */
struct tile_shape {
    int64_t rows, chunks;
    bool accumulate;
};

/* In rising order of preference. */
enum isa {
    ISA_PORTABLE,
    ISA_AVX2,
    ISA_AVX512,
    ISA_AMX,
    ISA_COUNT
};

struct kernel {
    const char *name;
    void (*multiply)(const struct kernel_call *call);

    /* NULL, or the same for one tile and one panel, whose `w` is compressed. It writes the plain
     * panel to `copy`, unless that is NULL. */
    void (*multiply_compressed)(const struct kernel_call *call, char *copy);

    /* NULL if the accumulators end as the product. Otherwise this makes them so, in f32 or for an
     * s32 C in integers. It is the kernel's so that it is compiled for the same vectors. */
    void (*finish_row)(const struct summed_row *row);

    enum isa isa;
    unsigned features; /* the cpu_feature bits that it needs */

    int64_t mr;            /* at most */
    int64_t row_unit;      /* it computes rows this many at a time, so tiles are multiples */
    int64_t call_panels;   /* at most */
    int64_t kc;            /* with any_kc, merely a good length */
    int64_t in_order_rows; /* up to these, it reads the weight once, in order, and little else */
    bool any_kc;
    bool takes_strides;

    /* 1 if the kernel takes A's words as they are. A kernel with no dot-product instruction for
     * the type takes 2: packing splits each word into two, of twice the element width. One
     * that keeps all of A beside the tiles has 0. */
    int64_t planes;
    bool row_major;   /* its tiles of A are [row][chunk][word] instead */
    bool plane_major; /* or [chunk][plane][row][word]: a plane is a chunk to another kernel */

    /* For the planner: what a row takes, for one chunk of one panel, on a Xeon at its peak. */
    int64_t row_cycles;
    int64_t step_cycles;   /* and for each step of one panel, if it scales */
    int64_t decode_cycles; /* what a chunk of a panel takes once, for all the rows of a call */

    /* For a kernel whose code is generated; else NULL. `acquire` returns NULL if it can multiply
     * tiles of this shape until the matching `release`, or else a fixed text that says why not. */
    const char *(*acquire)(const struct kernel *kernel, struct tile_shape shape);
    void (*release)(const struct kernel *kernel, struct tile_shape shape);
};

/* The widest vectors that go with it. A hypervisor or an emulator may offer AMX with none. */
static inline enum isa isa_vectors(enum isa isa)
{
    if (isa < ISA_AMX)
        return isa;
    return __builtin_cpu_supports("avx512f") ? ISA_AVX512 : ISA_PORTABLE;
}

/* As --isa spells it. */
static inline const char *isa_name(enum isa isa)
{
    static const char *const names[ISA_COUNT] = {"portable", "avx2", "avx512", "amx"};
    return names[isa];
}

/* Where a row's chunk is, within a tile of A that has so many rows and chunks. */
static inline int64_t kernel_a_offset(const struct kernel *kernel, int64_t rows, int64_t chunks,
                                      int64_t row, int64_t chunk)
{
    if (kernel->plane_major)
        return (chunk * kernel->planes * rows + row) * CHUNK_BYTES;
    int64_t index = kernel->row_major ? row * chunks + chunk : chunk * rows + row;
    return index * kernel->planes * CHUNK_BYTES;
}

#endif
