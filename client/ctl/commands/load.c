/* amxgemmctl load: publishes a checkpoint as one model, or changes nothing. */
#include "client/ctl/commands/drafting.h"
#include "client/ctl/commands/naming.h"
#include "client/ctl/commands/rivals.h"
#include "client/ctl/interrupt.h"
#include "client/ctl/readers/watch.h"
#include "client/ctl/terminal.h"

#include <inttypes.h>

enum {
    /* For a daemon that restarts, or another load that takes a free name first. */
    MAX_SETBACKS = 3
};

struct load {
    amxgemm_client *client;
    const struct options *options;
    const struct selection *selection;
    struct destination destination;

    /* Of the latest attempt. */
    struct drafting drafting;
    uint64_t version;
    int64_t entries;
    json_t *rivals; /* as they were just before it published; NULL without --replace */
};

/* ---- Publishing ------------------------------------------------------------------------------ */

static bool publish(struct load *load, struct problem *problem)
{
    amxgemm_model *model;
    amxgemm_model_info info = amxgemm_model_info_init();
    load->drafting.refusal = amxgemm_draft_publish(load->drafting.draft, &model);
    if (!succeeded(load->drafting.refusal, problem))
        return PROBLEM(problem, "cannot publish \"%s\": %s", load->destination.name, problem->text);
    amxgemm_model_describe(model, &info);
    load->version = info.version;
    load->entries = info.entries;
    amxgemm_model_close(model);
    return true;
}

/* With --replace, nothing else would stop this from clobbering an unrelated model that has taken a
 * made-up name since it was chosen. */
static bool check_name_is_still_ours(struct load *load, struct problem *problem)
{
    if (load->options->name || !load->options->replace)
        return true;
    struct destination again = {.number = load->destination.number - 1};
    if (!destination_choose(&again, load->client, load->selection, load->options, problem))
        return false;
    if (again.number == load->destination.number)
        return true;
    load->drafting.refusal = AMXGEMM_ERR_EXISTS;
    return PROBLEM(problem, "another load has taken the name \"%s\"", load->destination.name);
}

/* An attempt that was cut off may have been published, so what it found still counts. */
static bool note_rivals(struct load *load, struct problem *problem)
{
    if (!load->options->replace)
        return true;
    json_t *rivals = rivals_count_names(&load->drafting, load->destination.name, problem);
    if (!rivals)
        return false;
    json_object_update(rivals, load->rivals);
    json_object_del(rivals, load->destination.name);
    json_decref(load->rivals);
    load->rivals = rivals;
    return true;
}

static bool attempt(struct load *load, struct problem *problem)
{
    struct drafting *drafting = &load->drafting;
    *drafting =
        (struct drafting){load->client, .selection = load->selection, .options = load->options};
    if (!destination_choose(&load->destination, load->client, load->selection, load->options,
                            problem))
        return false;
    amxgemm_model_desc desc = amxgemm_model_desc_init();
    desc.name = load->destination.name;
    desc.prefix = load->options->prefix;
    desc.flags = load->destination.flags;
    if (!succeeded(amxgemm_draft_begin(load->client, &desc, &drafting->draft), problem))
        return false;

    /* A file that changed is the cause of whatever else went wrong. */
    const bool added = drafting_add_all(drafting, problem);
    if (!watch_check_unchanged(problem))
        drafting->refusal = AMXGEMM_OK;
    else if (added && check_name_is_still_ours(load, problem) && note_rivals(load, problem) &&
             interrupt_check(problem))
        return publish(load, problem);
    amxgemm_draft_discard(drafting->draft);
    return false;
}

/* Whether the latest attempt met other content that is the model's alone. A weight's name would be
 * the same under any other name for the model. */
static bool would_another_name_help(const struct load *load)
{
    const struct drafting *drafting = &load->drafting;
    return drafting->refusal == AMXGEMM_ERR_EXISTS && !load->options->name &&
           (drafting->done == load->selection->count ||
            !choice_is_weight(&load->selection->choices[drafting->done]));
}

static bool attempt_until_settled(struct load *load, struct problem *problem)
{
    for (int setbacks = 0; !attempt(load, problem);) {
        const bool is_lost = load->drafting.refusal == AMXGEMM_ERR_INTERRUPTED;
        setbacks += is_lost || !load->destination.version;
        if (setbacks == MAX_SETBACKS || !(is_lost || would_another_name_help(load)))
            return false;
        if (is_lost)
            load->destination.number = 0;
    }
    return true;
}

/* ---- What the user is told ------------------------------------------------------------------- */

static void tell_beforehand(const struct selection *selection)
{
    size_t index, rounded = 0;
    const json_t *note;
    json_array_foreach (selection->checkpoint->notes, index, note)
        TELL("%s", json_string_value(note));
    for (size_t i = 0; i < selection->count; i++)
        rounded += choice_is_weight(&selection->choices[i]) &&
                   selection->choices[i].entries[0]->tensor->is_f64;
    if (rounded > 0)
        TELL("rounding %zu float64 tensor%s to f32", rounded, plural(rounded));
    if (selection->loose_experts > 0)
        TELL("loading %zu numbered experts' matrices one by one; for routed ops, add "
             "--stack-experts",
             selection->loose_experts);
}

