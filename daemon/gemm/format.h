/* All that the rest of the daemon knows of a format. Each has a folder in formats/, and a row in
 * formats/table.c. Everything here is constant, and any thread may use it.
 *
 * A *format* says how a weight is stored. It has one or more *methods* of multiplying by it, among
 * which the type of A chooses; a method says how A is packed, and lists the kernels. */
#ifndef GEMM_FORMAT_H
#define GEMM_FORMAT_H

#include "daemon/gemm/kernel.h"
#include "daemon/platform/arithmetic.h"
#include "proto/scaling.h"

/* The longest K of any format. A packed row of it must fit the least workspace. */
#define FORMAT_MAX_K (4 * MIB)

/* What each thread has for a method's `multiply`: a call's worth of the weight, at full width. */
#define METHOD_SCRATCH_BYTES (KERNEL_MAX_PANELS * MAX_KC * PANEL_CHUNK_BYTES)

struct packed_weight;

/* The channels of a strip that fall in one panel. */
struct portion {
    const struct packed_weight *weight;
    int64_t panel;
    struct span columns; /* within the panel */
    bool is_last;        /* of the panel */
    const char *from;    /* client memory, at any alignment */
    int64_t stride_bytes;
};

/* Some bytes of a packed weight. */
struct byte_range {
    const char *data;
    int64_t bytes;
};

struct format {
    amxgemm_dtype dtype;
    int64_t chunk_elements;
    int64_t panel_chunk_bytes; /* as stored, before any compression */
    int64_t max_k;
    int64_t k_multiple; /* 0, or what k must be a multiple of */

    /* NULL if a weight is its values alone. Otherwise the first says whether it can have such
     * scales, and the second adds the room for them to the geometry. takes_scaling never sees
     * SCALING_WIDE_A, which a format allows by having a method for it. */
    bool (*takes_scaling)(struct scaling scaling, int64_t k);
    void (*lay_out)(struct packed_weight *weight);

    void (*pack)(const struct portion *portion);

    /* Writes one channel as k floats. */
    void (*read_row)(const struct packed_weight *weight, int64_t channel, unaligned_f32 *out);

    /* And then NULL. Status shows the first one's kernel. */
    const struct method *const *methods;

    /* NULL, or how to turn its panels into floats, for the wide method: see formats/common/wide.h.
     */
    const struct decoder *decoder;

    /* NULL, or how to turn it into a smaller format with the same values. */
    const struct codec *codec;

    /* For such a format, which is not in the table and has no `pack`: where some chunks of a panel
     * are, and whether bytes from elsewhere are safe to follow. */
    bool is_compressed;
    struct byte_range (*locate)(const struct packed_weight *weight, int64_t panel,
                                struct span chunks);
    bool (*is_well_formed)(const struct packed_weight *weight);
};

/* One slice of one row of A, and where it goes. */
struct a_slice {
    const struct packed_a *a;
    int64_t row; /* of the job */
    const struct row_group *group;
    const char *source; /* the start of the row: client memory, which may change at any time */
    struct span chunks;
    char *to;
    int64_t stride_bytes; /* from one chunk to the next */
};

/* A way of packing A, which methods may share. */
struct a_packer {
    /* Writes the kernel's planes, and pads K with zeroes. */
    void (*pack)(const struct a_slice *slice);
    int64_t chunk_cycles; /* an estimate, for one chunk of one row */

    amxgemm_dtype dtype; /* an A of this type is already what `pack` would write; or 0 */

    /* Whether it quantises in the weight's steps. If so, it keeps so much for each row beside the
     * tiles, of which a kernel reads at most so much for each chunk. */
    bool is_in_steps;
    int64_t (*side_bytes)(const struct packed_weight *weight);
    int64_t side_chunk_bytes;
};

/* Where in the operands a kernel call is. */
struct call_site {
    const struct packed_a *a;
    int64_t row, panel, chunk;
    int64_t next_panel, next_chunk; /* of the next call, or the same again */
    char *scratch;                  /* the thread's METHOD_SCRATCH_BYTES, 64-byte aligned */
};

/* A block's corner of C, for a kernel to write its last slice's totals to. */
struct direct_c {
    char *c;
    int64_t stride_bytes;
    const char *initial; /* NULL, or a row that the accumulators must start from to be right */
    char *room;          /* for such a row */
};

struct k_limit {
    int64_t k;
    const char *cause; /* for a message: "", or such as " with a_zero_point" */
};

struct method {
    const struct format *format;
    /* It takes all of the floating types, or none. */
    bool (*takes)(const struct packed_weight *weight, amxgemm_dtype a_dtype);
    const struct a_packer *a_packer;

    /* And then NULL. The first that the CPU can run is chosen, so they go from best to portable. */
    const struct kernel *const *kernels;

    bool is_exact;              /* its accumulators are integers, so K may be split among threads */
    bool is_same_on_any_isa;    /* bit for bit, so a small job may leave AMX */
    bool flushes_subnormals;    /* its kernels run with MXCSR's DAZ and FTZ */
    amxgemm_dtype onednn_dtype; /* the type as which oneDNN can read the panels; or 0 */

    /* The rest may be NULL. */

    /* For the types and the zero point of a group, where they allow less than the format does. */
    struct k_limit (*limit_k)(const struct packed_weight *weight, const struct row_group *group);

    /* Makes the call in the loops' place: to complete it first, or to decode the weight. */
    void (*multiply)(struct kernel_call *call, const struct call_site *site);

    /* Returns whether the kernel's finish_row can be left out, having set `initial` if need be. */
    bool (*skip_finish)(const struct packed_weight *weight, const struct row_group *group,
                        struct span panels, struct direct_c *direct);
};

/* And then NULL. */
extern const struct format *const format_table[];

/* NULL if weights of this type, which may be any number, cannot be stored. */
const struct format *format_find(uint32_t dtype);

/* For a message, such as "f32, bf16 or s8". */
struct format_names {
    char text[192];
} format_names(void);

static inline bool format_takes_k(const struct format *format, int64_t k)
{
    return format->k_multiple == 0 || k % format->k_multiple == 0;
}

bool format_takes_scaling(const struct format *format, struct scaling scaling, int64_t k);

/* The default for a new weight: this scaling, which the format takes, perhaps with a trait added.
 */
struct scaling format_choose_precision(const struct format *format, struct scaling scaling,
                                       int64_t k);

/* NULL if the weight cannot be multiplied by an A of this type, which may be any number. */
const struct method *method_find(const struct packed_weight *weight, uint32_t a_dtype);

/* The longest K that it takes with the types and the zero point of this group. */
struct k_limit method_limit_k(const struct method *method, const struct packed_weight *weight,
                              const struct row_group *group);

/* The index-th method of all the table's formats, or NULL after the last. */
const struct method *method_at(size_t index);

/* The best that needs no more than `isa` and `features`. */
const struct kernel *method_kernel(const struct method *method, enum isa isa, unsigned features);

/* Sets the floating-point modes that its kernels are called in, and returns those to put back. */
unsigned method_enter_modes(const struct method *method);
void method_leave_modes(unsigned modes);

/* The highest instruction set of which `features` can run any kernel. */
enum isa isa_best(unsigned features);

#endif
