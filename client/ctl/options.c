/* Parses and checks the command line. */
#include "client/ctl/options.h"

#include "client/lib/block_quantiser.h"
#include "proto/dtype.h"
#include "proto/scaling.h"
#include "proto/wire.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

const char options_help[] =
    "Usage: amxgemmctl [--socket PATH] COMMAND\n"
    "Load, inspect and try the models that amxgemmd holds, and watch it work.\n"
    "\n"
    "  status [--json]          describe the daemon\n"
    "  models [--json]          list the models\n"
    "  show NAME [--json]       list a model's weights, other tensors and metadata\n"
    "  ready [NAME...]          succeed only if the daemon answers, and has the models\n"
    "  list [--json]            list the weights\n"
    "  plans [--json]           show how each kind of job is computed, and why\n"
    "  drop NAME...             drop weights or models, even if they are in use\n"
    "    --model NAME           a model, even if a weight has the same name\n"
    "    --id                   by their IDs or versions; root may drop anyone's\n"
    "  load FILE...             publish a model: its folder, a .safetensors or GGUF\n"
    "                           file, a shard index, or any number of .npy files\n"
    "    --name NAME            of the model (default: the prefix's, else the file's)\n"
    "    --prefix P             put this before each weight's name (default: NAME/\n"
    "                           with --name, else nothing)\n"
    "    --variant V            take a folder's model.V.safetensors, such as fp16\n"
    "    --layout nk|kn         nk: a row per output, as in Linear layers\n"
    "                           kn: a row per input, as in GPT-2 and NumPy's A @ W\n"
    "                           (default: as config.json shows, else nk)\n"
    "    --store-as TYPE        convert to f32, bf16 or f16, or quantise to s8, s4,\n"
    "                           fp8, q4_k or q6_k\n"
    "    --group-size N         with s8, s4 or fp8: the inputs that share a scale, a\n"
    "                           multiple of 32, or 0 for all (default: as in the file,\n"
    "                           else 32 for s4 and 0 for the others)\n"
    "    --activation-bits N    8 or 16: quantise A for quantised weights, or do not\n"
    "                           (default: the daemon chooses); 32: do not round it\n"
    "                           for bf16 weights\n"
    "    --only GLOB            just the tensors whose names match; may be repeated.\n"
    "                           '!(GLOB)' matches all the others\n"
    "    --stack-experts        make one stack of experts.0.NAME, experts.1.NAME...\n"
    "    --public               for every user; takes root or the daemon's user\n"
    "    --replace              swap a model that exists for this one, in one step\n"
    "  read NAME FILE           write a weight or a tensor as .npy, or metadata\n"
    "    --model NAME           the model that it is in; its name then has no prefix\n"
    "  matmul NAME A.npy C.npy  multiply A by a weight, and write C\n"
    "    --output-type TYPE     f32 (default), f16, or s32 for an integer product's sums\n"
    "  metrics                  print the daemon's figures in Prometheus' text format\n"
    "    --per-weight           add series for each weight\n"
    "    --output FILE          replace this file atomically instead\n"
    "  top                      watch the load by client and by weight; q quits\n"
    "    --interval SECONDS     between frames, from 0.01 to 3600 (default: 1)\n"
    "    --count N              print this many frames as plain text, and exit\n"
    "  doctor [--json]          find what is off or wrong, and say what to do\n"
    "\n"
    "  --socket PATH            the daemon (default: $AMXGEMM_SOCKET, else /run/amxgemmd)\n"
    "  --help                   print this\n"
    "  --version                print the version\n"
    "\n"
    "The exit status is 0 on success, 1 on failure and 2 for a wrong command line.\n";

/* Bits, so that a set of options is a number; above any character that getopt returns. */
enum option_bit {
    HELP = 1 << 8,
    SOCKET = 1 << 9,
    JSON = 1 << 10,
    PREFIX = 1 << 11,
    LAYOUT = 1 << 12,
    STORE_AS = 1 << 13,
    ONLY = 1 << 14,
    OUTPUT_TYPE = 1 << 15,
    VERSION = 1 << 16,
    PUBLIC = 1 << 17,
    REPLACE = 1 << 18,
    ID = 1 << 19,
    PER_WEIGHT = 1 << 20,
    OUTPUT = 1 << 21,
    INTERVAL = 1 << 22,
    COUNT = 1 << 23,
    GROUP_SIZE = 1 << 24,
    STACK_EXPERTS = 1 << 25,
    ACTIVATION_BITS = 1 << 26,
    NAME = 1 << 27,
    VARIANT = 1 << 28,
    MODEL = 1 << 29,
};

