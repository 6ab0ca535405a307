/* Continues a prompt with a Llama, such as SmolLM2, always taking the likeliest token. It opens no
 * file: the weights, the norms, the config and the tokenizer all come from a loaded model.
 *
 *     amxgemmctl load SmolLM2-135M-Instruct --name smol
 *     decode smol "The capital of France is"
 *
 * The daemon does every product with a weight. This process does the norms, RoPE and attention, and
 * holds only its activations and its cache of keys and values.
 *
 * Build it with: cc decode.c config.c tokenizer.c -lamxgemm -ljansson -lonig -lm */
#include "decode.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define USAGE                                                                                      \
    "usage: decode [-n TOKENS] [-i] MODEL PROMPT\n"                                                \
    "  -n  the most tokens to add; 64 by default\n"                                                \
    "  -i  print IDs: a line of the prompt's, and a line of those that are added"

struct layer {
    float *attention_norm, *mlp_norm;
    amxgemm_weight_id q, k, v, o, gate, up, down;
    float *keys, *values; /* a row for each position so far */
};

struct llama {
    amxgemm_client *client;
    amxgemm_model *model;
    struct config config;
    int64_t q_width, kv_width; /* of all the heads together */

    amxgemm_weight_id embedding, output;
    struct layer *layers;
    float *final_norm;

    /* In shared memory, like the keys and values, with a row for each token of a batch. */
    float *x; /* the residual stream */
    float *normed, *queries, *attended, *hidden;
    float *logits; /* of the last token only */
};

/* ---- Finding the model's parts -------------------------------------------------------------- */

/* `scope` is the start of the entry's name. */
static amxgemm_entry find(const struct llama *llama, const char *scope, const char *part)
{
    char name[128];
    snprintf(name, sizeof name, "%s%s.weight", scope, part);
    amxgemm_entry entry = amxgemm_entry_init();
    must(amxgemm_model_find(llama->model, name, &entry));
    return entry;
}

/* However it is stored, quantised or not, an op uses it in the same way. */
static amxgemm_weight_id find_weight(const struct llama *llama, const char *scope, const char *part,
                                     int64_t n, int64_t k)
{
    amxgemm_entry entry = find(llama, scope, part);
    if (entry.kind != AMXGEMM_ENTRY_WEIGHT || entry.layout != AMXGEMM_NK || entry.rank != 2 ||
        entry.shape[0] != n || entry.shape[1] != k)
        fail("%s is not the weight of %" PRId64 " x %" PRId64 " that config.json implies",
             entry.name, n, k);
    return entry.weight;
}

static float from_bf16(uint16_t bits)
{
    union {
        uint32_t bits;
        float value;
    } wide = {(uint32_t)bits << 16};
    return wide.value;
}

static float from_f16(uint16_t bits)
{
    int exponent = bits >> 10 & 31;
    float fraction = (float)(bits & 1023);
    float size = exponent ? ldexpf(1024 + fraction, exponent - 25) : ldexpf(fraction, -24);
    return bits >> 15 ? -size : size;
}

static float *read_norm(const struct llama *llama, const char *scope, const char *part)
{
    const int64_t width = llama->config.width;
    amxgemm_entry entry = find(llama, scope, part);
    bool is_bf16 = strcmp(entry.type, "BF16") == 0;
    bool is_narrow = is_bf16 || strcmp(entry.type, "F16") == 0;
    if ((!is_narrow && strcmp(entry.type, "F32") != 0) ||
        entry.bytes != width * (is_narrow ? sizeof(uint16_t) : sizeof(float)))
        fail("%s is not %" PRId64 " values of F32, BF16 or F16", entry.name, width);

    void *stored = allocate(entry.bytes, 1);
    must(amxgemm_model_read(llama->model, entry.name, 0, entry.bytes, stored));
    if (!is_narrow)
        return stored;
    float *gains = allocate(width, sizeof *gains);
    for (int64_t i = 0; i < width; i++)
        gains[i] = (is_bf16 ? from_bf16 : from_f16)(((const uint16_t *)stored)[i]);
    free(stored);
    return gains;
}

