/* Varies the model's premises one at a time, where real machines are likeliest to differ from it.
 */
#include "daemon/gemm/tuning/candidates.h"

#include <assert.h>

const char *backend_name(enum backend backend)
{
    static const char *const names[BACKEND_COUNT] = {"auto", "native", "onednn"};
    return names[backend];
}

static const struct kernel *native_kernel(const struct toolkit *toolkit,
                                          const struct method *method, enum isa isa)
{
    return method_kernel(method, isa, toolkit->machine.cpu.features);
}

static struct onednn_offer offer_for(const struct toolkit *toolkit, const struct kernel *native)
{
    return toolkit->onednn ? onednn_offer(toolkit->onednn, native)
                           : (struct onednn_offer){.twin = native};
}

const struct kernel *toolkit_kernel(const struct toolkit *toolkit, const struct method *method)
{
    const struct kernel *native = native_kernel(toolkit, method, toolkit->isa);
    const struct kernel *theirs = offer_for(toolkit, native).kernel;
    return theirs && toolkit->backend == BACKEND_ONEDNN ? theirs : native;
}

static struct recipe *add(struct candidates *candidates, const char *name, struct recipe recipe)
{
    assert(candidates->count < CONTEST_MAX_ENTRIES);
    candidates->list[candidates->count] = (struct candidate){name, recipe};
    return &candidates->list[candidates->count++].recipe;
}

static void add_variations(struct candidates *candidates, struct recipe model, int64_t model_panels)
{
    static const char *const read_styles[READ_STYLE_COUNT] = {"eight streams", "two streams",
                                                              "reading through L2"};
    const struct kernel *kernel = model.kernel;
    add(candidates, "taller blocks", model)->a_bytes *= 2;
    add(candidates, "lower blocks", model)->a_bytes /= 2;
    add(candidates, "narrower blocks", model)->nc = divide_up(model_panels, 2);
    for (enum read_style style = 0; style < READ_STYLE_COUNT; style++)
        if (style != model.read_style)
            add(candidates, read_styles[style], model)->read_style = style;
    if (kernel->isa == ISA_AMX && kernel->any_kc)
        add(candidates, "longer slices of K", model)->kc = MAX_KC;
    else
        add(candidates, "lower tiles", model)->mr = round_up(kernel->mr * 2 / 3, kernel->row_unit);
}

struct candidates candidates_make(const struct toolkit *toolkit, const struct method *method,
                                  const struct packed_weight *weight, int64_t m)
{
    const struct machine *machine = &toolkit->machine;
    const struct kernel *native = native_kernel(toolkit, method, toolkit->isa);
    struct onednn_offer offer = offer_for(toolkit, native);

    struct candidates candidates = {0};
    const struct kernel *first = toolkit_kernel(toolkit, method);
    const struct kernel *second = NULL;
    if (toolkit->backend == BACKEND_ONEDNN)
        candidates.note = offer.refusal;

    /* Any other method must stay on AMX at every size, to keep its bits. */
    if (first == native && native->isa == ISA_AMX && method->is_same_on_any_isa) {
        second = native_kernel(toolkit, method, ISA_AVX512);
        if (planner_arithmetic_cycles(second, weight, m) <
            planner_arithmetic_cycles(first, weight, m)) {
            first = second;
            second = native;
            candidates.note = "too small to repay AMX";
        }
    }

    struct recipe model =
        *add(&candidates, "the model's plan", planner_recipe(method, first, weight, machine));
    struct plan plan = planner_plan(&model, weight, m, machine);
    add_variations(&candidates, model, plan_nc(&plan));
    if (second)
        add(&candidates, "another instruction set",
            planner_recipe(method, second, weight, machine));
    if (toolkit->backend == BACKEND_AUTO && offer.kernel && offer.twin == native)
        add(&candidates, "oneDNN's kernel", planner_recipe(method, offer.kernel, weight, machine));
    candidates.fallback =
        planner_recipe(method, first == offer.kernel ? offer.twin : first, weight, machine);
    return candidates;
}
