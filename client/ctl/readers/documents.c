/* Collects what a program needs beside the tensors to run a model. */
#include "client/ctl/readers/gather.h"
#include "client/ctl/readers/gguf_json.h"
#include "client/ctl/readers/mapped_file.h"
#include "client/ctl/readers/reader.h"

#include <stdio.h>
#include <stdlib.h>

/* Only known names: a folder may hold anything else, and a model may be made public. */
#define DOCUMENTS                                                                                  \
    "@(?(*_)config.json|config_sentence_transformers.json|modules.json|model_index.json|"          \
    "params.json|tekken.json|tokenizer*.json|tokenizer.model*|vocab*.@(json|txt)|merges.txt|"      \
    "special_tokens_map.json|added_tokens.json|normalizer.json|*.@(model|spm|tiktoken)|bpe.codes|" \
    "chat_template.@(jinja|json))"
#define TEMPLATES "additional_chat_templates/"

/* Its name is the three parts joined. Returns NULL on failure. */
static struct document *add_document(struct checkpoint *checkpoint, const char *first,
                                     const char *second, const char *third, struct problem *problem)
{
    const size_t name_bytes = strlen(first) + strlen(second) + strlen(third) + 1;
    struct document *document = calloc(1, sizeof *document + name_bytes);
    if (!document) {
        (void)OUT_OF_MEMORY(problem);
        return NULL;
    }
    snprintf(document->name, name_bytes, "%s%s%s", first, second, third);
    STAILQ_INSERT_TAIL(&checkpoint->documents, document, link);
    return document;
}

static bool add_file(struct checkpoint *checkpoint, const char *folder, const char *within,
                     const char *name, struct problem *problem)
{
    char path[PATH_MAX];
    if (!path_join(path, folder, name, problem))
        return false;
    if (path_is_folder(path))
        return true;
    struct document *document =
        add_document(checkpoint, checkpoint->current->subfolder, within, name, problem);
    return document &&
           (mapped_file_open(&document->content, path, problem) || PROBLEM_IN(problem, path));
}

/* `within` is the path of the folder from that of the component. */
static bool add_matching(struct checkpoint *checkpoint, const char *folder, const char *within,
                         const char *glob, struct problem *problem)
{
    json_t *names = path_list(folder, glob, problem);
    bool added = names != NULL;
    for (size_t i = 0; added && i < json_array_size(names); i++)
        added = add_file(checkpoint, folder, within, json_string_value(json_array_get(names, i)),
                         problem);
    json_decref(names);
    return added;
}

bool documents_add_folder(struct checkpoint *checkpoint, const char *folder,
                          struct problem *problem)
{
    char templates[PATH_MAX];
    return add_matching(checkpoint, folder, "", DOCUMENTS, problem) &&
           path_join(templates, folder, TEMPLATES, problem) &&
           (!path_is_folder(templates) ||
            add_matching(checkpoint, templates, TEMPLATES, "*.jinja", problem));
}

/* Of a split model, only the first part has the model's keys. */
static bool has_keys(const struct shard *shard)
{
    return reader_for(shard->file) == &gguf_reader &&
           (shard->tensors.split.files <= 1 || shard->tensors.split.index == 0);
}

/* A folder may hold a projector for images beside the language model, which is the larger. */
bool documents_add_gguf(struct checkpoint *checkpoint, struct problem *problem)
{
    const struct shard *shard, *main_file = NULL;
    STAILQ_FOREACH (shard, &checkpoint->shards, link)
        if (has_keys(shard) &&
            (!main_file || shard->tensors.split.files > 1 ||
             (main_file->tensors.split.files <= 1 && shard->file.count > main_file->file.count)))
            main_file = shard;

    STAILQ_FOREACH (shard, &checkpoint->shards, link) {
        if (!has_keys(shard))
            continue;
        struct document *document =
            add_document(checkpoint, shard->component->subfolder,
                         shard == main_file ? "gguf" : basename(shard->path), ".json", problem);
        if (!document)
            return false;
        document->text = gguf_json(shard->file, problem);
        if (!document->text)
            return PROBLEM_IN(problem, shard->path);
        document->content = (struct bytes){document->text, strlen(document->text)};
    }
    return true;
}
