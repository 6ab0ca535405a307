/* The contract between the loops and the micro-kernels, and the table of kernels.
 *
 * A kernel multiplies some rows of A, a *tile* at a time, by a panel or two of the weight,
 * over one *segment* of K. It sums each output's products in the order of K, in one of two ways:
 *
 *     segmented  from zero, and then adds that to the sum already there, if asked to accumulate;
 *     unbroken   onwards from the sum already there, so where the segments end makes no difference.
 *
 * An output depends on nothing but its own row and column, and a segmented kernel's segments are
 * fixed. That is why a row gets the same bits whatever the M, the neighbours, the plan or the
 * thread count.
 *
 * Sums are f32, or for int8 are 32-bit integers that wrap, which makes any order unbroken. Integer
 * A is always unsigned. bf16 kernels are called with subnormals flushed (MXCSR's DAZ and FTZ), as
 * the bf16 instructions treat them.
 *
 * A *scaled* kernel multiplies signed A by s8 or s4, and its sums are f32. After each step it
 * does what ADD_STEP in scaled.h does with the step's exact products, so all give the same bits.
 * Its segments are whole steps, but for the last. */
#ifndef GEMM_KERNEL_H
#define GEMM_KERNEL_H

#include "amxgemm.h"
#include "daemon/gemm/layout.h"

#include <stdbool.h>

#define KERNEL_MAX_SEGMENT_CHUNKS INT64_C(32)
#define KERNEL_MAX_PANELS INT64_C(2) /* in a call */

/* A segmented kernel's segment is part of the promised order of summation. */
#define KERNEL_SEGMENT_ELEMENTS INT64_C(512)
#define KERNEL_SEGMENT_CHUNKS(element_bytes)                                                       \
    (KERNEL_SEGMENT_ELEMENTS * (element_bytes) / CHUNK_BYTES)

/* A kernel may treat its last tile as up to this many rows taller than it is. It then reads junk
 * from beyond A, and writes junk below the sums; there must be room for both. */
#define KERNEL_SPARE_ROWS INT64_C(15)

/* A row of sums has room for 16 panels, and a cache line more, so that rows use different sets. */
#define SUMS_MAX_PANELS INT64_C(16)
#define SUMS_STRIDE_BYTES (SUMS_MAX_PANELS * PANEL_WORD_BYTES + CHUNK_BYTES)

/* Of one step of one row of A: its scale, and the sum of its integers. */
struct step_factors {
    float scale, sum;
};

/* For a scaled kernel. Each pointer is to the segment's first step. */
struct kernel_steps {
    int64_t words;                      /* in a step */
    const struct step_factors *factors; /* [row][step] */
    int64_t factors_per_row;
    const struct scale_record *records, *upcoming;
    int64_t records_per_step; /* 1, or 0 if one holds for all */
};

struct fetching {
    int64_t streams; /* FEW_STREAMS or MANY_STREAMS; or 0, to leave it to the hardware */
    int64_t cache;   /* 1 or 2: the level that a vector kernel fetches to */
};

/* What the next call will read of the weight, in two halves. Only prefetch from it. */
struct upcoming {
    const char *first;
    int64_t to_second_half, half_bytes;
    struct fetching fetching;
};

/* Packed A, the weight and the sums are 64-byte aligned. */
struct kernel_call {
    const struct kernel *kernel;
    int thread; /* as the pool numbers them */

    int64_t rows;
    int64_t tile_rows; /* of every tile but the last */
    int64_t panels;    /* 1 to the kernel's call_panels */
    int64_t chunks;

    const char *a; /* [tile][chunk][row][plane][word] */
    const char *w; /* [chunk][word][column] */
    int64_t panel_stride_bytes;
    char *sums; /* [row][column] */
    bool accumulate;

    /* For a kernel that takes strides, when `rows` is a multiple of its unit. Any alignment. */
    int64_t a_stride_bytes; /* unless 0, A is not packed, but plain rows this far apart */
    char *c;                /* unless NULL, the totals go here instead of to `sums` */
    int64_t c_stride_bytes;
    const char *seed; /* unless NULL, one row that all accumulate onto, instead of `sums` */

