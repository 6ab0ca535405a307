/* Byte-pair encoding, as the model's tokenizer.json describes it. Text is cut at added tokens, and
 * then into words. Each word is spelled in the vocabulary's alphabet, and its letters are merged.
 *
 * There are two alphabets. That of SmolLM2 and Llama 3 has a printable letter for each byte. That
 * of Llama 2 is Unicode with a mark for a space, and has tokens such as <0x0A> for what it lacks.
 *
 * jansson's arrays and objects serve as the lists and the hash tables. */
#include "decode.h"

#include <oniguruma.h> /* for which the patterns in tokenizer.json are written */

#define SPACE_MARK "\u2581"
#define GPT2_WORDS                                                                                 \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

enum {
    MAX_PATTERNS = 8,
    BYTE_VALUES = 256,
    NO_MERGE = INT32_MAX
};

/* Which stretches of text between added tokens get a space in front. */
enum prefix {
    PREFIX_NONE,
    PREFIX_ALL,
    PREFIX_FIRST_IF_BARE, /* unless it starts with one */
    PREFIX_ALL_IF_BARE
};

struct tokenizer {
    json_t *file;
    const json_t *ids;      /* by spelling */
    const char **spellings; /* by ID; NULL for one that is unused */
    json_t *ranks;          /* of merges, by "left right" */
    const json_t *template; /* the step that puts tokens around the text, or NULL */

    OnigRegex patterns[MAX_PATTERNS]; /* each cuts the words that the one before has left */
    int pattern_count;
    enum prefix prefix;
    bool is_byte_level, marks_spaces;
    char letters[BYTE_VALUES][3]; /* of the byte-level alphabet, in UTF-8 */
};

static const char *string_or_empty(const json_t *value)
{
    return json_is_string(value) ? json_string_value(value) : "";
}