static struct layer find_layer(const struct llama *llama, int64_t number)
{
    const int64_t width = llama->config.width;
    const int64_t hidden_width = llama->config.hidden_width;
    char scope[48];
    snprintf(scope, sizeof scope, "model.layers.%" PRId64 ".", number);
    return (struct layer){
        .attention_norm = read_norm(llama, scope, "input_layernorm"),
        .q = find_weight(llama, scope, "self_attn.q_proj", llama->q_width, width),
        .k = find_weight(llama, scope, "self_attn.k_proj", llama->kv_width, width),
        .v = find_weight(llama, scope, "self_attn.v_proj", llama->kv_width, width),
        .o = find_weight(llama, scope, "self_attn.o_proj", width, llama->q_width),
        .mlp_norm = read_norm(llama, scope, "post_attention_layernorm"),
        .gate = find_weight(llama, scope, "mlp.gate_proj", hidden_width, width),
        .up = find_weight(llama, scope, "mlp.up_proj", hidden_width, width),
        .down = find_weight(llama, scope, "mlp.down_proj", width, hidden_width),
    };
}

/* The version that is current now stays ours, even if another is loaded while we decode. */
static void open_llama(struct llama *llama, const char *name)
{
    must(amxgemm_connect(NULL, NULL, &llama->client));
    must(amxgemm_model_open(llama->client, name, 0, &llama->model));
    llama->config = config_read(llama->model);

    const struct config *config = &llama->config;
    llama->q_width = config->heads * config->head_width;
    llama->kv_width = config->kv_heads * config->head_width;
    llama->embedding =
        find_weight(llama, "model.", "embed_tokens", config->vocabulary, config->width);
    llama->output = config->is_tied
                        ? llama->embedding
                        : find_weight(llama, "", "lm_head", config->vocabulary, config->width);
    llama->final_norm = read_norm(llama, "model.", "norm");
    llama->layers = allocate(config->layers, sizeof *llama->layers);
    for (int64_t i = 0; i < config->layers; i++)
        llama->layers[i] = find_layer(llama, i);
}

/* The daemon reads and writes such a block in place. */
static float *share(const struct llama *llama, int64_t rows, int64_t width)
{
    void *block;
    must(amxgemm_alloc(llama->client, rows * width * sizeof(float), &block));
    return block;
}

static void share_activations(struct llama *llama, int64_t rows, int64_t positions)
{
    const struct config *config = &llama->config;
    llama->x = share(llama, rows, config->width);
    llama->normed = share(llama, rows, config->width);
    llama->queries = share(llama, rows, llama->q_width);
    llama->attended = share(llama, rows, llama->q_width);
    llama->hidden = share(llama, rows, config->hidden_width);
    llama->logits = share(llama, 1, config->vocabulary);

    float *keys = share(llama, config->layers * positions, llama->kv_width);
    float *values = share(llama, config->layers * positions, llama->kv_width);
    for (int64_t i = 0; i < config->layers; i++) {
        llama->layers[i].keys = keys + i * positions * llama->kv_width;
        llama->layers[i].values = values + i * positions * llama->kv_width;
    }
}

static void close_llama(struct llama *llama)
{
    for (int64_t i = 0; i < llama->config.layers; i++) {
        free(llama->layers[i].attention_norm);
        free(llama->layers[i].mlp_norm);
    }
    free(llama->layers);
    free(llama->final_norm);
    config_free(&llama->config);
    amxgemm_model_close(llama->model);
    amxgemm_disconnect(llama->client); /* which frees the blocks */
}

/* ---- This process's arithmetic -------------------------------------------------------------- */

static float dot(const float *left, const float *right, int64_t count)
{
    float sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += left[i] * right[i];
    return sum;
}

/* RMSNorm of some rows of x, into `normed`. */
static void normalise(const struct llama *llama, const float *gains, const float *x, int64_t rows)
{
    const int64_t width = llama->config.width;
    for (int64_t row = 0; row < rows; row++, x += width) {
        float scale = 1 / sqrtf(dot(x, x, width) / (float)width + llama->config.norm_epsilon);
        for (int64_t i = 0; i < width; i++)
            llama->normed[row * width + i] = x[i] * scale * gains[i];
    }
}

