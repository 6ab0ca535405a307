/* An engine that uses one chosen kernel, and plain calls on it. */
#ifndef UNIT_RIG_H
#define UNIT_RIG_H

#include "tests/runner/runner.h"
#include "tests/support/check.h"
#include "tests/support/matrix.h"

struct rig {
    const struct method *method;
    const struct kernel *kernel; /* ours; with BACKEND_ONEDNN, the one that oneDNN stands in for */
    struct engine_settings settings;
    struct pool *pool;
    struct engine *engine;
};

/* A packed weight that ends at a guard page. */
struct rig_weight {
    struct packed_weight packed;
    struct matrix memory;
};

/* Settings under which `kernel` is the best of its method, with a Xeon's caches and no tuning. */
struct engine_settings rig_settings(const struct kernel *kernel, enum backend backend);

struct rig rig_create(const struct method *method, const struct kernel *kernel, int threads,
                      struct engine_settings settings);
void rig_destroy(struct rig *rig);

static inline bool rig_is_scaled(const struct rig *rig)
{
    return rig->method->a_packer->is_in_steps;
}

/* The geometry of a weight without scales. */
struct packed_weight rig_layout(amxgemm_dtype dtype, int64_t n, int64_t k);

/* The method by which such a weight meets this type of A. */
const struct method *rig_method(amxgemm_dtype dtype, amxgemm_dtype a_dtype);

enum {
    RIG_GROUP_SIZES = 6
};

/* Packs N x K values, `strip_channels` at a time. For a scaled kernel they are s8, of which s4
 * takes the upper halves; it makes up scales and zero points, and N chooses among the sizes of
 * group. */
struct rig_weight rig_pack(const struct rig *rig, const struct matrix *w, int64_t strip_channels);

/* Not yet started. Groups with no type of A stand for the rig's own. */
struct job rig_job(const struct rig *rig, const struct rig_weight *weight,
                   const struct row_group *groups, size_t count);

/* The plan that a job would get now. */
struct plan rig_plan(const struct rig *rig, const struct rig_weight *weight,
                     const struct row_group *group);

/* Makes about one element in a hundred a thousand times larger, if the kernel quantises A. */
void rig_plant_outliers(const struct rig *rig, const struct matrix *a, struct random *random);

struct row_group rig_group(const struct matrix *a, const struct matrix *c, float alpha, float beta);
void rig_run(const struct rig *rig, const struct rig_weight *weight, const struct row_group *groups,
             size_t count);

/* c = a w^T, from packing onwards. */
void rig_multiply(const struct rig *rig, const struct matrix *a, const struct matrix *w,
                  const struct matrix *c);

/* The plainest types for the rig's kernel: A as the weight, and C the sum itself. */
struct types rig_types(const struct rig *rig);

struct kernel_test {
    const char *name;
    void (*function)(void **state); /* *state is a struct rig with three threads */
    int only;                       /* the type of the unscaled kernels that it is for, or these: */
};

enum {
    UNSCALED_KERNELS = 0,
    SCALED_KERNELS = -1,
    EVERY_KERNEL = -2
};

#define KERNEL_TEST(function, only) ((struct kernel_test){#function, function, only})

/* Runs each test on each kernel of each format that this CPU has, and names those that it lacks;
 * then again with oneDNN in the kernel's place. AMX must be there, in silicon or emulated. Returns
 * the exit status. */
int rig_test_kernels(const struct kernel_test *tests, size_t count);

/* Enables AMX, or exits. Call it before starting threads. */
void rig_require_amx(void);

#endif
