/* Reads each tensor in turn, hands it to the library, and lets go of its memory. */
#include "client/ctl/commands/drafting.h"

#include "client/ctl/commands/storing.h"
#include "client/ctl/interrupt.h"
#include "client/ctl/readers/mapped_file.h"
#include "client/ctl/terminal.h"
#include "client/lib/draft.h"
#include "proto/dtype.h"
#include "proto/manifest.h"
#include "proto/wire.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    LINE_COLUMNS = 64
};

/* Redraws one line of stderr, if it is a terminal, with carriage returns alone. */
static void draw_progress(const char *line)
{
    if (isatty(STDERR_FILENO))
        fprintf(stderr, "\r%-*s\r", LINE_COLUMNS, line);
}

static void show_progress(const struct drafting *drafting, int64_t file_bytes)
{
    const int64_t total = drafting->selection->file_bytes;
    char line[2 * LINE_COLUMNS];
    snprintf(line, sizeof line, "%3d%%  %zu/%zu tensors, %s of %s",
             total ? (int)(100 * file_bytes / total) : 0, drafting->done,
             drafting->selection->count, terminal_size(file_bytes).text, terminal_size(total).text);
    draw_progress(line);
}

static bool is_accepted(struct drafting *drafting, amxgemm_status status, struct problem *problem)
{
    drafting->refusal = status;
    return succeeded(status, problem);
}

/* A small entry is kept in its model's table, and so is never shared. */
static void count_added(struct drafting *drafting, uint64_t bytes, bool can_be_shared)
{
    drafting->stored_bytes += (int64_t)bytes;
    if (can_be_shared && draft_has_just_sent(drafting->draft))
        drafting->has_sent = true;
    else if (can_be_shared)
        drafting->present_bytes += (int64_t)bytes;
}

/* The type that a weight's name has in the daemon, if that can bear on how it is stored; else 0. */
static amxgemm_dtype held_type(const struct drafting *drafting, const struct choice *choice)
{
    char name[2 * WIRE_MAX_NAME_BYTES];
    amxgemm_weight_info weight = amxgemm_weight_info_init();
    snprintf(name, sizeof name, "%s%s", drafting->options->prefix, choice->name);
    if (values_integers_of(choice->entries[0]->tensor->dtype))
        amxgemm_lookup(drafting->client, name, &weight);
    return weight.dtype;
}

static bool add_weight(struct drafting *drafting, const struct choice *choice,
                       struct problem *problem)
{
    const int64_t count = choice_parts(choice);
    const amxgemm_dtype held = held_type(drafting, choice);
    struct values *parts = calloc(count, sizeof *parts);
    amxgemm_weight_desc *descs = calloc(count, sizeof *descs);
    bool is_read = (parts && descs) || OUT_OF_MEMORY(problem);
    for (int64_t i = 0; is_read && i < count; i++) {
        is_read = storing_read(&choice_entry(choice, i)->matrix, choice_slice(choice, i),
                               drafting->options, held, &parts[i], problem);
        descs[i] = storing_describe(choice->name, &parts[i], drafting->options);
    }
    amxgemm_weight_info weight = amxgemm_weight_info_init();
    const bool is_added = is_read && is_accepted(drafting,
                                                 amxgemm_draft_add_weight(drafting->draft, descs,
                                                                          choice->experts, &weight),
                                                 problem);
    if (is_added)
        count_added(drafting, weight.packed_bytes, true);
    for (int64_t i = 0; parts && i < count; i++) {
        values_destroy(&parts[i]);
        /* The whole file, because the kernel also maps pages around those that were touched. */
        mapped_file_release(choice_entry(choice, i)->shard->file);
    }
    free(parts);
    free(descs);
    return is_added;
}

static bool add_bytes(struct drafting *drafting, const amxgemm_entry *entry, const void *data,
                      struct problem *problem)
{
    if (!is_accepted(drafting, amxgemm_draft_add_bytes(drafting->draft, entry, data), problem))
        return false;
    count_added(drafting, entry->bytes, entry->bytes > MANIFEST_INLINE_BYTES);
    return true;
}

static bool add_tensor(struct drafting *drafting, const struct entry *source,
                       struct problem *problem)
{
    const struct tensor *tensor = source->tensor;
    amxgemm_entry entry = amxgemm_entry_init();
    entry.name = source->name;
    entry.kind = AMXGEMM_ENTRY_TENSOR;
    entry.rank = (int32_t)tensor->rank;
    memcpy(entry.shape, tensor->shape, sizeof entry.shape);
    entry.type = entry_type(source);
    entry.bytes = tensor->data.count;

    struct values values = {0};
    const bool is_added = values_read_bytes(&values, tensor, problem) &&
                          add_bytes(drafting, &entry, values.data, problem);
    values_destroy(&values);
    mapped_file_release(source->shard->file);
    return is_added;
}

static bool add_choice(struct drafting *drafting, const struct choice *choice,
                       struct problem *problem)
{
    const bool is_weight = choice_is_weight(choice);
    const amxgemm_dtype store_as = is_weight ? drafting->options->store_as : 0;
    return (is_weight ? add_weight(drafting, choice, problem)
                      : add_tensor(drafting, choice->entries[0], problem)) ||
           PROBLEM(problem, "cannot load \"%s%s\" (%s)%s%s: %s", drafting->options->prefix,
                   choice->name, choice->entries[0]->tensor->type_name,
                   store_as ? " with --store-as " : "", store_as ? dtype_name(store_as) : "",
                   problem->text);
}

static bool add_documents(struct drafting *drafting, struct problem *problem)
{
    const struct document *document;
    STAILQ_FOREACH (document, &drafting->selection->checkpoint->documents, link) {
        amxgemm_entry entry = amxgemm_entry_init();
        entry.name = document->name;
        entry.kind = AMXGEMM_ENTRY_METADATA;
        entry.type = "";
        entry.bytes = document->content.count;
        if (!add_bytes(drafting, &entry, document->content.start, problem))
            return PROBLEM(problem, "cannot load \"%s\": %s", document->name, problem->text);
    }
    return true;
}

bool drafting_add_all(struct drafting *drafting, struct problem *problem)
{
    const struct selection *selection = drafting->selection;
    bool added = true;
    for (int64_t file_bytes = 0; added && drafting->done < selection->count;) {
        const struct choice *choice = &selection->choices[drafting->done];
        show_progress(drafting, file_bytes);
        added = add_choice(drafting, choice, problem) && interrupt_check(problem);
        drafting->done += added;
        file_bytes += choice->file_bytes;
    }
    draw_progress("");
    return added && add_documents(drafting, problem);
}

int64_t drafting_total_need(const struct drafting *drafting)
{
    const struct selection *selection = drafting->selection;
    int64_t bytes = drafting->stored_bytes;
    if (drafting->done == selection->count)
        return bytes;
    for (size_t i = drafting->done; i < selection->count; i++) {
        const struct choice *choice = &selection->choices[i];
        bytes += choice_is_weight(choice)
                     ? choice_parts(choice) *
                           storing_estimate(&choice->entries[0]->matrix, drafting->options)
                     : choice->file_bytes;
    }
    const struct document *document;
    STAILQ_FOREACH (document, &selection->checkpoint->documents, link)
        bytes += (int64_t)document->content.count;
    return bytes;
}