static bool says(const json_t *object, const char *key, const char *text)
{
    return strcmp(string_or_empty(setting(object, key)), text) == 0;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* ---- Reading tokenizer.json ----------------------------------------------------------------- */

static _Noreturn void refuse(const json_t *part)
{
    fail("tokenizer.json has what is not implemented: %.200s", json_dumps(part, JSON_ENCODE_ANY));
}

static void add_pattern(struct tokenizer *self, const char *pattern)
{
    if (self->pattern_count == MAX_PATTERNS)
        fail("tokenizer.json has more than %d ways to split text", MAX_PATTERNS);
    const OnigUChar *start = (const OnigUChar *)pattern;
    if (onig_new(&self->patterns[self->pattern_count++], start, start + strlen(pattern),
                 ONIG_OPTION_FIND_NOT_EMPTY, ONIG_ENCODING_UTF8, ONIG_SYNTAX_DEFAULT,
                 NULL) != ONIG_NORMAL)
        fail("tokenizer.json has a Regex that is not valid");
}

static void read_normalizer(struct tokenizer *self, const json_t *step)
{
    if (says(step, "type", "Prepend") && says(step, "prepend", SPACE_MARK))
        self->prefix = PREFIX_ALL;
    else if (says(step, "type", "Replace") && says(setting(step, "pattern"), "String", " ") &&
             says(step, "content", SPACE_MARK))
        self->marks_spaces = true;
    else
        refuse(step);
}

/* Patterns are matched before words are spelled, so no step may follow a change of alphabet. */
static void read_pre_tokenizer(struct tokenizer *self, const json_t *step)
{
    const char *pattern = json_string_value(setting(setting(step, "pattern"), "Regex"));
    if (self->is_byte_level || self->marks_spaces || self->prefix != PREFIX_NONE)
        refuse(step);
    if (says(step, "type", "Digits")) {
        add_pattern(self, json_is_true(setting(step, "individual_digits")) ? "\\p{N}" : "\\p{N}+");
    } else if (says(step, "type", "Split") && pattern) {
        expect(step, "behavior", "Isolated");
        add_pattern(self, pattern);
    } else if (says(step, "type", "ByteLevel")) {
        expect(step, "add_prefix_space", "false");
        self->is_byte_level = true;
        if (!json_is_false(setting(step, "use_regex")))
            add_pattern(self, GPT2_WORDS);
    } else if (says(step, "type", "Metaspace") && json_is_false(setting(step, "split")) &&
               self->pattern_count == 0) {
        expect(step, "replacement", SPACE_MARK);
        self->marks_spaces = true;
        if (!says(step, "prepend_scheme", "never"))
            self->prefix =
                says(step, "prepend_scheme", "first") ? PREFIX_FIRST_IF_BARE : PREFIX_ALL_IF_BARE;
    } else {
        refuse(step);
    }
}

static void read_post_processor(struct tokenizer *self, const json_t *step)
{
    if (says(step, "type", "TemplateProcessing") && !self->template)
        self->template = step;
    else if (!says(step, "type", "ByteLevel")) /* which only adjusts offsets */
        refuse(step);
}

/* A stage is absent, or one step, or a sequence of steps under the key `list`. */
static void read_stage(struct tokenizer *self, const char *name, const char *list,
                       void (*read_step)(struct tokenizer *, const json_t *))
{
    const json_t *stage = setting(self->file, name);
    const json_t *steps = setting(stage, list);
    if (stage && !steps)
        read_step(self, stage);
    for (size_t i = 0; i < json_array_size(steps); i++)
        read_step(self, json_array_get(steps, i));
}

/* Printable bytes of Latin-1 stand for themselves, and the rest take the letters from U+0100 on. */
static void make_byte_letters(struct tokenizer *self)
{
    for (int byte = 0, spare = BYTE_VALUES; byte < BYTE_VALUES; byte++) {
        bool is_printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
        int code = is_printable ? byte : spare++;
        self->letters[byte][0] = (char)(code < 0x80 ? code : 0xC0 | code >> 6);
        self->letters[byte][1] = (char)(code < 0x80 ? 0 : 0x80 | (code & 0x3F));
    }
}

/* Older files have each merge as "left right", and newer ones as a pair. */
static json_t *read_ranks(const json_t *merges)
{
    json_t *ranks = json_object();
    for (size_t rank = 0; rank < json_array_size(merges); rank++) {
        json_t *merge = json_array_get(merges, rank);
        json_t *key = json_is_string(merge)
                          ? json_incref(merge)
                          : json_sprintf("%s %s", string_or_empty(json_array_get(merge, 0)),
                                         string_or_empty(json_array_get(merge, 1)));
        json_object_set_new(ranks, json_string_value(key), json_integer((json_int_t)rank));
        json_decref(key);
    }
    return ranks;
}

struct tokenizer *tokenizer_read(amxgemm_model *model, int64_t vocabulary)
{
    onig_initialize((OnigEncoding[]){ONIG_ENCODING_UTF8}, 1);
    struct tokenizer *self = allocate(1, sizeof *self);
    self->file = read_json(model, "tokenizer.json");
    const json_t *bpe = setting(self->file, "model");
    expect(bpe, "type", "BPE");
    expect(bpe, "dropout", "null");
    if (!says(bpe, "continuing_subword_prefix", "") || !says(bpe, "end_of_word_suffix", ""))
        fail("tokenizer.json marks the parts of words, which is not implemented");
    read_stage(self, "normalizer", "normalizers", read_normalizer);
    read_stage(self, "pre_tokenizer", "pretokenizers", read_pre_tokenizer);
    read_stage(self, "post_processor", "processors", read_post_processor);
    if (!self->is_byte_level && !self->marks_spaces)
        fail("tokenizer.json has neither a byte-level alphabet nor a mark for spaces");
    make_byte_letters(self);

    self->ranks = read_ranks(setting(bpe, "merges"));
    self->ids = setting(bpe, "vocab");
    self->spellings = allocate(vocabulary, sizeof *self->spellings);
    const char *spelling;
    const json_t *id;
    json_object_foreach (setting(bpe, "vocab"), spelling, id)
        if (json_integer_value(id) >= 0 && json_integer_value(id) < vocabulary)
            self->spellings[json_integer_value(id)] = spelling;
    return self;
}

void tokenizer_free(struct tokenizer *self)
{
    for (int i = 0; i < self->pattern_count; i++)
        onig_free(self->patterns[i]);
    free(self->spellings);
    json_decref(self->ranks);
    json_decref(self->file);
    free(self);
}

/* ---- Text into tokens ----------------------------------------------------------------------- */

/* Releases a key that was made for the occasion. */
static json_t *look_up(const json_t *table, json_t *key)
{
    json_t *value = json_object_get(table, json_string_value(key));
    json_decref(key);
    return value;
}

/* A stretch of a spelled word. It ends where the next starts. */
struct piece {
    const char *start;
    int64_t rank; /* of merging it with the next */
};

static int length_of(const struct piece *piece)
{
    return (int)(piece[1].start - piece->start);
}

static int64_t rank_of(const struct tokenizer *self, const struct piece *left)
{
    if (*left[1].start == '\0')
        return NO_MERGE;
    const json_t *rank =
        look_up(self->ranks, json_sprintf("%.*s %.*s", length_of(left), left->start,
                                          length_of(left + 1), left[1].start));
    return rank ? json_integer_value(rank) : NO_MERGE;
}

static void append_piece(const struct tokenizer *self, const struct piece *piece, json_t *tokens)
{
    json_t *id = look_up(self->ids, json_stringn(piece->start, length_of(piece)));
    if (id)
        json_array_append(tokens, id);
    for (int i = 0; !id && i < length_of(piece); i++) {
        json_t *byte = look_up(self->ids, json_sprintf("<0x%02X>", (uint8_t)piece->start[i]));
        if (!byte || self->is_byte_level)
            fail("the prompt has a character for which the vocabulary has no token");
        json_array_append(tokens, byte);
    }
}

/* Starts from single letters, and merges the leftmost pair of the lowest rank while there is one.
 */
static void merge(const struct tokenizer *self, const char *word, json_t *tokens)
{
    struct piece *pieces = allocate(strlen(word) + 1, sizeof *pieces);
    size_t count = 0;
    for (; *word; word++)
        if ((*word & 0xC0) != 0x80)
            pieces[count++].start = word;
    pieces[count].start = word;
    for (size_t i = 0; i < count; i++)
        pieces[i].rank = rank_of(self, &pieces[i]);

    while (count > 1) {
        size_t best = 0;
        for (size_t i = 1; i < count; i++)
            best = pieces[i].rank < pieces[best].rank ? i : best;
        if (pieces[best].rank == NO_MERGE)
            break;
        count--;
        memmove(&pieces[best + 1], &pieces[best + 2], (count - best) * sizeof *pieces);
        for (size_t i = best > 0 ? best - 1 : 0; i <= best; i++)
            pieces[i].rank = rank_of(self, &pieces[i]);
    }
    for (size_t i = 0; i < count; i++)
        append_piece(self, &pieces[i], tokens);
    free(pieces);
}

static void encode_word(const struct tokenizer *self, const char *word, json_t *tokens)
{
    char *spelled = allocate(strlen(word), strlen(SPACE_MARK));
    for (char *end = spelled; *word; word++) {
        if (self->is_byte_level)
            end = stpcpy(end, self->letters[(uint8_t)*word]);
        else if (*word == ' ')
            end = stpcpy(end, SPACE_MARK);
        else
            *end++ = *word;
    }
    json_t *whole = json_object_get(self->ids, spelled);
    if (whole && json_is_true(setting(setting(self->file, "model"), "ignore_merges")))
        json_array_append(tokens, whole);
    else
        merge(self, spelled, tokens);
    free(spelled);
}

/* Replaces a list of words with one in which each match, and each gap between two, is a word. */
static json_t *cut(OnigRegex pattern, json_t *words)
{
    json_t *parts = json_array();
    OnigRegion *match = onig_region_new();
    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = json_string_value(json_array_get(words, i));
        const OnigUChar *start = (const OnigUChar *)word;
        const OnigUChar *end = start + strlen(word);
        int done = 0;
        int found;
        while ((found = onig_search(pattern, start, end, start + done, end, match, 0)) >= 0) {
            json_array_append_new(parts, json_stringn(word + done, found - done));
            done = match->end[0];
            json_array_append_new(parts, json_stringn(word + found, done - found));
        }
        if (found != ONIG_MISMATCH)
            fail("cannot split the prompt into words: Oniguruma's error %d", found);
        json_array_append_new(parts, json_string(word + done));
    }
    onig_region_free(match, true);
    json_decref(words);
    return parts;
}

