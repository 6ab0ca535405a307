/* Reads a Llama's config.json from its model, and refuses any that decode.c would get wrong. */
#include "decode.h"

#include <math.h>

enum {
    GREATEST_SIZE = 1 << 24
};

json_t *read_json(amxgemm_model *model, const char *name)
{
    amxgemm_entry entry = amxgemm_entry_init();
    must(amxgemm_model_find(model, name, &entry));
    char *text = allocate(entry.bytes, 1);
    must(amxgemm_model_read(model, name, 0, entry.bytes, text));

    size_t mark = strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0; /* as some editors save it */
    json_error_t error;
    json_t *json = json_loadb(text + mark, entry.bytes - mark, 0, &error);
    free(text);
    if (!json)
        fail("%s, line %d: %s", name, error.line, error.text);
    return json;
}

json_t *setting(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

void expect(const json_t *object, const char *key, const char *implemented)
{
    const json_t *value = setting(object, key);
    if (!value)
        return;
    char *spelling = json_dumps(value, JSON_ENCODE_ANY);
    if (strcmp(json_is_string(value) ? json_string_value(value) : spelling, implemented) != 0)
        fail("%s is %s, and only %s is implemented", key, spelling, implemented);
    free(spelling);
}

/* Here and below, `otherwise` is the default of transformers, or 0 if the setting must be given. */
static double positive(const json_t *object, const char *key, double otherwise)
{
    double value = setting(object, key) ? json_number_value(setting(object, key)) : otherwise;
    if (value <= 0)
        fail("config.json needs a positive number for %s", key);
    return value;
}

static int64_t size(const json_t *object, const char *key, int64_t otherwise)
{
    double value = positive(object, key, (double)otherwise);
    if (value != floor(value) || value > GREATEST_SIZE)
        fail("config.json needs a whole number up to %d for %s", GREATEST_SIZE, key);
    return (int64_t)value;
}

/* Llama 3.1 slows the waves that were too long for its first context, and leaves the short ones. */
static float stretch(const json_t *rope, float frequency)
{
    double waves = positive(rope, "original_max_position_embeddings", 0) * frequency / (2 * M_PI);
    double low = positive(rope, "low_freq_factor", 0);
    double high = positive(rope, "high_freq_factor", 0);
    double kept = fmin(fmax((waves - low) / (high - low), 0), 1);
    return (float)(frequency * (kept + (1 - kept) / positive(rope, "factor", 0)));
}

/* transformers 5 has moved all of RoPE's settings into rope_parameters. */
static float *read_frequencies(const json_t *json, int64_t head_width)
{
    const json_t *rope = setting(json, "rope_scaling");
    rope = rope ? rope : setting(json, "rope_parameters");
    const char *type_key = setting(rope, "rope_type") ? "rope_type" : "type";
    const char *type = json_string_value(setting(rope, type_key));
    bool is_stretched = type && strcmp(type, "llama3") == 0;
    if (!is_stretched)
        expect(rope, type_key, "default");
    if (positive(rope, "partial_rotary_factor", positive(json, "partial_rotary_factor", 1)) != 1)
        fail("partial_rotary_factor is not 1, and only whole heads are rotated");

    float theta = (float)positive(rope, "rope_theta", positive(json, "rope_theta", 10000));
    float *frequencies = allocate(head_width / 2, sizeof *frequencies);
    for (int64_t i = 0; i < head_width / 2; i++) {
        float frequency = 1 / powf(theta, (float)(2 * i) / (float)head_width);
        frequencies[i] = is_stretched ? stretch(rope, frequency) : frequency;
    }
    return frequencies;
}

/* One token or a list of them. A generation_config.json has the last word. */
static json_t *read_end_tokens(amxgemm_model *model, json_t *config)
{
    const char *name = "generation_config.json";
    amxgemm_entry entry = amxgemm_entry_init();
    bool has_own = amxgemm_model_find(model, name, &entry) == AMXGEMM_OK;
    json_t *json = has_own ? read_json(model, name) : json_incref(config);
    json_t *ends = setting(json, "eos_token_id");
    ends = json_is_integer(ends) ? json_pack("[O]", ends) : json_incref(ends);
    json_decref(json);
    return ends;
}

struct config config_read(amxgemm_model *model)
{
    amxgemm_entry entry = amxgemm_entry_init();
    if (amxgemm_model_find(model, "config.json", &entry) != AMXGEMM_OK)
        fail("the model has no config.json%s; load a Hugging Face folder",
             amxgemm_model_find(model, "gguf.json", &entry) == AMXGEMM_OK
                 ? ": it is from a GGUF, whose settings, tokenizer and names are not implemented"
                 : "");
    json_t *json = read_json(model, "config.json");
    expect(json, "model_type", "llama");
    expect(json, "hidden_act", "silu");
    expect(json, "attention_bias", "false");
    expect(json, "mlp_bias", "false");
    expect(json, "rope_interleaved", "false");

    struct config config = {
        .layers = size(json, "num_hidden_layers", 0),
        .vocabulary = size(json, "vocab_size", 0),
        .positions = size(json, "max_position_embeddings", 2048),
        .width = size(json, "hidden_size", 0),
        .hidden_width = size(json, "intermediate_size", 0),
        .heads = size(json, "num_attention_heads", 0),
        .is_tied = json_is_true(setting(json, "tie_word_embeddings")),
        .norm_epsilon = (float)positive(json, "rms_norm_eps", 1e-6),
    };
    config.kv_heads = size(json, "num_key_value_heads", config.heads);
    config.head_width = size(json, "head_dim", config.width / config.heads);
    if (config.heads % config.kv_heads != 0)
        fail("num_attention_heads is not a multiple of num_key_value_heads");
    if (config.head_width % 2 != 0)
        fail("head_dim is odd, and RoPE rotates pairs");
    config.frequencies = read_frequencies(json, config.head_width);
    config.end_tokens = read_end_tokens(model, json);
    json_decref(json);
    return config;
}

void config_free(struct config *config)
{
    free(config->frequencies);
    json_decref(config->end_tokens);
}

bool config_ends_at(const struct config *config, int64_t token)
{
    for (size_t i = 0; i < json_array_size(config->end_tokens); i++)
        if (json_integer_value(json_array_get(config->end_tokens, i)) == token)
            return true;
    return false;
}