enum {
    MS_PER_SECOND = 1000,
    SHORTEST_INTERVAL_MS = 10,
    LONGEST_INTERVAL_MS = 3600 * MS_PER_SECOND,
};

enum {
    OPERAND = 1 /* what getopt returns for one, when its option string starts with "-" */
};

static const struct option known_options[] = {
    {"help", no_argument, NULL, HELP},
    {"socket", required_argument, NULL, SOCKET},
    {"json", no_argument, NULL, JSON},
    {"name", required_argument, NULL, NAME},
    {"variant", required_argument, NULL, VARIANT},
    {"model", required_argument, NULL, MODEL},
    {"prefix", required_argument, NULL, PREFIX},
    {"layout", required_argument, NULL, LAYOUT},
    {"store-as", required_argument, NULL, STORE_AS},
    {"group-size", required_argument, NULL, GROUP_SIZE},
    {"activation-bits", required_argument, NULL, ACTIVATION_BITS},
    {"stack-experts", no_argument, NULL, STACK_EXPERTS},
    {"only", required_argument, NULL, ONLY},
    {"output-type", required_argument, NULL, OUTPUT_TYPE},
    {"version", no_argument, NULL, VERSION},
    {"public", no_argument, NULL, PUBLIC},
    {"replace", no_argument, NULL, REPLACE},
    {"id", no_argument, NULL, ID},
    {"per-weight", no_argument, NULL, PER_WEIGHT},
    {"output", required_argument, NULL, OUTPUT},
    {"interval", required_argument, NULL, INTERVAL},
    {"count", required_argument, NULL, COUNT},
    {0},
};

static const struct command {
    const char *name;
    command_function *run;
    const char *operands;
    size_t fewest_operands, most_operands;
    int options; /* besides --socket */
    enum {
        IS_CONNECTED,
        CONNECTS_ITSELF /* since it has something to say while no daemon answers */
    } connection;
} commands[] = {
    {"status", command_status, "no arguments", 0, 0, JSON, IS_CONNECTED},
    {"models", command_models, "no arguments", 0, 0, JSON, IS_CONNECTED},
    {"show", command_show, "one NAME", 1, 1, JSON, IS_CONNECTED},
    {"ready", command_ready, "NAME...", 0, SIZE_MAX, 0, IS_CONNECTED},
    {"list", command_list, "no arguments", 0, 0, JSON, IS_CONNECTED},
    {"plans", command_plans, "no arguments", 0, 0, JSON, IS_CONNECTED},
    {"drop", command_drop, "NAME...", 1, SIZE_MAX, ID | MODEL, IS_CONNECTED},
    {"load", command_load, "FILE...", 1, SIZE_MAX,
     NAME | VARIANT | PREFIX | LAYOUT | STORE_AS | GROUP_SIZE | ACTIVATION_BITS | ONLY |
         STACK_EXPERTS | PUBLIC | REPLACE,
     IS_CONNECTED},
    {"read", command_read, "NAME FILE", 2, 2, MODEL, IS_CONNECTED},
    {"matmul", command_matmul, "NAME A.npy C.npy", 3, 3, OUTPUT_TYPE, IS_CONNECTED},
    {"metrics", command_metrics, "no arguments", 0, 0, PER_WEIGHT | OUTPUT, IS_CONNECTED},
    {"top", command_top, "no arguments", 0, 0, INTERVAL | COUNT, CONNECTS_ITSELF},
    {"doctor", command_doctor, "no arguments", 0, 0, JSON, CONNECTS_ITSELF},
    {0},
};

static void append(struct words *words, const char *word)
{
    words->items[words->count++] = word;
}

