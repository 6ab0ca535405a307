/* Chooses a file's reader by its content. */
#include "client/ctl/readers/reader.h"

#include "client/ctl/readers/impostor.h"

#include <inttypes.h>

static const struct reader *const readers[] = {&gguf_reader, &npy_reader, &safetensors_reader,
                                               NULL};

const struct reader *reader_for(struct bytes file)
{
    const struct reader *const *reader = readers;
    while (*reader && !(*reader)->recognises(file))
        reader++;
    return *reader;
}

bool reader_parse(struct bytes file, struct tensor_list *tensors, struct problem *problem)
{
    const struct reader *reader = reader_for(file);
    if (reader)
        return reader->parse(file, tensors, problem);
    const char *impostor = impostor_describe(file);
    return PROBLEM(problem, "%s",
                   impostor ? impostor : "this is not a .safetensors, GGUF or .npy file");
}

bool reader_check_reaches(struct bytes file, uint64_t end, struct problem *problem)
{
    if (file.count < end)
        return PROBLEM(problem,
                       "the file is cut off: it has %zu bytes, and its header needs %" PRIu64
                       "; download or copy it again",
                       file.count, end);
    return true;
}

bool reader_check_ends_at(struct bytes file, uint64_t end, struct problem *problem)
{
    if (file.count > end)
        return PROBLEM(problem,
                       "the file has %zu bytes, but its header describes only %" PRIu64
                       "; it is damaged, or something was appended to it",
                       file.count, end);
    return reader_check_reaches(file, end, problem);
}
