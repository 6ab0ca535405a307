/* Prometheus' text format, version 0.0.4. */
#ifndef CTL_COMMANDS_PROMETHEUS_H
#define CTL_COMMANDS_PROMETHEUS_H

#include <stdint.h>
#include <stdio.h>

/* How many of a number make one of its base unit. Whole numbers are printed exactly this way. */
enum scale {
    ONES = 1,
    THOUSANDTHS = 1000,
    MILLIONTHS = 1000 * 1000,
    BILLIONTHS = 1000 * 1000 * 1000,
};

enum family_type {
    COUNTER,
    GAUGE,
    HISTOGRAM
};

struct family {
    const char *name; /* without the daemon's prefix */
    enum family_type type;
    enum scale scale;
    const char *help; /* with no backslash or newline */
};

/* Lists of these end with a NULL name. A value may be any text. */
struct label {
    const char *name, *value;
};

struct exposition {
    FILE *stream;
    /* On every series, so that one collector can take the files of all of a server's daemons. */
    int numa_node;
};

/* Must come once, before the family's samples. */
void prometheus_begin(const struct exposition *out, const struct family *family);

/* `suffix` is for a histogram's parts, and otherwise empty. `labels` may be NULL. */
void prometheus_sample(const struct exposition *out, const struct family *family,
                       const char *suffix, const struct label *labels, const char *value);

struct decimal {
    char text[sizeof "18446744073709551615.000000000"];
};

struct decimal prometheus_number(uint64_t number, enum scale scale);

#endif
