/* Reads config.json, and the files in which the tools of GPTQ and AWQ keep their settings. */
#include "client/ctl/readers/config.h"

#include "client/ctl/readers/mapped_file.h"

#include <ctype.h>
#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

/* Python writes these words into some, though JSON lacks them. No value of ours can be one. */
static void blot(char *text, size_t bytes, const char *word)
{
    for (char *at = text; (at = memmem(at, text + bytes - at, word, strlen(word)));) {
        memset(at, ' ', strlen(word));
        *at = '0';
    }
}

/* NULL if there is no such file, or it is unreadable. */
static json_t *read_json(struct config *config, const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct bytes file = {0};
    snprintf(path, sizeof path, "%s/%s", folder, name);
    if (lstat(path, &(struct stat){0}) != 0)
        return NULL;
    json_t *json = NULL;
    if (mapped_file_open(&file, path, &(struct problem){""})) {
        const struct bytes text = bytes_trim_start(file);
        char *copy = malloc(text.count + 1);
        if (copy) {
            memcpy(copy, text.start, text.count);
            blot(copy, text.count, "Infinity");
            blot(copy, text.count, "NaN");
            json = json_loadb(copy, text.count, JSON_ALLOW_NUL, NULL);
        }
        free(copy);
    }
    mapped_file_close(file);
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
    if (*size == 0 && json_integer_value(value) > 0)
        *size = json_integer_value(value);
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
    json_decref(model);
    json_decref(gptq);
    json_decref(awq);
    return config;
}
