/* The table of files that are mistaken for weights, by their first bytes. */
#include "client/ctl/readers/impostor.h"

enum {
    SEARCHED_BYTES = 1024, /* covers the name of an archive's first member */
    SHORTEST_FILE = 10     /* a .safetensors file of no tensors */
};

#define ZIP "PK\x03\x04"
#define PICKLE                                                                                     \
    "this is a pickle checkpoint (PyTorch .bin or .pt), which can run code when read; "            \
    "use the model's .safetensors files, or convert it with safetensors.torch.save_file"
#define BEFORE_GGUF "this is a GGML file, the format before GGUF; use the model's GGUF file"
#define UTF16 "this is UTF-16 text; if it is a shard index, save it as UTF-8"

/* The first row that matches wins. */
static const struct impostor {
    const char *start;
    const char *contains; /* near the start; may be NULL */
    const char *description;
} impostors[] = {
    {"version https://git-lfs", NULL,
     "this is a Git LFS pointer, not the file that it stands for; run `git lfs pull`"},
    {"lmgg", NULL, BEFORE_GGUF},
    {"fmgg", NULL, BEFORE_GGUF},
    {"tjgg", NULL, BEFORE_GGUF},
    {ZIP, ".npy", "this is an .npz archive; unzip it and use the .npy files inside"},
    {ZIP, ".pkl", PICKLE},
    {ZIP, NULL,
     "this is a zip archive; unzip it, or if it is a pickle checkpoint, convert it to "
     ".safetensors"},
    {"\x80\x02", NULL, PICKLE},
    {"\x80\x03", NULL, PICKLE},
    {"\x80\x04", NULL, PICKLE},
    {"\x80\x05", NULL, PICKLE},
    {"\x1f\x8b", NULL, "this is a gzip file; decompress it first"},
    {"\x89HDF", NULL, "this is an HDF5 file; convert it to .safetensors or .npy"},
    {"<", NULL,
     "this is an HTML or XML page, probably the error page of a failed download; "
     "check the address and your access, and download it again"},
    {"\xff\xfe", NULL, UTF16},
    {"\xfe\xff", NULL, UTF16},
    {0},
};

static bool matches(const struct impostor *impostor, struct bytes file)
{
    size_t searched = file.count < SEARCHED_BYTES ? file.count : SEARCHED_BYTES;
    return bytes_start_with(file, impostor->start) &&
           (!impostor->contains ||
            memmem(file.start, searched, impostor->contains, strlen(impostor->contains)));
}

const char *impostor_describe(struct bytes file)
{
    if (file.count == 0)
        return "the file is empty; download or copy it again";
    for (const struct impostor *impostor = impostors; impostor->start; impostor++)
        if (matches(impostor, bytes_trim_start(file)))
            return impostor->description;
    if (file.count < SHORTEST_FILE)
        return "the file is cut off before the end of any header; download or copy it again";
    return NULL;
}