    struct upcoming upcoming;
    struct kernel_steps steps;
};

/* An element of A that was too large to be quantised with its neighbours. */
struct outlier {
    float value;
    int32_t element; /* of K */
};

/* One row's sums over some panels, and those panels from the start of K. */
struct outlier_call {
    struct outlier outlier;
    float *sums;
    int64_t panels;
    const char *w;
    int64_t panel_stride_bytes;
    const struct scale_record *record; /* the first panel's, for this element */
    int64_t record_stride_bytes;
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

    /* NULL, or for a segmented bf16 kernel the same for one tile and one panel, whose `w` is a
     * compressed parcel. It writes the plain panel to `copy`, unless that is NULL. */
    void (*multiply_parcel)(const struct kernel_call *call, char *copy);

    /* For a scaled kernel: adds an outlier's products with the weight's real values, in f32. */
    void (*add_outlier)(const struct outlier_call *call);

    amxgemm_dtype dtype; /* of the weight */
    enum isa isa;
    unsigned features; /* the cpu_feature bits that it needs */

    int64_t tile_rows;      /* at most */
    int64_t row_unit;       /* it computes rows this many at a time, so tiles are multiples */
    int64_t call_panels;    /* at most */
    int64_t segment_chunks; /* if it is unbroken, merely a good length */
    int64_t in_order_rows;  /* up to these, it reads the weight once, in order, and little else */
    bool unbroken;
    bool is_scaled;
    bool takes_strides;

    /* 1 if the kernel takes A's words as they are. A kernel with no dot-product instruction for
     * the type takes 2: each word is split beforehand, into two of twice the element width.
     *
     *           plane 0                    plane 1
     *     bf16  element 1, as f32          element 0, as f32
     *     int8  elements 0, 2, in 16 bits  elements 1, 3 */
    int64_t planes;
    bool row_major; /* its tiles of A are [row][chunk][word] instead */

    /* For the planner: what a row takes, for one chunk of one panel, on a Xeon at its peak. */
    int64_t row_cycles;

    /* For a kernel whose code is generated; else NULL. `acquire` returns NULL if it can multiply
     * tiles of this shape until the matching `release`, or else a fixed text that says why not. */
    const char *(*acquire)(const struct kernel *kernel, struct tile_shape shape);
    void (*release)(const struct kernel *kernel, struct tile_shape shape);
};

/* Our own kernels, best first, and then NULL. */
extern const struct kernel *const kernel_table[];

/* The best kernel for a type of weight that needs no more than `isa` and `features`. */
const struct kernel *kernel_select(amxgemm_dtype dtype, bool scaled, enum isa isa,
                                   unsigned features);

/* The same among the scaled s8 kernels that take 16 bits of A. */
const struct kernel *kernel_select_wide(enum isa isa, unsigned features);

/* The highest instruction set of which `features` can run any kernel. */
enum isa isa_best(unsigned features);

/* The widest vectors that go with it. A hypervisor or an emulator may offer AMX with none. */
static inline enum isa isa_vectors(enum isa isa)
{
    if (isa < ISA_AMX)
        return isa;
    return __builtin_cpu_supports("avx512f") ? ISA_AVX512 : ISA_PORTABLE;
}

/* As --isa spells it. */
const char *isa_name(enum isa isa);

/* Sets the floating-point modes that the kernel is called in, and returns those to put back. */
unsigned kernel_enter_modes(const struct kernel *kernel);
void kernel_leave_modes(unsigned modes);

/* Where a row's chunk is, within a tile of A that has so many rows and chunks. */
static inline int64_t kernel_a_offset(const struct kernel *kernel, int64_t rows, int64_t chunks,
                                      int64_t row, int64_t chunk)
{
    int64_t index = kernel->row_major ? row * chunks + chunk : chunk * rows + row;
    return index * kernel->planes * CHUNK_BYTES;
}

#endif
