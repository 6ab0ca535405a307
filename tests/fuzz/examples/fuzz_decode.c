/* Fuzzes what the example that decodes reads from its model. An input is both config.json and
 * tokenizer.json, and then after a zero byte, the prompt. The example refuses by exiting, which
 * here jumps back and frees all that it had allocated. */
#include "client/examples/decode.h"
#include "tests/fuzz/fuzz.h"

#include <oniguruma.h>
#include <sanitizer/allocator_interface.h>
#include <setjmp.h>

enum {
    VOCABULARY = 16
};

static const char *file;
static FILE *sink;
static jmp_buf refusal;

static _Thread_local bool is_tracking;
static const volatile void *allocations[1 << 20];
static size_t allocation_count;

static void on_malloc(const volatile void *memory, size_t bytes)
{
    (void)bytes;
    if (is_tracking && allocation_count < COUNT(allocations))
        allocations[allocation_count++] = memory;
}

static void on_free(const volatile void *memory)
{
    for (size_t i = is_tracking ? allocation_count : 0; i-- > 0;) {
        if (allocations[i] == memory) {
            allocations[i] = allocations[--allocation_count];
            return;
        }
    }
}

/* These four take the place of libc's and the library's. */
void errx(int status, const char *format, ...) /* NOLINT(readability-inconsistent-*) */
{
    (void)format;
    longjmp(refusal, status);
}

const char *amxgemm_last_error(void)
{
    return "";
}

amxgemm_status amxgemm_model_find(const amxgemm_model *model, const char *name, amxgemm_entry *out)
{
    (void)model, (void)name;
    out->bytes = strlen(file);
    return AMXGEMM_OK;
}

amxgemm_status amxgemm_model_read(amxgemm_model *model, const char *name, uint64_t offset,
                                  size_t bytes, void *out)
{
    (void)model, (void)name;
    memcpy(out, file + offset, bytes);
    return AMXGEMM_OK;
}

void fuzz_set_up(void)
{
    sink = fopen("/dev/null", "we");
    REQUIRE(sink && setvbuf(sink, NULL, _IONBF, 0) == 0);
    onig_initialize((OnigEncoding[]){ONIG_ENCODING_UTF8}, 1); /* whose tables must stay */
    REQUIRE(__sanitizer_install_malloc_and_free_hooks(on_malloc, on_free));
}

/* Each has ' for " and | for the zero byte. */
void fuzz_write_seeds(void)
{
    const char *const seeds[] = {
        "{'num_hidden_layers':1,'vocab_size':9,'hidden_size':8,'intermediate_size':4,"
        "'num_attention_heads':2,'eos_token_id':[1],'rope_scaling':{'type':'llama3','factor':8,"
        "'low_freq_factor':1,'high_freq_factor':4,'original_max_position_embeddings':9}}|",
        "{'model':{'vocab':{'a':1,'Ġ':2,'aa':3,'Ġaa':4,'1':5},'merges':['a a',['Ġ','aa']]},"
        "'pre_tokenizer':{'pretokenizers':[{'type':'Digits'},{'type':'Split','pattern':"
        "{'Regex':' ?a+'}},{'type':'ByteLevel'}]},'added_tokens':[{'id':0,'content':'<s>'}]}"
        "|aaa aa<s>11",
        "{'model':{'vocab':{'a':1,'▁':2,'▁a':3,'<0x62>':4},'merges':['▁ a'],'ignore_merges':true},"
        "'pre_tokenizer':{'type':'Metaspace','split':false},'post_processor':{'type':"
        "'TemplateProcessing','single':[{'SpecialToken':{'id':'s'}},{}],'special_tokens':"
        "{'s':{'ids':[0]}}}}|a ab",
    };
    for (size_t i = 0; i < COUNT(seeds); i++) {
        char *seed = strdup(seeds[i]);
        REQUIRE(seed);
        for (char *at = seed; *at; at++)
            *at = *at == '\'' ? '"' : *at;
        *strchr(seed, '|') = '\0';
        fuzz_seed(seed, strlen(seeds[i]));
        free(seed);
    }
}

static void read_config(const char *prompt)
{
    struct config config = config_read(NULL);
    REQUIRE(config.head_width > 0 && config.kv_heads > 0 && config.heads >= config.kv_heads);
    config_ends_at(&config, *prompt);
    config_free(&config);
}

static void encode_and_print(const char *prompt)
{
    struct tokenizer *tokenizer = tokenizer_read(NULL, VOCABULARY);
    for (int64_t token = 0; token < VOCABULARY; token++)
        tokenizer_print(tokenizer, token, sink);
    int64_t *tokens;
    tokenizer_encode(tokenizer, prompt, &tokens);
    free(tokens);
    tokenizer_free(tokenizer);
}

static void attempt(void (*use)(const char *prompt), const char *prompt)
{
    is_tracking = true;
    if (setjmp(refusal) == 0) {
        use(prompt);
        REQUIRE(allocation_count == 0);
    }
    is_tracking = false;
    while (allocation_count > 0)
        free((void *)allocations[--allocation_count]);
}

void fuzz_run(const char *input, size_t bytes)
{
    char *text = allocate(bytes + 1, 1);
    file = memcpy(text, input, bytes);
    attempt(read_config, text + strlen(text) + 1);
    attempt(encode_and_print, text + strlen(text) + 1);
    free(text);
}
