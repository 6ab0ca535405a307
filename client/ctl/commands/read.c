/* amxgemmctl read: writes a weight's values to an .npy file. */
#include "client/ctl/files.h"
#include "client/ctl/interrupt.h"
#include "client/ctl/options.h"
#include "client/ctl/readers/npy.h"

#include <stdlib.h>

enum {
    BATCH_ROWS = 256
};

static bool copy_rows(amxgemm_client *client, const amxgemm_weight_info *weight, int64_t total,
                      FILE *stream, struct problem *problem)
{
    float *values = malloc(BATCH_ROWS * weight->k * sizeof *values);
    bool is_read = values || OUT_OF_MEMORY(problem);
    for (int64_t first = 0; is_read && first < total && !ferror(stream); first += BATCH_ROWS) {
        const int64_t count = total - first < BATCH_ROWS ? total - first : BATCH_ROWS;
        int64_t rows[BATCH_ROWS];
        for (int64_t i = 0; i < count; i++)
            rows[i] = first + i;
        is_read = succeeded(amxgemm_read_rows(client, weight->id, rows, count, values), problem) &&
                  interrupt_check(problem);
        if (is_read)
            fwrite(values, sizeof *values, count * weight->k, stream);
    }
    free(values);
    return is_read;
}

bool command_read(amxgemm_client *client, const struct options *options, struct problem *problem)
{
    const char *path = options->operands.items[1];
    amxgemm_weight_info weight = amxgemm_weight_info_init();
    struct output_file file;
    if (!succeeded(amxgemm_lookup(client, options->operands.items[0], &weight), problem))
        return false;
    if (!output_file_open(&file, path, problem))
        return PROBLEM_IN(problem, path);

    const int64_t shape[] = {weight.experts, weight.n, weight.k};
    const bool is_stack = weight.experts > 0;
    npy_write_header(file.stream, AMXGEMM_F32, shape + !is_stack, 2 + is_stack);
    if (!copy_rows(client, &weight, (is_stack ? weight.experts : 1) * weight.n, file.stream,
                   problem)) {
        output_file_discard(&file);
        return false;
    }
    return output_file_finish(&file, problem) || PROBLEM_IN(problem, path);
}