/* For text that has no added token in it. */
static void encode_plain(const struct tokenizer *self, const char *text, int length, bool is_first,
                         json_t *tokens)
{
    if (length == 0)
        return;
    bool is_bare = *text != ' ' && !starts_with(text, SPACE_MARK);
    bool gets_space = self->prefix == PREFIX_ALL ||
                      (self->prefix == PREFIX_ALL_IF_BARE && is_bare) ||
                      (self->prefix == PREFIX_FIRST_IF_BARE && is_bare && is_first);
    json_t *words = json_pack("[o]", json_sprintf("%s%.*s", gets_space ? " " : "", length, text));
    if (!words)
        fail("the prompt is not UTF-8");
    for (int i = 0; i < self->pattern_count; i++)
        words = cut(self->patterns[i], words);
    for (size_t i = 0; i < json_array_size(words); i++)
        encode_word(self, json_string_value(json_array_get(words, i)), tokens);
    json_decref(words);
}

static const char *content_of(const json_t *added)
{
    return string_or_empty(setting(added, "content"));
}

/* The longest added token, such as <|im_start|>, with which the text starts; or NULL. */
static const json_t *find_added(const struct tokenizer *self, const char *text)
{
    const json_t *all = setting(self->file, "added_tokens");
    const json_t *longest = NULL;
    for (size_t i = 0; i < json_array_size(all); i++) {
        const char *content = content_of(json_array_get(all, i));
        if (strlen(content) > strlen(content_of(longest)) && starts_with(text, content))
            longest = json_array_get(all, i);
    }
    expect(longest, "lstrip", "false");
    expect(longest, "rstrip", "false");
    expect(longest, "single_word", "false");
    if (setting(self->file, "normalizer"))
        expect(longest, "normalized", "false");
    return longest;
}

