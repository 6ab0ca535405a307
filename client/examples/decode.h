/* What decode.c takes from config.c and tokenizer.c. Whatever fails here ends the program, with the
 * reason. */
#ifndef EXAMPLES_DECODE_H
#define EXAMPLES_DECODE_H

#include <amxgemm.h>

#include <err.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define fail(...) errx(EXIT_FAILURE, __VA_ARGS__)

static inline void must(amxgemm_status status)
{
    if (status != AMXGEMM_OK)
        fail("%s", amxgemm_last_error());
}

static inline void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count + 1, size); /* with room to end a string */
    if (!memory)
        fail("out of memory");
    return memory;
}

/* ---- config.c ------------------------------------------------------------------------------- */

struct config {
    int64_t layers, vocabulary, positions;
    int64_t width, hidden_width; /* of the residual stream, and inside the MLP */
    int64_t heads, kv_heads, head_width;
    bool is_tied; /* the output layer is the embedding table */
    float norm_epsilon;
    float *frequencies; /* of RoPE, in radians for each position: head_width / 2 of them */
    json_t *end_tokens;
};

struct config config_read(amxgemm_model *model);
void config_free(struct config *config);
bool config_ends_at(const struct config *config, int64_t token);

/* Parses one of the model's metadata entries, for the caller to release. */
json_t *read_json(amxgemm_model *model, const char *name);

/* NULL if it is left out, or null. */
json_t *setting(const json_t *object, const char *key);

/* Refuses a setting that is given, unless it is spelled like this. */
void expect(const json_t *object, const char *key, const char *implemented);

/* ---- tokenizer.c ---------------------------------------------------------------------------- */

struct tokenizer;

struct tokenizer *tokenizer_read(amxgemm_model *model, int64_t vocabulary);
void tokenizer_free(struct tokenizer *self);

/* Returns the number of tokens, and in *tokens an array for the caller to free. */
int64_t tokenizer_encode(const struct tokenizer *self, const char *text, int64_t **tokens);

/* Writes a token's bytes, which may be only part of a character. */
void tokenizer_print(const struct tokenizer *self, int64_t token, FILE *out);

#endif
