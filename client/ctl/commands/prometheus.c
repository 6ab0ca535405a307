/* Writes the lines of Prometheus' text format. */
#include "client/ctl/commands/prometheus.h"

#include "client/ctl/terminal.h"

#include <inttypes.h>

#define PREFIX "amxgemmd_"

static const char *const type_names[] = {
    [COUNTER] = "counter", [GAUGE] = "gauge", [HISTOGRAM] = "histogram"};

void prometheus_begin(const struct exposition *out, const struct family *family)
{
    fprintf(out->stream, "# HELP " PREFIX "%s %s\n", family->name, family->help);
    fprintf(out->stream, "# TYPE " PREFIX "%s %s\n", family->name, type_names[family->type]);
}

/* The format escapes three characters, and would pass other controls on to terminals and
 * dashboards. So those become the text \xNN, as they do in `list`. */
static void print_label_value(FILE *stream, const char *text)
{
    while (*text) {
        int bytes = terminal_safe_bytes(text);
        if (*text == '\n')
            fputs("\\n", stream);
        else if (*text == '"' || *text == '\\')
            fprintf(stream, "\\%c", *text);
        else if (bytes == 0)
            fprintf(stream, "\\\\x%02x", (unsigned char)*text);
        else
            fwrite(text, 1, bytes, stream);
        text += bytes ? bytes : 1;
    }
}

void prometheus_sample(const struct exposition *out, const struct family *family,
                       const char *suffix, const struct label *labels, const char *value)
{
    fprintf(out->stream, PREFIX "%s%s{numa_node=\"%d\"", family->name, suffix, out->numa_node);
    for (; labels && labels->name; labels++) {
        fprintf(out->stream, ",%s=\"", labels->name);
        print_label_value(out->stream, labels->value);
        fputc('"', out->stream);
    }
    fprintf(out->stream, "} %s\n", value);
}

struct decimal prometheus_number(uint64_t number, enum scale scale)
{
    struct decimal decimal = {0};
    char *end = decimal.text + sprintf(decimal.text, "%" PRIu64, number / scale);
    uint64_t rest = number % scale;
    if (rest > 0)
        *end++ = '.';
    for (; rest > 0; rest = rest * 10 % scale)
        *end++ = (char)('0' + rest * 10 / scale);
    return decimal;
}