static bool take_interval(struct options *options, const char *value, struct problem *problem)
{
    char *end;
    double ms = strtod(value, &end) * MS_PER_SECOND;
    if (*end || !(ms >= SHORTEST_INTERVAL_MS && ms <= LONGEST_INTERVAL_MS))
        return PROBLEM(problem, "--interval \"%s\" is not a number of seconds from %g to %d", value,
                       (double)SHORTEST_INTERVAL_MS / MS_PER_SECOND,
                       LONGEST_INTERVAL_MS / MS_PER_SECOND);
    options->interval_ms = llround(ms);
    return true;
}

static bool take_count(struct options *options, const char *value, struct problem *problem)
{
    char *end;
    errno = 0;
    options->count = strtoll(value, &end, 10);
    if (*end || errno || options->count < 1)
        return PROBLEM(problem, "--count \"%s\" is not a whole number of 1 or more", value);
    return true;
}

static bool take_store_as(struct options *options, const char *value, struct problem *problem)
{
    const amxgemm_dtype dtype = options->store_as = dtype_from_name(value);
    if (!number_is_floating(dtype) && !options_make_groups(options) &&
        !block_quantiser_makes(dtype))
        return PROBLEM(
            problem,
            "--store-as \"%s\" is not a type of weight that can be made: f32, bf16, f16, "
            "s8, s4, fp8, q4_k or q6_k",
            value);
    return true;
}

static bool take_activation_bits(struct options *options, const char *value,
                                 struct problem *problem)
{
    if (strcmp(value, "8") != 0 && strcmp(value, "16") != 0 && strcmp(value, "32") != 0)
        return PROBLEM(problem, "--activation-bits \"%s\" is not 8, 16 or 32", value);
    options->activation_bits = strtoll(value, NULL, 10);
    return true;
}

static bool take_group_size(struct options *options, const char *value, struct problem *problem)
{
    char *end;
    errno = 0;
    int64_t size = strtoll(value, &end, 10);
    if (end == value || *end || errno || size < 0 || size % SCALING_GROUP_UNIT != 0)
        return PROBLEM(problem, "--group-size \"%s\" is neither 0 nor a positive multiple of %d",
                       value, SCALING_GROUP_UNIT);
    options->has_group_size = true;
    options->group_size = size;
    return true;
}

static bool take_output_type(struct options *options, const char *value, struct problem *problem)
{
    amxgemm_dtype dtype = dtype_from_name(value);
    if (dtype != AMXGEMM_F32 && dtype != AMXGEMM_F16 && dtype != AMXGEMM_S32)
        return PROBLEM(problem, "--output-type \"%s\" is not f32, f16 or s32%s", value,
                       dtype == AMXGEMM_BF16 ? ", and an .npy file cannot hold it" : "");
    options->output_type = dtype;
    return true;
}

static bool take_option(struct options *options, enum option_bit option, const char *value,
                        struct problem *problem)
{
    switch (option) {
    case HELP:
        options->help = true;
        break;
    case VERSION:
        options->version = true;
        break;
    case SOCKET:
        options->socket = value;
        break;
    case JSON:
        options->json = true;
        break;
    case PREFIX:
        options->prefix = value;
        break;
    case NAME:
        options->name = value;
        return (value[0] && strlen(value) < WIRE_MAX_NAME_BYTES) ||
               PROBLEM(problem, "--name needs 1 to %d bytes", WIRE_MAX_NAME_BYTES - 1);
    case VARIANT:
        options->variant = value;
        return (value[0] && !strchr(value, '/')) ||
               PROBLEM(problem, "--variant \"%s\" is not a part of a file's name, such as fp16",
                       value);
    case MODEL:
        append(&options->models, value);
        break;
    case ONLY:
        append(&options->only, value);
        break;
    case PUBLIC:
        options->is_public = true;
        break;
    case STACK_EXPERTS:
        options->stack_experts = true;
        break;
    case REPLACE:
        options->replace = true;
        break;
    case ID:
        options->by_id = true;
        break;
    case PER_WEIGHT:
        options->per_weight = true;
        break;
    case OUTPUT:
        options->output = value;
        break;
    case INTERVAL:
        return take_interval(options, value, problem);
    case COUNT:
        return take_count(options, value, problem);
    case LAYOUT:
        if (strcmp(value, "nk") != 0 && strcmp(value, "kn") != 0)
            return PROBLEM(problem, "--layout \"%s\" is neither nk nor kn", value);
        options->layout = strcmp(value, "nk") == 0 ? AMXGEMM_NK : AMXGEMM_KN;
        options->has_layout = true;
        break;
    case STORE_AS:
        return take_store_as(options, value, problem);
    case GROUP_SIZE:
        return take_group_size(options, value, problem);
    case ACTIVATION_BITS:
        return take_activation_bits(options, value, problem);
    case OUTPUT_TYPE:
        return take_output_type(options, value, problem);
    }
    return true;
}