static void encode_text(const struct tokenizer *self, const char *text, json_t *tokens)
{
    const char *plain = text;
    for (const char *at = text; *at;) {
        const json_t *added = find_added(self, at);
        if (added) {
            encode_plain(self, plain, (int)(at - plain), plain == text, tokens);
            json_array_append(tokens, setting(added, "id"));
            plain = at += strlen(content_of(added));
        } else {
            at++;
        }
    }
    encode_plain(self, plain, (int)strlen(plain), plain == text, tokens);
}

int64_t tokenizer_encode(const struct tokenizer *self, const char *text, int64_t **tokens)
{
    json_t *list = json_array();
    const json_t *parts = setting(self->template, "single");
    const json_t *specials = setting(self->template, "special_tokens");
    if (!parts)
        encode_text(self, text, list);
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *special = setting(json_array_get(parts, i), "SpecialToken");
        const char *name = string_or_empty(setting(special, "id"));
        if (special)
            json_array_extend(list, setting(setting(specials, name), "ids"));
        else
            encode_text(self, text, list);
    }

    size_t count = json_array_size(list);
    *tokens = allocate(count, sizeof **tokens);
    for (size_t i = 0; i < count; i++)
        (*tokens)[i] = json_integer_value(json_array_get(list, i));
    json_decref(list);
    return (int64_t)count;
}

/* ---- Tokens into text ----------------------------------------------------------------------- */

/* Prints the byte that the spelling starts with, and returns the rest. */
static const char *print_byte(const struct tokenizer *self, const char *spelling, FILE *out)
{
    for (int byte = 0; self->is_byte_level && byte < BYTE_VALUES; byte++) {
        if (starts_with(spelling, self->letters[byte])) {
            fputc(byte, out);
            return spelling + strlen(self->letters[byte]);
        }
    }
    bool is_space = self->marks_spaces && starts_with(spelling, SPACE_MARK);
    fputc(is_space ? ' ' : *spelling, out);
    return spelling + (is_space ? strlen(SPACE_MARK) : 1);
}

void tokenizer_print(const struct tokenizer *self, int64_t token, FILE *out)
{
    const json_t *all = setting(self->file, "added_tokens");
    for (size_t i = 0; i < json_array_size(all); i++) {
        if (json_integer_value(setting(json_array_get(all, i), "id")) == token) {
            fputs(content_of(json_array_get(all, i)), out);
            return;
        }
    }
    const char *spelling = self->spellings[token] ? self->spellings[token] : "";
    if (!self->is_byte_level && starts_with(spelling, "<0x") &&
        strlen(spelling) == strlen("<0x00>"))
        fputc((int)strtol(spelling + 1, NULL, 16), out);
    else
        while (*spelling)
            spelling = print_byte(self, spelling, out);
}
