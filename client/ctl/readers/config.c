/* Reads config.json, and the files in which the tools of GPTQ and AWQ keep their settings. */
#include "client/ctl/readers/config.h"

#include "client/ctl/readers/gather.h"
#include "client/ctl/readers/mapped_file.h"
#include "client/ctl/readers/reader.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MATCHED_BYTES = 64 /* of a name; an extended glob takes quadratic time */
};

/* Python writes these words into some, though JSON lacks them. No number of ours can be one. */
static void blot_words(char *text, size_t bytes)
{
    bool is_quoted = false;
    for (size_t at = 0; at < bytes; at++) {
        const struct bytes rest = {text + at, bytes - at};
        if (text[at] == '"') {
            is_quoted = !is_quoted;
        } else if (is_quoted) {
            at += text[at] == '\\';
        } else if (bytes_start_with(rest, "Infinity") || bytes_start_with(rest, "NaN")) {
            memset(text + at, ' ', strlen(text[at] == 'N' ? "NaN" : "Infinity"));
            text[at] = '0';
        }
    }
}

static json_t *parse_json(struct bytes file, struct problem *problem)
{
    const struct bytes text = bytes_trim_start(file);
    char *copy = malloc(text.count + 1);
    if (!copy) {
        (void)OUT_OF_MEMORY(problem);
        return NULL;
    }
    memcpy(copy, text.start, text.count);
    blot_words(copy, text.count);

    /* Python's integers have no limit. */
    json_error_t error;
    json_t *json = json_loadb(copy, text.count, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &error);
    free(copy);
    if (!json && reader_diagnose(file))
        problem_set(problem, "%s", reader_diagnose(file));
    else if (!json)
        problem_set(problem, "it is not valid JSON: line %d: %s", error.line, error.text);
    return json;
}

json_t *config_read_json(const char *folder, const char *name, struct problem *problem)
{
    char path[PATH_MAX];
    struct bytes file;
    if (!path_join(path, folder, name, problem) || !mapped_file_open(&file, path, problem))
        return NULL;
    json_t *json = parse_json(file, problem);
    mapped_file_close(file);
    return json;
}

/* NULL if there is no such file, or it is unreadable. */
static json_t *read_json(struct config *config, const char *folder, const char *name)
{
    if (!path_exists_in(folder, name))
        return NULL;
    json_t *json = config_read_json(folder, name, &(struct problem){""});
    if (!json)
        config->unreadable = name;
    return json;
}

/* With these two, the first value that is stated stands. */
static void take_word(char word[CONFIG_WORD_BYTES], const char *text)
{
    if (word[0] || !text)
        return;
    for (size_t i = 0; i + 1 < CONFIG_WORD_BYTES && text[i]; i++)
        word[i] = (char)tolower((unsigned char)text[i]);
}

static void take_size(int64_t *size, const json_t *value)
{
    const double number = json_number_value(value);
    if (*size == 0 && number >= 1 && number <= INT32_MAX)
        *size = (int64_t)number;
}

static void take_sizes(struct config *config, const json_t *settings, const char *block_key)
{
    const json_t *block = json_object_get(settings, block_key);
    take_size(&config->group_channels, json_array_get(block, 0));
    take_size(&config->group_size, json_array_get(block, 1));
    take_size(&config->group_size, json_object_get(settings, "group_size"));
    take_size(&config->bits, json_object_get(settings, "bits"));
    take_size(&config->bits, json_object_get(settings, "num_bits"));
}

/* `method` is the one that the file's name implies, or NULL. */
static void take_settings(struct config *config, json_t *settings, const char *method)
{
    if (!json_is_object(settings))
        return;
    config->is_quantised = true;
    take_word(config->method, json_string_value(json_object_get(settings, "quant_method")));
    take_word(config->method, method);
    take_word(config->format, json_string_value(json_object_get(settings, "checkpoint_format")));
    take_word(config->format, json_string_value(json_object_get(settings, "format")));
    if (strcmp(config->method, "awq") == 0)
        take_word(config->format, json_string_value(json_object_get(settings, "version")));
    take_sizes(config, settings, "weight_block_size");

    const char *name;
    json_t *group;
    json_object_foreach (json_object_get(settings, "config_groups"), name, group)
        take_sizes(config, json_object_get(group, "weights"), "block_structure");
}

static void take_model(struct config *config, const json_t *model)
{
    take_size(&config->hidden_size, json_object_get(model, "hidden_size"));
    take_settings(config, json_object_get(model, "quantization_config"), NULL);
    take_settings(config, json_object_get(model, "compression_config"), NULL);
}

/* GPT-Neo and GPT-BigCode have the same names for layers, but theirs are Linear. */
static bool is_made_of_conv1d(const json_t *model)
{
    const char *type = json_string_value(json_object_get(model, "model_type"));
    const char *class =
        json_string_value(json_array_get(json_object_get(model, "architectures"), 0));
    return (type && fnmatch("@(gpt2|gpt-sw3|openai-gpt|imagegpt|decision_transformer|clvp*)", type,
                            FNM_EXTMATCH) == 0) ||
           (!type && class &&
            fnmatch("@(GPT2|OpenAIGPT|ImageGPT|DecisionTransformer)*", class, FNM_EXTMATCH) == 0);
}

bool config_names_conv1d(const char *name)
{
    const size_t bytes = strlen(name);
    const char *end = bytes > MATCHED_BYTES ? name + bytes - MATCHED_BYTES : name;
    return fnmatch("?(*.)@(c_attn|q_attn|c_proj|c_fc)?(.base_layer).weight", end, FNM_EXTMATCH) ==
           0;
}

bool config_has_rows_of_inputs(const struct config *config, const char *name)
{
    return (config->has_conv1d ||
            (config->encoder_has_conv1d && fnmatch("encoder.*", name, 0) == 0) ||
            (config->decoder_has_conv1d && fnmatch("decoder.*", name, 0) == 0)) &&
           config_names_conv1d(name);
}

struct config config_read(const char *folder)
{
    struct config config = {0};
    json_t *model = read_json(&config, folder, "config.json");
    json_t *gptq = read_json(&config, folder, "quantize_config.json");
    json_t *awq = read_json(&config, folder, "quant_config.json");
    take_model(&config, json_object_get(model, "text_config"));
    take_model(&config, model);
    take_settings(&config, gptq, "gptq");
    take_settings(&config, awq, "awq");
    config.has_conv1d =
        is_made_of_conv1d(model) || is_made_of_conv1d(json_object_get(model, "text_config"));
    config.encoder_has_conv1d = is_made_of_conv1d(json_object_get(model, "encoder"));
    config.decoder_has_conv1d = is_made_of_conv1d(json_object_get(model, "decoder"));
    const char *weights = json_string_value(json_object_get(model, "transformers_weights"));
    snprintf(config.weights_file, sizeof config.weights_file, "%s", weights ? weights : "");
    json_decref(model);
    json_decref(gptq);
    json_decref(awq);
    return config;
}
