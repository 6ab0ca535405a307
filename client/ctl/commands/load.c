/* amxgemmctl load: registers all of a checkpoint's matrices, or none of them. */
#include "client/ctl/commands/selection.h"
#include "client/ctl/commands/storing.h"
#include "client/ctl/interrupt.h"
#include "client/ctl/query.h"
#include "client/ctl/readers/mapped_file.h"
#include "client/ctl/terminal.h"
#include "client/lib/client.h"
#include "proto/dtype.h"

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

/* How far a load has come. */
struct progress {
    size_t weights, total_weights;
    int64_t bytes, total_bytes; /* total_bytes is not 0 */
};

enum {
    LINE_COLUMNS = 64
};

/* Redraws one line of stderr, if it is a terminal, with carriage returns alone. */
static void draw_progress(const char *line)
{
    if (isatty(STDERR_FILENO))
        fprintf(stderr, "\r%-*s\r", LINE_COLUMNS, line);
}

static void progress_show(const struct progress *progress)
{
    char line[2 * LINE_COLUMNS];
    snprintf(line, sizeof line, "%3d%%  %zu/%zu weights, %s of %s",
             (int)(100 * progress->bytes / progress->total_bytes), progress->weights,
             progress->total_weights, terminal_size(progress->bytes).text,
             terminal_size(progress->total_bytes).text);
    draw_progress(line);
}

struct load {
    amxgemm_client *client;
    const struct options *options;
    struct catalog catalog;
};

/* What the name stands for where it is about to be registered, or 0. A lookup would not show a
 * public weight behind a private one, so a public load goes by the list. */
static bool find_earlier(struct load *load, const char *name, amxgemm_weight_id *id,
                         struct problem *problem)
{
    if (load->options->is_public) {
        if (!catalog_fetch(&load->catalog, load->client, problem))
            return false;
        *id = catalog_find(&load->catalog, name, SCOPE_PUBLIC);
        return true;
    }
    amxgemm_weight_info weight = amxgemm_weight_info_init();
    amxgemm_status status = amxgemm_lookup(load->client, name, &weight);
    *id = weight.id;
    return status == AMXGEMM_ERR_NOT_FOUND || succeeded(status, problem);
}

/* Zeroes if the daemon cannot serve it. */
static struct wire_weight ask_about(amxgemm_client *client, amxgemm_weight_id id)
{
    struct wire_weight weight = {0};
    connection_ask(&client->connection, call_about(WIRE_DESCRIBE, &id), &weight,
                   &(size_t){sizeof weight});
    return weight;
}

static bool register_parts(struct load *load, const struct choice *choice, amxgemm_dtype held,
                           amxgemm_weight_id *id, struct problem *problem)
{
    const int64_t count = choice_parts(choice);
    struct values *parts = calloc(count, sizeof *parts);
    amxgemm_weight_desc *descs = calloc(count, sizeof *descs);
    bool is_read = (parts && descs) || OUT_OF_MEMORY(problem);
    for (int64_t i = 0; is_read && i < count; i++) {
        is_read = storing_read(&choice_entry(choice, i)->matrix, choice_slice(choice, i),
                               load->options, held, &parts[i], problem);
        descs[i] = storing_describe(choice->name, &parts[i], load->options);
    }
    bool is_registered =
        is_read &&
        succeeded(choice->experts ? amxgemm_register_stack(load->client, descs, count, id)
                                  : amxgemm_register(load->client, descs, id),
                  problem);
    for (int64_t i = 0; parts && i < count; i++) {
        values_destroy(&parts[i]);
        /* The whole file, because the kernel also maps pages around those that were touched. */
        mapped_file_release(choice_entry(choice, i)->shard->file);
    }
    free(parts);
    free(descs);
    return is_registered;
}

/* Registering does not say whether the name was new or its content changed, so this asks. */
static bool register_weight(struct load *load, struct choice *choice, struct problem *problem)
{
    amxgemm_weight_id earlier, id;
    if (!find_earlier(load, choice->name, &earlier, problem))
        return false;
    struct wire_weight before =
        earlier ? ask_about(load->client, earlier) : (struct wire_weight){0};
    if (!register_parts(load, choice, before.dtype, &id, problem))
        return false;

    struct wire_weight after = ask_about(load->client, id);
    choice->stored_bytes = (int64_t)after.packed_bytes;
    if (id != earlier)
        choice->added = id;
    else if (load->options->replace)
        choice->is_replaced =
            memcmp(before.content_hash, after.content_hash, WIRE_HASH_BYTES) != 0 ||
            before.scaling.traits != after.scaling.traits;
    return true;
}

