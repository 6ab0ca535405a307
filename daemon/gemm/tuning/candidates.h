/* The plans worth timing for a kind of job. Every one of them gives the same bits. */
#ifndef GEMM_TUNING_CANDIDATES_H
#define GEMM_TUNING_CANDIDATES_H

#include "daemon/gemm/onednn/onednn.h"
#include "daemon/gemm/planner.h"
#include "daemon/gemm/tuning/contest.h"

enum backend {
    BACKEND_AUTO,   /* our kernels, and oneDNN's wherever they are the same bits and prove faster */
    BACKEND_NATIVE, /* ours alone */
    BACKEND_ONEDNN, /* oneDNN's, wherever they keep our promises */
    BACKEND_COUNT
};

/* As --backend spells it. */
const char *backend_name(enum backend backend);

/* The kernels that an engine may use, and the machine that it runs them on. */
struct toolkit {
    struct machine machine;
    enum isa isa;
    enum backend backend;
    struct onednn *onednn; /* NULL for BACKEND_NATIVE */
};

struct candidates {
    int count;
    struct candidate {
        const char *name; /* how it differs from the default */
        struct recipe recipe;
    } list[CONTEST_MAX_ENTRIES];

    struct recipe fallback; /* needs no generated code, so it can always run */
    const char *note;       /* why a kernel that one might expect is not the default; or NULL */
};

/* The kernel for large jobs by this method. */
const struct kernel *toolkit_kernel(const struct toolkit *toolkit, const struct method *method);

/* For jobs of about m rows. The default is first. */
struct candidates candidates_make(const struct toolkit *toolkit, const struct method *method,
                                  const struct packed_weight *weight, int64_t m);

#endif
