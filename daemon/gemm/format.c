/* Looks up formats, methods and kernels. */
#include "daemon/gemm/format.h"

#include "daemon/gemm/packed_weight.h"
#include "proto/dtype.h"

#include <pmmintrin.h>
#include <stdio.h>

const struct format *format_find(uint32_t dtype)
{
    const struct format *const *row = format_table;
    while (*row && (*row)->dtype != dtype)
        row++;
    return *row;
}

struct format_names format_names(void)
{
    struct format_names names = {""};
    for (const struct format *const *row = format_table; *row; row++) {
        const char *separator = row == format_table ? "" : row[1] ? ", " : " or ";
        size_t length = strlen(names.text);
        snprintf(names.text + length, sizeof names.text - length, "%s%s", separator,
                 dtype_name((*row)->dtype));
    }
    return names;
}

bool format_takes_scaling(const struct format *format, struct scaling scaling, int64_t k)
{
    if (!method_find(&(struct packed_weight){.format = format, .scaling = scaling}, AMXGEMM_F32))
        return false;
    scaling.traits &= ~(uint32_t)SCALING_WIDE_A;
    if (format->takes_scaling)
        return format->takes_scaling(scaling, k);
    return scaling.group_size == 0 && scaling.traits == 0;
}

/* 8 bits are two to four times as fast as 16, but for many rows on AMX. The longest steps are too
 * coarse, though: they add 1.4% to SmolLM2-135M's perplexity. */
struct scaling format_choose_precision(const struct format *format, struct scaling scaling,
                                       int64_t k)
{
    const struct scaling finer = {scaling.group_size, scaling.traits | SCALING_SHORT_STEPS};
    const bool is_better = scaling.traits & SCALING_HAS_SCALES &&
                           format_takes_scaling(format, finer, k) &&
                           packed_weight_layout(format, NR, k, finer).step <
                               packed_weight_layout(format, NR, k, scaling).step;
    return is_better ? finer : scaling;
}

const struct method *method_find(const struct packed_weight *weight, uint32_t a_dtype)
{
    const struct method *const *method = weight->format->methods;
    while (*method && !(*method)->takes(weight, a_dtype))
        method++;
    return *method;
}

struct k_limit method_limit_k(const struct method *method, const struct packed_weight *weight,
                              const struct row_group *group)
{
    return method->limit_k ? method->limit_k(weight, group)
                           : (struct k_limit){method->format->max_k, ""};
}

const struct method *method_at(size_t index)
{
    for (const struct format *const *row = format_table; *row; row++)
        for (const struct method *const *method = (*row)->methods; *method; method++)
            if (index-- == 0)
                return *method;
    return NULL;
}

const struct kernel *method_kernel(const struct method *method, enum isa isa, unsigned features)
{
    const struct kernel *const *kernel = method->kernels;
    while (*kernel && ((*kernel)->isa > isa || (*kernel)->features & ~features))
        kernel++;
    return *kernel;
}

unsigned method_enter_modes(const struct method *method)
{
    unsigned modes = _mm_getcsr();
    if (method->flushes_subnormals)
        _mm_setcsr(modes | _MM_DENORMALS_ZERO_ON | _MM_FLUSH_ZERO_ON);
    return modes;
}

void method_leave_modes(unsigned modes)
{
    _mm_setcsr(modes);
}

enum isa isa_best(unsigned features)
{
    enum isa best = ISA_PORTABLE;
    for (size_t i = 0; method_at(i); i++)
        best = larger(best, method_kernel(method_at(i), ISA_AMX, features)->isa);
    return best;
}
