/* The command line. */
#ifndef CTL_OPTIONS_H
#define CTL_OPTIONS_H

#include "client/ctl/command.h"
#include "proto/number.h"

struct words {
    const char **items;
    size_t count;
};

/* The strings are those of argv. */
struct options {
    command_function *command;
    const char *command_word;
    char *const *arguments; /* all but the program's name; they end with NULL */
    struct words operands;  /* as many as the command takes */
    const char *socket;     /* NULL: as the library chooses */
    bool help, version, connects_itself;
    bool json, by_id, per_weight;
    struct words models;

    /* Of load. */
    bool is_public, replace, stack_experts;
    bool has_layout, has_group_size; /* the latter only if the options make groups */
    const char *name, *variant;      /* each may be NULL */
    const char *prefix;
    char *made_prefix; /* from the name; owned */
    struct words only;
    amxgemm_layout layout;
    amxgemm_dtype store_as; /* 0: as in the file */
    int64_t group_size;
    int64_t activation_bits; /* 0: as the daemon chooses */

    amxgemm_dtype output_type;
    const char *output; /* NULL: stdout */
    int64_t interval_ms;
    int64_t count; /* 0: no end */
};

extern const char options_help[];

static inline bool options_make_groups(const struct options *options)
{
    return options->store_as == AMXGEMM_S8 || options->store_as == AMXGEMM_S4 ||
           options->store_as == AMXGEMM_F8_E4M3;
}

/* For a weight that is stored as this type; 0 if the option is for others. */
static inline int64_t options_activation_bits(const struct options *options, amxgemm_dtype dtype)
{
    const bool applies =
        options->activation_bits == 32 ? dtype == AMXGEMM_BF16 : !number_is_floating(dtype);
    return applies ? options->activation_bits : 0;
}

/* Destroy the options even after a failure. */
bool options_parse(struct options *options, int argc, char **argv, struct problem *problem);

void options_destroy(struct options *options);

#endif