/* RoPE, which pairs each element of a head's first half with one of its second. */
static void rotate(const struct config *config, float *row, int64_t heads, int64_t position)
{
    const int64_t half = config->head_width / 2;
    for (int64_t i = 0; i < half; i++) {
        float cosine = cosf((float)position * config->frequencies[i]);
        float sine = sinf((float)position * config->frequencies[i]);
        for (float *head = row; head < row + heads * 2 * half; head += 2 * half) {
            float first = head[i];
            head[i] = first * cosine - head[half + i] * sine;
            head[half + i] = first * sine + head[half + i] * cosine;
        }
    }
}

/* One head's attention to `count` positions. The softmax takes one pass, in which the sums so far
 * shrink whenever a higher score turns up. */
static void attend(const struct llama *llama, const float *query, const float *key,
                   const float *value, int64_t count, float *out)
{
    const int64_t width = llama->config.head_width;
    float highest = -INFINITY;
    float total = 0;
    memset(out, 0, width * sizeof *out);
    for (; count > 0; count--, key += llama->kv_width, value += llama->kv_width) {
        float score = dot(query, key, width) / sqrtf((float)width);
        float shrink = score > highest ? expf(highest - score) : 1;
        highest = fmaxf(highest, score);
        float weight = expf(score - highest);
        total = total * shrink + weight;
        for (int64_t i = 0; i < width; i++)
            out[i] = out[i] * shrink + value[i] * weight;
    }
    for (int64_t i = 0; i < width; i++)
        out[i] /= total;
}

/* From a row of `queries` to that row of `attended`. Earlier rows must have had their turn. */
static void attend_row(const struct llama *llama, const struct layer *layer, int64_t row,
                       int64_t position)
{
    const struct config *config = &llama->config;
    rotate(config, llama->queries + row * llama->q_width, config->heads, position);
    rotate(config, layer->keys + position * llama->kv_width, config->kv_heads, position);
    for (int64_t head = 0; head < config->heads; head++) {
        int64_t q = row * llama->q_width + head * config->head_width;
        int64_t kv = head / (config->heads / config->kv_heads) * config->head_width;
        attend(llama, llama->queries + q, layer->keys + kv, layer->values + kv, position + 1,
               llama->attended + q);
    }
}

/* ---- The daemon's arithmetic ---------------------------------------------------------------- */

/* c = a W^T */
static amxgemm_op product(float *c, const float *a, amxgemm_weight_id weight, int64_t rows)
{
    amxgemm_op op = amxgemm_op_init();
    op.weight = weight;
    op.m = rows;
    op.a = a, op.a_dtype = AMXGEMM_F32;
    op.c = c, op.c_dtype = AMXGEMM_F32;
    return op;
}

/* c += a W^T */
static amxgemm_op added(amxgemm_op op)
{
    op.beta = 1;
    return op;
}

/* c *= silu(a W^T) */
static amxgemm_op gating(amxgemm_op op)
{
    op.activation = AMXGEMM_ACT_SILU;
    op.mul = op.c;
    return op;
}

/* One round trip for a list of ops. Returns false if the daemon died with them half done. */
static bool run(const struct llama *llama, const amxgemm_op *ops, size_t count)
{
    const amxgemm_status status = amxgemm_matmul_list(llama->client, ops, count);
    if (status != AMXGEMM_ERR_INTERRUPTED)
        must(status);
    return status == AMXGEMM_OK;
}

/* Q, K and V run side by side, and the last two are written straight into the cache. */
static bool add_attention(const struct llama *llama, const struct layer *layer, int64_t rows,
                          int64_t position)
{
    normalise(llama, layer->attention_norm, llama->x, rows);
    const amxgemm_op projections[] = {
        product(llama->queries, llama->normed, layer->q, rows),
        product(layer->keys + position * llama->kv_width, llama->normed, layer->k, rows),
        product(layer->values + position * llama->kv_width, llama->normed, layer->v, rows),
    };
    if (!run(llama, projections, COUNT(projections)))
        return false;
    for (int64_t row = 0; row < rows; row++)
        attend_row(llama, layer, row, position + row);
    const amxgemm_op output = added(product(llama->x, llama->attended, layer->o, rows));
    return run(llama, &output, 1);
}

