/* Chooses a file's reader by its content, and says what the file is if there is none. */
#include "client/ctl/readers/reader.h"

#include <inttypes.h>

enum {
    SEARCHED_BYTES = 1024, /* covers the name of an archive's first member */
    SHORTEST_FILE = 10     /* a .safetensors file of no tensors */
};

#define ZIP "PK\x03\x04"
#define PICKLE "this is a pickle checkpoint (PyTorch .bin or .pt), which only PyTorch can read"
#define BEFORE_GGUF "this is a GGML file, the format before GGUF; use the model's GGUF file"
#define UTF16 "this is UTF-16 text; if it is a shard index, save it as UTF-8"

static const char npz[] = "this is an .npz archive of arrays, not one .npy file";

/* Files that are mistaken for weights, by their first bytes. The first row that matches wins. */
static const struct known_format {
    const char *start;
    const char *contains; /* near the start; may be NULL */
    const char *description;
    bool is_for_python;
} known_formats[] = {
    {"version https://git-lfs", NULL,
     "this is a Git LFS pointer, not the file that it stands for; run `git lfs pull`", false},
    {"lmgg", NULL, BEFORE_GGUF, false},
    {"fmgg", NULL, BEFORE_GGUF, false},
    {"tjgg", NULL, BEFORE_GGUF, false},
    {ZIP, ".npy", npz, true},
    {ZIP, ".pkl", PICKLE, true},
    {ZIP, NULL, "this is a zip archive; unzip it first", false},
    {"\x80\x02", NULL, PICKLE, true},
    {"\x80\x03", NULL, PICKLE, true},
    {"\x80\x04", NULL, PICKLE, true},
    {"\x80\x05", NULL, PICKLE, true},
    {"\x1f\x8b", NULL, "this is a gzip file; decompress it first", false},
    {"\x89HDF", NULL, "this is an HDF5 file; convert it to .safetensors or .npy", false},
    {"<", NULL,
     "this is an HTML or XML page, probably the error page of a failed download; "
     "check the address and your access, and download it again",
     false},
    {"\xff\xfe", NULL, UTF16, false},
    {"\xfe\xff", NULL, UTF16, false},
    {0},
};

static bool matches(const struct known_format *format, struct bytes file)
{
    size_t searched = file.count < SEARCHED_BYTES ? file.count : SEARCHED_BYTES;
    return bytes_start_with(file, format->start) &&
           (!format->contains ||
            memmem(file.start, searched, format->contains, strlen(format->contains)));
}

/* The last row, of zeroes, if it is none of them. */
static const struct known_format *known_format_of(struct bytes file)
{
    const struct known_format *format = known_formats;
    while (format->start && !matches(format, bytes_trim_start(file)))
        format++;
    return format;
}

const char *reader_diagnose(struct bytes file)
{
    if (file.count == 0)
        return "the file is empty; download or copy it again";
    if (known_format_of(file)->description)
        return known_format_of(file)->description;
    if (file.count < SHORTEST_FILE)
        return "the file is cut off before the end of any header; download or copy it again";
    return NULL;
}

static const struct reader *const readers[] = {&gguf_reader, &npy_reader, &safetensors_reader,
                                               NULL};

const struct reader *reader_for(struct bytes file)
{
    const struct reader *const *reader = readers;
    while (*reader && !(*reader)->recognises(file))
        reader++;
    return *reader;
}

bool reader_leaves_to_python(struct bytes file)
{
    return !reader_for(file) && known_format_of(file)->is_for_python;
}

bool reader_finds_arrays(struct bytes file)
{
    return npy_reader.recognises(file) || known_format_of(file)->description == npz;
}

bool reader_parse(struct bytes file, struct tensor_list *tensors, struct problem *problem)
{
    const struct reader *reader = reader_for(file);
    if (reader)
        return reader->parse(file, tensors, problem);
    const char *diagnosis = reader_diagnose(file);
    return PROBLEM(problem, "%s",
                   diagnosis ? diagnosis : "this is not a .safetensors, GGUF or .npy file");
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