static void print_summary(const struct load *load)
{
    const struct destination *destination = &load->destination;
    const struct selection *selection = load->selection;
    const size_t tensors = selection->count - selection->weights;
    const size_t documents = json_object_size(selection->chosen_names) - selection->count;
    const bool is_changed = destination->version && destination->version != load->version;
    if (strcmp(destination->name, destination->first_choice) != 0)
        TELL("the model \"%s\" has other content, so this one is \"%s\"; --name chooses",
             destination->first_choice, destination->name);
    const int64_t extra = load->entries - (int64_t)json_object_size(selection->chosen_names);
    if (destination->is_whole && extra > 0)
        TELL("the model \"%s\" keeps %" PRId64 " entr%s that this checkpoint lacks; with "
             "--replace it would not",
             destination->name, extra, extra == 1 ? "y" : "ies");

    printf("loaded %zu weight%s", selection->weights, plural(selection->weights));
    if (tensors > 0)
        printf(", %zu other tensor%s", tensors, plural(tensors));
    if (documents > 0)
        printf(", %zu file%s of metadata", documents, plural(documents));
    printf(" (%s) %s \"", terminal_size(load->drafting.stored_bytes).text,
           !is_changed                           ? "as"
           : destination->flags & AMXGEMM_EXTEND ? "into"
                                                 : "in place of");
    terminal_print(stdout, destination->name);
    putchar('"');
    const bool is_same = destination->version == load->version;
    if (is_same && destination->is_damaged)
        printf(", now mended");
    if (is_same && !destination->is_damaged && !load->drafting.has_sent)
        printf(", all already there");
    else if (load->drafting.present_bytes > 0)
        printf(", %s already there", terminal_size(load->drafting.present_bytes).text);
    putchar('\n');
}

/* Our options take the place of the daemon's advice, and the one that loses nothing comes first. */
static void explain_conflict(const struct load *load, struct problem *problem)
{
    char *advice = strstr(problem->text, "; drop or replace it, or use another name");
    if (advice)
        *advice = '\0';
    rivals_name_obstacle(&load->drafting, problem);
    problem_set(problem, "%s. To keep both, give another --name or --prefix; or else add --replace",
                problem->text);
}

static void explain_refusal(const struct load *load, struct problem *problem)
{
    const amxgemm_status refusal = load->drafting.refusal;
    if (refusal == AMXGEMM_ERR_LIMIT || refusal == AMXGEMM_ERR_NO_MEMORY)
        problem_set(problem, "%s. This load needs about %s in all", problem->text,
                    terminal_size(drafting_total_need(&load->drafting)).text);
    if (refusal == AMXGEMM_ERR_EXISTS && !load->options->replace)
        explain_conflict(load, problem);
    /* A daemon that went while it published may have kept the model. Another may have said it. */
    if (refusal != AMXGEMM_ERR_INTERRUPTED && refusal != AMXGEMM_ERR_UNAVAILABLE &&
        !strstr(problem->text, "nothing was changed"))
        problem_set(problem, "%s. Nothing was changed", problem->text);
}

/* As a shell would read it back. */
static void append_word(struct problem *problem, const char *word)
{
    static const char plain[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-+=./:,@%";
    if (word[0] && !word[strspn(word, plain)]) {
        problem_set(problem, "%s %s", problem->text, word);
        return;
    }
    problem_set(problem, "%s '", problem->text);
    for (const char *quote; (quote = strchr(word, '\'')); word = quote + 1)
        problem_set(problem, "%s%.*s'\\''", problem->text, (int)(quote - word), word);
    problem_set(problem, "%s%s'", problem->text, word);
}

static void refer_to_python(const struct options *options, struct problem *problem)
{
    problem_set(problem, "%s. Load it with: python -m amxgemm load", problem->text);
    for (char *const *argument = options->arguments; *argument; argument++)
        if (*argument != options->command_word)
            append_word(problem, *argument);
}

/* ---- The command ----------------------------------------------------------------------------- */

static bool load_selection(amxgemm_client *client, const struct selection *selection,
                           const struct options *options, struct problem *problem)
{
    struct load load = {.client = client, .options = options, .selection = selection};
    tell_beforehand(selection);
    interrupt_defer();
    const bool loaded = attempt_until_settled(&load, problem);
    if (loaded)
        print_summary(&load);
    else
        explain_refusal(&load, problem);
    if (loaded && !rivals_print_losses(&load.drafting, load.destination.name, load.rivals, problem))
        TELL("cannot tell whether that has dropped other models: %s", problem->text);
    json_decref(load.rivals);
    return loaded;
}

bool command_load(amxgemm_client *client, const struct options *options, struct problem *problem)
{
    struct checkpoint checkpoint;
    struct selection selection = {0};
    bool loaded = checkpoint_open(&checkpoint, options->operands.items, options->operands.count,
                                  options->variant, problem) &&
                  selection_make(&selection, &checkpoint, options, problem) &&
                  load_selection(client, &selection, options, problem);
    if (!loaded && checkpoint.needs_python)
        refer_to_python(options, problem);
    selection_destroy(&selection);
    checkpoint_close(&checkpoint);
    return loaded;
}