/* Options may come anywhere. The command's name is collected as the first operand. */
static bool take_arguments(struct options *options, int argc, char **argv, int *given,
                           struct problem *problem)
{
    while (!options->help && !options->version) {
        const char *argument = argv[optind];
        int option = getopt_long(argc, argv, "-:h", known_options, NULL);
        if (option == -1)
            break;
        if (option == ':')
            return PROBLEM(problem, "%s needs a value", argument);
        if (option == '?')
            return PROBLEM(problem, "\"%s\" is not an option", argument);
        if (option == OPERAND) {
            append(&options->operands, optarg);
            continue;
        }
        enum option_bit bit = option == 'h' ? HELP : option;
        *given |= (int)bit;
        if (!take_option(options, bit, optarg, problem))
            return false;
    }
    while (optind < argc)
        append(&options->operands, argv[optind++]);
    return true;
}

static bool take_command(struct options *options, int given, struct problem *problem)
{
    struct words *operands = &options->operands;
    if (operands->count == 0)
        return PROBLEM(problem, "give a command, such as status, list, load or doctor");
    const struct command *command = commands;
    while (command->name && strcmp(command->name, operands->items[0]) != 0)
        command++;
    if (!command->name)
        return PROBLEM(problem, "\"%s\" is not a command", operands->items[0]);
    options->command_word = operands->items[0];
    operands->count--;
    memmove(operands->items, operands->items + 1, operands->count * sizeof *operands->items);

    for (const struct option *option = known_options; option->name; option++)
        if (option->val & given & ~(command->options | SOCKET))
            return PROBLEM(problem, "--%s is not an option of %s", option->name, command->name);
    const size_t models = command->run == command_drop ? options->models.count : 0;
    if (operands->count + models < command->fewest_operands ||
        operands->count > command->most_operands)
        return PROBLEM(problem, "%s takes %s, but was given %zu", command->name, command->operands,
                       operands->count);
    if (options->has_group_size && !options_make_groups(options))
        return PROBLEM(problem, "--group-size needs --store-as s8 or s4, or fp8");
    if (options->activation_bits && options->store_as &&
        !options_activation_bits(options, options->store_as))
        return PROBLEM(problem, "--activation-bits %" PRId64 " is for %s weights, not for %s",
                       options->activation_bits,
                       options->activation_bits == 32 ? "bf16" : "quantised",
                       dtype_name(options->store_as));
    if (options->name && !(given & PREFIX)) {
        char *prefix;
        if (asprintf(&prefix, "%s/", options->name) < 0)
            return OUT_OF_MEMORY(problem);
        options->prefix = options->made_prefix = prefix;
    }
    options->command = command->run;
    options->connects_itself = command->connection == CONNECTS_ITSELF;
    return true;
}

bool options_parse(struct options *options, int argc, char **argv, struct problem *problem)
{
    *options = (struct options){
        .operands.items = calloc(argc, sizeof(char *)),
        .only.items = calloc(argc, sizeof(char *)),
        .models.items = calloc(argc, sizeof(char *)),
        .arguments = argv + 1,
        .prefix = "",
        .output_type = AMXGEMM_F32,
        .interval_ms = MS_PER_SECOND,
    };
    if (!options->operands.items || !options->only.items || !options->models.items)
        return OUT_OF_MEMORY(problem);
    int given = 0;
    return take_arguments(options, argc, argv, &given, problem) &&
           (options->help || options->version || take_command(options, given, problem));
}

void options_destroy(struct options *options)
{
    free(options->operands.items);
    free(options->only.items);
    free(options->models.items);
    free(options->made_prefix);
}