/* Each op of a list sees what the earlier ones wrote, so the whole MLP is one. */
static bool add_mlp(const struct llama *llama, const struct layer *layer, int64_t rows)
{
    normalise(llama, layer->mlp_norm, llama->x, rows);
    const amxgemm_op mlp[] = {
        product(llama->hidden, llama->normed, layer->up, rows),
        gating(product(llama->hidden, llama->normed, layer->gate, rows)),
        added(product(llama->x, llama->hidden, layer->down, rows)),
    };
    return run(llama, mlp, COUNT(mlp));
}

/* Takes a batch of tokens, the first of which is at `position`, to the logits of the next. */
static bool forward(const struct llama *llama, const int64_t *tokens, int64_t rows,
                    int64_t position)
{
    const struct config *config = &llama->config;
    must(amxgemm_read_rows(llama->client, llama->embedding, tokens, rows, llama->x));
    for (const struct layer *layer = llama->layers; layer < llama->layers + config->layers; layer++)
        if (!add_attention(llama, layer, rows, position) || !add_mlp(llama, layer, rows))
            return false;
    normalise(llama, llama->final_norm, llama->x + (rows - 1) * config->width, 1);
    const amxgemm_op output = product(llama->logits, llama->normed, llama->output, 1);
    return run(llama, &output, 1);
}

/* ---- Decoding ------------------------------------------------------------------------------- */

/* A pass overwrites nothing that it starts from, so after a crash of the daemon it is repeated. */
static int64_t predict(const struct llama *llama, const int64_t *tokens, int64_t rows,
                       int64_t position)
{
    while (!forward(llama, tokens, rows, position))
        continue;
    int64_t best = 0;
    for (int64_t token = 1; token < llama->config.vocabulary; token++)
        best = llama->logits[token] > llama->logits[best] ? token : best;
    return best;
}

static void continue_text(struct llama *llama, const char *text, int64_t most, bool prints_ids)
{
    struct tokenizer *tokenizer = tokenizer_read(llama->model, llama->config.vocabulary);
    int64_t *prompt;
    int64_t length = tokenizer_encode(tokenizer, text, &prompt);
    if (length == 0)
        fail("the prompt is empty");
    if (most > llama->config.positions - length)
        fail("the prompt's %" PRId64 " tokens and %" PRId64 " more exceed the model's %" PRId64
             " positions",
             length, most, llama->config.positions);
    for (int64_t i = 0; prints_ids && i < length; i++)
        printf("%" PRId64 "%c", prompt[i], i + 1 < length ? ' ' : '\n');

    share_activations(llama, length, length + most);
    for (int64_t i = 0, token = 0; i < most; i++) {
        /* The prompt goes through as one batch, and then each new token by itself. */
        token =
            i == 0 ? predict(llama, prompt, length, 0) : predict(llama, &token, 1, length + i - 1);
        if (config_ends_at(&llama->config, token))
            break;
        if (prints_ids)
            printf("%s%" PRId64, i > 0 ? " " : "", token);
        else
            tokenizer_print(tokenizer, token, stdout);
        fflush(stdout);
    }
    putchar('\n');
    free(prompt);
    tokenizer_free(tokenizer);
}

int main(int argc, char **argv)
{
    int64_t most = 64;
    bool prints_ids = false;
    for (int option; (option = getopt(argc, argv, "+n:i")) != -1;) {
        char *end;
        if (option == 'i')
            prints_ids = true;
        else if (option != 'n' || (most = strtoll(optarg, &end, 10)) < 0 || end == optarg || *end)
            fail(USAGE);
    }
    if (argc - optind != 2)
        fail(USAGE);

    struct llama llama;
    open_llama(&llama, argv[optind]);
    continue_text(&llama, argv[optind + 1], most, prints_ids);
    close_llama(&llama);
    if (fflush(stdout) != 0 || ferror(stdout))
        fail("cannot write the text");
    return EXIT_SUCCESS;
}