static bool load_one(struct load *load, struct choice *choice, struct problem *problem)
{
    const amxgemm_dtype store_as = load->options->store_as;
    return register_weight(load, choice, problem) ||
           PROBLEM(problem, "cannot load \"%s\" (%s)%s%s: %s", choice->name,
                   choice->entries[0]->tensor->type_name, store_as ? " with --store-as " : "",
                   store_as ? dtype_name(store_as) : "", problem->text);
}

static bool load_all(amxgemm_client *client, struct selection *selection,
                     const struct options *options, struct problem *problem)
{
    struct load load = {.client = client, .options = options};
    struct progress progress = {.total_weights = selection->count,
                                .total_bytes = selection->file_bytes};
    bool loaded = true;
    for (; loaded && progress.weights < selection->count; progress.weights++) {
        struct choice *choice = &selection->choices[progress.weights];
        progress_show(&progress);
        loaded = load_one(&load, choice, problem) && interrupt_check(problem);
        progress.bytes += choice->file_bytes;
    }
    draw_progress("");
    catalog_destroy(&load.catalog);
    return loaded;
}

static size_t count_replaced(const struct selection *selection)
{
    size_t count = 0;
    for (size_t i = 0; i < selection->count; i++)
        count += selection->choices[i].is_replaced;
    return count;
}

/* Adds what became of this run's weights to the problem. */
static void undo(amxgemm_client *client, const struct selection *selection, struct problem *problem)
{
    size_t added = 0;
    size_t stranded = 0;
    for (size_t i = 0; i < selection->count; i++) {
        if (!selection->choices[i].added)
            continue;
        amxgemm_status status = amxgemm_unregister(client, selection->choices[i].added);
        added++;
        stranded += status != AMXGEMM_OK && status != AMXGEMM_ERR_NOT_FOUND;
    }
    if (stranded > 0)
        problem_set(problem, "%s; %zu weight%s that this load added could not be dropped",
                    problem->text, stranded, plural(stranded));
    else if (added > 0)
        problem_set(problem, "%s; dropped the %zu weight%s that this load had added", problem->text,
                    added, plural(added));

    size_t replaced = count_replaced(selection);
    if (replaced > 0)
        problem_set(problem, "%s; it had replaced %zu weight%s, which cannot be undone",
                    problem->text, replaced, plural(replaced));
}

static void tell_of_rounding(const struct selection *selection)
{
    size_t count = 0;
    for (size_t i = 0; i < selection->count; i++)
        count += selection->choices[i].entries[0]->tensor->is_f64;
    if (count > 0)
        TELL("rounding %zu float64 tensor%s to f32", count, plural(count));
}

static void print_summary(const struct selection *selection)
{
    size_t present = 0;
    int64_t stored_bytes = 0;
    for (size_t i = 0; i < selection->count; i++) {
        present += !selection->choices[i].added && !selection->choices[i].is_replaced;
        stored_bytes += selection->choices[i].stored_bytes;
    }
    size_t replaced = count_replaced(selection);
    printf("loaded %zu weight%s (%s)", selection->count, plural(selection->count),
           terminal_size(stored_bytes).text);
    if (replaced > 0)
        printf(", %zu replaced", replaced);
    if (present > 0)
        printf(", %zu already there", present);
    if (selection->skipped > 0)
        printf(", skipped %zu tensor%s", selection->skipped, plural(selection->skipped));
    putchar('\n');
}

static bool load_or_undo(amxgemm_client *client, struct selection *selection,
                         const struct options *options, struct problem *problem)
{
    /* Whatever can be said beforehand is, so that SIGPIPE cannot stop the load halfway. */
    fflush(stdout);
    tell_of_rounding(selection);
    if (selection->loose_experts > 0)
        TELL("loading %zu numbered experts' matrices one by one; for routed ops, add "
             "--stack-experts",
             selection->loose_experts);
    interrupt_defer();
    bool loaded = load_all(client, selection, options, problem);
    if (loaded)
        print_summary(selection);
    else
        undo(client, selection, problem);
    return loaded;
}

bool command_load(amxgemm_client *client, const struct options *options, struct problem *problem)
{
    struct checkpoint checkpoint;
    struct selection selection = {0};
    bool loaded = checkpoint_open(&checkpoint, options->operands.items[0], problem) &&
                  selection_make(&selection, &checkpoint, options, problem) &&
                  load_or_undo(client, &selection, options, problem);
    selection_destroy(&selection);
    checkpoint_close(&checkpoint);
    return loaded;
}
